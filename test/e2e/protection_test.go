package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

func requesting(name v1.ResourceName, amount string, c v1.Container) v1.Container {
	c.Resources.Requests = v1.ResourceList{name: resource.MustParse(amount)}
	return c
}

// failsFor waits for a pod to fail, and checks the reason and the message.
func (n *node) failsFor(pod, reason, message string) {
	n.t.Helper()
	failed := n.await(pod, phase(v1.PodFailed))
	if failed.Status.Reason != reason || !strings.Contains(failed.Status.Message, message) {
		n.t.Errorf("%s failed with %s: %s; want %s: %s", pod, failed.Status.Reason, failed.Status.Message, reason, message)
	}
}

// isDisrupted waits for a running pod to be ended by the node.
func (n *node) isDisrupted(pod, reason, message string) {
	n.t.Helper()
	n.failsFor(pod, reason, message)
	n.await(pod, condition(v1.DisruptionTarget, v1.ConditionTrue))
}

// isRejected creates a pod that must fail without having run.
func (n *node) isRejected(pod *v1.Pod, reason string) {
	n.t.Helper()
	n.create(pod)
	n.failsFor(pod.Name, reason, "Pod was rejected")
	if notes := n.notes(pod.Name); len(notes) > 0 {
		n.t.Errorf("%s ran: %v", pod.Name, notes)
	}
}

// nodeCondition returns the zero value if there is none of the kind.
func nodeCondition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return v1.NodeCondition{}
}

func (n *node) awaitNodeCondition(kind v1.NodeConditionType, status v1.ConditionStatus) v1.NodeCondition {
	n.t.Helper()
	holds := func(node *v1.Node) bool { return nodeCondition(node, kind).Status == status }
	return nodeCondition(n.awaitNode(fmt.Sprint(kind, "=", status), holds), kind)
}

// image returns nil if the runtime does not have it.
func (n *node) image(name string) *cri.Image {
	n.t.Helper()
	reply, err := n.Images.ImageStatus(n.ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
	n.must(err)
	return reply.Image
}

// startNodeOnTmpfs starts a node whose root directory is a file system of its own.
func startNodeOnTmpfs(t *testing.T, mountOptions string, config map[string]any) *node {
	t.Helper()
	n := newNode(t, lab.NodeOptions{Config: config})
	n.must(os.MkdirAll(n.RootDir, 0o755))
	n.must(syscall.Mount("tmpfs", n.RootDir, "tmpfs", 0, mountOptions))
	n.must(n.StartAgent(n.ctx))
	t.Cleanup(func() {
		if !t.Failed() {
			n.drain()
			n.checkHistory()
		}
	})
	return n
}

// reservingAllBut returns a reservation that leaves pods so much of the memory.
func reservingAllBut(t *testing.T, mebibytes uint64) map[string]string {
	t.Helper()
	var machine syscall.Sysinfo_t
	if err := syscall.Sysinfo(&machine); err != nil {
		t.Fatal(err)
	}
	return map[string]string{"memory": fmt.Sprint(machine.Totalram*uint64(machine.Unit) - mebibytes<<20)}
}

var scratchVolume = v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}

func TestAdmissionRejectsWhatDoesNotFit(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"maxPods": 2}})
	withPort := polite("app")
	withPort.Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: int32(n.hostPort())}}
	first := n.run(n.server("first", withPort))

	n.isRejected(n.server("same-port", withPort), "NodePorts")
	n.isRejected(n.server("huge", requesting(v1.ResourceCPU, "10000", polite("app"))), "OutOfcpu")
	elsewhere := n.server("elsewhere", polite("app"))
	elsewhere.Spec.NodeSelector = map[string]string{"disk": "ssd"}
	n.isRejected(elsewhere, "NodeAffinity")
	windows := n.server("windows", polite("app"))
	windows.Spec.OS = &v1.PodOS{Name: v1.Windows}
	n.isRejected(windows, "PodOSNotSupported")

	// The rejected pods reserve nothing.
	n.run(n.server("second", polite("app")))
	n.isRejected(n.server("third", polite("app")), "OutOfpods")
	n.untouched(first)
}

func TestAdmissionRejectsAPodThatDoesNotTolerateNoExecute(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Flags: []string{"--register-with-taints=repair=yes:NoExecute,reserved=yes:NoSchedule"}})
	// NoSchedule is the scheduler's business alone.
	tolerant := n.server("tolerant", polite("app"))
	tolerant.Spec.Tolerations = []v1.Toleration{{Key: "repair", Operator: v1.TolerationOpExists}}
	before := n.run(tolerant)
	// A controller deletes it too, but the agent's watch shows its creation first.
	n.isRejected(n.server("intolerant", polite("app")), "TaintToleration")
	n.untouched(before)
}

func TestCriticalPodPreemptsTheLeastThatMakesRoom(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"systemReserved": reservingAllBut(t, 1100)}})
	small := n.run(n.server("small", requesting(v1.ResourceMemory, "100Mi", polite("app"))))
	n.run(n.server("large", requesting(v1.ResourceMemory, "800Mi", lingering("app", 1))))

	critical := n.server("critical", requesting(v1.ResourceMemory, "500Mi", polite("app")))
	critical.Spec.PriorityClassName = "system-node-critical"
	n.run(critical)
	n.isDisrupted("large", "Preempting", "critical pod")
	notes := n.notes("large")
	if last, started := notes[len(notes)-1], n.awaitNote("critical", "app start", 1); len(notes) < 2 || started.Before(last.at) {
		t.Errorf("the critical pod started at %v, before its victim had stopped: %v", started, notes)
	}
	n.untouched(small)
}

func TestMemoryPressureEvictsThePodOverItsRequest(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{
		"systemReserved": reservingAllBut(t, 400), "evictionHard": map[string]string{"memory.available": "150Mi"},
		"evictionPressureTransitionPeriod": "10m",
	}})
	// dd keeps its buffer while nobody reads the pipe.
	holding := func(size string) v1.Container {
		return politely("app", "dd if=/dev/zero bs="+size+" count=1 | sleep 600 & true")
	}
	larger := n.run(n.server("larger", requesting(v1.ResourceMemory, "200Mi", holding("160M"))))
	n.run(n.server("unannounced", requesting(v1.ResourceMemory, "10Mi", holding("130M"))))

	n.isDisrupted("unannounced", "Evicted", "low on resource: memory")
	n.awaitNodeCondition(v1.NodeMemoryPressure, v1.ConditionTrue)
	n.isRejected(n.server("best-effort", polite("app")), "Evicted")
	n.run(n.server("modest", requesting(v1.ResourceMemory, "10Mi", polite("app"))))
	n.untouched(larger)
}

func TestDiskPressureEvictsTheHeaviestAndPasses(t *testing.T) {
	t.Parallel()
	n := startNodeOnTmpfs(t, "size=64m", map[string]any{
		"evictionHard": map[string]string{"nodefs.available": "50%"}, "evictionPressureTransitionPeriod": "1s",
	})
	light := n.run(mount(n.server("light", politely("app", "head -c 2000000 /dev/zero >/scratch/data")), "scratch", scratchVolume))
	n.run(mount(n.server("heavy", politely("app", "head -c 40000000 /dev/zero >/scratch/data")), "scratch", scratchVolume))

	n.awaitNodeCondition(v1.NodeDiskPressure, v1.ConditionTrue)
	n.isDisrupted("heavy", "Evicted", "low on resource: ephemeral-storage")
	n.awaitNodeCondition(v1.NodeDiskPressure, v1.ConditionFalse)
	n.runCanary()
	n.untouched(light)
}

func TestDiskPressureRemovesUnusedImagesBeforeItEvicts(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{ImageDisk: "100m", Config: map[string]any{
		"evictionHard": map[string]string{"imagefs.available": "50%"}, "evictionPressureTransitionPeriod": "8s",
	}})
	resident := n.run(n.server("resident", polite("app")))

	// An image that comes while the agent runs would be spared as too young. Under
	// containerd it takes its size twice, packed and unpacked, and on oci another makes up for that.
	n.killAgent()
	const unused = "lab.test/unused:1"
	if n.Kind == lab.OCI {
		n.must(n.Import(n.ctx, lab.Image{Names: []string{"lab.test/ballast:1"}, Files: lab.Files{"ballast": {Data: make([]byte, 25<<20)}}}))
	}
	image := lab.Image{Names: []string{unused}, Files: lab.Files{"file": {Data: make([]byte, 30<<20)}}}
	id, err := image.ID()
	n.must(errors.Join(err, n.Import(n.ctx, image)))
	record := filepath.Join(n.RootDir, "image_manager/pulled", fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(id))))
	n.writeFile(record, "{}", 0o600)
	n.startAgent()

	n.awaitNodeCondition(v1.NodeDiskPressure, v1.ConditionTrue)
	n.awaitNodeCondition(v1.NodeDiskPressure, v1.ConditionFalse)
	if n.image(unused) != nil {
		t.Error("the unused image is still there")
	}
	n.eventually(func() error {
		if _, err := os.Stat(record); !errors.Is(err, os.ErrNotExist) {
			return errors.Join(errors.New("the record of its pull is still there"), err)
		}
		return nil
	})
	n.runCanary()
	n.untouched(resident)
	n.journalIs("resident", "app start")
}

func TestSoftInodeThresholdEvictsGracefullyAndSparesStaticPods(t *testing.T) {
	t.Parallel()
	n := startNodeOnTmpfs(t, "size=64m,nr_inodes=2000", map[string]any{
		"evictionSoft":              map[string]string{"nodefs.inodesFree": "50%"},
		"evictionSoftGracePeriod":   map[string]string{"nodefs.inodesFree": "1s"},
		"evictionMaxPodGracePeriod": 20,
	})
	makingFiles := func(files int) v1.Container {
		return politely("app", fmt.Sprintf("cd /scratch; seq %d | xargs touch", files))
	}
	static := n.await(n.writeStatic(mount(n.static("static", makingFiles(700)), "scratch", scratchVolume)), ready)
	n.run(mount(n.server("ordinary", makingFiles(500)), "scratch", scratchVolume))

	n.isDisrupted("ordinary", "Evicted", "low on resource: inodes")
	n.await("ordinary", exited("app", 0))
	n.untouched(static)
}

func TestPIDPressureClosesTheNodeToAllButCriticalPods(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"evictionHard": map[string]string{"pid.available": "1G"}}})
	n.awaitNodeCondition(v1.NodePIDPressure, v1.ConditionTrue)
	n.isRejected(n.server("ordinary", polite("app")), "Evicted")
	n.await(n.writeStatic(n.static("static", polite("app"))), ready)
}

func TestPressureOutlastsItsCauseAcrossARestart(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{
		Flags: []string{"--eviction-hard=pid.available<1G"}, Config: map[string]any{"evictionPressureTransitionPeriod": "10m"},
	})
	before := n.awaitNodeCondition(v1.NodePIDPressure, v1.ConditionTrue)

	// The next agent never sees a cause.
	n.killAgent()
	n.Agent.Argv[len(n.Agent.Argv)-1] = "--eviction-hard=pid.available<1"
	n.startAgent()
	n.isRejected(n.server("ordinary", polite("app")), "Evicted")
	// A status write of its own follows this damage.
	n.patchNode(`{"status":{"conditions":[{"type":"Ready","status":"True","reason":"Damaged"}]}}`, "status")
	n.awaitNode("its own reason", func(node *v1.Node) bool { return nodeCondition(node, v1.NodeReady).Reason != "Damaged" })
	if after := n.awaitNodeCondition(v1.NodePIDPressure, v1.ConditionTrue); !after.LastTransitionTime.Equal(&before.LastTransitionTime) {
		t.Errorf("the condition changed from %v to %v", before, after)
	}
}

// The count of processes is the whole machine's. So the threshold is one that is always
// crossed, and comes once the pods run.
func TestPIDPressureEvictsThoseWithMostProcessesFirst(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	forking := func(children int) v1.Container {
		return politely("app", fmt.Sprintf("for _ in $(seq %d); do sleep 600 & done; note forked", children))
	}
	static := n.writeStatic(n.static("static", forking(60)))
	n.create(n.server("few", forking(1)), n.server("many", forking(40)), n.server("some", forking(20)))
	order := []string{"many", "some", "few"}
	for _, pod := range append(order, static) {
		n.awaitNote(pod, "app forked", 1)
		n.await(pod, ready)
	}
	spared := n.await(static, ready)

	// It writes every record as it exits, so the next agent chooses among all the pods.
	n.must(n.Agent.Stop(syscall.SIGTERM))
	n.Agent.Argv = append(n.Agent.Argv,
		"--eviction-soft=pid.available<1G", "--eviction-soft-grace-period=pid.available=0s", "--eviction-max-pod-grace-period=30")
	n.startAgent()
	var last time.Time
	for _, pod := range order {
		n.isDisrupted(pod, "Evicted", "low on resource: pids")
		signalled := n.awaitNote(pod, "app TERM", 1)
		if signalled.Before(last) {
			t.Errorf("%s went out of turn; want the order %v", pod, order)
		}
		last = signalled
	}
	n.awaitNodeCondition(v1.NodePIDPressure, v1.ConditionTrue)
	n.untouched(spared)
}

func TestPodsOverTheirOwnStorageLimitsAreEvicted(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	limit := resource.MustParse("2Mi")
	bounded := v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{SizeLimit: &limit}}
	writing := func(bytes int, path string) v1.Container {
		return politely("app", fmt.Sprintf("head -c %d /dev/zero >%s", bytes, path))
	}
	within := n.run(mount(n.server("within", writing(500_000, "/scratch/data")), "scratch", bounded))
	layer := writing(5_000_000, "/data")
	layer.Resources.Limits = v1.ResourceList{v1.ResourceEphemeralStorage: limit}
	n.create(mount(n.server("volume", writing(5_000_000, "/scratch/data")), "scratch", bounded), n.server("layer", layer))

	n.failsFor("volume", "Evicted", `EmptyDir volume "scratch"`)
	n.failsFor("layer", "Evicted", "ephemeral")
	n.untouched(within)
}

func TestOnlyUnusedImagesAreCollected(t *testing.T) {
	t.Parallel()
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		t.Parallel()
		// Any disk is above this threshold. The age gives the pod time to start.
		opts.Config = map[string]any{"imageGCHighThresholdPercent": 1, "imageGCLowThresholdPercent": 0, "imageMinimumGCAge": "15s"}
		n := newNode(t, opts)
		const unused = "lab.test/unused:1"
		n.must(n.Import(n.ctx, lab.Image{Names: []string{unused}, Files: lab.Files{"file": {Data: []byte("unused")}}}))
		n.must(n.StartAgent(n.ctx))
		user := n.run(n.server("user", polite("app")))
		n.eventually(func() error {
			if n.image(unused) != nil {
				return errors.New("the unused image is still there")
			}
			return nil
		})
		// Neither image can be pulled, so this pod needs both to have stayed.
		n.runCanary()
		n.untouched(user)
		n.drain()
	})
}

func TestFullDiskStopsNewStartsAndKillsNothing(t *testing.T) {
	t.Parallel()
	n := startNodeOnTmpfs(t, "size=16m", nil)
	resident := n.run(n.server("resident", polite("app")))
	n.run(n.server("leaver", polite("app")))
	ballast := filepath.Join(n.RootDir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 17<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}

	n.create(n.pod("newcomer", v1.RestartPolicyNever, exits("app", 0)))
	n.eventually(func() error {
		out, err := n.kubectl("get", "events", "--field-selector=involvedObject.name=newcomer").Output()
		return errors.Join(err, matching("the events", string(out), "Warning.*no space left on device"))
	})
	if notes := n.notes("newcomer"); len(notes) > 0 {
		t.Errorf("it started on a full disk: %v", notes)
	}
	// A stop needs no write.
	n.delete("leaver", 30)
	n.awaitDead("leaver")

	n.must(os.Remove(ballast))
	n.await("newcomer", phase(v1.PodSucceeded))
	if starts := n.noted("newcomer", "app start"); len(starts) != 1 {
		t.Errorf("it started %d times", len(starts))
	}
	n.untouched(resident)
}

func TestUnwritableRecordStopsNewStartsAndKillsNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	resident := n.run(n.server("resident", polite("app")))
	records := filepath.Join(n.RootDir, "records")
	n.must(syscall.Mount(records, records, "", syscall.MS_BIND, ""))
	// The kernel refuses while a file is open for writing.
	n.eventually(func() error {
		return syscall.Mount("", records, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, "")
	})

	n.create(n.pod("newcomer", v1.RestartPolicyNever, exits("app", 0)))
	n.awaitEvent("newcomer", "FailedRecord", "read-only file system")
	if notes := n.notes("newcomer"); len(notes) > 0 {
		t.Errorf("it started without a record: %v", notes)
	}

	n.must(syscall.Mount("", records, "", syscall.MS_BIND|syscall.MS_REMOUNT, ""))
	n.await("newcomer", phase(v1.PodSucceeded))
	n.journalIs("newcomer", "app start")
	n.untouched(resident)
}
