package placement

import (
	"iter"
	"slices"

	"k8s.io/utils/cpuset"
)

// spread takes CPUs in equal shares from as few NUMA nodes as it can. Of the ways to do that, it
// takes the one that leaves the nodes most evenly free. It fails if there is none.
func (p *Placer) spread(from cpuset.CPUSet, count int) (cpus cpuset.CPUSet, ok bool) {
	unit := 1
	if p.policy.FullCores {
		unit = p.average(byCore)
	}
	if count%unit != 0 {
		return cpus, false
	}
	toNode, _ := p.nesting()
	nodes := p.parts(from, toNode...)
	free := make([]int, len(nodes))
	for i, node := range nodes {
		free[i] = len(node)
	}
	units := count / unit
	unitsPerNode := divideUp(divideUp(p.all.Size(), unit), p.cpuNodes.size())
	for used := divideUp(units, unitsPerNode); used <= min(units, len(nodes)); used++ {
		shares := evenestShares(free, used, count, unit)
		if shares == nil {
			continue
		}
		// The equal shares come first, and then the remainder in single units.
		equal := units / used * unit
		for i, share := range shares {
			for size := equal; share > 0; share, size = share-size, unit {
				cpus = cpus.Union(p.pack(cpuset.New(nodes[i]...).Difference(cpus), size))
			}
		}
		return cpus, true
	}
	return cpus, false
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// evenestShares divides a count among so many of the nodes, in units. It returns nil if it cannot.
func evenestShares(free []int, used, count, unit int) (best []int) {
	// With the same total, the least sum of squares is the least variance.
	unevenness := func(shares []int) (sum int) {
		for i, share := range shares {
			sum += (free[i] - share) * (free[i] - share)
		}
		return sum
	}
	all := make([]int, len(free))
	for i := range all {
		all[i] = i
	}
	equal := count / unit / used * unit
	for chosen := range combinations(all, used) {
		if slices.ContainsFunc(chosen, func(i int) bool { return free[i] < equal }) {
			continue
		}
		base := make([]int, len(free))
		for _, i := range chosen {
			base[i] = equal
		}
		for shares := range withRemainder(base, free, chosen, count-equal*used, unit) {
			if best == nil || unevenness(shares) < unevenness(best) {
				best = shares
			}
		}
	}
	return best
}

// withRemainder visits the ways to deal a remainder, unit by unit, to some of the chosen nodes.
func withRemainder(base, free, chosen []int, remainder, unit int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		if remainder == 0 {
			yield(base)
			return
		}
		for size := len(chosen); size > 0; size-- {
			for takers := range combinations(chosen, size) {
				if shares := deal(base, free, takers, remainder, unit); shares != nil && !yield(shares) {
					return
				}
			}
		}
	}
}

// deal gives each taker a unit in turn. It returns nil if they have no room for all.
func deal(base, free, takers []int, remainder, unit int) []int {
	shares := slices.Clone(base)
	for remainder > 0 {
		before := remainder
		for _, i := range takers {
			if remainder > 0 && free[i]-shares[i] >= unit {
				shares[i], remainder = shares[i]+unit, remainder-unit
			}
		}
		if remainder == before {
			return nil
		}
	}
	return shares
}

// combinations visits the ways to choose so many items, in lexical order.
func combinations(items []int, size int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		if size == 0 {
			yield(nil)
			return
		}
		for i, first := range items[:max(len(items)-size+1, 0)] {
			for rest := range combinations(items[i+1:], size-1) {
				if !yield(append([]int{first}, rest...)) {
					return
				}
			}
		}
	}
}
