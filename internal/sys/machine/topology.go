package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/topology"
)

// Topology measures the online CPUs and the NUMA nodes. A kernel without NUMA has one node.
func (m Machine) Topology() (topology.Machine, error) {
	var found topology.Machine
	nodeOf, cpusOf := map[int]int{}, map[int][]int{}
	online := m.list("sys/devices/system/node/online")
	for _, id := range online {
		dir := "sys/devices/system/node/node" + strconv.Itoa(id)
		found.Nodes = append(found.Nodes, m.node(id, dir, online))
		cpusOf[id] = m.list(dir + "/cpulist")
		for _, cpu := range cpusOf[id] {
			nodeOf[cpu] = id
		}
	}
	if len(online) == 0 {
		total, err := m.Memory()
		if err != nil {
			return found, err
		}
		memory := m.hugePages("sys/kernel/mm/hugepages")
		memory[v1.ResourceMemory] = uint64(total)
		found.Nodes = []topology.Node{{Memory: memory}}
	}
	for _, id := range m.list("sys/devices/system/cpu/online") {
		found.CPUs = append(found.CPUs, m.cpu(id, nodeOf[id], len(cpusOf[nodeOf[id]])))
	}
	if len(found.CPUs) == 0 {
		return found, errors.New("/sys/devices/system/cpu/online names no CPU")
	}
	return found, nil
}

// list reads one of the kernel's lists, such as "0-3,8". What is missing or malformed is empty.
func (m Machine) list(file string) []int {
	set, _ := cpuset.Parse(m.text(file))
	return set.List()
}

func (m Machine) node(id int, dir string, online []int) topology.Node {
	node := topology.Node{ID: id, Memory: m.hugePages(dir + "/hugepages"), Distances: map[int]int{}}
	var kib uint64
	_, _ = fmt.Sscanf(m.text(dir+"/meminfo"), "Node %d MemTotal: %d kB", new(int), &kib) // Then it has none.
	node.Memory[v1.ResourceMemory] = kib << 10
	distances := strings.Fields(m.text(dir + "/distance"))
	for i := range min(len(distances), len(online)) {
		node.Distances[online[i]], _ = strconv.Atoi(distances[i])
	}
	return node
}

func (m Machine) cpu(id, node, cpusInNode int) topology.CPU {
	dir := "sys/devices/system/cpu/cpu" + strconv.Itoa(id)
	cpu := topology.CPU{ID: id, Core: id, Node: node, Socket: int(m.number(dir + "/topology/physical_package_id"))}
	if threads := m.list(dir + "/topology/thread_siblings_list"); len(threads) > 0 {
		cpu.Core = threads[0]
	}
	// Where a NUMA node has one cache to itself, the kubelet takes the socket for the cache.
	cpu.Cache = cpu.Socket
	levels, _ := fs.Glob(m.Root, dir+"/cache/index*/level") // The pattern is sound.
	for _, level := range levels {
		cache := path.Dir(level)
		if id, err := strconv.Atoi(m.text(cache + "/id")); err == nil && m.number(level) == 3 && len(m.list(cache+"/shared_cpu_list")) != cpusInNode {
			cpu.Cache = id
		}
	}
	return cpu
}
