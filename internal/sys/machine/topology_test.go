package machine

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/topology"
)

func TestTopology(t *testing.T) {
	root := fstest.MapFS{}
	put := func(text, path string, args ...any) {
		root["sys/devices/system/"+fmt.Sprintf(path, args...)] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	// Node 0 has two caches, node 2 has one, and node 3 has nothing. CPU 5 is offline.
	put("0,2-3", "node/online")
	put("0-4,6", "cpu/online")
	for id, facts := range map[int]string{0: "0-1,3-4|10 21 31", 2: "2,6|21 10 32", 3: "|31 32 10"} {
		cpus, distances, _ := strings.Cut(facts, "|")
		put(cpus, "node/node%d/cpulist", id)
		put(distances, "node/node%d/distance", id)
		put(fmt.Sprintf("\nNode %d MemTotal:       %d kB\nNode %[1]d MemFree: 1 kB", id, (3-id)<<20), "node/node%d/meminfo", id)
	}
	put("3", "node/node0/hugepages/hugepages-2048kB/nr_hugepages")
	put("0", "node/node0/hugepages/hugepages-1048576kB/nr_hugepages")
	for id, facts := range map[int]string{0: "0,3 0 4", 3: "0,3 0 4", 1: "1,4 0 5", 4: "1,4 0 5", 2: "2,6 1 6", 6: "2,6 1 6"} {
		fields := strings.Fields(facts)
		put(fields[0], "cpu/cpu%d/topology/thread_siblings_list", id)
		put(fields[1], "cpu/cpu%d/topology/physical_package_id", id)
		for index, cache := range map[int]string{2: "99", 3: fields[2]} {
			put(fmt.Sprint(index), "cpu/cpu%d/cache/index%d/level", id, index)
			put(cache, "cpu/cpu%d/cache/index%d/id", id, index)
			put(fields[0], "cpu/cpu%d/cache/index%d/shared_cpu_list", id, index)
		}
	}
	got, err := Machine{Root: root}.Topology()
	want := topology.Machine{
		CPUs: []topology.CPU{
			{ID: 0, Core: 0, Cache: 4}, {ID: 1, Core: 1, Cache: 5}, {ID: 2, Core: 2, Cache: 1, Socket: 1, Node: 2},
			{ID: 3, Core: 0, Cache: 4}, {ID: 4, Core: 1, Cache: 5}, {ID: 6, Core: 2, Cache: 1, Socket: 1, Node: 2},
		},
		Nodes: []topology.Node{
			{ID: 0, Memory: map[v1.ResourceName]uint64{"memory": 3 << 30, "hugepages-2Mi": 6 << 20, "hugepages-1Gi": 0}, Distances: map[int]int{0: 10, 2: 21, 3: 31}},
			{ID: 2, Memory: map[v1.ResourceName]uint64{"memory": 1 << 30}, Distances: map[int]int{0: 21, 2: 10, 3: 32}},
			{ID: 3, Memory: map[v1.ResourceName]uint64{"memory": 0}, Distances: map[int]int{0: 31, 2: 32, 3: 10}},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("error %v, and (-want +got):\n%s", err, diff)
	}
}

func TestAKernelWithoutNUMAHasOneNode(t *testing.T) {
	got, err := host(t).Topology()
	want := topology.Machine{Nodes: []topology.Node{{Memory: map[v1.ResourceName]uint64{"memory": 4 << 30, "hugepages-2Mi": 1 << 30}}}}
	for _, id := range []int{0, 1, 2, 3, 6, 8, 9} {
		want.CPUs = append(want.CPUs, topology.CPU{ID: id, Core: id})
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("error %v, and (-want +got):\n%s", err, diff)
	}
}

func TestATopologyNeedsACPU(t *testing.T) {
	root := fstest.MapFS{"sys/devices/system/node/online": {Data: []byte("0\n")}}
	if _, err := (Machine{Root: root}).Topology(); err == nil || !strings.Contains(err.Error(), "names no CPU") {
		t.Errorf("got %v", err)
	}
}
