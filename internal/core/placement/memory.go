package placement

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// The kernel takes a process's pages from any of its NUMA nodes, so a block on several cannot be
// counted against one of them. That is why a node serves either alone or in one fixed group.

// AllocatableMemory returns a block for what pods may have of each kind of memory on each NUMA node.
func (p *Placer) AllocatableMemory() (blocks []Block) {
	for _, node := range p.machine.Nodes {
		for _, name := range slices.Sorted(maps.Keys(node.Memory)) {
			blocks = append(blocks, Block{Resource: name, Bytes: p.allocatable(setOf(node.ID), name), Nodes: []int{node.ID}})
		}
	}
	return blocks
}

// TotalMemory returns the bytes of a kind of memory on a NUMA node, with what is reserved.
func (p *Placer) TotalMemory(node int, name v1.ResourceName) uint64 {
	for _, candidate := range p.machine.Nodes {
		if candidate.ID == node {
			return candidate.Memory[name]
		}
	}
	return 0
}

func (p *Placer) allocatable(set nodeSet, name v1.ResourceName) (sum uint64) {
	for _, node := range p.machine.Nodes {
		if !set.has(node.ID) {
			continue
		}
		withheld := p.policy.ReservedMemory[node.ID][name]
		for other, bytes := range node.Memory {
			if name == v1.ResourceMemory && other != name {
				withheld += bytes
			}
		}
		sum += node.Memory[name] - min(withheld, node.Memory[name])
	}
	return sum
}

func blocksOf(grants []*Grant) (blocks []Block) {
	for _, g := range grants {
		for _, a := range g.All() {
			blocks = append(blocks, a.Memory...)
		}
	}
	return blocks
}

// memoryUse has the bytes in use on each group of NUMA nodes.
type memoryUse map[nodeSet]map[v1.ResourceName]uint64

func useOf(blocks []Block) memoryUse {
	use := memoryUse{}
	for _, block := range blocks {
		set := setOf(block.Nodes...)
		if use[set] == nil {
			use[set] = map[v1.ResourceName]uint64{}
		}
		use[set][block.Resource] += block.Bytes
	}
	return use
}

// allows reports whether a set is one of the groups, or shares no node with any.
func (use memoryUse) allows(set nodeSet) bool {
	for group := range use {
		if group != set && group&set != 0 {
			return false
		}
	}
	return true
}

// memoryFits reports whether some blocks fit beside the other pods'.
func (pl *plan) memoryFits(blocks []Block) bool {
	use := useOf(slices.Concat(pl.blocks, blocks))
	return !slices.ContainsFunc(blocks, func(block Block) bool {
		set := setOf(block.Nodes...)
		return set&^pl.usedNodes != 0 || !use.allows(set) || use[set][block.Resource] > pl.allocatable(set, block.Resource)
	})
}

func (pl *plan) memoryOptions(d demand) options {
	names := d.memory()
	if len(names) == 0 {
		return options{}
	}
	blocks := slices.Clone(pl.blocks)
	for i, a := range pl.assigned {
		for _, block := range a.Memory {
			if slices.Contains(pl.initContainers, i) {
				block.Bytes = 0 // They can be used again, but only on the same nodes.
			}
			blocks = append(blocks, block)
		}
	}
	fitsBeside := func(use memoryUse) func(nodeSet) bool {
		return func(set nodeSet) bool {
			return use.allows(set) && !slices.ContainsFunc(names, func(name v1.ResourceName) bool {
				return use[set][name]+d.amounts[name] > pl.allocatable(set, name)
			})
		}
	}
	return findOptions(pl.usedNodes, fitsBeside(nil), fitsBeside(useOf(blocks)))
}

// takeMemory uses the narrowest set of NUMA nodes that has room and includes those of the hint.
func (pl *plan) takeMemory(d demand, nodes hint) (blocks []Block, _ *Refusal) {
	if len(d.memory()) == 0 {
		return nil, nil
	}
	o, wanted := pl.memoryOptions(d), nodes.set&pl.usedNodes
	i := slices.IndexFunc(o.sets, func(set nodeSet) bool { return set&wanted == wanted })
	if i < 0 || nodes.preferred && o.sets[i] != wanted && !o.prefers(o.sets[i]) {
		return nil, refuse(ReasonShortage, "no set of NUMA nodes has room for the memory of container %s", d.container)
	}
	for _, name := range d.memory() {
		block := Block{Resource: name, Bytes: d.amounts[name], Nodes: o.sets[i].list()}
		pl.reuse(block)
		blocks = append(blocks, block)
	}
	return blocks, nil
}

// reuse takes a new block's bytes from those of the init containers, as far as they go.
func (pl *plan) reuse(block Block) {
	for _, i := range pl.initContainers {
		for j := range pl.assigned[i].Memory {
			if old := &pl.assigned[i].Memory[j]; old.Resource == block.Resource && slices.Equal(old.Nodes, block.Nodes) {
				moved := min(old.Bytes, block.Bytes)
				old.Bytes, block.Bytes = old.Bytes-moved, block.Bytes-moved
			}
		}
	}
}
