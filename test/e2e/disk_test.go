package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/test/lab"
)

func limitedTo(name v1.ResourceName, amount string, c v1.Container) v1.Container {
	c = requesting(name, "0", c)
	c.Resources.Limits = v1.ResourceList{name: resource.MustParse(amount)}
	return c
}

// emptyDirOf returns where a pod's emptyDir is on the node.
func (n *node) emptyDirOf(pod, volume string) string {
	return filepath.Join(n.RootDir, "pods", string(n.get(pod).UID), "volumes/kubernetes.io~empty-dir", volume)
}

// inodesOf returns what the stats say of a pod's volume, or zero.
func (n *node) inodesOf(pod, volume string) uint64 {
	n.t.Helper()
	var summary struct {
		Pods []struct {
			PodRef struct{ Name string }
			Volume []struct {
				Name       string
				InodesUsed uint64
			}
		}
	}
	n.must(json.Unmarshal([]byte(n.output(n.kubectl("get", "--raw=/api/v1/nodes/"+n.Name+"/proxy/stats/summary"))), &summary))
	for _, p := range summary.Pods {
		for _, v := range p.Volume {
			if p.PodRef.Name == pod && v.Name == volume {
				return v.InodesUsed
			}
		}
	}
	return 0
}

func TestDiskPressureRemovesDeadContainersBeforeItEvicts(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{ImageDisk: "200m", Config: map[string]any{
		"evictionHard": map[string]string{"imagefs.available": "50%"}, "evictionPressureTransitionPeriod": "1s",
	}})
	builder := n.server("builder", polite("app"))
	builder.Spec.InitContainers = []v1.Container{script("init", "note start; head -c 60000000 /dev/zero >/data")}
	built := n.run(builder)
	modest := n.run(n.server("modest", politely("app", "head -c 50000000 /dev/zero >/data")))

	n.awaitNodeCondition(v1.NodeDiskPressure, v1.ConditionTrue)
	n.awaitNodeCondition(v1.NodeDiskPressure, v1.ConditionFalse)
	n.restartAgent()
	n.untouched(modest)
	n.untouched(built)
	n.journalIs("builder", "init start", "app start")
}

func TestEveryFileThatAPodWritesCountsAgainstItsLimit(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	const fill = "head -c 30000000 /dev/zero >>"
	descend := func(levels int) string {
		return fmt.Sprintf(`d=$(printf 'level/%%.0s' $(seq 100)); for _ in $(seq %d); do mkdir -p $d; cd -P $d; done; `, levels/100)
	}
	pod := func(name, commands string) *v1.Pod {
		return mount(n.server(name, limitedTo(v1.ResourceEphemeralStorage, "15Mi", politely("app", commands))), "scratch", scratchVolume)
	}
	within := n.run(pod("within", "head -c 30000000 /dev/zero >/dev/shm/data"))
	over := map[string]string{
		"hosts":             fill + "/etc/hosts",
		"resolver":          fill + "/etc/resolv.conf",
		"message":           fill + "/dev/termination-log",
		"deleted-in-layer":  "exec 3>/data; rm /data; " + fill + "/proc/self/fd/3",
		"deleted-in-volume": "exec 3>/scratch/data; rm /scratch/data; " + fill + "/proc/self/fd/3",
		"deep-volume":       "cd /scratch; " + descend(300) + fill + "data",
		// No path to this file is short enough for the kernel.
		"deep-layer": descend(1000) + fill + "data",
	}
	for name, commands := range over {
		n.create(pod(name, commands))
	}
	for name := range over {
		n.failsFor(name, "Evicted", "ephemeral")
	}
	hosts := filepath.Join(n.RootDir, "pods", string(n.get("hosts").UID), "etc-hosts")
	n.eventually(func() error {
		if _, err := os.Stat(hosts); err == nil {
			return fmt.Errorf("%s still takes room", hosts)
		}
		return nil
	})
	n.untouched(within)
}

func TestVastLimitsAreNoLimits(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	var running []lab.Version
	for i, vast := range []string{"20E", "18446744073709551617"} {
		amount := resource.MustParse(vast)
		c := politely("app", "head -c 100000 /dev/zero >/scratch/data")
		c.Resources = v1.ResourceRequirements{Limits: v1.ResourceList{}, Requests: v1.ResourceList{}}
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage} {
			c.Resources.Limits[name], c.Resources.Requests[name] = amount, resource.Quantity{}
		}
		volume := v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{SizeLimit: &amount}}
		running = append(running, n.run(mount(n.server(fmt.Sprint("vast-", i), c), "scratch", volume)))
	}
	n.isRejected(n.server("greedy", requesting(v1.ResourceMemory, "20E", polite("app"))), "OutOfmemory")
	// This eviction shows that the limits have been checked.
	n.create(n.server("over", limitedTo(v1.ResourceEphemeralStorage, "1", polite("app"))))
	n.failsFor("over", "Evicted", "ephemeral")
	for _, pod := range running {
		n.untouched(pod)
	}
}

// hangAt mounts a FUSE file system that nobody serves.
func (n *node) hangAt(dir string) {
	n.t.Helper()
	device, err := syscall.Open("/dev/fuse", syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	n.must(err)
	// Closing the device ends every call that waits for it.
	n.t.Cleanup(func() { syscall.Close(device) })
	n.must(os.MkdirAll(dir, 0o755))
	n.must(syscall.Mount("hung", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device)))
}

func TestMountThatHangsInAVolumeHoldsUpNothing(t *testing.T) {
	t.Parallel()
	n := startNodeOnTmpfs(t, "size=64m", map[string]any{"evictionHard": map[string]string{"nodefs.available": "50%"}, "evictionPressureTransitionPeriod": "1s"})
	limited := limitedTo(v1.ResourceEphemeralStorage, "1Gi", polite("app"))
	inside := n.run(mount(n.server("inside", limited), "scratch", scratchVolume))
	onTop := n.run(mount(n.server("on-top", limited), "scratch", scratchVolume))
	n.hangAt(n.emptyDirOf("inside", "scratch") + "/mount")
	n.hangAt(n.emptyDirOf("on-top", "scratch"))

	if inodes := n.inodesOf("inside", "scratch"); inodes != 1 {
		t.Errorf("the stats show %d inodes beside the mount, want 1", inodes)
	}
	n.run(mount(n.server("heavy", politely("app", "head -c 40000000 /dev/zero >/scratch/data")), "scratch", scratchVolume))
	n.isDisrupted("heavy", "Evicted", "low on resource: ephemeral-storage")
	n.untouched(inside)
	n.untouched(onTop)

	signalled := time.Now()
	n.must(n.Agent.Stop(syscall.SIGTERM))
	n.within(5*time.Second, "the agent's exit", signalled, time.Now())
	n.startAgent()
	n.drain()
}

func TestStatsRepeatAVolumesCountForItsPeriod(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"volumeStatsAggPeriod": "5s"}})
	n.run(mount(n.server("web", polite("app")), "scratch", scratchVolume))
	shows := func(want uint64) func() error {
		return func() error {
			if got := n.inodesOf("web", "scratch"); got != want {
				return fmt.Errorf("the stats show %d inodes, want %d", got, want)
			}
			return nil
		}
	}
	began := time.Now()
	n.eventually(shows(1))
	n.writeFile(n.emptyDirOf("web", "scratch")+"/file", "", 0o600)
	n.about(5*time.Second, "the next count", began, n.eventually(shows(2)))
}

func TestMemoryNotificationEvictsBetweenTicks(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{
		"systemReserved": reservingAllBut(t, 400), "evictionHard": map[string]string{"memory.available": "250Mi"}, "kernelMemcgNotification": true,
	}})
	// The second would have to wait for the tick after the one that found the first.
	names := []string{"first", "second"}
	for _, name := range names {
		hog := fmt.Sprintf("(until [ -e /journal/%s ]; do sleep 0.1; done; dd if=/dev/zero bs=170M count=1 | sleep 600) & true", name)
		n.run(n.server(name, requesting(v1.ResourceMemory, "10Mi", politely("app", hog))))
	}
	n.raise("first")
	n.isDisrupted("first", "Evicted", "Container app was using")
	raised := time.Now()
	n.raise("second")
	n.within(2*time.Second, "the eviction", raised, n.awaitNote("second", "app TERM", 1))

	n.awaitEvent("second", "Evicted", "low on resource: memory")
	annotations := n.output(n.kubectl("get", "events", "--field-selector=involvedObject.name=second,reason=Evicted", "-o=jsonpath={.items[0].metadata.annotations}"))
	n.contains("the event's annotations", annotations, `"offending_containers":"app"`, `"starved_resource":"memory"`)
}
