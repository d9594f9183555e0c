package placement

import (
	"slices"

	"k8s.io/utils/cpuset"
)

// usableCPUs returns those that the next container may be given.
func (pl *plan) usableCPUs() cpuset.CPUSet {
	if pl.careful && pl.policy.FullCores {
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
	if count == 0 {
		return "", nil
	}
	if refusal := pl.checkCPUs(d, usable); refusal != nil {
		return "", refusal
	}
	cpus := pl.pickAligned(usable, count, nodes)
	if reused := min(count, reusable.Size()); pl.careful && (pl.splitsCore(cpus) || cpus.Intersection(reusable).Size() < reused) {
		cpus = pl.pickCores(reusable, reused, nodes).Union(pl.pickCores(usable.Difference(reusable), count-reused, nodes))
	}
	if pl.splitsCore(cpus) {
		return "", refuse(ReasonFullCores, "SMT Alignment Error: container %s asks for %d CPUs, and whole cores cannot give it those", d.container, count)
	}

	pl.freeCPUs, pl.reusableCPUs = pl.freeCPUs.Difference(cpus), reusable.Difference(cpus)
	if d.init {
		pl.reusableCPUs = reusable.Union(cpus)
	}
	return cpus.String(), nil
}

// checkCPUs says why a container cannot have its number of CPUs.
func (p *Placer) checkCPUs(d demand, usable cpuset.CPUSet) *Refusal {
	count := d.cpus()
	if p.policy.FullCores {
		if threads := p.average(byCore); count%threads != 0 {
			return refuse(ReasonFullCores, "SMT Alignment Error: container %s asks for %d CPUs, and a core has %d", d.container, count, threads)
		}
		if whole := p.onlyWholeCores(usable).Size(); count > whole {
			return refuse(ReasonFullCores, "SMT Alignment Error: container %s asks for %d CPUs, and the free cores have %d", d.container, count, whole)
		}
	}
	if count > usable.Size() {
		return refuse(ReasonShortage, "container %s asks for %d CPUs of its own, and %d are free", d.container, count, usable.Size())
	}
	return nil
}

// splitsCore reports whether the policy wants whole cores, and the CPUs are not.
func (p *Placer) splitsCore(cpus cpuset.CPUSet) bool {
	return p.policy.FullCores && !p.onlyWholeCores(cpus).Equals(cpus)
}

// pickCores is pickAligned, unless that splits a core, as it can where cores differ in size. Then it
// takes the largest that fit, from the NUMA nodes first.
func (p *Placer) pickCores(from cpuset.CPUSet, count int, nodes nodeSet) cpuset.CPUSet {
	usual := p.pickAligned(from, count, nodes)
	if !p.splitsCore(usual) {
		return usual
	}
	var cpus []int
	near := p.cpusOn(from, nodes)
	for _, set := range []cpuset.CPUSet{near, from.Difference(near)} {
		cores := p.parts(set, byNode, byCore)
		slices.SortStableFunc(cores, func(a, b []int) int { return len(b) - len(a) })
		for _, core := range cores {
			if len(cpus)+len(core) <= count {
				cpus = append(cpus, core...)
			}
		}
		if len(cpus) < count && near.Size() >= count { // The nodes have enough, so the container must not leave them.
			return usual
		}
	}
	if len(cpus) < count {
		return usual
	}
	return cpuset.New(cpus...)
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
