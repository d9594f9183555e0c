package standalone

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/source"
	"github.com/keelet/keelet/internal/standalone/display"
)

// statuses is the agent's publisher. It passes each status on, and keeps the newest.
type statuses struct {
	display *display.Display
	names   *names
	// rewriteHosts has every pod's /etc/hosts written again.
	rewriteHosts func()

	mu     sync.Mutex
	newest map[types.UID]*v1.PodStatus
	// adopted holds the pods of an earlier run whose addresses are not known again yet.
	adopted map[types.UID]bool
}

func newStatuses(display *display.Display, names *names, rewriteHosts func()) *statuses {
	return &statuses{
		display: display, names: names, rewriteHosts: rewriteHosts,
		newest: map[types.UID]*v1.PodStatus{}, adopted: map[types.UID]bool{},
	}
}

// adopt holds back hostsChanged until the pod has a status. Until then its Services'
// names would be dropped from running pods.
func (s *statuses) adopt(uid types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopted[uid] = true
}

func (s *statuses) hostsChanged() {
	s.mu.Lock()
	known := len(s.adopted) == 0
	s.mu.Unlock()
	if known {
		s.rewriteHosts()
	}
}

// heardOf reports whether the pod was still awaited.
func (s *statuses) heardOf(uid types.UID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	awaited := s.adopted[uid]
	delete(s.adopted, uid)
	return awaited
}

func finished(status *v1.PodStatus) bool {
	return status != nil && source.Terminal(status.Phase)
}

func (s *statuses) Publish(pod *v1.Pod, _ source.Kind, status *v1.PodStatus, _ bool) {
	s.display.Status(pod, status)
	// Also when no address is new: a container may have been made from an old answer.
	if changed := s.names.observe(pod.UID, status); s.heardOf(pod.UID) || changed {
		s.hostsChanged()
	}
	s.mu.Lock()
	s.newest[pod.UID] = status
	s.mu.Unlock()
}

func (s *statuses) Forget(uid types.UID) {
	s.display.Forget(uid)
	s.names.forget(uid)
	if s.heardOf(uid) {
		s.hostsChanged()
	}
	s.mu.Lock()
	delete(s.newest, uid)
	s.mu.Unlock()
}

func (*statuses) Listed(source.Kind)          {}
func (*statuses) Expect(*v1.Pod, source.Kind) {}

func (s *statuses) of(pod *v1.Pod) *v1.PodStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest[pod.UID]
}
