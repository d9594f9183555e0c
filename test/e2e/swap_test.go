package e2e

// Tests in which keelet and the stock kubelet take a node over from each other.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/test/lab"
)

// swapTo stops the agent and starts another with the same flags and files. It
// returns once that one is at work.
func (n *node) swapTo(agent string) {
	n.t.Helper()
	n.must(n.Agent.Stop(syscall.SIGTERM))
	n.Agent.Argv[0] = lab.Agent(agent).Name
	n.startAgent()
	n.runCanary()
}

// checkNode runs keelet check --node with the agent's flags.
func (n *node) checkNode() (string, error) {
	args := append([]string{"check", "--node"}, n.Agent.Argv[1:]...)
	out, err := exec.CommandContext(n.t.Context(), lab.Agent(*agentFlag).Name, args...).CombinedOutput()
	return string(out), err
}

// keepRequesting asks each pod for its page, over and over, and fails the test if
// a request fails before stop is called.
func (n *node) keepRequesting(pods []lab.Version) (stop func()) {
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(ip string) error {
		response, err := client.Get("http://" + ip)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if page, err := io.ReadAll(response.Body); err != nil || string(page) != "up" {
			return fmt.Errorf("%s answered %q (%w)", ip, page, err)
		}
		return nil
	}
	ctx, cancel := context.WithCancel(n.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; ctx.Err() == nil; i++ {
			if err := get(pods[i%len(pods)].Status.PodIP); err != nil {
				n.t.Errorf("request %d: %v", i, err)
				return
			}
			time.Sleep(20 * time.Millisecond)
		}
	}()
	stop = func() { cancel(); <-done }
	n.t.Cleanup(stop)
	return stop
}

// webServer is a container with a readiness probe, and with limits whose change
// would restart it.
func webServer() v1.Container {
	c := httpd("web", "80", "up")
	c.ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromInt(80)}}, PeriodSeconds: 1, TimeoutSeconds: 30}
	c.Resources.Limits = v1.ResourceList{v1.ResourceMemory: resource.MustParse("64Mi")}
	c.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
	return c
}

// deploy returns the Ready pods of a new Deployment, which has a volume of each common kind.
func (n *node) deploy(name string, replicas int32) (pods []lab.Version) {
	n.t.Helper()
	pod := n.server(name, webServer())
	pod.Spec.InitContainers = []v1.Container{exits("init", 0)}
	mount(pod, "scratch", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}})
	mount(pod, "part", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}).Spec.Containers[0].VolumeMounts[2].SubPath = "sub"
	mount(pod, "config", v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "config"}}})
	template := n.scheduled(pod)
	_, err := cluster.Client.AppsV1().Deployments(n.Name).Create(n.ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: metav1.SetAsLabelSelector(template.Labels), Template: template},
	}, metav1.CreateOptions{})
	n.must(err)
	n.output(n.kubectl("rollout", "status", "deployment/"+name))
	list, err := n.pods.List(n.ctx, metav1.ListOptions{LabelSelector: "app=" + name})
	n.must(err)
	for _, pod := range list.Items {
		n.output(n.kubectl("exec", pod.Name, "-c", "web", "--", "sh", "-c", "echo -n kept | tee /scratch/file >/part/file"))
		pods = append(pods, n.await(pod.Name, ready))
	}
	return pods
}

func TestSwapWithTheKubeletInBothDirections(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet"})
	n.output(n.kubectl("create", "configmap", "config", "--from-literal=key=one"))
	static := n.writeStatic(n.static("static", webServer()))
	n.create(n.pod("finished", v1.RestartPolicyNever, exits("app", 3)))
	kubelets := append(n.deploy("kubelets", 2), n.await(static, ready))
	n.await("finished", phase(v1.PodFailed))
	stopKubelets := n.keepRequesting(kubelets)
	out, err := n.checkNode()
	n.must(err)
	n.contains("keelet check --node", out, "can take over 3 running pods")

	n.swapTo(*agentFlag)
	keelets := n.deploy("keelets", 2)
	stopKeelets := n.keepRequesting(keelets)
	unnamed, named := n.static("unnamed", polite("app")), n.static("named", polite("app"))
	named.UID = "chosen-by-the-manifest"
	n.await(n.writeStatic(unnamed), ready)
	n.await(n.writeStatic(named), ready)
	// The volumes that the kubelet made are kept, and kept current.
	n.output(n.kubectl("patch", "configmap", "config", "-p", `{"data":{"key":"two"}}`))
	intact := func(pod string) error {
		got := n.output(n.kubectl("exec", pod, "-c", "web", "--", "cat", "/scratch/file", "/part/file", "/config/key"))
		if got != "keptkepttwo" {
			return fmt.Errorf("the volumes of %s hold %q", pod, got)
		}
		return nil
	}
	n.eventually(func() error { return intact(kubelets[0].Name) })
	n.restartAgent()
	for _, pod := range kubelets {
		n.untouched(pod)
	}

	n.swapTo("kubelet")
	n.must(errors.Join(intact(kubelets[0].Name), intact(keelets[0].Name)))

	// The records from keelet's first run are stale by now.
	n.swapTo(*agentFlag)
	stopKubelets()
	stopKeelets()
	for _, pod := range slices.Concat(kubelets[:2], keelets) {
		n.journalIs(pod.Name, "init start", "web start")
		n.never(pod.Name, newerThan(pod.Pod), not(restarted("web", 0)))
	}
	n.journalIs(static, "web start")
	n.journalIs("named-"+n.Name, "app start")
	n.journalIs("finished", "app start")
	n.journalIs("unnamed-"+n.Name, "app start")
	n.output(n.kubectl("delete", "deployments", "--all"))
}

func TestSwapIsRefusedForAPodThatNeedsWhatKeeletLacks(t *testing.T) {
	t.Parallel()
	n := newFlexNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet"})
	// Its directory cannot be told from that of a kind of volume that an older kubelet has.
	const driver = "kubernetes.io/bind"
	data := n.installFlex(driver, flexMounter)
	local := filepath.Join(n.Dir, "local")
	n.writeFile(filepath.Join(local, "precious"), "", 0o644)
	claim := n.claim("tuned", v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: local}}, false)
	n.output(n.kubectl("patch", "persistentvolume", n.Name+"-tuned", "--patch", `{"spec":{"mountOptions":["noatime"]}}`))
	n.must(n.StartAgent(n.ctx))
	n.create(mount(n.server("claimant", polite("app")), "data", claim))
	pod := n.run(mount(n.server("p", polite("app")), "data", v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{Driver: driver}}))
	claimant := n.await("claimant", ready)
	obstacles := []string{n.Name + "/p: volume data: bind volumes are not supported"}

	out, err := n.checkNode()
	if err == nil {
		t.Error("keelet check --node succeeded")
	}
	n.contains("keelet check --node", out, obstacles...)

	n.must(n.Agent.Stop(syscall.SIGTERM))
	files := func() string { return n.output(exec.Command("find", n.RootDir, n.LogDir, "-printf", `%p %T@\n`)) }
	before := files()
	n.Agent.Argv[0] = lab.Agent(*agentFlag).Name
	n.startAgent()
	if code, err := n.Agent.Wait(patience); code != 1 {
		t.Fatalf("keelet's exit code is %d (%v), want 1", code, err)
	}
	n.contains("keelet's last words", n.Agent.Tail(6), append(obstacles, "--force-takeover")...)
	if after := files(); after != before {
		t.Errorf("the node's files changed from\n%s\nto\n%s", before, after)
	}

	n.Agent.Argv = append(n.Agent.Argv, "--force-takeover")
	n.swapTo(*agentFlag)
	n.Agent.Argv = n.Agent.Argv[:len(n.Agent.Argv)-1]
	n.restartAgent()
	n.untouched(pod)
	n.untouched(claimant)
	n.drain()
	for _, dir := range []string{data, local} {
		_, err = os.Stat(filepath.Join(dir, "precious"))
		n.must(err)
	}
}
