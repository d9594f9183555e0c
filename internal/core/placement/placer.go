package placement

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/topology"
)

// Policy is what the operator has asked for. With the zero value, pods get only devices.
type Policy struct {
	// StaticCPUs gives whole CPUs of their own to the containers of Guaranteed pods.
	StaticCPUs bool
	// ReservedCPUs are given to no container as its own. If there are none, ReservedCount are chosen.
	ReservedCPUs  cpuset.CPUSet
	ReservedCount int
	// StrictReservation keeps all containers off the reserved CPUs.
	StrictReservation bool
	// FullCores gives out only whole cores.
	FullCores bool
	// AlignByCache keeps a container's CPUs behind as few last-level caches as it can.
	AlignByCache bool
	// SpreadAcrossNodes divides CPUs evenly among NUMA nodes, if they need more than one.
	SpreadAcrossNodes bool

	// StaticMemory keeps the memory of Guaranteed pods on as few NUMA nodes as it can.
	StaticMemory bool
	// ReservedMemory is by NUMA node.
	ReservedMemory map[int]map[v1.ResourceName]uint64

	Alignment Alignment
	// AlignPods aligns all of a pod's containers to the same NUMA nodes.
	AlignPods bool
	// PreferClosest chooses, of two sets of as many NUMA nodes, the one whose nodes are closer together.
	PreferClosest bool
	// MaxNodes is the most NUMA nodes that a machine may have if there is an Alignment.
	MaxNodes int
}

// maxNodes bounds the NUMA nodes whose subsets are all tried.
const maxNodes = 12

// Placer places pods on one machine. It is never modified.
type Placer struct {
	policy  Policy
	machine topology.Machine
	// cpus is by ID.
	cpus map[int]topology.CPU
	// assignable is all less the reserved, or empty without the static policy.
	all, reserved, assignable cpuset.CPUSet
	// Of allNodes, cpuNodes have CPUs, and usedNodes have CPUs or memory.
	allNodes, cpuNodes, usedNodes nodeSet
}

// New checks a policy against a machine.
func New(policy Policy, machine topology.Machine) (*Placer, error) {
	p := &Placer{policy: policy, machine: machine, cpus: map[int]topology.CPU{}}
	for _, cpu := range machine.CPUs {
		p.cpus[cpu.ID] = cpu
		p.cpuNodes |= setOf(cpu.Node)
	}
	for _, node := range machine.Nodes {
		p.allNodes |= setOf(node.ID)
		if node.Memory[v1.ResourceMemory] > 0 || p.cpuNodes.has(node.ID) {
			p.usedNodes |= setOf(node.ID)
		}
	}
	p.all = cpuset.New(slices.Collect(maps.Keys(p.cpus))...)
	return p, errors.Join(p.reserveCPUs(), p.checkReservedMemory(), p.checkNodes())
}

func (p *Placer) reserveCPUs() error {
	policy := &p.policy
	if missing := policy.ReservedCPUs.Difference(p.all); !missing.IsEmpty() {
		return fmt.Errorf("reservedSystemCPUs: the machine has no CPU %s online, only %s", missing, p.all)
	}
	if !policy.StaticCPUs {
		return nil
	}
	if p.reserved = policy.ReservedCPUs; p.reserved.IsEmpty() {
		if policy.ReservedCount < 1 || policy.ReservedCount > p.all.Size() {
			return fmt.Errorf("the static CPU policy needs from 1 to %d reserved CPUs, not %d", p.all.Size(), policy.ReservedCount)
		}
		p.reserved = p.pickCPUs(p.all, policy.ReservedCount)
	}
	p.assignable = p.all.Difference(p.reserved)
	return nil
}

func (p *Placer) checkReservedMemory() error {
	if !p.policy.StaticMemory {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(p.policy.ReservedMemory)) {
		if !p.allNodes.has(id) {
			return fmt.Errorf("reservedMemory: the machine has no NUMA node %d", id)
		}
	}
	return nil
}

func (p *Placer) checkNodes() error {
	policy, nodes := &p.policy, p.machine.Nodes
	used := p.usedNodes.size()
	switch {
	case policy.Alignment == NoAlignment && !policy.StaticMemory && !policy.SpreadAcrossNodes:
		return nil
	case policy.Alignment != NoAlignment && len(nodes) > policy.MaxNodes:
		return fmt.Errorf("the machine has %d NUMA nodes, and the topology manager's option max-allowable-numa-nodes allows %d", len(nodes), policy.MaxNodes)
	case used > maxNodes || p.allNodes.size() < len(nodes):
		return fmt.Errorf("the machine has %d NUMA nodes with CPUs or memory, and keelet places pods on at most %d, with IDs below 64", used, maxNodes)
	}
	return nil
}

// Policy returns the policy.
func (p *Placer) Policy() Policy { return p.policy }

// AssignableCPUs returns those that may become a container's own.
func (p *Placer) AssignableCPUs() cpuset.CPUSet { return p.assignable }

// UnassignedCPUs returns those that the grants leave to the other containers. That may be none.
func (p *Placer) UnassignedCPUs(grants []*Grant) cpuset.CPUSet {
	left := p.all.Difference(cpusOf(grants))
	if p.policy.StrictReservation {
		return left.Difference(p.reserved)
	}
	return left
}

// SharedCPUs returns the CPUs for containers that have none of their own. If none is unassigned
// they get the reserved ones after all, since an empty list would mean every CPU.
func (p *Placer) SharedCPUs(grants []*Grant) cpuset.CPUSet {
	for _, set := range []cpuset.CPUSet{p.UnassignedCPUs(grants), p.reserved} {
		if !set.IsEmpty() {
			return set
		}
	}
	return p.all
}

func cpusOf(grants []*Grant) cpuset.CPUSet {
	var sets []cpuset.CPUSet
	for _, g := range grants {
		for _, a := range g.All() {
			sets = append(sets, a.CPUSet())
		}
	}
	return cpuset.New().Union(sets...)
}
