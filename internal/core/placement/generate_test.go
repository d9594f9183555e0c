package placement_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/topology"
	"github.com/keelet/keelet/internal/core/placement"
)

const (
	gib = 1 << 30

	hugePages v1.ResourceName = "hugepages-1Gi"
	gpu       v1.ResourceName = "example.com/gpu"
	nic       v1.ResourceName = "example.com/nic"
)

// shape describes a regular machine. One of sockets and nodes divides the other, and each of the
// more numerous has so many caches of so many cores.
type shape struct {
	sockets, nodes, caches, cores, threads int
	// adjacent numbers a core's threads in a row. Otherwise the first threads of all cores come first.
	adjacent bool
}

// machine gives each NUMA node 16 GiB, of which 4 are huge pages.
func (s shape) machine() (m topology.Machine) {
	parts := max(s.sockets, s.nodes)
	cores := parts * s.caches * s.cores
	for id := range cores * s.threads {
		core, lowest := id%cores, id%cores
		if s.adjacent {
			core, lowest = id/s.threads, id-id%s.threads
		}
		part := core / (s.caches * s.cores)
		m.CPUs = append(m.CPUs, topology.CPU{ID: id, Core: lowest, Cache: core / s.cores, Socket: part * s.sockets / parts, Node: part * s.nodes / parts})
	}
	for id := range s.nodes {
		node := topology.Node{ID: id, Memory: map[v1.ResourceName]uint64{v1.ResourceMemory: 16 * gib, hugePages: 4 * gib}, Distances: map[int]int{}}
		for other := range s.nodes {
			node.Distances[other] = 20 + 10*((id+other)%2) // Nodes of the same parity are closer.
		}
		node.Distances[id] = 10
		m.Nodes = append(m.Nodes, node)
	}
	return m
}

// world is a generated machine with its policy and devices.
type world struct {
	*rand.Rand
	machine   topology.Machine
	policy    placement.Policy
	inventory placement.Inventory
	threads   int
	// uneven is set if some CPUs are offline, so that cores or sockets differ in size.
	uneven bool
}

func (w *world) oneIn(n int) bool { return w.IntN(n) == 0 }

func oneOf[T any](w *world, values ...T) T { return values[w.IntN(len(values))] }

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0))}
	w.makeMachine()
	w.makePolicy()
	w.inventory.Pools = map[v1.ResourceName]placement.Pool{}
	for _, name := range []v1.ResourceName{gpu, nic} {
		pool, attached := placement.Pool{Endpoint: 1, Advises: w.oneIn(3)}, !w.oneIn(4)
		for i := range 1 + w.IntN(10) {
			offer := placement.Offer{Device: placement.Device{ID: fmt.Sprint("d", i)}, Healthy: i == 0 || !w.oneIn(8)}
			for attached && len(offer.Nodes) == 0 || attached && w.oneIn(10) {
				offer.Nodes = cpuset.New(append(offer.Nodes, w.IntN(len(w.machine.Nodes)))...).List()
			}
			pool.Offers = append(pool.Offers, offer)
		}
		w.inventory.Pools[name] = pool
	}
	return w
}

func (w *world) makeMachine() {
	s := shape{nodes: oneOf(w, 1, 1, 2, 2, 2, 3, 4, 4, 5, 6, 7, 8), caches: oneOf(w, 1, 1, 2, 3), cores: 2 + w.IntN(3), threads: oneOf(w, 1, 2, 2, 2, 4), adjacent: w.oneIn(2)}
	s.sockets = oneOf(w, 1, s.nodes, s.nodes, 2*s.nodes)
	if s.nodes%2 == 0 && w.oneIn(2) {
		s.sockets = s.nodes / 2
	}
	if max(s.sockets, s.nodes) > 4 {
		s.caches = min(s.caches, 2)
	}
	w.machine, w.threads = s.machine(), s.threads
	if w.oneIn(4) { // All of a socket is behind one cache, which may so span NUMA nodes.
		for i := range w.machine.CPUs {
			w.machine.CPUs[i].Cache = w.machine.CPUs[i].Socket
		}
	}
	if w.uneven = len(w.machine.CPUs) > 8 && w.oneIn(8); w.uneven {
		w.machine.CPUs = slices.DeleteFunc(w.machine.CPUs, func(cpu topology.CPU) bool { return cpu.ID > 3 && cpu.ID != cpu.Core && w.oneIn(3) })
		w.machine.CPUs = w.machine.CPUs[:len(w.machine.CPUs)-1]
	}
	for _, node := range w.machine.Nodes {
		node.Memory[v1.ResourceMemory] = oneOf[uint64](w, 12, 16, 16, 24) * gib
		node.Memory[hugePages] = oneOf[uint64](w, 0, 2, 4, 4) * gib
	}
	if last := w.machine.Nodes[s.nodes-1]; s.nodes > 1 && w.oneIn(12) {
		last.Memory[v1.ResourceMemory], last.Memory[hugePages] = 0, 0
	}
}

func (w *world) makePolicy() {
	w.policy = placement.Policy{
		StaticCPUs: !w.oneIn(8), ReservedCount: 1 + w.IntN(min(len(w.machine.CPUs)-1, 4)), StrictReservation: w.oneIn(4), FullCores: w.oneIn(3),
		StaticMemory: w.oneIn(2), ReservedMemory: map[int]map[v1.ResourceName]uint64{0: {v1.ResourceMemory: gib}},
		Alignment: oneOf(w, placement.NoAlignment, placement.BestEffort, placement.Restricted, placement.SingleNode), MaxNodes: 8,
	}
	if w.oneIn(2) {
		var ids []int
		for range w.policy.ReservedCount {
			ids = append(ids, oneOf(w, w.machine.CPUs...).ID)
		}
		w.policy.ReservedCPUs = cpuset.New(ids...)
	}
	packing := w.IntN(4)
	w.policy.AlignByCache, w.policy.SpreadAcrossNodes = packing == 0, packing == 1
	if w.policy.Alignment != placement.NoAlignment {
		w.policy.AlignPods, w.policy.PreferClosest = w.oneIn(2), w.oneIn(3)
	}
}

// pod returns a Guaranteed pod, whose containers may ask for more than one NUMA node has.
func (w *world) pod() *v1.Pod {
	var pod v1.Pod
	asksDevices := w.oneIn(2)
	next := func() v1.Container {
		perNode := max(len(w.machine.CPUs)/len(w.machine.Nodes), 1)
		cpus := 1 + w.IntN(oneOf(w, 2, 4, 4, perNode, perNode, 2*perNode))
		if w.policy.FullCores && !w.oneIn(10) {
			cpus = (cpus + w.threads - 1) / w.threads * w.threads
		}
		c := container(fmt.Sprint("c", len(pod.Spec.InitContainers)+len(pod.Spec.Containers)), cpus, 1+w.IntN(oneOf(w, 2, 2, 2, 6, 6, 20)))
		if w.oneIn(10) {
			c.Resources.Limits[v1.ResourceCPU] = resource.MustParse("1500m")
		}
		if w.oneIn(5) {
			c = with(c, hugePages, w.IntN(4)*gib)
		}
		for _, name := range []v1.ResourceName{gpu, nic} {
			if asksDevices && w.oneIn(2) {
				c = with(c, name, 1+w.IntN(2))
			}
		}
		return c
	}
	for range oneOf(w, 0, 0, 0, 1, 1, 2, 3) {
		c := next()
		if w.oneIn(3) {
			c = sidecar(c)
		}
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
	}
	for range oneOf(w, 1, 1, 1, 2, 3) {
		pod.Spec.Containers = append(pod.Spec.Containers, next())
	}
	return &pod
}

// container has one list as both its requests and its limits.
func container(name string, cpus, memoryGiB int) v1.Container {
	list := v1.ResourceList{}
	c := v1.Container{Name: name, Resources: v1.ResourceRequirements{Requests: list, Limits: list}}
	return with(with(c, v1.ResourceCPU, cpus), v1.ResourceMemory, memoryGiB*gib)
}

func with(c v1.Container, name v1.ResourceName, amount int) v1.Container {
	c.Resources.Limits[name] = *resource.NewQuantity(int64(amount), resource.BinarySI)
	return c
}

func sidecar(c v1.Container) v1.Container {
	c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	return c
}
