package placement_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/topology"
	"github.com/keelet/keelet/internal/core/placement"
)

var (
	// CPU n and n+8 share a core, and 0-3 are on the first node.
	twoSockets = shape{sockets: 2, nodes: 2, caches: 1, cores: 4, threads: 2}.machine()
	// CPU n and n+12 share a core, and each cache has three cores.
	fourCaches = shape{sockets: 1, nodes: 1, caches: 4, cores: 3, threads: 2}.machine()
	// Each node has four CPUs in a row.
	fourNodes = shape{sockets: 2, nodes: 4, caches: 1, cores: 4, threads: 1}.machine()
	// CPUs 0-5 are three cores, and 6-7 are two.
	hybrid = func() topology.Machine {
		m := shape{sockets: 1, nodes: 1, caches: 1, cores: 4, threads: 2, adjacent: true}.machine()
		m.CPUs[7].Core = 7
		return m
	}()
)

// policyOf has the static CPU policy with CPU 0 reserved, and what the words add.
func policyOf(words string) placement.Policy {
	p := placement.Policy{StaticCPUs: true, ReservedCPUs: cpuset.New(0), MaxNodes: 8, ReservedMemory: map[int]map[v1.ResourceName]uint64{0: {v1.ResourceMemory: gib}}}
	flags := map[string]*bool{
		"cores": &p.FullCores, "cache": &p.AlignByCache, "spread": &p.SpreadAcrossNodes, "strict": &p.StrictReservation,
		"memory": &p.StaticMemory, "pod": &p.AlignPods, "closest": &p.PreferClosest,
	}
	for word := range strings.FieldsSeq(words) {
		switch {
		case flags[word] != nil:
			*flags[word] = true
		case word == "shared":
			p.StaticCPUs = false
		case word == "pair":
			p.ReservedCPUs = cpuset.New(0, 1)
		case word == "three":
			p.ReservedCPUs, p.ReservedCount = cpuset.New(), 3
		default:
			p.Alignment = placement.Alignment(word)
		}
	}
	return p
}

// podOf reads containers such as "init:2 sidecar:1 4/8/2", where the numbers are CPUs, GiB of memory and GiB of huge pages.
func podOf(text string) *v1.Pod {
	var pod v1.Pod
	for i, word := range strings.Fields(text) {
		kind, amounts, isInit := strings.Cut(word, ":")
		if !isInit {
			amounts = word
		}
		numbers := []int{0, 1, 0}
		for j, number := range strings.Split(amounts, "/") {
			numbers[j], _ = strconv.Atoi(number)
		}
		c := container("c"+strconv.Itoa(i), numbers[0], numbers[1])
		if numbers[2] > 0 {
			c = with(c, hugePages, numbers[2]*gib)
		}
		if kind == "sidecar" {
			c = sidecar(c)
		}
		if isInit {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return &pod
}

// describe gives the reason of a refusal, or "CPUs@memory nodes+devices" for each container.
func describe(o placement.Outcome) string {
	if o.Refusal != nil {
		return o.Refusal.Reason
	}
	var words []string
	for _, a := range o.Grant.All() {
		word := strings.TrimSuffix(a.CPUs+"@"+a.MemoryNodes(), "@")
		for _, d := range a.Devices {
			word += "+" + strings.Join(slices.Sorted(slices.Values(d.IDs())), ",")
		}
		words = append(words, word)
	}
	return strings.Join(words, " ") + o.Unavailable
}

func newPlacer(t *testing.T, m topology.Machine, policy string) *placement.Placer {
	t.Helper()
	placer, err := placement.New(policyOf(policy), m)
	if err != nil {
		t.Fatal(err)
	}
	return placer
}

// choice is a row of pods that arrive on an empty machine. Semicolons part the pods, and what each is given.
type choice struct {
	name               string
	machine            topology.Machine
	policy, pods, want string
}

// The kubelet of 1.37 gives the same.
var kubeletsChoices = []choice{
	{"a used core fills first", twoSockets, "", "1; 2; 3; 1", "8; 1,9; 2-3,10; 11"},
	{"a whole socket", twoSockets, "", "8; 7; 1", "4-7,12-15; 1-3,8-11; UnexpectedAdmissionError"},
	{"reserved by number", twoSockets, "three", "1; 4", "9; 2-3,10-11"},
	{"whole cores", twoSockets, "cores", "3; 2; 14; 12", "SMTAlignmentError; 1,9; SMTAlignmentError; 2-7,10-15"},
	{"packed over caches", fourCaches, "", "6; 4; 3", "1-3,13-15; 4-5,16-17; 6,12,18"},
	{"aligned by cache", fourCaches, "cache", "6; 4; 3; 8", "3-5,15-17; 6-7,18-19; 1,12-13; 2,9-11,14,21-23"},
	{"packed over nodes", twoSockets, "", "10", "1,4-7,9,12-15"},
	{"spread over nodes", twoSockets, "spread", "10; 3", "1-2,4-6,8-10,12-13; 7,14-15"},
	{"spread with a remainder", fourNodes, "spread", "7; 5", "4-10; 1-2,12-14"},
	{"a small pod joins a group", twoSockets, "memory best-effort", "1/14; 1/1", "8@0-1; 1@0-1"},
	{"an init container's are used again", twoSockets, "", "init:4 sidecar:2 2", "1-2,9-10 1,9 2,10"},
	{"a later container uses them again", fourNodes, "", "init:4 3 4", "4-7 1-3 4-7"},
	{"best effort spills", twoSockets, "best-effort", "6; 6; 3", "1-3,9-11; 4-6,12-14; 7-8,15"},
	{"restricted does not", twoSockets, "restricted", "6; 6; 3", "1-3,9-11; 4-6,12-14; TopologyAffinityError"},
	{"restricted takes two nodes that are needed", twoSockets, "restricted", "10", "1,4-7,9,12-15"},
	{"one node does not", twoSockets, "single-numa-node", "10; 8", "TopologyAffinityError; 4-7,12-15"},
	{"containers apart", twoSockets, "single-numa-node", "4 4", "1-2,9-10 4-5,12-13"},
	{"containers together", twoSockets, "single-numa-node pod", "4 4", "4-5,12-13 6-7,14-15"},
	{"the lowest pair", fourNodes, "restricted", "6", "1-2,4-7"},
	{"the closest pair", fourNodes, "restricted closest", "6", "1-2,8-11"},
	{"half a core is no alignment error", twoSockets, "cores single-numa-node pod", "8; 6 1", "4-7,12-15; SMTAlignmentError"},
	{"memory on the first node with room", twoSockets, "memory", "1/8; 1/8; 1/3; 1/6", "8@0; 1@1; 9@0; UnexpectedAdmissionError"},
	{"a group of nodes stays one", fourNodes, "memory", "1/14; 1/1; 1/20; 1/9", "1@0-1; 2@2; UnexpectedAdmissionError; 3@2"},
	{"huge pages choose the node", twoSockets, "memory single-numa-node", "1/1/3; 1/1/2", "8@0; 4@1"},
	{"an init container's memory is used again", twoSockets, "memory single-numa-node", "init:1/10 1/11; 1/1", "8@0 8@0; 4@1"},
	{"CPUs and memory must agree", twoSockets, "memory restricted", "10/1; 1/14", "TopologyAffinityError; TopologyAffinityError"},
}

// The kubelet's choice, in the comment, breaks a rule or refuses a pod that fits.
var ownChoices = []choice{
	{"no more than the request", twoSockets, "", "init:1 2", "8 1,8"},                                                                      // 8 1,9
	{"no core beside a reserved CPU", twoSockets, "pair cores single-numa-node", "6", "4-6,12-14"},                                         // 2-3,8-11
	{"an init container's cores count", twoSockets, "cores", "init:14 14", "1-7,9-15 1-7,9-15"},                                            // SMTAlignmentError
	{"no split core of another size", hybrid, "cores", "1; 2; 2", "6; 2-3; 4-5"},                                                           // 6; 0-1; 2,7
	{"no reserved CPU where cores differ", hybrid, "", "2; 1; 1", "6-7; 1; 2"},                                                             // 0-1; 6; 7
	{"a pod's memory on one node", twoSockets, "memory shared single-numa-node pod", "1/7; 1/8; 1/3 1/3", "@0; @1; TopologyAffinityError"}, // @0; @1; @0 @1
	{"an init container's huge pages count", twoSockets, "memory single-numa-node pod", "1/1/4; init:1/1/2 1", "8@0; 4@1 4@1"},             // 8@0; UnexpectedAdmissionError
}

func TestChoices(t *testing.T) {
	for _, c := range slices.Concat(kubeletsChoices, ownChoices) {
		placer := newPlacer(t, c.machine, c.policy)
		var (
			held []*placement.Grant
			all  []string
		)
		for pod := range strings.SplitSeq(c.pods, ";") {
			outcome := placer.Place(placement.Request{Pod: podOf(pod), Held: held})
			held, all = append(held, outcome.Grant), append(all, describe(outcome))
		}
		if got := strings.Join(all, "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
