package placement

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
)

// Alignment is the topology manager's policy. It says how well a container's resources must agree on NUMA nodes.
type Alignment string

// The alignments.
const (
	// NoAlignment places each resource by itself.
	NoAlignment Alignment = ""
	// BestEffort takes the best nodes that there are.
	BestEffort Alignment = "best-effort"
	// Restricted takes only nodes that every resource prefers.
	Restricted Alignment = "restricted"
	// SingleNode takes only one node, which every resource prefers.
	SingleNode Alignment = "single-numa-node"
)

// nodeSet has a bit for each NUMA node.
type nodeSet uint64

// setOf leaves out an ID that has no bit.
func setOf(ids ...int) (set nodeSet) {
	for _, id := range ids {
		set |= 1 << uint(id)
	}
	return set
}

func (s nodeSet) has(id int) bool { return s&setOf(id) != 0 }
func (s nodeSet) size() int       { return bits.OnesCount64(uint64(s)) }

func (s nodeSet) list() (ids []int) {
	for ; s != 0; s &= s - 1 {
		ids = append(ids, bits.TrailingZeros64(uint64(s)))
	}
	return ids
}

// subsets visits all but the empty one.
func (s nodeSet) subsets(yield func(nodeSet) bool) {
	for sub := s; sub != 0 && yield(sub); sub = (sub - 1) & s {
	}
}

// narrowest sorts first the set with fewer nodes, and then the one with lower ones.
func narrowest(a, b nodeSet) int { return cmp.Or(cmp.Compare(a.size(), b.size()), cmp.Compare(a, b)) }

// hint names the NUMA nodes to take resources from. With an empty set any will do.
type hint struct {
	set       nodeSet
	preferred bool
}

// options are the sets of NUMA nodes on which one resource fits.
type options struct {
	sets []nodeSet
	// fewest is the size of the smallest set on which it would fit if the machine were empty.
	fewest int
}

// findOptions tries each subset of some nodes.
func findOptions(of nodeSet, fitsIfEmpty, fitsNow func(nodeSet) bool) options {
	o := options{fewest: of.size()}
	for set := range of.subsets {
		if !fitsIfEmpty(set) {
			continue
		}
		o.fewest = min(o.fewest, set.size())
		if fitsNow(set) {
			o.sets = append(o.sets, set)
		}
	}
	slices.SortFunc(o.sets, narrowest)
	return o
}

func (o options) prefers(set nodeSet) bool {
	return set.size() == o.fewest && slices.Contains(o.sets, set)
}

// align chooses the NUMA nodes for a demand.
func (pl *plan) align(d demand) (hint, *Refusal) {
	alignment := pl.policy.Alignment
	if alignment == NoAlignment {
		return hint{}, nil
	}
	all := pl.deviceOptions(d)
	if d.cpus() > 0 {
		all = append(all, pl.cpuOptions(d.cpus()))
	}
	// Memory that fits nowhere is refused later, as a shortage.
	if memory := pl.memoryOptions(d); len(memory.sets) > 0 {
		for range d.memory() { // The kubelet intersects them once for each kind.
			all = append(all, memory)
		}
	}
	if len(all) == 0 {
		return hint{preferred: true}, nil
	}
	preferred := slices.DeleteFunc(slices.Clone(all[0].sets), func(set nodeSet) bool {
		return alignment == SingleNode && set.size() > 1 || slices.ContainsFunc(all, func(o options) bool { return !o.prefers(set) })
	})
	switch {
	case len(preferred) > 0:
		return hint{slices.MinFunc(preferred, pl.compareSets), true}, nil
	case alignment == BestEffort:
		return hint{set: pl.bestIntersection(all)}, nil
	}
	return hint{}, pl.refuseAlignment()
}

func (p *Placer) refuseAlignment() *Refusal {
	return refuse(ReasonAlignment, "Resources cannot be allocated with Topology locality: the policy is %s", p.policy.Alignment)
}

// bestIntersection takes one set from each resource. The best result has as many nodes as the
// most demanding resource needs, or else as few less as can be, or else as few more.
func (pl *plan) bestIntersection(all []options) nodeSet {
	reached, needed := map[nodeSet]bool{pl.allNodes: true}, 0
	for _, o := range all {
		if len(o.sets) == 0 {
			continue
		}
		needed = max(needed, o.sets[0].size())
		next := map[nodeSet]bool{}
		for before := range reached {
			for _, set := range o.sets {
				next[before&set] = true
			}
		}
		reached = next
	}
	delete(reached, 0)
	if len(reached) == 0 {
		return pl.allNodes
	}
	rank := func(set nodeSet) int {
		if set.size() > needed {
			return set.size()
		}
		return needed - set.size()
	}
	return slices.MinFunc(slices.Collect(maps.Keys(reached)), func(a, b nodeSet) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), pl.compareSets(a, b))
	})
}

// compareSets sorts first the better of two sets of the same size.
func (p *Placer) compareSets(a, b nodeSet) int {
	if p.policy.PreferClosest && p.policy.Alignment != SingleNode {
		return cmp.Or(cmp.Compare(p.distance(a), p.distance(b)), cmp.Compare(a, b))
	}
	return cmp.Compare(a, b)
}

// distance adds up the distances between all nodes of a set.
func (p *Placer) distance(set nodeSet) (sum int) {
	for _, from := range p.machine.Nodes {
		for to, distance := range from.Distances {
			if set.has(from.ID) && set.has(to) {
				sum += distance
			}
		}
	}
	return sum
}
