package plan

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/source"
)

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
	case l == nil && m.staticsListed:
		return remove
	case l == nil || l.status == nil:
		return nil
	case terminal(s.held.Status.Phase) && s.held.Status.Phase != l.status.Phase:
		// A terminal phase is never rewritten, so the truth needs a new mirror.
		return remove
	case s.countsMoreRestarts(l.status):
		// It is left from an earlier pod with this UID, and a count never falls.
		return remove
	}
	if status := s.owed(l); status != nil {
		return s.write(l, status)
	}
	return nil
}

// countsMoreRestarts reports whether the server's copy came with a higher restart count
// than a container that now runs has.
func (s *slot) countsMoreRestarts(status *v1.PodStatus) bool {
	return len(s.restarts) > 0 && slices.ContainsFunc(allContainers(status), func(c v1.ContainerStatus) bool {
		return running(c) && c.RestartCount < s.restarts[c.Name]
	})
}

func (m *Machine) mirrorOf(static *v1.Pod) *v1.Pod {
	annotations := map[string]string{}
	maps.Copy(annotations, static.Annotations)
	annotations["kubernetes.io/config.source"] = string(source.Static)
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
