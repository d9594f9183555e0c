package placement_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/core/placement"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// gpus has a on NUMA node 0, and b and c on node 1.
func gpus(edit func(*placement.Pool)) placement.Inventory {
	pool := placement.Pool{Endpoint: 1}
	for i, id := range []string{"a", "b", "c"} {
		pool.Offers = append(pool.Offers, placement.Offer{Device: placement.Device{ID: id, Nodes: []int{min(i, 1)}}, Healthy: true})
	}
	if edit != nil {
		edit(&pool)
	}
	return placement.Inventory{Pools: map[v1.ResourceName]placement.Pool{gpu: pool}}
}

func gpuPod(count int) *v1.Pod {
	pod := podOf("2")
	with(pod.Spec.Containers[0], gpu, count)
	return pod
}

func holding(cpus string, devices ...placement.Device) *placement.Grant {
	return placement.NewGrant([]placement.Assignment{{Container: "c0", CPUs: cpus, Devices: []placement.Devices{{Resource: gpu, List: devices}}}})
}

var deviceA, deviceB = placement.Device{ID: "a", Nodes: []int{0}}, placement.Device{ID: "b", Nodes: []int{1}}

func TestDevices(t *testing.T) {
	for name, c := range map[string]struct {
		placement.Request
		want string
	}{
		"one":                   {placement.Request{Pod: gpuPod(1), Inventory: gpus(nil)}, "1,9+a"},
		"the CPUs follow":       {placement.Request{Pod: gpuPod(2), Inventory: gpus(nil)}, "4,12+b,c"},
		"on two nodes":          {placement.Request{Pod: gpuPod(3), Inventory: gpus(nil)}, placement.ReasonAlignment},
		"one is taken":          {placement.Request{Pod: gpuPod(1), Inventory: gpus(nil), Held: []*placement.Grant{holding("", deviceA)}}, "4,12+b"},
		"one is unhealthy":      {placement.Request{Pod: gpuPod(1), Inventory: gpus(func(p *placement.Pool) { p.Offers[0].Healthy = false })}, "4,12+b"},
		"no plugin's resource":  {placement.Request{Pod: gpuPod(1)}, "1,9"},
		"perhaps a plugin's":    {placement.Request{Pod: gpuPod(1), Inventory: placement.Inventory{Incomplete: true}}, "the device plugin of example.com/gpu has not registered"},
		"the plugin has gone":   {placement.Request{Pod: gpuPod(1), Inventory: gpus(func(p *placement.Pool) { p.Endpoint = 0 })}, "the device plugin of example.com/gpu has not registered"},
		"an empty list":         {placement.Request{Pod: gpuPod(1), Inventory: gpus(func(p *placement.Pool) { p.Offers = nil })}, "the device plugin of example.com/gpu lists no healthy device"},
		"kept from before":      {placement.Request{Pod: gpuPod(1), Inventory: gpus(nil), Previous: holding("6-7", deviceB)}, "6-7+b"},
		"a CPU has been taken":  {placement.Request{Pod: gpuPod(1), Inventory: gpus(nil), Previous: holding("6-7", deviceB), Held: []*placement.Grant{placement.NewGrant([]placement.Assignment{{CPUs: "7"}})}}, "1,9+a"},
		"a CPU is now reserved": {placement.Request{Pod: gpuPod(1), Inventory: gpus(nil), Previous: holding("0,8", deviceB)}, "1,9+a"},
		"the device has moved":  {placement.Request{Pod: gpuPod(1), Inventory: gpus(nil), Previous: holding("2-3", placement.Device{ID: "b", Nodes: []int{0}})}, "1,9+a"},
		"unknown devices are held": {
			placement.Request{Pod: gpuPod(1), Inventory: gpus(nil), Held: []*placement.Grant{holding("")}},
			"another pod runs with devices of example.com/gpu, and no checkpoint or record says which",
		},
	} {
		equal(t, name, describe(newPlacer(t, twoSockets, "single-numa-node").Place(c.Request)), c.want)
	}
}

func TestAdviceIsFollowedAsFarAsItCanBe(t *testing.T) {
	placer, topic := newPlacer(t, twoSockets, "shared"), placement.Topic{Container: "c0", Resource: gpu}
	request := placement.Request{Pod: gpuPod(2), Inventory: gpus(func(p *placement.Pool) { p.Advises = true })}
	equal(t, "the question", placer.Place(request).Question, &placement.Question{Topic: topic, Available: []string{"a", "b", "c"}, Count: 2})
	for advice, want := range map[string]string{"": "+a,b", "c b": "+b,c", "x c c": "+a,c"} {
		request.Advice = map[placement.Topic][]string{topic: strings.Fields(advice)}
		equal(t, "with the advice "+advice, describe(placer.Place(request)), want)
	}
	request.Pod, request.Advice = gpuPod(4), nil
	equal(t, "a pod that does not fit", describe(placer.Place(request)), placement.ReasonShortage)
}

func TestHealth(t *testing.T) {
	grant := holding("", deviceA, deviceB, placement.Device{ID: "gone"})
	health, ok := gpus(func(p *placement.Pool) { p.Offers[1].Healthy = false }).Health(grant)
	equal(t, "known", ok, true)
	equal(t, "health", health["c0"], []v1.ResourceStatus{{Name: gpu, Resources: []v1.ResourceHealth{
		{ResourceID: "a", Health: "Healthy"}, {ResourceID: "b", Health: "Unhealthy"}, {ResourceID: "gone", Health: "Unhealthy"},
	}}})
	_, ok = gpus(func(p *placement.Pool) { p.Offers = nil }).Health(grant)
	equal(t, "known before the first list", ok, false)
}

func TestOnlyGuaranteedPodsArePinned(t *testing.T) {
	placer := newPlacer(t, twoSockets, "memory")
	burstable, podLevel, fraction := podOf("2"), podOf("2"), podOf("2")
	burstable.Spec.Containers[0].Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("1")}
	podLevel.Spec.Resources = &podLevel.Spec.Containers[0].Resources
	fraction.Spec.Containers[0].Resources.Limits[v1.ResourceCPU] = resource.MustParse("1500m")
	equal(t, "Burstable", placer.Needs(burstable, placement.Inventory{}), false)
	equal(t, "pod-level resources", placer.Needs(podLevel, placement.Inventory{}), false)
	equal(t, "part of a CPU", describe(placer.Place(placement.Request{Pod: fraction})), "@0")
}

func TestSharedCPUs(t *testing.T) {
	some, all := []*placement.Grant{holding("2-13")}, []*placement.Grant{holding("1-15")}
	equal(t, "usual", newPlacer(t, twoSockets, "").SharedCPUs(some).String(), "0-1,14-15")
	equal(t, "strict", newPlacer(t, twoSockets, "strict").SharedCPUs(some).String(), "1,14-15")
	equal(t, "strict with none left", newPlacer(t, twoSockets, "strict").SharedCPUs(all).String(), "0")
}

func TestAPolicyMustFitTheMachine(t *testing.T) {
	for want, edit := range map[string]func(*placement.Policy){
		"no CPU 16 online":           func(p *placement.Policy) { p.ReservedCPUs = cpuset.New(0, 16) },
		"from 1 to 16 reserved CPUs": func(p *placement.Policy) { p.ReservedCPUs, p.ReservedCount = cpuset.New(), 17 },
		"no NUMA node 4":             func(p *placement.Policy) { p.ReservedMemory[4] = nil },
		"numa-nodes allows 3":        func(p *placement.Policy) { p.MaxNodes = 3 },
	} {
		policy := policyOf("memory restricted")
		edit(&policy)
		if _, err := placement.New(policy, fourNodes); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAdoptKeepsWhatTheSpecAsksFor(t *testing.T) {
	adopt := func(found *placement.Grant, lost bool) *placement.Grant {
		return placement.Adopt(gpuPod(1), found, func(v1.ResourceName) bool { return lost })
	}
	equal(t, "all", describe(placement.Outcome{Grant: adopt(holding("2-3", deviceB), false)}), "2-3+b")
	equal(t, "other numbers", adopt(holding("2-4", deviceA, deviceB), false), nil)
	equal(t, "lost devices are unknown", adopt(nil, true).HasUnknownDevices(), true)
	onlyNodes := placement.NewGrant([]placement.Assignment{{Container: "c0", Memory: []placement.Block{{Nodes: []int{1}}}}})
	equal(t, "memory", adopt(onlyNodes, false).Of("c0").Memory, []placement.Block{{Resource: v1.ResourceMemory, Bytes: gib, Nodes: []int{1}}})
}

func TestAGrantIsNeverModified(t *testing.T) {
	before := holding("2-3", deviceA)
	allocation := &placement.Allocation{Answer: []byte("x"), NoPreStart: true}
	allocated := before.WithAllocation("c0", gpu, allocation)
	moved := allocated.Overlay(holding("4-5", deviceA))
	equal(t, "the first", before, holding("2-3", deviceA))
	equal(t, "the second's CPUs", allocated.Of("c0").CPUs, "2-3")
	equal(t, "the third's CPUs", moved.Of("c0").CPUs, "4-5")
	equal(t, "the same devices keep their answer", moved.Of("c0").Devices[0].Allocation, allocation)
	if other := allocated.Overlay(holding("", deviceB)); !reflect.DeepEqual(other, holding("2-3", deviceB)) {
		t.Errorf("other devices give %+v", other)
	}
}

func TestAStaticPolicyFixesItsResource(t *testing.T) {
	for _, c := range []struct{ policy, to, want string }{
		{"", "3/1", "CPU Manager"}, {"", "2/2", ""}, {"memory", "2/2", "Memory Manager"}, {"shared memory", "3/1", ""}, {"memory", "2/1", ""},
	} {
		got := newPlacer(t, twoSockets, c.policy).RefuseResize(podOf("2/1"), podOf(c.to), nil)
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
