package differ

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
)

// ofNode is the subject of a finding that is about no pod.
const ofNode = -1

const (
	longestPause    = 3 * time.Second
	confirmingLooks = 4
)

// finding is a difference that has no excuse.
type finding struct {
	difference
	// subject is a pod's index in the input, or ofNode.
	subject int
}

// outcome is what came of one round.
type outcome struct {
	// input lacks the choices that the API server refused.
	input    input
	findings []finding
	// phases has the last phase under the kubelet of each pod that was compared.
	phases map[int]v1.PodPhase
	// warnings has each agent's last warning events about each pod, which often explain a finding.
	warnings [2]map[int][]string
}

// round gives one input to both agents.
type round struct {
	*differ
	outcome
	// sides are the kubelet's and then keelet's. Each has its own drafts of the pods.
	sides  [2]*side
	drafts [2][]*podDraft
}

// observation is the facts of some subjects on one side. A subject that is not at rest is left out.
type observation map[int]facts

// observer looks at the given subjects on a side. With last set it leaves none out.
type observer func(side int, subjects []int, last bool) (observation, error)

func (d *differ) play(ctx context.Context, in input) (_ outcome, err error) {
	r := &round{differ: d, outcome: outcome{input: in, phases: map[int]v1.PodPhase{}, warnings: [2]map[int][]string{{}, {}}}}
	defer func() {
		err = errors.Join(err, r.onBoth(func(i int) error {
			if r.sides[i] == nil {
				return nil
			}
			return r.sides[i].remove(ctx)
		}))
	}()
	if err := r.onBoth(func(i int) error { return r.startSide(ctx, i) }); err != nil {
		return outcome{}, err
	}
	if err := r.settle([]int{ofNode}, r.nodeObserver(ctx)); err != nil {
		return outcome{}, err
	}
	if len(in.pods) > 0 && r.sides[0].Agent.Running() && r.sides[1].Agent.Running() {
		err = r.playPods(ctx)
	}
	return r.outcome, err
}

func (r *round) onBoth(do func(side int) error) error {
	var errs [2]error
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() { errs[i] = do(i) })
	}
	running.Wait()
	return errors.Join(errs[:]...)
}

func (r *round) startSide(ctx context.Context, i int) (err error) {
	draft := draftNode(r.input.node)
	if r.sides[i], err = r.newSide(ctx, i, draft); err != nil {
		return err
	}
	if err := r.sides[i].prepare(ctx, draft); err != nil {
		return err
	}
	if err := r.sides[i].Agent.Start(); err != nil || !draft.DevicePlugin {
		return err
	}
	return r.sides[i].startPlugin(ctx)
}

// playPods compares the pods once they have started, once those that run are changed, and once they are deleted.
func (r *round) playPods(ctx context.Context) error {
	r.input.pods = slices.Clone(r.input.pods)
	for index, choices := range r.input.pods {
		kept, err := r.sides[0].acceptable(ctx, index, choices)
		if err != nil {
			return err
		}
		r.input.pods[index] = kept
		for i, s := range r.sides {
			r.drafts[i] = append(r.drafts[i], draftPod(s.place, index, kept))
		}
	}
	if err := r.onBoth(func(i int) error { return r.sides[i].createObjects(ctx, r.drafts[i]) }); err != nil {
		return err
	}
	if err := r.stage(ctx, func(*podDraft) bool { return true }, (*side).createPod, false); err != nil {
		return err
	}
	if err := r.settle([]int{ofNode}, r.metricsObserver(ctx)); err != nil {
		return err
	}
	if err := r.stage(ctx, func(p *podDraft) bool { return p.change != nil && r.phases[p.index] == v1.PodRunning }, (*side).changePod, false); err != nil {
		return err
	}
	return r.stage(ctx, func(p *podDraft) bool { return p.deletion != nil }, (*side).deletePod, true)
}

// stage acts on the pods that want it and have shown no difference yet, and compares them again.
func (r *round) stage(ctx context.Context, wants func(*podDraft) bool, act func(*side, context.Context, *podDraft) error, deletes bool) error {
	var subjects []int
	for index, p := range r.drafts[0] {
		if wants(p) && !slices.ContainsFunc(r.findings, func(f finding) bool { return f.subject == index }) {
			subjects = append(subjects, index)
		}
	}
	if err := r.onBoth(func(i int) (err error) {
		for _, index := range subjects {
			err = errors.Join(err, act(r.sides[i], ctx, r.drafts[i][index]))
		}
		return err
	}); err != nil {
		return err
	}
	return r.settle(subjects, r.podObserver(ctx, deletes))
}

// settle observes subjects until the agents agree on each, at rest. They work at different
// speeds, so a disagreement is a finding only once it has outlasted the flag -patience.
func (r *round) settle(subjects []int, observe observer) error {
	deadline := time.Now().Add(r.patience)
	for pause := 500 * time.Millisecond; len(subjects) > 0; pause = min(pause*5/4, longestPause) {
		if time.Now().After(deadline) {
			return r.confirm(subjects, observe)
		}
		time.Sleep(pause)
		differences, err := r.differences(subjects, observe, false)
		if err != nil {
			return err
		}
		subjects = slices.DeleteFunc(subjects, func(subject int) bool {
			found, compared := differences[subject]
			return compared && len(found) == 0
		})
	}
	return nil
}

// confirm makes a finding of each difference that several looks in a row all show. One
// look may catch a failing container during a run, which is then over under the other agent.
func (r *round) confirm(subjects []int, observe observer) error {
	lasting, err := r.differences(subjects, observe, true)
	for look := 1; look < confirmingLooks && err == nil; look++ {
		time.Sleep(longestPause)
		var again map[int][]difference
		again, err = r.differences(subjects, observe, true)
		for subject, differences := range again {
			lasting[subject] = common(differences, lasting[subject])
		}
	}
	if err != nil {
		return err
	}
	for _, subject := range subjects {
		for _, d := range causes(lasting[subject]) {
			r.findings = append(r.findings, finding{d, subject})
		}
	}
	return nil
}

// differences looks once, and returns what has no excuse. It leaves out a subject that is not at rest on both sides.
func (r *round) differences(subjects []int, observe observer, last bool) (map[int][]difference, error) {
	var seen [2]observation
	if err := r.onBoth(func(i int) (err error) {
		seen[i], err = observe(i, subjects, last)
		return err
	}); err != nil {
		return nil, err
	}
	bySubject := map[int][]difference{}
	for _, subject := range subjects {
		if kubelet, keelet := seen[0][subject], seen[1][subject]; kubelet != nil && keelet != nil {
			forgetDroppedEvents(kubelet, keelet)
			bySubject[subject] = r.excuses.unexcused(compare(kubelet, keelet))
		}
	}
	return bySubject, nil
}

// causes returns the differences of a pod's or a node's state alone, if there are any. A container that
// runs under only one agent differs in everything else too.
func causes(differences []difference) []difference {
	ofState := slices.DeleteFunc(slices.Clone(differences), func(d difference) bool {
		return d.path != "ready" && !strings.HasSuffix(d.path, "status.phase") && !strings.Contains(d.path, "].state.")
	})
	if len(ofState) > 0 {
		return ofState
	}
	return differences
}

// nodeObserver gives an agent that has refused to start one fact, unless the other has refused too.
func (r *round) nodeObserver(ctx context.Context) observer {
	return func(i int, _ []int, last bool) (observation, error) {
		own, other := r.sides[i].Agent, r.sides[1-i].Agent
		switch {
		case !own.Running() && !other.Running():
			return observation{ofNode: facts{}}, nil
		case !own.Running():
			return observation{ofNode: facts{"refusal[" + refusal(own.Output()) + "]": "true"}}, nil
		}
		f, ready, err := r.sides[i].observeNode(ctx)
		if !ready && !last {
			return nil, err
		}
		if !other.Running() {
			f = facts{}
		}
		return observation{ofNode: f}, err
	}
}

// refusal returns the line of an agent's output that says why it has exited.
func refusal(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "panic: ") }); i >= 0 {
		return lines[i]
	}
	return lines[len(lines)-1]
}

func (r *round) metricsObserver(ctx context.Context) observer {
	return func(i int, _ []int, _ bool) (observation, error) {
		f, err := r.sides[i].observeMetrics(ctx)
		return observation{ofNode: f}, err
	}
}

// podObserver takes a pod to be at rest when it has gone, if it is deleted.
func (r *round) podObserver(ctx context.Context, deleted bool) observer {
	return func(i int, subjects []int, last bool) (observation, error) {
		s := r.sides[i]
		if !s.Agent.Running() {
			return nil, fmt.Errorf("%s has exited:\n%s", r.agents[i], s.Agent.Tail(30))
		}
		now, err := s.snapshot(ctx)
		if err != nil {
			return nil, err
		}
		seen := observation{}
		for _, index := range subjects {
			p := r.drafts[i][index]
			pod := now.pods[p.name()]
			rests := pod == nil
			if !deleted {
				rests = atRest(pod, now.events[p.name()]) && (p.static || pod == nil || pod.Status.ObservedGeneration == pod.Generation)
			}
			if !rests && !last {
				continue
			}
			if seen[index], err = s.observePod(ctx, p, now); err != nil {
				return nil, err
			}
			r.warnings[i][index] = warnings(now.events[p.name()])
			if i == 0 && pod != nil {
				r.phases[index] = pod.Status.Phase
			}
		}
		return seen, nil
	}
}

func warnings(events []v1.Event) (lines []string) {
	for _, event := range events {
		if event.Type == v1.EventTypeWarning {
			lines = append(lines, event.Reason+": "+event.Message)
		}
	}
	return lines
}
