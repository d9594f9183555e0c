package standalone

import (
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/app/standalone/display"
	"github.com/keelet/keelet/internal/base/podspec"
)

// pausePerPod spaces the rewrites of all pods' /etc/hosts, so that a burst of new
// addresses costs a bounded number of writes a second, however many pods there are.
const pausePerPod = 20 * time.Millisecond

// statuses is the agent's publisher. It passes each status on, and keeps the newest.
type statuses struct {
	display *display.Display
	names   *names
	// rewriteHosts has the /etc/hosts of some pods written again.
	rewriteHosts func(of func(types.UID) bool)

	mu     sync.Mutex
	newest map[types.UID]*v1.PodStatus
	// fresh holds the statuses that the session has not taken yet.
	fresh map[types.UID]*v1.PodStatus
	// adopted holds the pods of an earlier run whose addresses are not known again yet.
	adopted map[types.UID]bool
	// stale is set while a change of the names waits to be written. pausing is set for a
	// while after each rewrite of all pods, and rewritten from the first one on.
	stale, pausing, rewritten bool
}

func newStatuses(display *display.Display, names *names, rewriteHosts func(func(types.UID) bool)) *statuses {
	return &statuses{
		display: display, names: names, rewriteHosts: rewriteHosts,
		newest: map[types.UID]*v1.PodStatus{}, fresh: map[types.UID]*v1.PodStatus{}, adopted: map[types.UID]bool{},
	}
}

// adopt holds back hostsChanged until the pod has a status. Until then its Services'
// names would be dropped from running pods.
func (s *statuses) adopt(uid types.UID) {
	s.names.addReader(uid)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopted[uid] = true
}

// hostsChanged has every pod's /etc/hosts written again, now or after a pause.
func (s *statuses) hostsChanged() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = true
	s.rewriteIfDueLocked()
}

func (s *statuses) rewriteIfDueLocked() {
	if !s.stale || s.pausing || len(s.adopted) > 0 {
		return
	}
	s.stale = false
	readers := s.names.copyReaders()
	if len(readers) == 0 {
		return
	}
	s.pausing, s.rewritten = true, true
	s.rewriteHosts(func(uid types.UID) bool { return readers[uid] })
	time.AfterFunc(time.Duration(len(readers))*pausePerPod, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pausing = false
		s.rewriteIfDueLocked()
	})
}

func finished(status *v1.PodStatus) bool {
	return status != nil && podspec.Terminal(status.Phase)
}

func (s *statuses) Publish(pod *v1.Pod, _ podspec.Source, status *v1.PodStatus, _ bool) {
	s.display.Status(pod, status)
	changed := s.names.observe(pod, status)
	s.mu.Lock()
	defer s.mu.Unlock()
	// A new container may have been made from an answer that a rewrite has overtaken.
	if s.rewritten && !slices.Equal(containerIDs(s.newest[pod.UID]), containerIDs(status)) {
		s.rewriteHosts(func(uid types.UID) bool { return uid == pod.UID })
	}
	s.newest[pod.UID], s.stale = status, s.stale || changed
	s.fresh[pod.UID] = status
	delete(s.adopted, pod.UID)
	s.rewriteIfDueLocked()
}

func containerIDs(status *v1.PodStatus) (ids []string) {
	if status == nil {
		return nil
	}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		if c.ContainerID != "" {
			ids = append(ids, c.ContainerID)
		}
	}
	return ids
}

func (s *statuses) Forget(uid types.UID) {
	s.display.Forget(uid)
	s.names.forget(uid)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.newest, uid)
	delete(s.adopted, uid)
	s.rewriteIfDueLocked()
}

func (*statuses) Listed(podspec.Source)          {}
func (*statuses) Expect(*v1.Pod, podspec.Source) {}

func (s *statuses) of(pod *v1.Pod) *v1.PodStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest[pod.UID]
}

// takeFresh returns the statuses that have been published since the last call.
func (s *statuses) takeFresh() map[types.UID]*v1.PodStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh := s.fresh
	s.fresh = map[types.UID]*v1.PodStatus{}
	return fresh
}
