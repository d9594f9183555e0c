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

// nextForMirror returns the next request for a static pod's name, if one is due.
func (m *Machine) nextForMirror(s *slot) Op {
	if s.stored == nil {
		if !m.apiListed || m.nodeUID == "" {
			return nil
		}
		return CreateMirror{request{s}, m.mirrorOf(s.locals[len(s.locals)-1].pod)}
	}
	uid := MirrorUID(s.stored.UID)
	remove := DeleteMirror{request{s}, s.key.mirror, uid}
	l := s.find(LocalUID(s.stored))
	switch {
	case uid == s.outdated || s.stored.DeletionTimestamp != nil:
		return remove
	case l == nil && m.listed[sourceOf(s.stored)]:
		return remove
	case l == nil || l.status == nil:
		return nil
	case podspec.Terminal(s.stored.Status.Phase) && s.stored.Status.Phase != l.status.Phase:
		// A terminal phase is never rewritten, so the true phase needs a new mirror.
		return remove
	case s.showsEarlierPod(l.status):
		// The static pod was removed and added again, with the same UID, while no agent ran.
		return remove
	}
	if status := s.pendingStatus(l); status != nil {
		return s.write(l, status)
	}
	return nil
}

// showsEarlierPod reports whether a mirror shows something of a running container that no
// write may undo: a higher restart count, or the final exit of another run.
func (s *slot) showsEarlierPod(status *v1.PodStatus) bool {
	spec := &s.stored.Spec
	return slices.ContainsFunc(allContainers(status), func(c v1.ContainerStatus) bool {
		endedForGood := func(was v1.ContainerStatus) bool {
			end := was.State.Terminated
			return was.Name == c.Name && end != nil && was.ContainerID != "" && was.ContainerID != c.ContainerID &&
				!mayRunAgain(spec, spec.Containers, c.Name, end.ExitCode)
		}
		return running(c) && (c.RestartCount < s.restarts[c.Name] || slices.ContainsFunc(s.stored.Status.ContainerStatuses, endedForGood))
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
