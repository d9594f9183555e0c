package standalone

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// apply gives the controller the manifests. After the first time a mistake is
// shown and changes nothing, and only [ErrRestart] is returned.
func (s *session) apply(ctx context.Context, snapshot *files.Snapshot) error {
	if !s.delivered && snapshot.Saving {
		return nil
	}
	set := s.readSet(snapshot)
	if !s.delivered {
		if err := s.restore(ctx, set); err != nil {
			return err
		}
	}
	var users []*v1.Pod
	for _, w := range set.Workloads {
		users = append(users, w.PodsWithEveryClaim()...)
	}
	problems := slices.Concat(snapshot.Problems, s.missing(snapshot), set.Problems, s.refuseEdits(set))
	refusal := s.checkRuntime(ctx, users)
	if errors.Is(refusal, ErrRestart) {
		return refusal
	}
	if refusal != nil && s.delivered {
		problems = append(problems, manifest.Problem{Severity: manifest.Error, Cause: refusal.Error()})
		for _, w := range set.Workloads {
			set.Refused[w.From.Key] = set.Refused[w.From.Key] || isContained(w.Template)
		}
	}
	complete := snapshot.Problems.Count(manifest.Error) == 0
	problems = append(problems, s.claims.bind(set, complete)...)
	problems.Sort()
	claims := s.claims.want(users)
	s.controller.Apply(set, snapshot.Incomplete)
	out := s.controller.Step(time.Now())
	if !s.delivered {
		if err := errors.Join(refusal, s.claims.check(claims), s.checkStart(set, out.Pods, problems, snapshot)); err != nil {
			s.display.Problems(problems)
			return &StartError{err, problems}
		}
		if err := s.openServices(ctx, out.State.Services); err != nil {
			return err
		}
	}
	s.report(problems, set, out)
	s.warnOfLimits(users)
	s.reportConfigEdits(set, out.State)
	s.set, s.problems = set, problems
	s.objects.update(s.controller.ObjectsInUse(set, s.objects.all()), complete)
	s.carryOut(ctx, out, true)
	if s.config.Down {
		return s.stop(s.config.Kill)
	}
	return nil
}

// readSet works out the workloads, and marks each template with where it comes from.
func (s *session) readSet(snapshot *files.Snapshot) *workloads.Set {
	machine := ThisMachine()
	machine.MaxReplicas, machine.HasDataPlane = s.config.MaxReplicas, s.config.DataPlane != nil
	set := workloads.New(snapshot.Objects, machine)
	for _, w := range set.Workloads {
		setPullPolicy(w.Template, s.config.Pull)
		w.Revision = files.Stamp(w.Template, w.From)
		w.File = w.Template.Annotations[files.FileAnnotation]
	}
	return set
}

// missing reports the paths that do not exist. A directory may appear later, but a file
// that is missing from the start is more likely a mistake, and so is an error.
func (s *session) missing(snapshot *files.Snapshot) manifest.Problems {
	var problems manifest.Problems
	for _, path := range snapshot.Missing {
		p := manifest.Problem{Severity: manifest.Warning, File: path, Cause: "does not exist; waiting for it"}
		if !s.delivered && files.HasManifestExtension(path) {
			p.Severity, p.Cause = manifest.Error, "no such file"
		}
		problems = append(problems, p)
	}
	return problems
}

// refuseEdits keeps a workload as it is if the pods of its edit could never run.
func (s *session) refuseEdits(set *workloads.Set) (problems manifest.Problems) {
	if !slices.ContainsFunc(set.Workloads, s.controller.IsEdit) {
		return nil
	}
	var pods []*v1.Pod
	edits := map[types.UID]*workloads.Workload{}
	for _, w := range set.Workloads {
		isEdit := s.controller.IsEdit(w)
		if w.Replicas == 0 || !isEdit && s.controller.HasEnded(w.From.Key) {
			continue
		}
		pod := w.FirstPod()
		pod.UID, pod.Spec.NodeName = uuid.NewUUID(), s.node.Name
		// Of two that compete, the one that is unchanged is admitted first.
		pod.CreationTimestamp = metav1.Unix(1, 0)
		if isEdit {
			edits[pod.UID], pod.CreationTimestamp = w, metav1.Unix(2, 0)
		}
		pods = append(pods, pod)
	}
	refusals := s.config.Checks.refuse(s.node, pods)
	for _, pod := range pods {
		if w := edits[pod.UID]; w != nil && refusals[pod.UID] != nil {
			problems = append(problems, workloads.Pod{Pod: pod, From: w.From}.Refusals(refusals[pod.UID])...)
			set.Refused[w.From.Key] = true
		}
	}
	return problems
}

// checkStart refuses to start on invalid manifests, unless they have pods running
// from before. It leaves alone whatever runs.
func (s *session) checkStart(set *workloads.Set, pods []*v1.Pod, problems manifest.Problems, snapshot *files.Snapshot) error {
	earlier := s.earlierPods()
	resuming, unclaimed := false, len(s.leftovers)
	for _, pod := range pods {
		resuming = resuming || earlier[pod.UID] && s.controller.Keeps(pod.UID)
		if slices.ContainsFunc(s.leftovers, func(l workloads.Leftover) bool { return l.UID == pod.UID }) && s.controller.Keeps(pod.UID) {
			unclaimed--
		}
	}
	// Without its record, a pod cannot be told from one whose file is broken or empty.
	unread := slices.ContainsFunc(snapshot.Problems, func(p manifest.Problem) bool { return p.File != "" && p.Severity != manifest.Note })
	mayGrow := slices.ContainsFunc(s.config.Manifests.Paths, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	})
	switch {
	case s.config.Down:
	case problems.Count(manifest.Error) > 0 && (!resuming || slices.ContainsFunc(snapshot.Missing, files.HasManifestExtension)):
		return errors.New("nothing was started, because the manifests have errors")
	case len(snapshot.Missing) > 0 && len(earlier) > 0 && !resuming:
		return errors.New("pods of an earlier run are still there, and were left alone because a path does not exist")
	case unread && unclaimed > 0:
		return errors.New("pods of an earlier run are still there without their records, and were left alone because not every manifest can be read")
	case len(set.Pods) == 0 && !resuming && !mayGrow && len(snapshot.Missing) == 0:
		return errors.New("the manifests hold nothing to run")
	}
	return nil
}

// report shows what is new since the last reading.
func (s *session) report(problems manifest.Problems, set *workloads.Set, out workloads.Output) {
	fresh := problems.Since(s.problems)
	s.display.Expect(out.Pods)
	s.display.Problems(fresh)
	if fresh.Count(manifest.Error) > 0 && len(out.State.Workloads) > 0 {
		s.display.Sayf("what a broken manifest last held keeps running")
	} else if s.problems.Count(manifest.Error) > 0 && problems.Count(manifest.Error) == 0 {
		s.display.Sayf("the manifests are valid again")
	}
	hadWork := s.set == nil && !s.config.Down || s.set != nil && len(s.set.Pods) > 0
	if len(set.Pods) == 0 && hadWork && !slices.ContainsFunc(out.Pods, func(pod *v1.Pod) bool { return s.controller.Keeps(pod.UID) }) {
		s.display.Sayf("nothing to run; waiting for manifests")
	}
}
