package placement_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/core/placement"
)

// step is one pod's placement in a world.
type step struct {
	*world
	*testing.T
	name    string
	placer  *placement.Placer
	request placement.Request
	outcome placement.Outcome
}

func (s *step) require(holds bool, format string, args ...any) {
	s.Helper()
	if !holds {
		s.Fatalf("%s: %s\npolicy %+v\ngrant %+v\nrefusal %+v", s.name, fmt.Sprintf(format, args...), s.policy, s.outcome.Grant, s.outcome.Refusal)
	}
}

func TestGeneratedMachinesKeepEveryRule(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(250) {
		w := newWorld(seed)
		placer, err := placement.New(w.policy, w.machine)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		var held []*placement.Grant
		for i := range 8 {
			if len(held) > 0 && w.oneIn(3) {
				gone := w.IntN(len(held))
				held = slices.Delete(held, gone, gone+1)
			}
			s := &step{world: w, T: t, name: fmt.Sprintf("seed %d, pod %d", seed, i), placer: placer}
			s.place(held)
			if refusal := s.outcome.Refusal; refusal != nil {
				seen[refusal.Reason]++
				s.checkRefusal()
				continue
			}
			seen["granted under "+string(w.policy.Alignment)]++
			s.checkCPUs()
			s.checkDevices()
			s.checkMemory()
			s.checkAlignment()
			s.checkKept()
			held = append(held, s.outcome.Grant)
		}
	}
	// Otherwise the generator has stopped reaching some rule.
	for outcome, count := range seen {
		if len(seen) != 7 || count < 20 {
			t.Errorf("%q came %d times, of the outcomes %v", outcome, count, seen)
		}
	}
}

// place answers each question with any devices at all, some of which do not exist.
func (s *step) place(held []*placement.Grant) {
	s.request = placement.Request{Pod: s.pod(), Inventory: s.inventory, Held: held, Advice: map[placement.Topic][]string{}}
	for s.outcome = s.placer.Place(s.request); s.outcome.Question != nil; s.outcome = s.placer.Place(s.request) {
		q := s.outcome.Question
		_, asked := s.request.Advice[q.Topic]
		s.require(!asked, "%v is asked twice", q.Topic)
		s.require(len(q.Chosen) < q.Count && q.Count <= len(q.Available), "%+v has no answer", q)
		s.request.Advice[q.Topic] = []string{fmt.Sprint("d", s.IntN(12)), fmt.Sprint("d", s.IntN(12))}
	}
	s.require(s.outcome.Unavailable == "", "it waits: %s", s.outcome.Unavailable)
	reordered := s.request
	reordered.Held = slices.Clone(held)
	slices.Reverse(reordered.Held)
	again := s.placer.Place(reordered)
	s.require(reflect.DeepEqual(again, s.outcome), "the same request also gives %+v", again.Grant)
}

// containers visits each, and says whether it runs beside those that follow it.
func (s *step) containers(yield func(c v1.Container, lasts bool) bool) {
	spec := &s.request.Pod.Spec
	for i, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		if !yield(c, i >= len(spec.InitContainers) || c.RestartPolicy != nil) {
			return
		}
	}
}

// asked returns how much of a resource a container must be given.
func (s *step) asked(c v1.Container, name v1.ResourceName) int {
	amount := c.Resources.Limits[name]
	if name == v1.ResourceCPU && (!s.policy.StaticCPUs || amount.MilliValue()%1000 != 0) {
		return 0
	}
	return int(amount.Value())
}

// effective is the scheduler's count, without the CPUs of containers that get none of their own.
func (s *step) effective(name v1.ResourceName) int {
	pod := s.request.Pod.DeepCopy()
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if s.asked(c, name) == 0 {
			delete(c.Resources.Requests, name)
		}
	}
	amount := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})[name]
	return int(amount.Value())
}

func (s *step) freeCPUs() cpuset.CPUSet {
	free := s.placer.AssignableCPUs()
	for _, g := range s.request.Held {
		for _, a := range g.All() {
			free = free.Difference(a.CPUSet())
		}
	}
	return free
}

func (s *step) wholeCores(of cpuset.CPUSet) cpuset.CPUSet {
	broken := map[int]bool{}
	for _, cpu := range s.machine.CPUs {
		broken[cpu.Core] = broken[cpu.Core] || !of.Contains(cpu.ID)
	}
	var ids []int
	for _, cpu := range s.machine.CPUs {
		if !broken[cpu.Core] {
			ids = append(ids, cpu.ID)
		}
	}
	return cpuset.New(ids...)
}

func (s *step) freeDevices(name v1.ResourceName) map[string]bool {
	free := map[string]bool{}
	for _, offer := range s.inventory.Pools[name].Offers {
		if offer.Healthy {
			free[offer.ID] = true
		}
	}
	for _, g := range s.request.Held {
		for _, d := range g.AllDevices {
			for _, id := range d.IDs() {
				if d.Resource == name {
					delete(free, id)
				}
			}
		}
	}
	return free
}

func (s *step) checkCPUs() {
	var all, lasting cpuset.CPUSet
	for c, lasts := range s.containers {
		cpus := s.outcome.Grant.Of(c.Name).CPUSet()
		s.require(cpus.Size() == s.asked(c, v1.ResourceCPU), "%s has the CPUs %s, and asks for %s", c.Name, cpus, c.Resources.Limits.Cpu())
		s.require(cpus.IsSubsetOf(s.freeCPUs().Difference(lasting).Difference(s.policy.ReservedCPUs)), "%s has a CPU that is taken or reserved", c.Name)
		s.require(!s.policy.FullCores || s.wholeCores(cpus).Equals(cpus), "%s has part of a core", c.Name)
		if all = all.Union(cpus); lasts {
			lasting = lasting.Union(cpus)
		}
	}
	s.require(all.Size() == s.effective(v1.ResourceCPU), "the pod holds %d CPUs, and its request is %d", all.Size(), s.effective(v1.ResourceCPU))
	shared := s.placer.SharedCPUs(append(slices.Clone(s.request.Held), s.outcome.Grant))
	s.require(!shared.IsEmpty() && shared.Intersection(all).IsEmpty(), "the shared CPUs are %q", shared)
}

func (s *step) checkDevices() {
	for _, name := range []v1.ResourceName{gpu, nic} {
		free, all := s.freeDevices(name), map[string]bool{}
		for c, lasts := range s.containers {
			own := map[string]bool{}
			for _, d := range s.outcome.Grant.Of(c.Name).Devices {
				for _, id := range d.IDs() {
					if d.Resource == name {
						s.require(free[id], "%s has %s %s, which is taken or unhealthy", c.Name, name, id)
						own[id], all[id], free[id] = true, true, !lasts
					}
				}
			}
			s.require(len(own) == s.asked(c, name), "%s has %d of %s, and asks for %d", c.Name, len(own), name, s.asked(c, name))
		}
		s.require(len(all) == s.effective(name), "the pod holds %d of %s, and its request is %d", len(all), name, s.effective(name))
	}
}

// memoryUse adds up the blocks on each set of NUMA nodes, and the pod's are among them.
func (s *step) memoryUse() map[string]map[v1.ResourceName]uint64 {
	use := map[string]map[v1.ResourceName]uint64{}
	for _, g := range append(slices.Clone(s.request.Held), s.outcome.Grant) {
		for _, a := range g.All() {
			for _, b := range a.Memory {
				group := cpuset.New(b.Nodes...).String()
				if use[group] == nil {
					use[group] = map[v1.ResourceName]uint64{}
				}
				use[group][b.Resource] += b.Bytes
			}
		}
	}
	return use
}

func (s *step) allocatable(node int, name v1.ResourceName) uint64 {
	memory := s.machine.Nodes[node].Memory
	if name == hugePages {
		return memory[name]
	}
	return memory[name] - memory[hugePages] - s.policy.ReservedMemory[node][name]
}

func (s *step) checkMemory() {
	for c, lasts := range s.containers {
		a := s.outcome.Grant.Of(c.Name)
		s.require((a.MemoryNodes() != "") == s.policy.StaticMemory, "%s has the memory nodes %q", c.Name, a.MemoryNodes())
		for _, b := range a.Memory {
			asked := uint64(s.asked(c, b.Resource))
			s.require(b.Bytes == asked || !lasts && b.Bytes < asked, "%s has %d bytes of %s, and asks for %d", c.Name, b.Bytes, b.Resource, asked)
		}
	}
	var grouped cpuset.CPUSet
	for group, use := range s.memoryUse() {
		nodes, _ := cpuset.Parse(group)
		s.require(grouped.Intersection(nodes).IsEmpty(), "one of the NUMA nodes %s is in two groups", group)
		grouped = grouped.Union(nodes)
		for name, bytes := range use {
			var room uint64
			for _, node := range nodes.List() {
				room += s.allocatable(node, name)
			}
			s.require(bytes <= room, "the NUMA nodes %s have %d bytes of %s, and give out %d", group, room, name, bytes)
		}
	}
}

func (s *step) checkAlignment() {
	if s.policy.Alignment != placement.SingleNode {
		return
	}
	var candidates cpuset.CPUSet
	first := true
	for c := range s.containers {
		if first || !s.policy.AlignPods {
			candidates, first = cpuset.New(0, 1, 2, 3, 4, 5, 6, 7), false
		}
		a := s.outcome.Grant.Of(c.Name)
		on := func(nodes ...int) { candidates = candidates.Intersection(cpuset.New(nodes...)) }
		for _, cpu := range s.machine.CPUs {
			if a.CPUSet().Contains(cpu.ID) {
				on(cpu.Node)
			}
		}
		for _, b := range a.Memory {
			for _, node := range b.Nodes {
				on(node)
			}
		}
		for _, d := range a.Devices {
			for _, device := range d.List {
				if len(device.Nodes) > 0 {
					on(device.Nodes...)
				}
			}
		}
		s.require(!candidates.IsEmpty(), "no one NUMA node has all that %s is given", c.Name)
	}
}

// checkKept shows that a reboot moves no pod, and that a takeover finds the same grant.
func (s *step) checkKept() {
	again := s.request
	again.Previous, again.Advice = s.outcome.Grant, nil
	s.require(reflect.DeepEqual(s.placer.Place(again), s.outcome), "its own grant is not kept")
	adopted := placement.Adopt(s.request.Pod, s.outcome.Grant, func(v1.ResourceName) bool { return false })
	s.require(reflect.DeepEqual(adopted, s.outcome.Grant), "it is adopted with %+v", adopted)
}

// checkRefusal requires a cause for each, unless the policy is one that may refuse a pod which fits.
func (s *step) checkRefusal() {
	if s.policy.Alignment == placement.Restricted || s.policy.Alignment == placement.SingleNode {
		return
	}
	s.require(s.outcome.Refusal.Reason != placement.ReasonAlignment, "the policy takes any alignment")
	free := s.freeCPUs()
	if s.policy.FullCores {
		free = s.wholeCores(free)
	}
	fits := s.effective(v1.ResourceCPU) <= free.Size() && s.effective(gpu) <= len(s.freeDevices(gpu)) && s.effective(nic) <= len(s.freeDevices(nic))
	for c := range s.containers {
		cpus := s.asked(c, v1.ResourceCPU)
		fits = fits && (!s.policy.FullCores || cpus == 0 || cpus%s.threads == 0 && !s.uneven)
	}
	s.require(!fits || !s.memoryIsSureToFit(), "the pod fits")
}

// memoryIsSureToFit allows for the groups of NUMA nodes, which can leave memory unusable. It holds
// if there is no group, and each node could take the whole pod.
func (s *step) memoryIsSureToFit() bool {
	if !s.policy.StaticMemory {
		return true
	}
	use := s.memoryUse()
	for group := range use {
		if len(group) > 1 {
			return false
		}
	}
	for _, name := range []v1.ResourceName{v1.ResourceMemory, hugePages} {
		for node := range s.machine.Nodes {
			if use[fmt.Sprint(node)][name]+uint64(s.effective(name)) > s.allocatable(node, name) {
				return false
			}
		}
	}
	return true
}
