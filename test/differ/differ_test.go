package differ

import (
	"errors"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"
)

func signedPaths(differences []difference) (paths []string) {
	for _, d := range differences {
		paths = append(paths, d.signed())
	}
	return paths
}

func factsOf(t *testing.T, text string) facts {
	t.Helper()
	f := facts{}
	if err := f.addJSON("x", []byte(text)); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestCompareIgnoresOnlyTheOrderThatMeansNothing(t *testing.T) {
	kubelet := factsOf(t, `{"conditions": [{"type": "A", "ok": true}, {"type": "B", "ok": false}], "podIPs": ["a", "b"], "user": {}, "big": 9007199254740993}`)
	keelet := factsOf(t, `{"conditions": [{"type": "B", "ok": false}, {"type": "A", "ok": true}], "podIPs": ["b", "a"], "text": "", "big": 9007199254740992}`)
	want := []string{"~x.big", "~x.podIPs[0]", "~x.podIPs[1]", "+x.text", "-x.user"}
	if got := signedPaths(compare(kubelet, keelet)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnExcuseCoversOnlyWhatItNames(t *testing.T) {
	page := excusesHeading + "\n\n| keelet | The kubelet | Seen as |\n|---|---|---|\n" +
		"| Says `+x.reason` | Does not | `+x.{a,b}`, `~x.list[*]` |\n\n## Next\n\n| a | b | `-x.gone` |\n"
	all, err := readExcuses(page, excusesHeading)
	if err != nil {
		t.Fatal(err)
	}
	kubelet := factsOf(t, `{"b": 1, "list": [1], "gone": 1}`)
	keelet := factsOf(t, `{"a": 1, "aa": 1, "b": 2, "list": [2, 3], "reason": 1}`)
	want := []string{"+x.aa", "~x.b", "-x.gone", "+x.list[1]", "+x.reason"}
	if got := signedPaths(all.unexcused(compare(kubelet, keelet))); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, err := readExcuses(excusesHeading+"\n| | | `+x.a` |\n", excusesHeading); err == nil {
		t.Error("an excuse needs no reason")
	}
}

func TestTheDocumentedExcusesLeaveWhatMatters(t *testing.T) {
	page, err := os.ReadFile("../../" + excusesPage)
	if err != nil {
		t.Fatal(err)
	}
	all, err := readExcuses(string(page), excusesHeading)
	ofOCI, ociErr := readExcuses(string(page), ociExcusesHeading)
	all, err = append(all, ofOCI...), errors.Join(err, ociErr)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{
		"ready", "refusal[any]", "status.startTime", "status.phase", "status.podIP", "status.containerStatuses[app].ready", "sees[app].env[A]", "sees[app].process.Groups",
		"sees[app].file[/etc/hosts].content", "cgroup.cpu.shares", "cri.container[app].linux.securityContext.privileged",
		"node.status.allocatable.cpu", "configz.kubeletconfig.allowedUnsafeSysctls[0]", "event[app].Started",
	} {
		a, b := "a", "b"
		if left := all.unexcused([]difference{{path, &a, &b}, {path, &a, nil}, {path, nil, &b}}); len(left) != 3 {
			t.Errorf("of the differences in %s only %q would be found", path, signedPaths(left))
		}
	}
	// A series that only keelet has breaks no query.
	series, a, b := "metrics.kubelet_running_pods", "a", "b"
	if left := all.unexcused([]difference{{series, &a, &b}, {series, &a, nil}}); len(left) != 2 {
		t.Errorf("of the differences in %s only %q would be found", series, signedPaths(left))
	}
}

func TestShrinkLeavesNoChoiceThatCanGo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var choices []choice
		for seed := range uint64(1 + random.IntN(12)) {
			choices = append(choices, choice{seed: seed})
		}
		// The difference shows with all of one group of choices, or all of another.
		d := dice{random}
		first, second := some(d, choices...), some(d, choices...)
		fails := func(candidate []choice) bool {
			lacks := func(c choice) bool { return !slices.Contains(candidate, c) }
			return !slices.ContainsFunc(first, lacks) || !slices.ContainsFunc(second, lacks)
		}
		small := shrink(choices, func(candidates [][]choice) (fail []bool) {
			for _, candidate := range candidates {
				fail = append(fail, fails(candidate))
			}
			return fail
		})
		if !fails(small) {
			t.Fatalf("%v has lost both %v and %v", small, first, second)
		}
		for i := range small {
			if fails(slices.Delete(slices.Clone(small), i, i+1)) {
				t.Fatalf("%v can lose entry %d, for %v or %v", small, i, first, second)
			}
		}
	}
}

func TestASeedDecidesTheInput(t *testing.T) {
	at := place{node: "node", namespace: "default", images: images{present: []string{"image"}}}
	for round := range 200 {
		first, second := generate(7, round, 10), generate(7, round, 10)
		if !reflect.DeepEqual(draftNode(first.node), draftNode(second.node)) {
			t.Fatalf("round %d has two configurations", round)
		}
		for i := range first.pods {
			if !reflect.DeepEqual(draftPod(at, i, first.pods[i]), draftPod(at, i, second.pods[i])) {
				t.Fatalf("round %d has two versions of pod %d", round, i)
			}
		}
	}
	if reflect.DeepEqual(generate(7, 0, 10), generate(7, 1, 10)) {
		t.Error("two rounds have one input")
	}
}

func TestTraitsHaveNamesOfTheirOwn(t *testing.T) {
	var names []string
	for _, trait := range podTraits() {
		names = append(names, trait.name)
	}
	for _, trait := range nodeTraits() {
		names = append(names, trait.name)
	}
	slices.Sort(names)
	if distinct := slices.Compact(slices.Clone(names)); len(distinct) != len(names) {
		t.Errorf("a name is repeated in %q", names)
	}
}

func TestOnlyEventsThatTheKubeletMayHaveDroppedAreForgotten(t *testing.T) {
	kubelet := facts{"event[].Noisy": "Warning", throttledEvents + "Warning": "Warning"}
	keelet := facts{"event[].Noisy": "Warning", "event[app].BackOff": "Warning", "event[app].Pulled": "Normal", throttledEvents + "Normal": "Normal"}
	forgetDroppedEvents(kubelet, keelet)
	if got := compare(kubelet, keelet); len(got) != 1 || got[0].signed() != "+event[app].Pulled" {
		t.Errorf("the differences are %v", got)
	}
}
