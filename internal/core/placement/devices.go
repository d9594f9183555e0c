package placement

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Topic is a container's devices of one resource.
type Topic struct {
	Container string
	Resource  v1.ResourceName
}

// Question asks a plugin which devices it prefers. The answer should have Count of Available, and all of Chosen.
type Question struct {
	Topic
	Available, Chosen []string
	Count             int
}

type deviceKey struct {
	resource v1.ResourceName
	id       string
}

func (pl *plan) markTaken(d Devices) {
	for _, device := range d.List {
		pl.takenDevices[deviceKey{d.Resource, device.ID}] = true
	}
}

func (pl *plan) freeDevices(name v1.ResourceName) []Device {
	return slices.DeleteFunc(pl.inventory.Pools[name].Healthy(), func(d Device) bool { return pl.takenDevices[deviceKey{name, d.ID}] })
}

// allFree reports whether each device is free, and still on the same NUMA nodes.
func (pl *plan) allFree(d Devices) bool {
	free := map[string]nodeSet{}
	for _, device := range pl.freeDevices(d.Resource) {
		free[device.ID] = setOf(device.Nodes...)
	}
	return !slices.ContainsFunc(d.List, func(device Device) bool {
		nodes, ok := free[device.ID]
		return !ok || nodes != setOf(device.Nodes...)
	})
}

// deviceOptions returns those of each resource whose plugin names NUMA nodes.
func (pl *plan) deviceOptions(d demand) (all []options) {
	for _, name := range d.devices() {
		var (
			listed   []Device
			attached nodeSet
		)
		for _, offer := range pl.inventory.Pools[name].Offers {
			listed, attached = append(listed, offer.Device), attached|setOf(offer.Nodes...)
		}
		if attached &= pl.allNodes; attached == 0 || attached.size() > maxNodes {
			continue
		}
		reusable, count := pl.reusableDevices[name], d.count(name)
		inAll, inUsable := countOn(listed), countOn(slices.Concat(reusable, pl.freeDevices(name)))
		all = append(all, findOptions(attached, func(set nodeSet) bool { return inAll(set) >= count }, func(set nodeSet) bool {
			elsewhere := func(device Device) bool { return len(device.Nodes) > 0 && !device.isOn(set) }
			return inUsable(set) >= count && !slices.ContainsFunc(reusable, elsewhere)
		}))
	}
	return all
}

func (d Device) isOn(nodes nodeSet) bool { return setOf(d.Nodes...)&nodes != 0 }

// countOn returns a function that counts the devices which are attached to any node of a set.
func countOn(devices []Device) func(nodeSet) int {
	counts := map[nodeSet]int{}
	for _, device := range devices {
		counts[setOf(device.Nodes...)]++
	}
	return func(set nodeSet) (sum int) {
		for nodes, count := range counts {
			if nodes&set != 0 {
				sum += count
			}
		}
		return sum
	}
}

// takeDevices uses the init containers' devices again, then those on the NUMA nodes, and then any.
func (pl *plan) takeDevices(d demand, name v1.ResourceName, nodes nodeSet) (Devices, *Refusal) {
	count, reusable, free := d.count(name), pl.reusableDevices[name], pl.freeDevices(name)
	if count > len(reusable)+len(free) {
		return Devices{}, refuse(ReasonShortage, "Allocate failed due to requested number of devices unavailable for %s. Requested: %d, Available: %d",
			name, count, len(reusable)+len(free))
	}
	reused := min(count, len(reusable))
	chosen := slices.Clone(reusable[:reused])
	near := slices.DeleteFunc(slices.Clone(free), func(device Device) bool { return !device.isOn(nodes) })
	candidates := near
	if len(near) <= count-len(chosen) {
		chosen = append(chosen, near...)
		candidates = slices.DeleteFunc(free, func(device Device) bool { return device.isOn(nodes) })
	}
	if len(chosen) < count {
		pl.sortByAdvice(Topic{d.container, name}, candidates, chosen, count)
		chosen = append(chosen, candidates[:count-len(chosen)]...)
	}

	devices := Devices{Resource: name, List: chosen}
	pl.markTaken(devices)
	pl.reusableDevices[name] = reusable[reused:]
	if d.init {
		pl.reusableDevices[name] = slices.Concat(chosen, reusable[reused:])
	}
	return devices, nil
}

// sortByAdvice puts first the candidates that their plugin prefers. Its answer is only advice: it
// may name devices that have been taken since, or that it was never offered.
func (pl *plan) sortByAdvice(topic Topic, candidates, chosen []Device, count int) {
	advice, asked := pl.advice[topic]
	if !asked && pl.question == nil && pl.inventory.Pools[topic.Resource].Advises {
		pl.question = &Question{Topic: topic, Available: idsOf(slices.Concat(chosen, candidates)), Chosen: idsOf(chosen), Count: count}
	}
	ranks := map[string]int{}
	for i, id := range slices.Backward(advice) {
		ranks[id] = i - len(advice)
	}
	slices.SortStableFunc(candidates, func(a, b Device) int { return cmp.Compare(ranks[a.ID], ranks[b.ID]) })
}
