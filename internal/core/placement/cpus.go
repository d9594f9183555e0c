package placement

import (
	"slices"

	"k8s.io/utils/cpuset"
)

// usableCPUs returns those that the next container may be given.
func (pl *plan) usableCPUs() cpuset.CPUSet {
	if pl.policy.FullCores {
		return pl.onlyWholeCores(pl.freeCPUs.Union(pl.reusableCPUs))
	}
	return pl.freeCPUs.Union(pl.reusableCPUs)
}

// cpuOptions keeps a container on the NUMA nodes of the CPUs that it will use again.
func (pl *plan) cpuOptions(count int) options {
	enough := func(cpus cpuset.CPUSet) func(nodeSet) bool {
		perNode := pl.countBy(byNode, cpus)
		return func(set nodeSet) bool {
			sum := 0
			for _, id := range set.list() {
				sum += perNode[id]
			}
			return sum >= count
		}
	}
	var reused nodeSet
	for id := range pl.countBy(byNode, pl.reusableCPUs) {
		reused |= setOf(id)
	}
	enoughNow := enough(pl.usableCPUs())
	return findOptions(pl.cpuNodes, enough(pl.all), func(set nodeSet) bool { return set&reused == reused && enoughNow(set) })
}

func (pl *plan) takeCPUs(d demand, nodes nodeSet) (string, *Refusal) {
	count, usable, reusable := d.cpus(), pl.usableCPUs(), pl.reusableCPUs
	switch threads := pl.average(byCore); {
	case count == 0:
		return "", nil
	case pl.policy.FullCores && count%threads != 0:
		return "", refuse(ReasonFullCores, "SMT Alignment Error: container %s asks for %d CPUs, and a core has %d", d.container, count, threads)
	case pl.policy.FullCores && count > usable.Size():
		return "", refuse(ReasonFullCores, "SMT Alignment Error: container %s asks for %d CPUs, and the free cores have %d", d.container, count, usable.Size())
	case count > usable.Size():
		return "", refuse(ReasonShortage, "container %s asks for %d CPUs of its own, and %d are free", d.container, count, usable.Size())
	}

	// This is the kubelet's choice. It may split a core beside a reserved CPU, or pass over what could be used again.
	cpus := pl.pickAligned(pl.freeCPUs.Union(reusable), count, nodes)
	splitsCore := pl.policy.FullCores && !pl.onlyWholeCores(cpus).Equals(cpus)
	if splitsCore || cpus.Intersection(reusable).Size() < min(count, reusable.Size()) {
		cpus = pl.pickAligned(reusable, min(count, reusable.Size()), nodes)
		cpus = cpus.Union(pl.pickAligned(usable.Difference(reusable), count-cpus.Size(), nodes))
	}

	pl.freeCPUs, pl.reusableCPUs = pl.freeCPUs.Difference(cpus), reusable.Difference(cpus)
	if d.init {
		pl.reusableCPUs = reusable.Union(cpus)
	}
	return cpus.String(), nil
}

// pickAligned takes as many of the CPUs as it can from some NUMA nodes.
func (p *Placer) pickAligned(from cpuset.CPUSet, count int, nodes nodeSet) cpuset.CPUSet {
	near := p.cpusOn(from, nodes)
	cpus := p.pickCPUs(near, min(count, near.Size()))
	return cpus.Union(p.pickCPUs(from.Difference(cpus), count-cpus.Size()))
}

func (p *Placer) cpusOn(of cpuset.CPUSet, nodes nodeSet) cpuset.CPUSet {
	return cpuset.New(slices.DeleteFunc(of.UnsortedList(), func(id int) bool { return !nodes.has(p.cpus[id].Node) })...)
}

// onlyWholeCores leaves out the CPUs whose core has another that is not in the set.
func (p *Placer) onlyWholeCores(of cpuset.CPUSet) cpuset.CPUSet {
	some, all := p.countBy(byCore, of), p.countBy(byCore, p.all)
	return cpuset.New(slices.DeleteFunc(of.UnsortedList(), func(id int) bool { return some[p.cpus[id].Core] < all[p.cpus[id].Core] })...)
}

// pickCPUs chooses from a set that has enough.
func (p *Placer) pickCPUs(from cpuset.CPUSet, count int) cpuset.CPUSet {
	if count == 0 {
		return cpuset.New()
	}
	if p.policy.SpreadAcrossNodes {
		if cpus, ok := p.spread(from, count); ok {
			return cpus
		}
	}
	return p.pack(from, count)
}
