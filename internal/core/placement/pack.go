package placement

import (
	"cmp"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/topology"
)

// level gives the part of the machine that a CPU is in, at one level of the topology.
type level func(topology.CPU) int

func byNode(cpu topology.CPU) int   { return cpu.Node }
func bySocket(cpu topology.CPU) int { return cpu.Socket }
func byCache(cpu topology.CPU) int  { return cpu.Cache }
func byCore(cpu topology.CPU) int   { return cpu.Core }

// countBy counts the CPUs in each part.
func (p *Placer) countBy(part level, cpus cpuset.CPUSet) map[int]int {
	counts := map[int]int{}
	for _, id := range cpus.UnsortedList() {
		counts[part(p.cpus[id])]++
	}
	return counts
}

// average returns how many CPUs a part has, rounded down.
func (p *Placer) average(part level) int { return p.all.Size() / max(len(p.countBy(part, p.all)), 1) }

// nesting returns the levels from the top down to the NUMA node, and down to the core. A node
// may span sockets, or a socket nodes.
func (p *Placer) nesting() (toNode, toCore []level) {
	if len(p.countBy(bySocket, p.all)) >= len(p.countBy(byNode, p.all)) {
		return []level{byNode}, []level{byNode, bySocket, byCore}
	}
	return []level{bySocket, byNode}, []level{bySocket, byNode, byCore}
}

// parts groups CPUs by the last of the levels. At each level the part with the fewest of them comes
// first, so that parts which are in use fill up and others stay whole.
func (p *Placer) parts(cpus cpuset.CPUSet, levels ...level) (groups [][]int) {
	ordered := cpus.List()
	for _, part := range slices.Backward(levels) {
		counts := p.countBy(part, cpus)
		slices.SortStableFunc(ordered, func(a, b int) int {
			x, y := part(p.cpus[a]), part(p.cpus[b])
			return cmp.Or(cmp.Compare(counts[x], counts[y]), cmp.Compare(x, y))
		})
	}
	last, index := levels[len(levels)-1], map[int]int{}
	for _, id := range ordered {
		i, seen := index[last(p.cpus[id])]
		if !seen {
			i, groups = len(groups), append(groups, nil)
			index[last(p.cpus[id])] = i
		}
		groups[i] = append(groups[i], id)
	}
	return groups
}

// packer takes CPUs until it has enough.
type packer struct {
	*Placer
	free, taken cpuset.CPUSet
	needed      int
}

// pack takes whole sockets and NUMA nodes, then whole cores, and then single CPUs.
func (p *Placer) pack(from cpuset.CPUSet, count int) cpuset.CPUSet {
	k := &packer{Placer: p, free: from, needed: count}
	toNode, toCore := p.nesting()
	if len(toNode) == 1 {
		k.takeWhole(byNode)
		k.takeAverage(byNode, bySocket)
	} else {
		k.takeAverage(bySocket)
		k.takeWhole(bySocket, byNode)
	}
	if p.policy.AlignByCache {
		k.takeByCache(append(toNode, byCache))
	}
	k.takeAverage(toCore...)
	k.take(slices.Concat(p.parts(k.free, toCore...)...)[:k.needed])
	return k.taken
}

func (k *packer) take(cpus []int) {
	set := cpuset.New(cpus...)
	k.free, k.taken, k.needed = k.free.Difference(set), k.taken.Union(set), k.needed-len(cpus)
}

// takeWhole takes each part of the last level that is all free, and no larger than what is needed.
func (k *packer) takeWhole(levels ...level) { k.takeWholeIf(func(int) bool { return true }, levels) }

// takeAverage is takeWhole for the parts of average size. The kubelet passes over other sockets and cores.
func (k *packer) takeAverage(levels ...level) {
	average := k.average(levels[len(levels)-1])
	k.takeWholeIf(func(size int) bool { return size == average }, levels)
}

func (k *packer) takeWholeIf(wanted func(size int) bool, levels []level) {
	part := levels[len(levels)-1]
	sizes := k.countBy(part, k.all)
	for _, cpus := range k.parts(k.free, levels...) {
		if size := len(cpus); size == sizes[part(k.cpus[cpus[0]])] && size <= k.needed && wanted(size) {
			k.take(cpus)
		}
	}
}

// takeByCache takes whole caches, and then the rest from the first cache whose lowest cores have just that.
func (k *packer) takeByCache(toCache []level) {
	order, threads := k.parts(k.free, toCache...), k.average(byCore)
	if k.needed >= k.average(byCache) {
		k.takeWhole(toCache...)
	}
	for _, cpus := range order {
		cpus = slices.DeleteFunc(cpus, k.taken.Contains)
		var cores []int
		for _, id := range cpus {
			cores = append(cores, k.cpus[id].Core)
		}
		cores = cpuset.New(cores...).List()
		cores = cores[:min(len(cores), (k.needed+threads-1)/threads)]
		cpus = slices.DeleteFunc(cpus, func(id int) bool { return !slices.Contains(cores, k.cpus[id].Core) })
		slices.Sort(cpus)
		// An odd number leaves one thread of a core over.
		if spare := len(cpus) - k.needed; spare == 0 || spare == 1 && k.needed%2 == 1 && threads > 1 {
			k.take(cpus[:k.needed])
			return
		}
	}
}
