package differ

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// example is the first finding of its kind.
type example struct {
	finding
	round int
	input input
}

// printRound prints a round's findings as soon as it has ended, each kind once in a run.
func (d *differ) printRound(w io.Writer, round int, o outcome) {
	fmt.Fprintf(w, "round %d: %d pods, %d differences\n", round, len(o.phases), len(o.findings))
	explained := map[int]bool{}
	for _, f := range o.findings {
		if !d.showAll && slices.ContainsFunc(d.examples, func(e *example) bool { return e.kind() == f.kind() }) {
			continue
		}
		d.examples = append(d.examples, &example{f, round, o.input})
		where := fmt.Sprintf("round %d %q", round, traitNames(o.input.node))
		if f.subject != ofNode {
			where = fmt.Sprintf("round %d, pod %d %q", round, f.subject, traitNames(o.input.pods[f.subject]))
		}
		fmt.Fprintf(w, "%s\n    in %s\n", f.difference, where)
		if explained[f.subject] {
			continue
		}
		explained[f.subject] = true
		for i, agent := range d.agents {
			for _, warning := range o.warnings[i][f.subject] {
				fmt.Fprintf(w, "    %s warned: %.400q\n", agent, warning)
			}
		}
	}
}

// report prints a shrunken input for the first few differences, and the totals. It fails if there is any difference.
func (d *differ) report(ctx context.Context, w io.Writer, outcomes []outcome) error {
	all := d.examples
	// Differences in one subject often have one cause.
	distinct := slices.CompactFunc(slices.Clone(all), func(a, b *example) bool { return a.round == b.round && a.subject == b.subject })
	for _, e := range distinct[:min(len(distinct), d.shrinkAtMost)] {
		small, err := d.shrinkInput(ctx, e)
		if err := errors.Join(err, d.printInput(w, e, small)); err != nil {
			return err
		}
	}
	var pods, refused int
	phases := map[v1.PodPhase]int{}
	for _, o := range outcomes {
		pods += len(o.phases)
		for _, phase := range o.phases {
			phases[phase]++
		}
		if len(o.phases) == 0 {
			refused++
		}
	}
	fmt.Fprintf(w, "\nCompared %d configurations, %d of which ran no pods, and %d pods: %v.\n", len(outcomes), refused, pods, phases)
	if len(all) > 0 {
		return fmt.Errorf("%d kinds of difference; to see one again, use -seed %d -only ROUND -pods %d", len(all), d.seed, d.pods)
	}
	if pods == 0 && d.pods > 0 {
		return errors.New("no pod was compared")
	}
	return nil
}

// shrinkInput returns the least of an example's input that shows the same kind of difference.
func (d *differ) shrinkInput(ctx context.Context, e *example) (_ input, err error) {
	shows := func(o outcome, subject int) bool {
		return slices.ContainsFunc(o.findings, func(f finding) bool { return f.subject == subject && f.kind() == e.kind() })
	}
	small, subject := input{node: e.input.node}, ofNode
	if e.subject != ofNode {
		// The candidates are the pods of one round.
		pod := shrink(e.input.pods[e.subject], func(candidates [][]choice) (fail []bool) {
			o, failure := d.play(ctx, input{small.node, candidates})
			err = errors.Join(err, failure)
			for i := range candidates {
				fail = append(fail, shows(o, i))
			}
			return fail
		})
		small.pods, subject = [][]choice{pod}, 0
	} else if e.needsPods() {
		small.pods = e.input.pods
	}
	small.node = shrink(small.node, func(candidates [][]choice) (fail []bool) {
		var inputs []input
		for _, candidate := range candidates {
			inputs = append(inputs, input{candidate, small.pods})
		}
		outcomes, failure := d.playAll(ctx, inputs, func(int, outcome) {})
		err = errors.Join(err, failure)
		for _, o := range outcomes {
			fail = append(fail, shows(o, subject))
		}
		return fail
	})
	return small, err
}

// needsPods reports whether a finding about the node was made while pods ran on it.
func (f finding) needsPods() bool { return strings.HasPrefix(f.path, "metrics") }

func (d *differ) printInput(w io.Writer, e *example, small input) error {
	shown := struct {
		Node     *nodeDraft             `json:"node"`
		Static   bool                   `json:"static,omitempty"`
		Pod      *v1.Pod                `json:"pod,omitempty"`
		Volumes  []*v1.PersistentVolume `json:"persistentVolumes,omitempty"`
		Change   *change                `json:"thenPatch,omitempty"`
		Deletion *metav1.DeleteOptions  `json:"thenDelete,omitempty"`
	}{Node: draftNode(small.node)}
	if e.subject != ofNode {
		p := draftPod(place{node: "node", namespace: "default", hostDir: "/host", images: d.served}, 0, small.pods[0])
		shown.Static, shown.Pod, shown.Volumes, shown.Change, shown.Deletion = p.static, p.pod, p.volumes, p.change, p.deletion
	}
	text, err := yaml.Marshal(shown)
	fmt.Fprintf(w, "\n--- The least input for %s\n%s", e.signed(), text)
	return err
}
