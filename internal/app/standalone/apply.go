package standalone

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// objectAnnotation is the KIND/NAME of the object that a pod stands for.
const objectAnnotation = "keelet.io/object"

func keyOf(pod *v1.Pod) manifest.Key {
	kind, name, _ := strings.Cut(pod.Annotations[objectAnnotation], "/")
	return manifest.Key{Kind: kind, Namespace: pod.Namespace, Name: name}
}

// apply makes the agent's pods those of the manifests. After the first time a mistake is
// shown and changes nothing, and only [ErrRestart] is returned.
func (s *session) apply(ctx context.Context, snapshot *files.Snapshot) error {
	if !s.delivered && snapshot.Saving {
		return nil
	}
	set := workloads.New(snapshot.Objects, ThisMachine())
	if !s.delivered {
		var err error
		if s.leftovers, err = s.findLeftovers(ctx, set); err != nil {
			return fmt.Errorf("cannot tell what an earlier run has left: %w", err)
		}
	}
	pods, refused := s.reconcile(set, snapshot)
	problems := slices.Concat(snapshot.Problems, s.missing(snapshot), set.Problems, refused)
	problems.Sort()
	claims := s.claims.want(pods)
	refusal := s.checkRuntime(ctx, pods)
	if errors.Is(refusal, ErrRestart) {
		return refusal
	}
	if !s.delivered {
		if err := errors.Join(refusal, s.claims.check(claims), s.checkStart(pods, problems, snapshot)); err != nil {
			s.display.Problems(problems)
			return err
		}
	} else if refusal != nil {
		problems = append(problems, manifest.Problem{Severity: manifest.Error, Cause: refusal.Error()})
		pods = slices.DeleteFunc(pods, isContained)
	}
	if err := s.claims.markInUse(claims); err != nil {
		problems = append(problems, manifest.Problem{Severity: manifest.Warning, Cause: "cannot note which claims are in use: " + err.Error()})
	}
	s.display.Expect(pods)
	s.report(problems, pods)
	s.warnOfLimits(pods)

	wanted := map[types.UID]bool{}
	for _, pod := range pods {
		wanted[pod.UID] = true
		if !s.delivered && s.earlier[pod.UID] {
			s.statuses.adopt(pod.UID)
		}
	}
	for _, pod := range s.pods {
		if !wanted[pod.UID] {
			s.leaving = append(s.leaving, deleted(pod, *pod.Spec.TerminationGracePeriodSeconds))
		}
	}
	s.pods, s.problems, s.delivered, s.leftovers = pods, problems, true, nil
	renamed := s.names.update(set.Services, pods)
	s.objects.update(set.Objects, snapshot.Problems.Count(manifest.Error) == 0)
	s.set = set
	s.publish(ctx)
	s.sink.Replace(slices.Concat(pods, s.leaving))
	if renamed {
		s.statuses.hostsChanged()
	}
	return nil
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

// reconcile returns the wanted pods. One whose content is unchanged keeps its UID. Any
// other gets a new UID, and so replaces the pod of its name, unless it could never run.
func (s *session) reconcile(set *workloads.Set, snapshot *files.Snapshot) (pods []*v1.Pod, refused manifest.Problems) {
	present := byName(s.pods)
	// edited has the pod that each changed one would replace.
	edited := map[types.UID]*v1.Pod{}
	for _, p := range set.Pods {
		pod := p.Pod
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, objectAnnotation, p.From.Kind+"/"+p.From.Name)
		setPullPolicy(pod, s.config.Pull)
		content := files.Stamp(pod, p.From)
		pod.UID, pod.CreationTimestamp, pod.Spec.NodeName = newUID(content), metav1.Now(), s.node.Name
		earlier := present[nameOf(pod)]
		live := earlier != nil && earlier.DeletionTimestamp == nil
		if live && earlier.Annotations[files.ContentAnnotation] == content {
			pods = append(pods, files.Relocate(earlier, pod.Annotations[files.FileAnnotation]))
			continue
		}
		s.adoptLeftover(pod)
		if live {
			edited[pod.UID] = earlier
		}
		pods = append(pods, pod)
	}
	wanted := byName(pods)
	for _, pod := range s.pods {
		if lastGood(pod, snapshot) && set.Objects[keyOf(pod)] == nil && wanted[nameOf(pod)] == nil {
			pods, wanted[nameOf(pod)] = append(pods, pod), pod
		}
	}
	if len(edited) == 0 {
		return pods, nil
	}
	// A pod that has finished holds no port.
	active := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return finished(s.statuses.of(pod)) })
	refusals := s.config.Checks.refuse(s.node, active)
	for i, p := range set.Pods {
		if earlier, decision := edited[pods[i].UID], refusals[pods[i].UID]; earlier != nil && decision != nil {
			refused = append(refused, p.Refusals(decision)...)
			pods[i] = files.Relocate(earlier, p.Annotations[files.FileAnnotation])
		}
	}
	return pods, refused
}

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// byName has the first pod of each name.
func byName(pods []*v1.Pod) map[types.NamespacedName]*v1.Pod {
	named := make(map[types.NamespacedName]*v1.Pod, len(pods))
	for _, pod := range slices.Backward(pods) {
		named[nameOf(pod)] = pod
	}
	return named
}

// lastGood reports whether a pod is the last good one of a file that is now broken.
func lastGood(pod *v1.Pod, snapshot *files.Snapshot) bool {
	return pod.DeletionTimestamp == nil && snapshot.Incomplete(pod.Annotations[files.FileAnnotation])
}

// checkStart refuses to start on invalid manifests, unless they have pods running
// from before. It leaves alone whatever runs.
func (s *session) checkStart(pods []*v1.Pod, problems manifest.Problems, snapshot *files.Snapshot) error {
	resuming := slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return s.earlier[pod.UID] })
	// Without its record, a pod cannot be told from one whose file is broken or empty.
	unread := slices.ContainsFunc(snapshot.Problems, func(p manifest.Problem) bool { return p.File != "" && p.Severity != manifest.Note })
	mayGrow := slices.ContainsFunc(s.config.Manifests.Paths, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	})
	switch {
	case problems.Count(manifest.Error) > 0 && (!resuming || slices.ContainsFunc(snapshot.Missing, files.HasManifestExtension)):
		return errors.New("nothing was started, because the manifests have errors")
	case len(snapshot.Missing) > 0 && len(s.pods)+len(s.leftovers) > 0 && !resuming:
		return errors.New("pods of an earlier run are still there, and were left alone because a path does not exist")
	case unread && len(s.leftovers) > 0:
		return errors.New("pods of an earlier run are still there without their records, and were left alone because not every manifest can be read")
	case len(pods) == 0 && !mayGrow && len(snapshot.Missing) == 0:
		return errors.New("the manifests hold nothing to run")
	}
	return nil
}

// report shows what is new since the last reading.
func (s *session) report(problems manifest.Problems, pods []*v1.Pod) {
	fresh := problems.Since(s.problems)
	s.display.Problems(fresh)
	if fresh.Count(manifest.Error) > 0 && len(pods) > 0 {
		s.display.Sayf("what a broken manifest last held keeps running")
	} else if s.problems.Count(manifest.Error) > 0 && problems.Count(manifest.Error) == 0 {
		s.display.Sayf("the manifests are valid again")
	}
	wanted := byName(pods)
	for _, pod := range s.pods {
		if successor := wanted[nameOf(pod)]; successor == nil {
			s.display.Sayf("%s is no longer in the manifests: stopping it", s.display.Name(pod))
		} else if successor.UID != pod.UID {
			s.display.Sayf("%s has changed: replacing it", s.display.Name(pod))
		}
	}
	if len(pods) == 0 && (len(s.pods) > 0 || !s.delivered) {
		s.display.Sayf("nothing to run; waiting for manifests")
	}
}

// publish passes on the state. It comes before any pod is told to stop.
func (s *session) publish(ctx context.Context) {
	if s.set == nil {
		return
	}
	state := s.observer.State(s.set, slices.Concat(s.leaving, s.pods), keyOf, s.statuses.of)
	s.setServices(ctx, state.Services)
	s.config.Control.publish(state)
}

// replacePod gives a workload a new pod.
func (s *session) replacePod(ctx context.Context, r request) error {
	i := slices.IndexFunc(s.pods, func(pod *v1.Pod) bool { return keyOf(pod) == r.key })
	switch {
	case len(s.interrupts) > 0 || s.snapshots == nil:
		return errors.New("the run is ending")
	case i < 0:
		return fmt.Errorf("%s is not in the manifests", r.key)
	case r.action == runAgain && r.key.Kind != "Job":
		return fmt.Errorf("%s is not a Job or a CronJob", r.key)
	case r.action == restart && r.key.Kind == "Job":
		return fmt.Errorf("%s has no rollout; run it again instead", r.key)
	}
	old, pod := s.pods[i], s.pods[i].DeepCopy()
	pod.UID, pod.CreationTimestamp = newUID(pod.Annotations[files.ContentAnnotation]), metav1.Now()
	s.leaving = append(s.leaving, deleted(old, *old.Spec.TerminationGracePeriodSeconds))
	s.pods = slices.Clone(s.pods)
	s.pods[i] = pod
	s.names.update(s.set.Services, s.pods)
	s.publish(ctx)
	s.sink.Replace(slices.Concat(s.pods, s.leaving))
	return nil
}
