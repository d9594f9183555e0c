package e2e

// Tests of CSI volumes, with the lab's driver.

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/lab"
)

// csiNode is a node with a driver.
type csiNode struct {
	*node
	driver *csidriver.Driver
}

// startCSINode adds to the checks of startNode: no call came out of order, and nothing is left of any volume.
func startCSINode(t *testing.T, opts lab.NodeOptions, driverOpts csidriver.Options) csiNode {
	t.Helper()
	n := csiNode{node: startNode(t, opts)}
	var err error
	n.driver, err = csidriver.Start(n.ctx, cluster.Client, n.Node, driverOpts)
	n.must(err)
	t.Cleanup(func() {
		defer func() { n.must(n.driver.Close(n.ctx)) }()
		if !t.Failed() {
			n.drain()
			n.awaitNoVolumes()
		}
		if faults := n.driver.Faults(); len(faults) > 0 {
			t.Errorf("calls out of order: %q", faults)
		}
	})
	return n
}

func (n csiNode) awaitNoVolumes() {
	n.t.Helper()
	n.eventually(func() error {
		node, err := cluster.Client.CoreV1().Nodes().Get(n.ctx, n.Name, metav1.GetOptions{})
		staged, _ := filepath.Glob(filepath.Join(n.RootDir, "plugins/kubernetes.io/csi", n.driver.Name, "*"))
		devices, _ := filepath.Glob(filepath.Join(n.RootDir, "plugins/kubernetes.io/csi/volumeDevices/*/*"))
		if left := slices.Concat(n.driver.Leftovers(), staged, devices); err != nil || len(left)+len(node.Status.VolumesInUse) > 0 {
			return fmt.Errorf("left behind: %q, and in use %v (%w)", left, node.Status.VolumesInUse, err)
		}
		return nil
	})
}

// disk makes a claim that is bound to a new disk, which change may alter first.
func (n csiNode) disk(name, size string, change func(*v1.PersistentVolumeSpec)) *v1.PersistentVolumeClaim {
	n.t.Helper()
	pv, err := n.driver.Provision(n.Name+"-"+name, size)
	n.must(err)
	if change != nil {
		change(&pv.Spec)
	}
	claim, err := cluster.Claim(n.ctx, n.Name, name, pv)
	n.must(err)
	return claim
}

func claimed(name string) v1.VolumeSource {
	return v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func asBlock(spec *v1.PersistentVolumeSpec) { spec.VolumeMode = new(v1.PersistentVolumeBlock) }

// withDevice gives a pod's first container a block claim as /NAME.
func withDevice(pod *v1.Pod, name string) *v1.Pod {
	pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: claimed(name)})
	pod.Spec.Containers[0].VolumeDevices = append(pod.Spec.Containers[0].VolumeDevices, v1.VolumeDevice{Name: name, DevicePath: "/" + name})
	return pod
}

func (n *node) in(pod, commands string) string {
	n.t.Helper()
	return strings.TrimSpace(n.output(n.kubectl("exec", pod, "--", "sh", "-c", commands)))
}

func (n *node) expectIn(pod, commands, want string) {
	n.t.Helper()
	if got := n.in(pod, commands); got != want {
		n.t.Errorf("in %s, %q gives %q, want %q", pod, commands, got, want)
	}
}

// remove deletes a pod, and waits until it has gone.
func (n *node) remove(pod string) { n.output(n.kubectl("delete", "pod", pod, "--grace-period=1")) }

// counter is a container that adds a line to a file in /data, and one to the journal with the count.
func counter() v1.Container {
	return politely("app", `echo run >>/data/runs; sync; note runs $(wc -l </data/runs)`)
}

func TestCSIDriverIsRegisteredForAsLongAsItsSocketExists(t *testing.T) {
	t.Parallel()
	n := startCSINode(t, lab.NodeOptions{}, csidriver.Options{})
	shows := func(want string) {
		t.Helper()
		n.eventually(func() error {
			node, nodeErr := cluster.Client.CoreV1().Nodes().Get(n.ctx, n.Name, metav1.GetOptions{})
			list, err := cluster.Client.StorageV1().CSINodes().Get(n.ctx, n.Name, metav1.GetOptions{})
			if nodeErr != nil || err != nil {
				return fmt.Errorf("%w %w", nodeErr, err)
			}
			got := node.Labels[n.driver.Zone] + node.Annotations["csi.volume.kubernetes.io/nodeid"]
			for _, d := range list.Spec.Drivers {
				got += fmt.Sprint(d.NodeID, d.TopologyKeys, *d.Allocatable.Count)
			}
			if got != want {
				return fmt.Errorf("the API server has %s, want %s", got, want)
			}
			return nil
		})
	}
	registered := fmt.Sprintf(`a{%q:"id-%s"}id-%[2]s[%s] %d`, n.driver.Name, n.Name, n.driver.Zone, csidriver.Limit)
	shows(registered)
	n.driver.Stop()
	shows("a")
	n.must(n.driver.Serve())
	shows(registered)
	// kubernetes#71424
	for range 10 {
		n.driver.Stop()
		n.must(n.driver.Serve())
	}
	n.output(n.kubectl("delete", "csinode", n.Name))
	n.restartAgent()
	shows(registered)
}

func TestStatefulSetKeepsItsDataWhereverTheAgentIsKilled(t *testing.T) {
	t.Parallel()
	n := startCSINode(t, lab.NodeOptions{}, csidriver.Options{})
	claim := n.disk("data-db-0", "16Mi", nil)
	claim.ObjectMeta, claim.Status = metav1.ObjectMeta{Name: "data"}, v1.PersistentVolumeClaimStatus{}
	pod := n.server("db", counter())
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: "data", MountPath: "/data", SubPath: "db"})
	template := n.scheduled(pod)
	_, err := cluster.Client.AppsV1().StatefulSets(n.Name).Create(n.ctx, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(0)), Selector: metav1.SetAsLabelSelector(template.Labels), Template: template, VolumeClaimTemplates: []v1.PersistentVolumeClaim{*claim},
		},
	}, metav1.CreateOptions{})
	n.must(err)

	for round, takesEffect := range []bool{false, true} {
		// The agent dies in each kind of call, once.
		var seen sync.Map
		n.driver.Intercept(func(call csidriver.Call, next func() error) error {
			if _, again := seen.LoadOrStore(call.Method, true); again {
				return next()
			}
			if err := n.Agent.Stop(syscall.SIGKILL); err != nil {
				t.Error(err)
			}
			defer func() {
				if err := n.Agent.Start(); err != nil {
					t.Error(err)
				}
			}()
			if takesEffect {
				return next()
			}
			return status.Error(codes.Unavailable, "cut off")
		})
		n.output(n.kubectl("scale", "statefulset", "db", "--replicas=1"))
		n.awaitNote("db-0", fmt.Sprint("app runs ", round+1), 1)
		n.output(n.kubectl("scale", "statefulset", "db", "--replicas=0"))
		n.awaitEmpty()
		n.awaitNoVolumes()
		for _, method := range []string{"NodeStageVolume", "NodePublishVolume", "NodeUnpublishVolume", "NodeUnstageVolume"} {
			if _, ok := seen.Load(method); !ok {
				t.Errorf("the agent was not killed in %s", method)
			}
		}
	}
}

func TestCSIVolumesOutliveTheirDriverAndAReboot(t *testing.T) {
	t.Parallel()
	n := startCSINode(t, lab.NodeOptions{}, csidriver.Options{})
	n.disk("data", "16Mi", nil)
	n.disk("other", "16Mi", nil)
	pod := n.run(mount(n.server("p", counter()), "data", claimed("data")))
	n.run(mount(n.server("leaving", counter()), "data", claimed("other")))

	n.driver.Stop()
	n.restartAgent()
	n.delete("leaving", 1)
	n.awaitEvent("leaving", "FailedUnmount", "not found in the list of registered CSI drivers")
	n.contains("keelet why", n.why("leaving"), "release the volumes", "waiting to reach its driver")
	n.must(n.driver.Serve())
	n.output(n.kubectl("wait", "--for=delete", "pod/leaving"))
	n.untouched(pod)

	n.must(n.PowerOff(n.ctx))
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(n.RootDir))
	n.must(err)
	for _, m := range slices.Backward(mounts) {
		n.must(unix.Unmount(m.Mountpoint, 0))
	}
	n.driver.Forget()
	// kubernetes#108217
	files, _ := filepath.Glob(filepath.Join(n.RootDir, "pods/*/volumes/kubernetes.io~csi/*/vol_data.json"))
	n.must(os.Truncate(files[0], 0))
	n.must(n.StartRuntime(n.ctx))
	n.startAgent()
	n.awaitNote("p", "app runs 2", 1)
}

func TestCSIVolumesPassBetweenTheAgents(t *testing.T) {
	t.Parallel()
	policy := storagev1.CSIDriverSpec{VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral}}
	n := startCSINode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet"}, csidriver.Options{Policy: policy})
	start := func(name string) lab.Version {
		n.disk(name+"-files", "16Mi", nil)
		n.disk(name+"-raw", "16Mi", asBlock)
		pod := withDevice(mount(n.server(name, counter()), "data", claimed(name+"-files")), name+"-raw")
		pod.Spec.Containers[0].VolumeMounts[1].SubPath = "part"
		mount(pod, "inline", v1.VolumeSource{CSI: &v1.CSIVolumeSource{Driver: n.driver.Name, VolumeAttributes: map[string]string{csidriver.InlineFile: "hello "}}})
		running := n.run(pod)
		n.in(name, "echo raw | dd conv=fsync of=/"+name+"-raw")
		return running
	}
	intact := func(pod lab.Version) {
		t.Helper()
		n.expectIn(pod.Name, "cat /inline/greeting /data/runs; head -c 3 /"+pod.Name+"-raw", "hello run\nraw")
		n.never(pod.Name, newerThan(pod.Pod), not(restarted("app", 0)))
	}
	first, second := start("a"), start("b")
	out, err := n.checkNode()
	n.must(err)
	n.contains("keelet check --node", out, "can take over 2 running pods")

	n.swapTo(*agentFlag)
	intact(first)
	n.remove("a")
	third := start("c")
	n.eventually(func() error {
		if left := n.driver.Leftovers(); len(left) != 2*(2+2+3) {
			return fmt.Errorf("two pods have left %q", left)
		}
		return nil
	})

	n.swapTo("kubelet")
	intact(second)
	intact(third)
	n.drain()
	n.awaitNoVolumes()
}

func TestCSICallsHaveThePodsFactsAndNoEventHasItsSecrets(t *testing.T) {
	t.Parallel()
	n := startCSINode(t, lab.NodeOptions{}, csidriver.Options{Policy: storagev1.CSIDriverSpec{
		AttachRequired: new(false), PodInfoOnMount: new(true), TokenRequests: []storagev1.TokenRequest{{Audience: "vault"}},
	}})
	n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"password": "hunter2"}})
	n.disk("data", "16Mi", func(spec *v1.PersistentVolumeSpec) {
		spec.MountOptions, spec.CSI.NodePublishSecretRef = []string{"noatime"}, &v1.SecretReference{Namespace: n.Name, Name: "login"}
	})
	n.driver.Intercept(func(call csidriver.Call, next func() error) error {
		if publish, ok := call.Request.(*csi.NodePublishVolumeRequest); ok {
			return status.Errorf(codes.Internal, "cannot use %v", publish)
		}
		return next()
	})
	pod := mount(n.server("p", counter()), "data", claimed("data"))
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(2000))}
	n.create(pod)
	n.awaitEvent("p", "FailedMount", "cannot use")
	told := n.output(n.kubectl("get", "events,pods", "-o", "json")) + n.why("p") + n.Agent.Output()
	n.contains("the driver's error", told, "waiting to be published", "csi.storage.k8s.io/pod.name", "vault", "[secret]")
	if strings.Contains(told, "hunter2") || strings.Contains(told, "eyJ") {
		t.Errorf("a secret shows in:\n%s", told)
	}
	n.never("p", running("app"))

	n.driver.Intercept(nil)
	n.awaitNote("p", "app runs 1", 1)
	n.expectIn("p", "stat -c %g /data /data/runs; grep -c '/data .*noatime' /proc/mounts", "2000\n2000\n1")
}

func TestReadWriteOncePodVolumeWaitsForTheProcessesOfAForceDeletedPod(t *testing.T) {
	t.Parallel()
	n := startCSINode(t, lab.NodeOptions{}, csidriver.Options{})
	n.disk("data", "16Mi", func(spec *v1.PersistentVolumeSpec) { spec.AccessModes[0] = v1.ReadWriteOncePod })
	n.run(mount(n.server("old", script("app", `trap 'sleep 1; echo old >>/data/order; exit 0' TERM; note start; idle`)), "data", claimed("data")))
	n.create(mount(n.server("new", politely("app", "echo new >>/data/order; note wrote")), "data", claimed("data")))
	n.awaitEvent("new", "FailedMount", "ReadWriteOncePod")
	n.delete("old", 0)
	n.awaitNote("new", "app wrote", 1)
	n.expectIn("new", "cat /data/order", "old\nnew")
}

// A driver that runs in a container makes its bind mount read-only in its own mount namespace alone.
// An agent with DevicePlugins has another one too.
func TestMissingSubPathOfAReadOnlyClaimIsMadeIfTheMountAllows(t *testing.T) {
	t.Parallel()
	for apart, want := range map[bool]state{true: running("app"), false: waiting("app", "CreateContainerConfigError")} {
		t.Run(fmt.Sprint("apart=", apart), func(t *testing.T) {
			t.Parallel()
			n := startCSINode(t, lab.NodeOptions{DevicePlugins: apart}, csidriver.Options{})
			n.disk("data", "16Mi", nil)
			source := claimed("data")
			source.PersistentVolumeClaim.ReadOnly = true
			pod := mount(n.server("p", polite("app")), "data", source)
			mounts := pod.Spec.Containers[0].VolumeMounts
			mounts[len(mounts)-1].SubPath = "made/here"
			n.create(pod)
			n.await("p", want)
			if apart {
				n.expectIn("p", "touch /data/file 2>/dev/null || echo read-only", "read-only")
			}
		})
	}
}

func TestCSIVolumesGrowUnderTheirPodAndAreMeasured(t *testing.T) {
	t.Parallel()
	n := startCSINode(t, lab.NodeOptions{}, csidriver.Options{})
	files := n.disk("data", "320Mi", func(spec *v1.PersistentVolumeSpec) { spec.CSI.FSType = "xfs" })
	raw := n.disk("raw", "16Mi", asBlock)
	pod := n.run(withDevice(mount(n.server("p", counter()), "data", claimed("data")), "raw"))
	n.must(n.driver.Grow(n.ctx, files, "640Mi"))
	n.must(n.driver.Grow(n.ctx, raw, "32Mi"))
	for name, size := range map[string]string{"data": "640Mi", "raw": "32Mi"} {
		n.output(n.kubectl("wait", "pvc/"+name, "--timeout=70s", "--for=jsonpath={.status.capacity.storage}="+size))
	}
	n.expectIn("p", `blockdev --getsize64 /raw; [ $(df -m /data | awk 'END { print $2 }') -gt 500 ] && echo grown`, "33554432\ngrown")
	n.untouched(pod)
	n.awaitEvent("p", "FileSystemResizeSuccessful", "")
	n.eventually(func() error {
		metrics := n.output(n.kubectl("get", "--raw", "/api/v1/nodes/"+n.Name+"/proxy/metrics"))
		if want := fmt.Sprintf(`kubelet_volume_stats_capacity_bytes{namespace=%q,persistentvolumeclaim="data"} 6.`, n.Name); !strings.Contains(metrics, want) {
			return fmt.Errorf("the metrics lack %s", want)
		}
		n.contains("the metrics", metrics, `csi_operations_seconds_count{driver_name="`+n.driver.Name)
		return nil
	})
}

func TestALocalDeviceIsFormattedOnlyOnce(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	file := filepath.Join(n.Dir, "disk")
	n.writeFile(file, "", 0o600)
	n.must(os.Truncate(file, 16<<20))
	device, err := lab.AttachLoop(file)
	n.must(err)
	t.Cleanup(func() { n.must(device.Close()) })
	source := n.claim("data", v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: device.Name()}}, false)
	setOption := func(option string) {
		n.output(n.kubectl("patch", "persistentvolume", n.Name+"-data", "--patch", `{"spec":{"mountOptions":["`+option+`"]}}`))
	}
	setOption("misspelt")
	for run, name := range []string{"first", "second"} {
		n.create(mount(n.server(name, counter()), "data", source))
		if run == 0 {
			n.awaitEvent(name, "FailedMount", "misspelt")
			setOption("noatime")
		}
		n.awaitNote(name, fmt.Sprint("app runs ", run+1), 1)
		n.output(n.kubectl("wait", "--for=condition=Ready", "pod/"+name))
		n.expectIn(name, "grep -c '/data ext4 .*noatime' /proc/mounts", "1")
		n.restartAgent()
		n.remove(name)
	}
}

// why returns what `keelet why` says of a pod.
func (n *node) why(pod string) string {
	n.t.Helper()
	return n.output(exec.CommandContext(n.ctx, n.Agent.Argv[0], "why", "--root-dir", n.RootDir, "--namespace", n.Name, pod))
}
