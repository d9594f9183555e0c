package eviction_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// rig answers a manager's actions at once, from fixed stats.
type rig struct {
	*eviction.Manager
	t      *testing.T
	now    lifecycle.Instant
	pods   []eviction.Pod
	stats  backend.Stats
	images []backend.StoredImage

	victims   []string
	evictions []lifecycle.Evict
	actions   []eviction.Action
}

func newRig(t *testing.T, policy eviction.Policy) *rig {
	return &rig{Manager: eviction.New(policy, true), t: t, now: 1}
}

func hard(signal eviction.Signal, least int64) eviction.Policy {
	return eviction.Policy{Thresholds: []eviction.Threshold{{Signal: signal, Least: eviction.Amount{Quantity: least}}}}
}

func (r *rig) addUnmeasured(name, spec string) {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		r.t.Fatal(err)
	}
	if pod.Spec.Containers == nil {
		pod.Spec.Containers = []v1.Container{{Name: "app"}}
	}
	r.pods = append(r.pods, eviction.Pod{UID: types.UID(name), Spec: pod, Priority: *cmp.Or(pod.Spec.Priority, new(int32))})
}

func (r *rig) add(name, spec string, stats backend.PodStats) {
	r.addUnmeasured(name, spec)
	stats.Ref.UID = types.UID(name)
	r.stats.Pods = append(r.stats.Pods, stats)
}

func (r *rig) execute(actions []eviction.Action) {
	for _, action := range actions {
		switch a := action.(type) {
		case eviction.Measure:
			r.execute(r.Measured(r.now, a.Scope, &r.stats, r.pods))
		case eviction.ListImages:
			r.execute(r.ImagesListed(r.now, r.images, false))
		case eviction.RemoveImages:
			r.actions = append(r.actions, a)
			r.execute(r.ImagesRemoved())
		case eviction.CollectContainers:
			r.execute(r.ContainersCollected(a.UID, false))
		case eviction.Evict:
			r.victims, r.evictions = append(r.victims, string(a.UID)), append(r.evictions, a.Evict)
			r.pods = slices.DeleteFunc(r.pods, func(pod eviction.Pod) bool { return pod.UID == a.UID })
			r.execute(r.PodStopped(a.UID))
		case eviction.WatchMemory, eviction.Pressure, eviction.NoPressure, eviction.Warn:
			r.actions = append(r.actions, a)
		}
	}
}

// tick returns the pods that have been evicted so far, in order.
func (r *rig) tick(times int) string {
	for range times {
		r.execute(r.Tick(r.now, r.pods))
		r.now = r.now.Add(eviction.TickPeriod)
	}
	return strings.Join(r.victims, " ")
}

func last[T eviction.Action](r *rig) (found T) {
	for _, action := range r.actions {
		if a, ok := action.(T); ok {
			found = a
		}
	}
	return found
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func resources(text string) string { return "containers: [{name: app, resources: {" + text + "}}]" }

func inMemory(bytes uint64) backend.PodStats {
	usage := backend.Usage{Memory: &backend.MemoryStats{WorkingSet: bytes}}
	return backend.PodStats{Usage: usage, Containers: []backend.ContainerStats{{Name: "app", Usage: usage}}}
}

func files(n uint64) *backend.FilesystemStats {
	return &backend.FilesystemStats{Used: n, InodesUsed: n}
}

func onDisk(layer, logs, scratch uint64) backend.PodStats {
	return backend.PodStats{
		Containers: []backend.ContainerStats{{Name: "app", Rootfs: files(layer), Logs: files(logs)}},
		Volumes:    []backend.VolumeStats{{Name: "scratch", FilesystemStats: *files(scratch)}},
	}
}

func disk(device string, left uint64) *backend.FilesystemStats {
	return &backend.FilesystemStats{Device: device, Capacity: 1000, Available: left, Inodes: 1000, InodesFree: left}
}

const scratch = "\nvolumes: [{name: scratch, emptyDir: {}}]"

func TestRankingForMemory(t *testing.T) {
	r := newRig(t, hard(eviction.MemoryAvailable, 100))
	r.stats.Node.Memory = &backend.MemoryStats{Limit: 1000, WorkingSet: 950}
	r.addUnmeasured("no-sandbox", "")
	r.add("huge-request", resources("requests: {memory: 10E}"), inMemory(900))
	r.add("within", resources("requests: {memory: 500}"), inMemory(400))
	r.add("within-overhead", resources("requests: {memory: 100}")+"\noverhead: {memory: 100}\npriority: -1", inMemory(150))
	r.add("important", "priority: 1", inMemory(800))
	r.add("only-overhead", "overhead: {memory: 100}", inMemory(20))
	r.add("most-excess", resources("requests: {memory: 10}"), inMemory(300))
	r.add("most-use", resources("requests: {memory: 500}"), inMemory(600))
	r.add("exempt", "", inMemory(900))
	r.pods[len(r.pods)-1].Spec = nil
	same(t, "order", r.tick(1), "most-excess most-use only-overhead important within-overhead within huge-request no-sandbox")
}

func TestRankingForProcessesGoesByPriorityFirst(t *testing.T) {
	r := newRig(t, hard(eviction.PIDAvailable, 2000))
	r.stats.Node.MaxProcesses, r.stats.Node.Processes = 4000, new(uint64(2976))
	for name, count := range map[string]uint64{"few": 1, "many": 9} {
		r.add(name, "", backend.PodStats{Usage: backend.Usage{Processes: &count}})
	}
	r.add("unimportant", "priority: -1", backend.PodStats{})
	same(t, "order", r.tick(1), "unimportant many few")
	same(t, "message", r.evictions[1].Message, "The node was low on resource: pids. Threshold quantity: 2k, available: 1024. The pod was using 9, request is 0. ")
}

func TestRankingForADiskCountsWhatIsOnIt(t *testing.T) {
	for name, c := range map[string]struct {
		threshold           eviction.Signal
		node, image, layers *backend.FilesystemStats
		signal, first       string
		purges              bool
	}{
		"one disk":          {eviction.NodeFSAvailable, disk("a", 1), disk("a", 1), nil, "nodefs.available", "both", true},
		"one disk's inodes": {eviction.ImageFSInodesFree, disk("a", 1), disk("a", 1), nil, "imagefs.inodesFree", "both", true},
		"the node's own":    {eviction.NodeFSAvailable, disk("a", 1), disk("b", 1), nil, "nodefs.available", "files", false},
		"the images' own":   {eviction.ImageFSAvailable, disk("a", 1), disk("b", 1), nil, "imagefs.available", "layer", true},
		"node and layers":   {eviction.NodeFSAvailable, disk("a", 1), disk("b", 1), disk("a", 1), "nodefs.available", "both", false},
		"the layers' own":   {eviction.NodeFSAvailable, disk("a", 500), disk("b", 1), disk("c", 1), "containerfs.available", "layer", false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, hard(c.threshold, 100))
			r.stats.Node = backend.NodeStats{Filesystem: c.node, ImageFilesystem: c.image, ContainerFilesystem: c.layers}
			r.images = []backend.StoredImage{{ID: "unused"}}
			r.add("layer", scratch, onDisk(50, 0, 0))
			r.add("files", scratch, onDisk(0, 25, 25))
			r.add("both", scratch, onDisk(40, 0, 40))
			r.add("in-memory", "volumes: [{name: scratch, emptyDir: {medium: Memory}}]", onDisk(0, 0, 900))
			same(t, "victim", r.tick(1), c.first)
			same(t, "signal", r.evictions[0].Signal, c.signal)
			same(t, "images went first", len(last[eviction.RemoveImages](r).IDs) > 0, c.purges)
		})
	}
}

func TestEvictionWaitsSomeRoundsForACountToFinish(t *testing.T) {
	r := newRig(t, hard(eviction.NodeFSAvailable, 100))
	r.stats.Node.Filesystem = disk("a", 1)
	r.add("counted", scratch, onDisk(1, 0, 50))
	r.add("slow", scratch, onDisk(1, 0, 10))
	r.stats.Pods[1].Volumes[0].Partial = true
	same(t, "at first", r.tick(3), "")
	same(t, "in the end", r.tick(1), "counted")
}

func TestEvictionIsExplainedAsByTheKubelet(t *testing.T) {
	r := newRig(t, hard(eviction.MemoryAvailable, 100<<20))
	r.stats.Node.Memory = &backend.MemoryStats{Limit: 1 << 30, WorkingSet: 1000 << 20}
	stats := inMemory(9 << 20)
	for name, used := range map[string]uint64{"side": 2 << 20, "modest": 1} {
		stats.Containers = append(stats.Containers, backend.ContainerStats{Name: name, Usage: inMemory(used).Usage})
	}
	r.add("web", `resources: {requests: {memory: 5M}}
initContainers: [{name: side, restartPolicy: Always}]
containers: [{name: app, resources: {requests: {memory: 1M}}}, {name: modest, resources: {requests: {memory: 1}}}]`, stats)
	r.tick(1)
	same(t, "message", r.evictions[0].Message, "The node was low on resource: memory. Threshold quantity: 100Mi, available: 24Mi. "+
		"Pod web was using 9Mi, request is 5M, has larger consumption of memory. "+
		"Container side was using 2Mi, request is 0, has larger consumption of memory. "+
		"Container app was using 9Mi, request is 1M, has larger consumption of memory. ")
	if got := r.evictions[0].Annotations; !maps.Equal(got, map[string]string{
		"starved_resource": "memory", "offending_containers": "side,app", "offending_containers_usage": "2Mi,9Mi",
		"offending_pod": "web", "offending_pod_usage": "9Mi",
	}) {
		t.Errorf("annotations: %v", got)
	}
}

func TestWhatCrossesAThresholdOfMemory(t *testing.T) {
	roomy := &backend.MemoryStats{Limit: 1000, WorkingSet: 450}
	fullPods := backend.NodeStats{Usage: backend.Usage{Memory: roomy}, AllPods: &backend.Usage{Memory: &backend.MemoryStats{Limit: 500, WorkingSet: 450}}}
	pool := backend.NodeStats{Usage: backend.Usage{Memory: roomy}, HugePagePool: 500}
	for name, c := range map[string]struct {
		node   backend.NodeStats
		change func(*eviction.Policy)
		want   string
	}{
		"huge pages":               {pool, func(*eviction.Policy) {}, "memory.available 0s"},
		"huge pages taken as free": {pool, func(p *eviction.Policy) { p.CountHugePagesAsFree = true }, ""},
		"a share of the rest":      {pool, func(p *eviction.Policy) { p.Thresholds[0].Least = eviction.Amount{Percent: 9} }, ""},
		"soft":                     {pool, func(p *eviction.Policy) { p.Thresholds[0].Soft, p.Thresholds[0].Grace = true, 1 }, "memory.available 1m0s"},
		"soft without a period":    {pool, func(p *eviction.Policy) { p.Thresholds[0].Soft = true }, "memory.available 0s"},
		"a huge reclaim":           {pool, func(p *eviction.Policy) { p.Thresholds[0].MinReclaim.Quantity = math.MaxInt64 }, "memory.available 0s"},
		"allocatable":              {fullPods, func(*eviction.Policy) {}, "allocatableMemory.available 0s"},
		"allocatable, ignored":     {fullPods, func(p *eviction.Policy) { p.IgnoreAllocatable = true }, ""},
		"allocatable, soft":        {fullPods, func(p *eviction.Policy) { p.Thresholds[0].Soft, p.Thresholds[0].Grace = true, 1 }, ""},
	} {
		policy := hard(eviction.MemoryAvailable, 100)
		policy.MaxPodGrace = time.Minute
		c.change(&policy)
		r := newRig(t, policy)
		r.stats.Node = c.node
		r.add("a", "", inMemory(450))
		var got string
		if r.tick(2) != "" {
			got = fmt.Sprint(r.evictions[0].Signal, " ", r.evictions[0].MaxGrace)
		}
		same(t, name, got, c.want)
	}
}

func TestMemoryIsWatchedUpToTheNextThreshold(t *testing.T) {
	policy := hard(eviction.MemoryAvailable, 100)
	policy.WatchMemory = true
	policy.Thresholds = append(policy.Thresholds, eviction.Threshold{Signal: eviction.MemoryAvailable, Least: eviction.Amount{Quantity: 300}, Soft: true, Grace: time.Hour})
	r := newRig(t, policy)
	memory := &backend.MemoryStats{Limit: 1000, WorkingSet: 500}
	r.stats.Node.Memory = memory
	r.add("a", "", inMemory(1))
	r.tick(1)
	same(t, "up to the soft one", last[eviction.WatchMemory](r).Headroom, backend.MemoryHeadroom{Node: 201})
	memory.WorkingSet = 750
	r.execute(r.MemoryGrew())
	same(t, "up to the hard one", last[eviction.WatchMemory](r).Headroom, backend.MemoryHeadroom{Node: 151})
	memory.WorkingSet = 901
	r.execute(r.MemoryGrew())
	same(t, "victims without a tick", r.tick(0), "a")
}

func TestStorageLimits(t *testing.T) {
	limit := func(text string) string { return "resources: {limits: {ephemeral-storage: '" + text + "'}}" }
	roomy := "{name: roomy, " + limit("1000") + "}"
	other := backend.PodStats{OtherFiles: files(11)}
	partial := backend.PodStats{OtherFiles: &backend.FilesystemStats{Used: 11, Partial: true}}
	for name, c := range map[string]struct {
		spec  string
		stats backend.PodStats
		want  string
	}{
		"at the limit":      {"containers: [{name: app, " + limit("10") + "}]" + scratch, onDisk(4, 3, 3), ""},
		"all together":      {"containers: [{name: app, " + limit("10") + "}]" + scratch, onDisk(4, 4, 3), "ephemeralpodfs.limit"},
		"other files":       {"containers: [{name: app, " + limit("10") + "}]", other, "ephemeralpodfs.limit"},
		"part of a count":   {"containers: [{name: app, " + limit("10") + "}]", partial, "ephemeralpodfs.limit"},
		"a limit of zero":   {"containers: [{name: app, " + limit("0") + "}]", other, "ephemeralpodfs.limit"},
		"a container":       {"containers: [{name: app, " + limit("10") + "}, " + roomy + "]", onDisk(6, 5, 0), "ephemeralcontainerfs.limit"},
		"a sidecar":         {"initContainers: [{name: app, restartPolicy: Always, " + limit("10") + "}]\ncontainers: [" + roomy + "]", onDisk(11, 0, 0), "ephemeralcontainerfs.limit"},
		"an init container": {"initContainers: [{name: app, " + limit("10") + "}]\ncontainers: [" + roomy + "]", onDisk(11, 0, 0), ""},
		"a volume":          {"volumes: [{name: scratch, emptyDir: {sizeLimit: 10}}]", onDisk(0, 0, 11), "emptydirfs.limit"},
		"a huge limit":      {"containers: [{name: app, " + limit("20E") + "}]", onDisk(11, 0, 0), ""},
		"a huge sum":        {"containers: [{name: app, " + limit("7Ei") + "}, {name: b, " + limit("7Ei") + "}]", onDisk(11, 0, 0), ""},
		"a huge volume":     {"volumes: [{name: scratch, emptyDir: {sizeLimit: '18446744073709551617'}}]", onDisk(0, 0, 11), ""},
	} {
		r := newRig(t, eviction.Policy{StorageLimits: true})
		r.add("a", c.spec, c.stats)
		var got string
		if r.tick(1) != "" {
			got = r.evictions[0].Signal
		}
		same(t, name, got, c.want)
	}
}

func TestImagesAreCollectedByTheKubeletsPercentage(t *testing.T) {
	for _, c := range []struct {
		capacity, available uint64
		want                int
	}{{1000, 160, 0}, {1000, 159, 1}, {math.MaxUint64, math.MaxUint64, 0}, {1 << 62, 1 << 61, 0}, {1 << 62, 1 << 50, 2}} {
		r := newRig(t, eviction.Policy{Images: eviction.ImagePolicy{HighPercent: 85, LowPercent: 80}})
		r.stats.Node.ImageFilesystem = &backend.FilesystemStats{Capacity: c.capacity, Available: c.available}
		r.images = []backend.StoredImage{{ID: "a", Size: 41}, {ID: "b", Size: 41}}
		r.tick(2)
		same(t, fmt.Sprint(c), len(last[eviction.RemoveImages](r).IDs), c.want)
	}
}
