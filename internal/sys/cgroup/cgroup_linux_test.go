package cgroup

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/testing/cgrouptest"
)

func TestMain(m *testing.M) {
	cgrouptest.AllowPlainFiles()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// plainFS stands in for the kernel's with plain files.
func plainFS(t *testing.T, files map[string]string) *FS {
	t.Helper()
	mount := t.TempDir()
	for name, text := range files {
		check(t, os.MkdirAll(filepath.Join(mount, filepath.Dir(name)), 0o755))
		check(t, os.WriteFile(filepath.Join(mount, name), []byte(text), 0o644))
	}
	fs := OpenFS(mount)
	fs.Make = cgrouptest.Make
	return fs
}

func version1(t *testing.T) *FS {
	return plainFS(t, map[string]string{"cpu/tasks": "", "memory/tasks": "", "pids/tasks": "", "hugetlb/tasks": "", "freezer/tasks": ""})
}

func version2(t *testing.T) *FS {
	return plainFS(t, map[string]string{"cgroup.controllers": "cpu io memory pids hugetlb", "cgroup.subtree_control": "cpu memory"})
}

func (f *FS) holds(t *testing.T, files map[string]string) {
	t.Helper()
	for name, want := range files {
		equal(t, name, readText(filepath.Join(f.mount, name)), want)
	}
}

func TestPathsAreTheKubelets(t *testing.T) {
	for _, c := range []struct {
		root    string
		systemd bool
		class   v1.PodQOSClass
		want    string
	}{
		{"", false, v1.PodQOSGuaranteed, "/kubepods/poda-b"},
		{"/", false, v1.PodQOSBestEffort, "/kubepods/besteffort/poda-b"},
		{"/x/y/", false, v1.PodQOSBurstable, "/x/y/kubepods/burstable/poda-b"},
		{"/", true, v1.PodQOSGuaranteed, "/kubepods.slice/kubepods-poda_b.slice"},
		{"/", true, v1.PodQOSBurstable, "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice"},
		{"/kubelet", true, v1.PodQOSGuaranteed, "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_b.slice"},
		{"/kubelet.slice", true, v1.PodQOSGuaranteed, "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_b.slice"},
	} {
		for _, fs := range []*FS{version1(t), version2(t)} {
			tree := NewTree(fs, Config{Root: c.root, Name: "kubepods", Systemd: c.systemd})
			check(t, os.MkdirAll(fs.path("cpu", tree.Pod("a-b", c.class)), 0o755))
			group, _ := tree.Find("a-b")
			equal(t, "group", group, c.want)
			pods, err := tree.Pods()
			check(t, err)
			equal(t, "pods", pods, []types.UID{"a-b"})
		}
	}
}

var someLimits = Limits{
	Shares: 1024, Quota: 25001, Period: 50000, Memory: 1 << 20, Pids: 9,
	MemoryMin: 1, MemoryLow: 2, MemoryHigh: 3, HugePages: map[int64]int64{2 << 20: 4 << 20},
}

func TestLimitsOnVersion1(t *testing.T) {
	fs := version1(t)
	check(t, fs.set("/pod", false, someLimits, resetOthers))
	fs.holds(t, map[string]string{
		"cpu/pod/cpu.shares": "1024", "cpu/pod/cpu.cfs_quota_us": "25001", "cpu/pod/cpu.cfs_period_us": "50000",
		"memory/pod/memory.limit_in_bytes": "1048576", "pids/pod/pids.max": "9", "hugetlb/pod/hugetlb.2MB.limit_in_bytes": "4194304",
	})
	equal(t, "read back", fs.Limits("/pod"), Limits{Shares: 1024, Quota: 25001, Period: 50000, Memory: 1 << 20})
	check(t, fs.set("/pod", false, Limits{}, resetOthers))
	fs.holds(t, map[string]string{
		"cpu/pod/cpu.shares": "1024", "cpu/pod/cpu.cfs_quota_us": "-1", "memory/pod/memory.limit_in_bytes": "-1", "pids/pod/pids.max": "max",
	})
}

func TestLimitsOnVersion2(t *testing.T) {
	fs := version2(t)
	check(t, fs.set("/top/pod", false, someLimits, resetOthers))
	fs.holds(t, map[string]string{
		"top/pod/memory.min": "1", "top/pod/memory.low": "2", "top/pod/memory.high": "3",
		"top/pod/cpu.weight": "39", "top/pod/cpu.max": "25001 50000", "top/pod/memory.max": "1048576",
		"top/pod/pids.max": "9", "top/pod/hugetlb.2MB.max": "4194304",
	})
	equal(t, "read back", fs.Limits("/top/pod"), Limits{Shares: 999, Quota: 25001, Period: 50000, Memory: 1 << 20, MemoryMin: 1, MemoryLow: 2})
	check(t, fs.set("/top/pod", false, Limits{}, resetOthers))
	fs.holds(t, map[string]string{
		"top/pod/cpu.max": "max 100000", "top/pod/memory.max": "max", "top/pod/memory.min": "0", "top/pod/memory.low": "0",
	})
}

func TestAMachineWithoutControllersSaysSo(t *testing.T) {
	if plainFS(t, map[string]string{"cgroup.controllers": ""}).set("/pod", false, someLimits, resetOthers) == nil {
		t.Error("set limits that nothing enforces")
	}
}

func TestRemovalCoversEveryHierarchy(t *testing.T) {
	fs := version1(t)
	tree := NewTree(fs, Config{Name: "own"})
	check(t, tree.SetPod(t.Context(), "a", v1.PodQOSGuaranteed, Limits{Shares: 2}))
	check(t, os.MkdirAll(fs.path("freezer", "/own/poda/container"), 0o755))
	check(t, tree.RemoveIfEmpty(t.Context()))
	equal(t, "a tree with a pod stays", fs.Exists("/own/poda"), true)

	check(t, tree.RemovePod(t.Context(), "a"))
	left, _ := filepath.Glob(fs.mount + "/*/own/pod*")
	equal(t, "the pod's groups", left, nil)
	check(t, tree.RemoveIfEmpty(t.Context()))
	left, _ = filepath.Glob(fs.mount + "/*/own")
	equal(t, "the tree's groups", left, nil)
}

func TestConversions(t *testing.T) {
	equal(t, "shares", []int64{Shares(0), Shares(1), Shares(250), Shares(math.MaxInt64)}, []int64{2, 2, 256, 262144})
	equal(t, "quota", []int64{Quota(0, 100000), Quota(1, 100000), Quota(1500, 100000)}, []int64{0, 1000, 150000})
	equal(t, "page sizes", []string{PageSizeName(64 << 10), PageSizeName(1 << 30)}, []string{"64KB", "1GB"})
	for weight := int64(1); weight <= 10000; weight++ {
		if got := weightOf(sharesOf(weight)); got != weight {
			t.Fatalf("weight %d comes back as %d", weight, got)
		}
	}
}

func TestBothVersionsMeasureAlike(t *testing.T) {
	for _, fs := range []*FS{
		plainFS(t, map[string]string{
			"cpu/g/cpu.stat":          "nr_periods 5\nnr_throttled 2\nthrottled_time 7000\n",
			"cpuacct/g/cpuacct.usage": "30000000\n", "cpuacct/g/cpuacct.stat": "user 2\nsystem 1\n",
			"memory/g/memory.usage_in_bytes": "100\n", "memory/g/memory.limit_in_bytes": "9223372036854771712\n",
			"cpuacct/g/cpuacct.usage_percpu": "30000000\n", "memory/g/memory.max_usage_in_bytes": "100\n",
			"memory/g/memory.failcnt": "0\n", "memory/g/memory.use_hierarchy": "1\n", "pids/g/pids.max": "max\n",
			"memory/g/memory.stat":                              "rss 1\ntotal_rss 60\ntotal_cache 40\ntotal_inactive_file 30\ntotal_swap 4\ntotal_pgfault 9\ntotal_pgmajfault 8\n",
			"pids/g/pids.current":                               "3\n",
			"blkio/g/blkio.throttle.io_serviced_recursive":      "8:0 Read 1\n8:0 Write 2\n8:0 Total 3\n7:0 Read 0\nTotal 3\n",
			"blkio/g/blkio.throttle.io_service_bytes_recursive": "8:0 Read 10\n8:0 Write 20\n",
		}),
		plainFS(t, map[string]string{
			"cgroup.controllers": "cpu memory pids",
			"g/cpu.stat":         "usage_usec 30000\nuser_usec 20000\nsystem_usec 10000\nnr_periods 5\nnr_throttled 2\nthrottled_usec 7\n",
			"g/memory.current":   "100\n", "g/memory.max": "max\n", "g/memory.swap.current": "4\n",
			"g/memory.stat":     "anon 60\nfile 40\ninactive_file 30\npgfault 9\npgmajfault 8\n",
			"g/memory.swap.max": "max\n", "g/pids.max": "max\n",
			"g/pids.current": "3\n", "g/io.stat": "8:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=0 dios=0\n",
		}),
	} {
		got := fs.Usage("/g")
		equal(t, "usage", got, backend.Usage{
			Time: got.Time, Cgroup: "/g", Processes: new(uint64(3)),
			CPU: &backend.CPUStats{
				Total: 30 * time.Millisecond, User: 20 * time.Millisecond, System: 10 * time.Millisecond,
				Periods: 5, ThrottledPeriods: 2, Throttled: 7 * time.Microsecond,
			},
			Memory: &backend.MemoryStats{Usage: 100, WorkingSet: 70, RSS: 60, Cache: 40, Swap: 4, PageFaults: 9, MajorPageFaults: 8},
		})
		equal(t, "disks", fs.Disks("/g"), []backend.DiskStats{{Device: "8:0", Reads: 1, Writes: 2, ReadBytes: 10, WriteBytes: 20}})
		absent := fs.Usage("/absent")
		equal(t, "an absent group", absent, backend.Usage{Time: absent.Time, Cgroup: "/absent"})
	}
}

func TestPressureAndSwapAreMeasured(t *testing.T) {
	stalls := func(total string) string {
		return "some avg10=1.50 avg60=2.00 avg300=3.00 total=" + total + "\nfull avg10=0.50 avg60=0.00 avg300=0.00 total=1\n"
	}
	want := func(microseconds int) *backend.Pressure {
		return &backend.Pressure{
			Some: backend.Stall{Total: time.Duration(microseconds) * time.Microsecond, Avg10: 1.5, Avg60: 2, Avg300: 3},
			Full: backend.Stall{Total: time.Microsecond, Avg10: 0.5},
		}
	}
	fs := plainFS(t, map[string]string{
		"cgroup.controllers": "cpu memory", "g/cpu.stat": "usage_usec 1\n",
		"g/memory.stat": "anon 1\n", "g/memory.current": "9\n", "g/memory.max": "10\n",
		"g/memory.swap.current": "4\n", "g/memory.swap.max": "5\n", "g/memory.events": "oom 3\noom_kill 2\n",
		"g/cpu.pressure": stalls("10"), "g/memory.pressure": stalls("20"), "g/io.pressure": stalls("30"),
	})
	usage := fs.Usage("/g")
	all := []*backend.Pressure{want(10), want(20), want(30)}
	equal(t, "pressure in the usage", []*backend.Pressure{usage.CPU.Pressure, usage.Memory.Pressure, usage.IOPressure}, all)
	cpu, memory, io := fs.Pressure("/g")
	equal(t, "pressure alone", []*backend.Pressure{cpu, memory, io}, all)
	equal(t, "swap and its limit", []uint64{usage.Memory.Swap, *usage.Memory.SwapLimit}, []uint64{4, 5})
	equal(t, "OOM kills", fs.OOMKills("/g"), 2)
}

func TestACallerNeedNotWaitForTheLibrary(t *testing.T) {
	fs, began, release := version2(t), make(chan struct{}), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-began
		cancel()
	}()
	var order []string
	err := fs.exclusively(ctx, "/g", func() error {
		close(began)
		<-release
		order = append(order, "abandoned")
		return nil
	})
	equal(t, "cancelled", errors.Is(err, context.Canceled), true)
	go close(release)
	check(t, fs.exclusively(t.Context(), "/g", func() error {
		order = append(order, "next")
		return nil
	}))
	equal(t, "changes", order, []string{"abandoned", "next"})
}
