package placement

import (
	"cmp"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
)

// The kubelet's reasons for refusing a pod.
const (
	ReasonShortage  = "UnexpectedAdmissionError"
	ReasonAlignment = "TopologyAffinityError"
	ReasonFullCores = "SMTAlignmentError"
)

// Request asks for the place of one pod.
type Request struct {
	Pod       *v1.Pod
	Inventory Inventory
	// Held are the other pods' grants.
	Held []*Grant
	// Previous is a grant that the pod had, and that no process uses now. It is kept if it still fits.
	Previous *Grant
	// Advice has the devices that the plugins prefer, as far as they have been asked.
	Advice map[Topic][]string
	// Unadvised asks for a grant without a question to any plugin.
	Unadvised bool
}

// Outcome is the answer to a [Request]. If only Grant is set, or nothing is, the pod is placed.
type Outcome struct {
	// Grant has no allocations.
	Grant *Grant
	// Unavailable says which plugin the pod must wait for.
	Unavailable string
	// Question must be put to a plugin first. Its answer, even an empty one, goes in [Request.Advice].
	Question *Question
	// Refusal is set if the pod does not fit.
	Refusal *Refusal
}

// Refusal says why a pod does not fit.
type Refusal struct{ Reason, Message string }

func refuse(reason, format string, args ...any) *Refusal {
	return &Refusal{reason, fmt.Sprintf(format, args...)}
}

// Place chooses a pod's devices, CPUs and memory.
func (p *Placer) Place(r Request) Outcome {
	demands := p.demands(r.Pod, r.Inventory)
	whole := effective(demands)
	if len(whole.amounts) == 0 {
		return Outcome{}
	}
	if why := r.Inventory.unavailable(whole.devices(), r.Held); why != "" {
		return Outcome{Unavailable: why}
	}
	if p.newPlan(r).stillFits(r.Previous, demands) {
		return Outcome{Grant: r.Previous.changeDevices(func(_ string, d *Devices) { d.Allocation = nil })}
	}
	// No plugin is asked about a pod that does not fit, and its advice cannot make one that does fail.
	plain, refusal := p.bestPlan(r, demands, nil)
	if refusal != nil {
		return Outcome{Refusal: refusal}
	}
	if plain.question == nil || r.Unadvised {
		return Outcome{Grant: NewGrant(plain.assigned)}
	}
	advised, refusal := p.bestPlan(r, demands, r.Advice)
	switch {
	case advised.question != nil:
		return Outcome{Question: advised.question}
	case refusal != nil:
		return Outcome{Grant: NewGrant(plain.assigned)}
	}
	return Outcome{Grant: NewGrant(advised.assigned)}
}

// bestPlan makes the kubelet's choices, unless they split a core that must be whole, give the pod
// more CPUs than its effective request, or leave it without a place.
func (p *Placer) bestPlan(r Request, demands []demand, advice map[Topic][]string) (*plan, *Refusal) {
	usual := p.newPlan(r)
	usual.advice = advice
	refusal := usual.placeAll(demands)
	needed := effective(demands).cpus()
	if needed == 0 || refusal == nil && cpusOf([]*Grant{{usual.assigned}}).Size() == needed {
		return usual, refusal
	}
	careful := p.newPlan(r)
	careful.advice, careful.careful = advice, true
	if second := careful.placeAll(demands); second != nil {
		return careful, cmp.Or(refusal, second)
	}
	return careful, nil
}

// plan is one pod's placement in progress.
type plan struct {
	*Placer
	inventory Inventory
	advice    map[Topic][]string
	// question is the first one to which there was no advice.
	question *Question
	// careful is set if containers must take reusable CPUs first, and cores that are in part taken do not count.
	careful bool

	// What is free no pod has. What is reusable only this pod's init containers have had so far.
	freeCPUs, reusableCPUs cpuset.CPUSet
	takenDevices           map[deviceKey]bool
	reusableDevices        map[v1.ResourceName][]Device
	// blocks are the other pods' memory.
	blocks []Block

	assigned []Assignment
	// initContainers are indexes of assigned.
	initContainers []int
}

func (p *Placer) newPlan(r Request) *plan {
	pl := &plan{
		Placer: p, inventory: r.Inventory, freeCPUs: p.assignable.Difference(cpusOf(r.Held)),
		takenDevices: map[deviceKey]bool{}, reusableDevices: map[v1.ResourceName][]Device{}, blocks: blocksOf(r.Held),
	}
	for _, g := range r.Held {
		for _, d := range g.AllDevices {
			pl.markTaken(d)
		}
	}
	return pl
}

func (pl *plan) placeAll(demands []demand) (refusal *Refusal) {
	var (
		nodes hint
		// unaligned is set if no one set of nodes has room for all of the pod's memory. Its containers may still fit apart.
		unaligned bool
	)
	if pl.policy.AlignPods {
		whole := effective(demands)
		if nodes, refusal = pl.align(whole); refusal != nil {
			return refusal
		}
		unaligned = (pl.policy.Alignment == Restricted || pl.policy.Alignment == SingleNode) && len(whole.memory()) > 0 && len(pl.memoryOptions(whole).sets) == 0
	}
	for _, d := range demands {
		if !pl.policy.AlignPods {
			if nodes, refusal = pl.align(d); refusal != nil {
				return refusal
			}
		}
		if refusal := pl.placeContainer(d, nodes); refusal != nil {
			return refusal
		}
	}
	if unaligned {
		return pl.refuseAlignment()
	}
	return nil
}

func (pl *plan) placeContainer(d demand, nodes hint) (refusal *Refusal) {
	a := Assignment{Container: d.container}
	for _, name := range d.devices() {
		devices, refusal := pl.takeDevices(d, name, nodes.set)
		if refusal != nil {
			return refusal
		}
		a.Devices = append(a.Devices, devices)
	}
	if a.CPUs, refusal = pl.takeCPUs(d, nodes.set); refusal != nil {
		return refusal
	}
	if a.Memory, refusal = pl.takeMemory(d, nodes); refusal != nil {
		return refusal
	}
	if d.init {
		pl.initContainers = append(pl.initContainers, len(pl.assigned))
	}
	pl.assigned = append(pl.assigned, a)
	return nil
}

// stillFits reports whether a grant is what the containers ask for, and all of it is there and free.
func (pl *plan) stillFits(g *Grant, demands []demand) bool {
	for _, d := range demands {
		a := g.Of(d.container)
		cpus := a.CPUSet()
		if cpus.Size() != d.cpus() || !cpus.IsSubsetOf(pl.freeCPUs) || len(a.Memory) != len(d.memory()) || len(a.Devices) != len(d.devices()) {
			return false
		}
		if pl.splitsCore(cpus) {
			return false
		}
		for _, devices := range a.Devices {
			if len(devices.List) != d.count(devices.Resource) || !pl.allFree(devices) {
				return false
			}
		}
	}
	return pl.memoryFits(blocksOf([]*Grant{g}))
}
