package statussync

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// sourceOf returns the source of a static pod, or of the pod behind a mirror.
func sourceOf(pod *v1.Pod) podspec.Source {
	if podspec.Source(pod.Annotations[podspec.SourceAnnotation]) == podspec.SourceURL {
		return podspec.SourceURL
	}
	return podspec.SourceFile
}

// planMirror returns the next request for a static pod's name, if one is due.
func (m *Machine) planMirror(s *slot) Op {
	if s.held == nil {
		if !m.apiListed || m.nodeUID == "" {
			return nil
		}
		return CreateMirror{request{s}, m.mirrorOf(s.locals[len(s.locals)-1].pod)}
	}
	uid := MirrorUID(s.held.UID)
	remove := DeleteMirror{request{s}, s.key.mirror, uid}
	l := s.find(LocalUID(s.held))
	switch {
	case uid == s.outdated || s.held.DeletionTimestamp != nil:
		return remove
	case l == nil && m.listed[sourceOf(s.held)]:
		return remove
	case l == nil || l.status == nil:
		return nil
	case podspec.Terminal(s.held.Status.Phase) && s.held.Status.Phase != l.status.Phase:
		// A terminal phase is never rewritten, so the truth needs a new mirror.
		return remove
	case s.showsEarlierPod(l.status):
		// The static pod has gone and come back unseen, with the same UID.
		return remove
	}
	if status := s.owed(l); status != nil {
		return s.write(l, status)
	}
	return nil
}

// showsEarlierPod reports whether a mirror holds, of a container that now runs, what no
// write may take back: a higher restart count, or the end of another run.
func (s *slot) showsEarlierPod(status *v1.PodStatus) bool {
	spec := &s.held.Spec
	return slices.ContainsFunc(allContainers(status), func(c v1.ContainerStatus) bool {
		endedForGood := func(was v1.ContainerStatus) bool {
			end := was.State.Terminated
			return was.Name == c.Name && end != nil && was.ContainerID != "" && was.ContainerID != c.ContainerID &&
				!mayRunAgain(spec, spec.Containers, c.Name, end.ExitCode)
		}
		return running(c) && (c.RestartCount < s.restarts[c.Name] || slices.ContainsFunc(s.held.Status.ContainerStatuses, endedForGood))
	})
}

func (m *Machine) mirrorOf(static *v1.Pod) *v1.Pod {
	annotations := map[string]string{}
	maps.Copy(annotations, static.Annotations)
	annotations[podspec.SourceAnnotation] = string(sourceOf(static))
	annotations["kubernetes.io/config.hash"] = string(static.UID)
	annotations[v1.MirrorPodAnnotationKey] = string(static.UID)
	mirror := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: static.Namespace, Name: static.Name, Labels: static.Labels, Annotations: annotations,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: m.node, UID: m.nodeUID, Controller: new(true)}},
		},
		Spec: static.Spec,
	}
	mirror.Spec.NodeName = m.node
	return mirror
}
