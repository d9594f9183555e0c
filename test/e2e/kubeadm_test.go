package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

func kubeadmTools() (tools []lab.Tool) {
	for _, name := range []string{"kubeadm", "kube-proxy"} {
		tools = append(tools, lab.KubernetesTool(name, "k8s.io/kubernetes/cmd/"+name))
	}
	return tools
}

// The cluster shares the lab's network, so its ports and ranges are not the usual.
// Its certificates last 40 s, so that they are renewed during the test.
const kubeadmInit = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $IP, bindPort: 16443}
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
$NODE
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.37.2
imageRepository: lab.test
dns: {disabled: true}
networking: {serviceSubnet: 10.112.0.0/16, podSubnet: 10.113.0.0/16}
etcd:
  local:
    imageTag: v1.37.2
    extraArgs:
    - {name: listen-client-urls, value: "https://$IP:2379"}
    - {name: unsafe-no-fsync, value: "true"}
apiServer: {extraArgs: [{name: etcd-servers, value: "https://$IP:2379"}]}
controllerManager:
  extraArgs:
  - {name: cluster-signing-duration, value: 40s}
  - {name: flex-volume-plugin-dir, value: /flex}
  - {name: leader-elect, value: "false"}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
serverTLSBootstrap: true
resolvConf: ""
oomScoreAdj: 0
failCgroupV1: false
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: iptables
oomScoreAdj: 0
# Zeros leave the machine's own settings alone.
conntrack: {maxPerCore: 0, min: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
`

const kubeadmJoin = `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {apiServerEndpoint: "$IP:16443", token: abcdef.0123456789abcdef, unsafeSkipCAVerification: true}}
$NODE
`

const kubeadmWorkload = `apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.112.0.80, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  containers: [{name: app, image: %q, command: [sh, -c, "echo routed >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]}]
`

// kubeadmNode is a node of a second cluster, which kubeadm sets up.
type kubeadmNode struct {
	*node
	// etc and lib are what its kubeadm sees as /etc/kubernetes and /var/lib/kubelet.
	etc, lib string
}

// kubeadm returns the command. It has the agent on its PATH as kubelet, and no
// systemctl, so it leaves starting the agent to the test.
func (n kubeadmNode) kubeadm(args ...string) *exec.Cmd {
	const wrapper = `mount --bind "$1" /etc/kubernetes && mount --bind "$2" /var/lib/kubelet && PATH=$3 && shift 3 && exec kubeadm "$@"`
	return exec.CommandContext(n.t.Context(), "unshare", slices.Concat(
		[]string{"--mount", "--propagation=slave", "sh", "-c", wrapper, "sh", n.etc, n.lib, filepath.Join(n.Dir, "bin")}, args)...)
}

// setUp runs kubeadm init or join, and starts the agent as kubeadm's unit would.
func (n kubeadmNode) setUp(config, patch string, args ...string) string {
	n.t.Helper()
	for _, dir := range []string{n.etc, n.lib, filepath.Join(n.Dir, "bin")} {
		n.must(os.MkdirAll(dir, 0o755))
	}
	for name, program := range map[string]string{"kubeadm": "kubeadm", "kubelet": n.Agent.Argv[0]} {
		path, err := exec.LookPath(program)
		n.must(err)
		n.must(os.Symlink(path, filepath.Join(n.Dir, "bin", name)))
	}
	path, dropIns := filepath.Join(n.Dir, "kubeadm.yaml"), filepath.Join(n.Dir, "drop-ins")
	n.writeFile(filepath.Join(n.Dir, "patches", "kubeletconfiguration.yaml"), patch, 0o644)
	n.writeFile(filepath.Join(dropIns, "10-lab.conf"), fmt.Sprintf(
		"{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cgroupRoot: %s, podLogsDir: %s}", n.Cgroup, n.LogDir), 0o644)
	n.writeFile(path, strings.NewReplacer("$IP", lab.HostIP, "$NODE", fmt.Sprintf(`patches: {directory: %s/patches}
nodeRegistration:
  name: %s
  criSocket: unix://%s
  imagePullPolicy: Never
  ignorePreflightErrors: [all]
  kubeletExtraArgs:
  - {name: node-ip, value: %s}
  - {name: root-dir, value: %s}
  - {name: cert-dir, value: %[5]s/pki}
  - {name: config-dir, value: %s}`, n.Dir, n.Name, n.Socket, lab.HostIP, n.RootDir, dropIns)).Replace(config), 0o644)

	var output []byte
	ended := make(chan error, 1)
	go func() {
		var err error
		output, err = n.kubeadm(append(args, "--config="+path)...).CombinedOutput()
		ended <- err
	}()
	n.eventually(func() error {
		for _, name := range []string{"kubeadm-flags.env", "config.yaml"} {
			if text, _ := os.ReadFile(filepath.Join(n.lib, name)); len(text) == 0 && len(ended) == 0 {
				return errors.New("kubeadm has not written " + name)
			}
		}
		return nil
	})
	if len(ended) == 0 {
		flags := strings.Split(n.readFile(filepath.Join(n.lib, "kubeadm-flags.env")), `"`)[1]
		n.Agent.Argv = append([]string{
			n.Agent.Argv[0], "--bootstrap-kubeconfig=" + n.etc + "/bootstrap-kubelet.conf", "--kubeconfig=" + n.etc + "/kubelet.conf", "--config=" + n.lib + "/config.yaml",
		}, strings.Fields(flags)...)
		n.startAgent()
	}
	if err := <-ended; err != nil {
		n.t.Fatalf("kubeadm %s: %v\n%s", args[0], err, output)
	}
	return string(output)
}

// controlPlaneImage is one image under the name of each program in it.
func (n *node) controlPlaneImage() lab.Image {
	files, err := lab.Busybox()
	n.must(err)
	image := lab.Image{Files: files}
	add := func(path, source string) { files[path] = lab.File{Data: []byte(n.readFile(source))} }
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "iptables"} {
		source, err := exec.LookPath(name)
		n.must(err)
		add("usr/local/bin/"+name, source)
		image.Names = append(image.Names, "lab.test/"+name+":v1.37.2")
	}
	files["usr/local/bin/iptables-save"], files["usr/local/bin/iptables-restore"] = lab.File{Link: "iptables"}, lab.File{Link: "iptables"}
	extensions, _ := filepath.Glob("/usr/lib/*/xtables/*.so")
	iptables, _ := exec.LookPath("iptables")
	libraries := regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(n.output(exec.Command("ldd", append(extensions, iptables)...)), -1)
	for _, match := range libraries {
		extensions = append(extensions, match[1])
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(extensions))) {
		add(path[1:], path)
	}
	image.Config.Env = []string{"PATH=/usr/local/bin:/bin"}
	return image
}

// The real kubeadm makes a control plane of static pods under one agent, and joins
// another to it by TLS bootstrap. It runs alone: it uses the default ports.
func TestKubeadmMakesACluster(t *testing.T) {
	first, second := newNode(t, lab.NodeOptions{Runtime: containerd()}), newNode(t, lab.NodeOptions{Runtime: containerd()})
	// What kubeadm writes to /etc stays in the lab.
	upper, work := filepath.Join("/run", first.Name+"-etc"), filepath.Join("/run", first.Name+"-etc.work")
	first.must(errors.Join(os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755), os.MkdirAll("/var/lib/kubelet", 0o755)))
	first.must(syscall.Mount("overlay", "/etc", "overlay", 0, fmt.Sprintf("lowerdir=/etc,upperdir=%s,workdir=%s", upper, work)))
	t.Cleanup(func() {
		first.must(errors.Join(syscall.Unmount("/etc", syscall.MNT_DETACH), os.RemoveAll("/var/lib/etcd")))
	})
	first.must(os.RemoveAll("/etc/kubernetes"))
	first.must(first.Import(first.ctx, first.controlPlaneImage()))

	control := kubeadmNode{first, "/etc/kubernetes", filepath.Join(first.Dir, "lib")}
	worker := kubeadmNode{second, filepath.Join(second.Dir, "etc"), filepath.Join(second.Dir, "lib")}
	kubectl := func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), "kubectl", append([]string{"--kubeconfig=/etc/kubernetes/admin.conf", "--request-timeout=30s"}, args...)...)
	}
	// Nothing approves serving certificates but an operator.
	approve := func() {
		t.Helper()
		for line := range strings.Lines(first.output(kubectl("get", "csr", "--no-headers"))) {
			if strings.Contains(line, "kubelet-serving") && strings.Contains(line, "Pending") {
				first.output(kubectl("certificate", "approve", strings.Fields(line)[0]))
			}
		}
	}
	shows := func(want string, args ...string) {
		t.Helper()
		first.eventually(func() error {
			approve()
			out, err := kubectl(args...).CombinedOutput()
			if !regexp.MustCompile(want).Match(out) {
				return errors.Join(err, fmt.Errorf("kubectl %v does not show %q:\n%s", args, want, out))
			}
			return nil
		})
	}
	apply := func(manifest string) {
		t.Helper()
		cmd := kubectl("apply", "--filename=-")
		cmd.Stdin = strings.NewReader(manifest)
		first.output(cmd)
	}

	// As on a new host, there is no network plugin yet.
	plugins, err := filepath.Glob(filepath.Join(first.Dir, "cni", "*"))
	if err != nil || len(plugins) != 1 {
		t.Fatalf("the network's configuration is %v, %v", plugins, err)
	}
	network := first.readFile(plugins[0])
	first.must(os.Remove(plugins[0]))
	if out := control.setUp(kubeadmInit, "{}", "init", "--skip-phases=addon"); strings.Contains(out, "KubeletVersion") {
		t.Errorf("kubeadm does not accept the agent's version:\n%s", out)
	}
	shows(first.Name+` +NotReady +control-plane`, "get", "nodes")
	shows(`(?s)(-`+first.Name+` +1/1 +Running +0 .*){4}`, "get", "pods", "--namespace=kube-system")
	first.contains("kubelet.conf", first.readFile("/etc/kubernetes/kubelet.conf"), "kubelet-client-current.pem")

	// One kube-proxy serves the network that both nodes share. The runtime would
	// create /lib/modules on a machine that lacks it.
	proxy := first.output(control.kubeadm("init", "phase", "addon", "kube-proxy", "--print-manifest", "--config="+filepath.Join(first.Dir, "kubeadm.yaml")))
	// With patches, kubeadm prints notes before the manifest and runs two documents together.
	_, proxy, _ = strings.Cut(proxy, "\n---\n")
	apply(strings.NewReplacer("---apiVersion", "---\napiVersion", "kubernetes.io/os: linux", "kubernetes.io/hostname: "+first.Name, " path: /lib/modules", " path: "+first.journalDir()).Replace(proxy))
	shows(`kube-proxy-\S+ +1/1 +Running`, "get", "pods", "--namespace=kube-system")
	// containerd notices a write, but not a file that is moved in.
	first.must(os.WriteFile(plugins[0], []byte(network), 0o644))

	worker.setUp(kubeadmJoin, fmt.Sprintf("{port: %d, healthzPort: %d, staticPodPath: %s}", second.Port, second.Port-2, second.Manifests), "join")
	stored := filepath.Join(second.RootDir, "pki", "kubelet-client-current.pem")
	bootstrapped, err := tls.LoadX509KeyPair(stored, stored)
	second.must(err)
	shows(`(?s)( Ready .*){2}`, "get", "nodes")
	apply(fmt.Sprintf(kubeadmWorkload, lab.BusyboxImage))
	for _, dir := range []string{"pods", "plugins", "plugins_registry", "device-plugins", "pod-resources"} {
		_, err := os.Stat(filepath.Join(second.RootDir, dir))
		second.must(err)
	}

	// With the bootstrap token gone, the worker outlives its first certificates.
	if _, err := os.Stat(worker.etc + "/bootstrap-kubelet.conf"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the bootstrap kubeconfig is still there: %v", err)
	}
	expired, cancel := context.WithDeadline(t.Context(), bootstrapped.Leaf.NotAfter)
	defer cancel()
	<-expired.Done()
	second.killAgent()
	second.startAgent()
	first.output(kubectl("run", "late", "--image="+lab.BusyboxImage, "--restart=Never", "--",
		"sh", "-c", "until timeout 1 wget -qO- http://$WEB_SERVICE_HOST; do sleep 0.2; done"))
	shows(`(?m)^routed`, "logs", "late")
	shows(`web +1/1 +Running +0 `, "get", "pods")
	first.eventually(func() error {
		if approve(); strings.Count(second.Agent.Output(), "got a new server certificate") < 2 {
			return errors.New("the worker's serving certificate has not been renewed")
		}
		return nil
	})
}
