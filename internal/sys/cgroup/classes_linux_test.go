package cgroup

import (
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

func addPod(t *testing.T, tree *Tree, uid types.UID, class v1.PodQOSClass, requests Requests) {
	t.Helper()
	limits := Limits{Shares: Shares(requests.MilliCPU), Requests: requests}
	if class == v1.PodQOSGuaranteed {
		limits.Memory = requests.Memory
	}
	check(t, tree.SetPod(t.Context(), uid, class, limits))
}

func TestTheBurstableClassWeighsAsMuchAsItsPods(t *testing.T) {
	fs, config := version1(t), Config{Name: "kubepods", Limits: Limits{Shares: 2048, Memory: 1 << 30}}
	addPod(t, NewTree(fs, config), "before", v1.PodQOSBurstable, Requests{MilliCPU: 100})
	restarted := NewTree(fs, config)
	addPod(t, restarted, "after", v1.PodQOSBurstable, Requests{MilliCPU: 150})
	addPod(t, restarted, "only-memory", v1.PodQOSBurstable, Requests{Memory: 1})
	fs.holds(t, map[string]string{
		"cpu/kubepods/burstable/cpu.shares": "256", "cpu/kubepods/besteffort/cpu.shares": "2",
		"cpu/kubepods/cpu.shares": "2048", "memory/kubepods/memory.limit_in_bytes": "1073741824",
	})
	check(t, restarted.RemovePod(t.Context(), "before"))
	fs.holds(t, map[string]string{"cpu/kubepods/burstable/cpu.shares": "153"})
}

func TestAdoptedPodsCountInFull(t *testing.T) {
	fs, config := version2(t), Config{Name: "kubepods", ReservePercent: 100, ReserveFrom: 100 << 20}
	requests, uids := Requests{MilliCPU: 100, Memory: 1 << 20}, strings.Split("0123456789", "")
	first := NewTree(fs, config)
	for _, uid := range uids {
		addPod(t, first, types.UID(uid), v1.PodQOSBurstable, requests)
	}
	want := map[string]string{"kubepods/burstable/cpu.weight": "39", "kubepods/besteffort/memory.max": "94371840"}
	fs.holds(t, want)

	restarted := NewTree(fs, config)
	check(t, restarted.Prepare(t.Context()))
	for _, uid := range uids {
		equal(t, "has estimates", restarted.HasEstimates(), true)
		restarted.Adopt(types.UID(uid), requests)
	}
	restarted.Adopt("has-no-group", requests)
	equal(t, "has estimates", restarted.HasEstimates(), false)
	check(t, restarted.Prepare(t.Context()))
	fs.holds(t, want)
}

func TestHugePagesAreBoundedPodByPod(t *testing.T) {
	fs := version2(t)
	tree := NewTree(fs, Config{Name: "kubepods", HugePageSizes: []int64{2 << 20, 1 << 30}})
	check(t, tree.SetPod(t.Context(), "none", v1.PodQOSBestEffort, Limits{}))
	check(t, tree.SetPod(t.Context(), "some", v1.PodQOSGuaranteed, Limits{HugePages: map[int64]int64{2 << 20: 4 << 20, 64 << 10: 0}}))
	const unbounded = "4611686018427387904"
	fs.holds(t, map[string]string{
		"kubepods/besteffort/podnone/hugetlb.2MB.max": "0", "kubepods/besteffort/podnone/hugetlb.2MB.rsvd.max": "0",
		"kubepods/podsome/hugetlb.2MB.max": "4194304", "kubepods/podsome/hugetlb.1GB.max": "0", "kubepods/podsome/hugetlb.64KB.max": "",
		"kubepods/hugetlb.2MB.max": unbounded, "kubepods/burstable/hugetlb.1GB.max": unbounded, "kubepods/besteffort/hugetlb.2MB.max": unbounded,
	})
}

func TestRequestsAreKeptFromLowerClasses(t *testing.T) {
	fs := version2(t)
	tree := NewTree(fs, Config{Name: "kubepods", ReservePercent: 50, ReserveFrom: 1000 << 20})
	addPod(t, tree, "g", v1.PodQOSGuaranteed, Requests{Memory: 400 << 20})
	addPod(t, tree, "b", v1.PodQOSBurstable, Requests{Memory: 200 << 20})
	limits := func() []int64 {
		return []int64{fs.Limits("/kubepods/burstable").Memory >> 20, fs.Limits("/kubepods/besteffort").Memory >> 20}
	}
	equal(t, "MiB for the lower classes", limits(), []int64{800, 700})
	check(t, tree.RemovePod(t.Context(), "g"))
	equal(t, "without the guaranteed pod", limits(), []int64{1000, 900})
	check(t, NewTree(fs, Config{Name: "kubepods"}).Prepare(t.Context()))
	equal(t, "without the setting", limits(), []int64{0, 0})
}

func TestClassesAreProtectedAsFarAsTheirPodsAsk(t *testing.T) {
	fs := version2(t)
	tree := NewTree(fs, Config{Name: "kubepods", ProtectRequests: true})
	addPod(t, tree, "g", v1.PodQOSGuaranteed, Requests{Memory: 400})
	addPod(t, tree, "b", v1.PodQOSBurstable, Requests{Memory: 200})
	fs.holds(t, map[string]string{"kubepods/memory.min": "600", "kubepods/memory.low": "200", "kubepods/burstable/memory.low": "200"})
	check(t, NewTree(fs, Config{Name: "kubepods"}).Prepare(t.Context()))
	fs.holds(t, map[string]string{"kubepods/memory.min": "0", "kubepods/memory.low": "0", "kubepods/burstable/memory.low": "0"})
}

func TestReservedGroupsGetOnlyWhatIsReserved(t *testing.T) {
	fs := plainFS(t, map[string]string{"cgroup.controllers": "cpu memory pids", "system/memory.max": "5", "system/cpu.max": "7 100000"})
	tree := NewTree(fs, Config{Name: "kubepods", Reserved: map[string]Limits{"system": {Shares: 1024}, "/kube": {Memory: 9, Pids: 8}}})
	if err := tree.Prepare(t.Context()); err == nil || !strings.Contains(err.Error(), "/kube does not exist") {
		t.Fatalf("got %v for a group that is missing", err)
	}
	check(t, os.Mkdir(fs.path("", "/kube"), 0o755))
	check(t, tree.Prepare(t.Context()))
	fs.holds(t, map[string]string{
		"system/cpu.weight": "39", "system/memory.max": "5", "system/cpu.max": "7 100000", "kube/memory.max": "9", "kube/pids.max": "8",
	})
}

func TestOnlyUngroupedProgramsAreMoved(t *testing.T) {
	fs := plainFS(t, map[string]string{"cpu/cgroup.procs": "1\n2\n3\n4\n", "devices/cgroup.procs": "1\n2\n3\n", "systemd/tasks": ""})
	for pids, want := range map[string]string{"1 4": "", "3": "3"} {
		// Only a program has a link to its file, and a thread of the kernel has none.
		proc := t.TempDir()
		for pid := range strings.FieldsSeq(pids) {
			check(t, os.Mkdir(proc+"/"+pid, 0o755))
			check(t, os.Symlink("/bin/sh", proc+"/"+pid+"/exe"))
		}
		check(t, fs.MoveUngrouped("/to"+want, proc))
		fs.holds(t, map[string]string{"cpu/to" + want + "/cgroup.procs": want, "systemd/to" + want + "/cgroup.procs": want})
	}
}
