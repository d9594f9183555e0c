package standalone

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/source/files"
	"github.com/keelet/keelet/internal/standalone/plan"
)

// objectAnnotation is the KIND/NAME of the object that a pod stands for.
const objectAnnotation = "keelet.io/object"

func keyOf(pod *v1.Pod) manifest.Key {
	kind, name, _ := strings.Cut(pod.Annotations[objectAnnotation], "/")
	return manifest.Key{Kind: kind, Namespace: pod.Namespace, Name: name}
}

// apply makes the agent's pods those of the manifests. Only the first time can it
// fail; after that a mistake is shown and changes nothing.
func (s *session) apply(ctx context.Context, snapshot *files.Snapshot) error {
	if !s.delivered && snapshot.Saving {
		return nil
	}
	planned := plan.New(snapshot.Objects, ThisMachine())
	pods, refused := s.reconcile(planned, snapshot)
	problems := slices.Concat(snapshot.Problems, s.missing(snapshot), planned.Problems, refused)
	problems.Sort()
	refusal := s.checkRuntime(ctx, pods)
	if !s.delivered {
		if err := errors.Join(refusal, s.checkStart(pods, problems, snapshot)); err != nil {
			s.display.Problems(problems)
			return err
		}
	} else if refusal != nil {
		problems = append(problems, manifest.Problem{Severity: manifest.Error, Cause: refusal.Error()})
		pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !plan.OnHost(pod) })
	}
	s.display.Expect(pods)
	s.report(problems, pods)

	for _, pod := range s.pods {
		if !slices.ContainsFunc(pods, func(p *v1.Pod) bool { return p.UID == pod.UID }) {
			s.leaving = append(s.leaving, deleted(pod, *pod.Spec.TerminationGracePeriodSeconds))
		}
	}
	if !s.delivered {
		for _, known := range s.sink.Known() {
			if slices.ContainsFunc(pods, func(p *v1.Pod) bool { return p.UID == known.UID }) {
				s.statuses.adopt(known.UID)
			}
		}
	}
	s.pods, s.problems, s.delivered = pods, problems, true
	s.names.update(planned.Services, pods)
	s.objects.update(planned.Objects, snapshot.Problems.Count(manifest.Error) == 0)
	s.sink.Replace(slices.Concat(pods, s.leaving))
	s.statuses.hostsChanged()
	return nil
}

// missing lets a directory appear later. A file that is missing from the start is
// more likely a slip.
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

// reconcile returns the wanted pods. One whose content is unchanged stays the pod
// that it is. Any other gets a new UID, and so replaces its namesake, unless it
// could never run.
func (s *session) reconcile(planned *plan.Plan, snapshot *files.Snapshot) (pods []*v1.Pod, refused manifest.Problems) {
	for _, p := range planned.Pods {
		pod := p.Pod
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, objectAnnotation, p.From.Kind+"/"+p.From.Name)
		content := files.Stamp(pod, p.From)
		// A backend judges a pod's identity too, so it needs one before it is asked.
		pod.UID, pod.CreationTimestamp, pod.Spec.NodeName = uuid.NewUUID(), metav1.Now(), s.nodeName
		earlier := files.Named(s.pods, pod)
		keep := earlier != nil && earlier.DeletionTimestamp == nil
		if keep && earlier.Annotations[files.ContentAnnotation] != content {
			refusals := p.Refusals(s.admit(pod))
			keep, refused = len(refusals) > 0, append(refused, refusals...)
		}
		if keep {
			pod = files.Relocate(earlier, pod.Annotations[files.FileAnnotation])
		}
		pods = append(pods, pod)
	}
	for _, pod := range s.pods {
		if lastGood(pod, snapshot) && planned.Objects[keyOf(pod)] == nil && files.Named(pods, pod) == nil {
			pods = append(pods, pod)
		}
	}
	return pods, refused
}

func (s *session) admit(pod *v1.Pod) error {
	if admitter, ok := s.config.backendOf(pod).(backend.Admitter); ok {
		return admitter.Admit(pod)
	}
	return nil
}

// lastGood reports whether a pod is the last good one of a file that is now broken.
func lastGood(pod *v1.Pod, snapshot *files.Snapshot) bool {
	return pod.DeletionTimestamp == nil && snapshot.Unsound(pod.Annotations[files.FileAnnotation])
}

// checkRuntime asks before the first pod that needs the container runtime.
func (s *session) checkRuntime(ctx context.Context, pods []*v1.Pod) error {
	contained := func(pod *v1.Pod) bool { return !plan.OnHost(pod) }
	if slices.ContainsFunc(s.pods, contained) || !slices.ContainsFunc(pods, contained) {
		return nil
	}
	return s.config.CheckContainers(ctx)
}

// checkStart refuses to start on invalid manifests, unless they have pods running
// from before. It leaves alone whatever runs.
func (s *session) checkStart(pods []*v1.Pod, problems manifest.Problems, snapshot *files.Snapshot) error {
	resuming := slices.ContainsFunc(pods, func(pod *v1.Pod) bool {
		return slices.ContainsFunc(s.pods, func(known *v1.Pod) bool { return known.UID == pod.UID })
	})
	mayGrow := slices.ContainsFunc(s.config.Manifests.Paths, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	})
	switch {
	case problems.Count(manifest.Error) > 0 && (!resuming || slices.ContainsFunc(snapshot.Missing, files.HasManifestExtension)):
		return errors.New("nothing was started, because the manifests have errors")
	case len(snapshot.Missing) > 0 && len(s.pods) > 0 && !resuming:
		return errors.New("pods of an earlier run are still there, and were left alone because a path does not exist")
	case len(pods) == 0 && !mayGrow && len(snapshot.Missing) == 0:
		return errors.New("the manifests hold nothing to run")
	}
	return nil
}

// report shows what is new since the last reading.
func (s *session) report(problems manifest.Problems, pods []*v1.Pod) {
	fresh := problems.Since(s.problems)
	s.display.Problems(fresh)
	if fresh.Count(manifest.Error) > 0 {
		s.display.Sayf("what a broken manifest last held keeps running")
	} else if s.problems.Count(manifest.Error) > 0 && problems.Count(manifest.Error) == 0 {
		s.display.Sayf("the manifests are valid again")
	}
	for _, pod := range s.pods {
		if successor := files.Named(pods, pod); successor == nil {
			s.display.Sayf("%s is no longer in the manifests: stopping it", s.display.Name(pod))
		} else if successor.UID != pod.UID {
			s.display.Sayf("%s has changed: replacing it", s.display.Name(pod))
		}
	}
	if len(pods) == 0 && (len(s.pods) > 0 || !s.delivered) {
		s.display.Sayf("nothing to run; waiting for manifests")
	}
}
