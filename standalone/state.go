package standalone

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	run "github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/core/workloads"
)

// State is a run at one moment. It is the receiver's own copy.
type State struct {
	// Ready means that every workload is ready or complete, as for `keelet run --wait`.
	Ready bool
	// Failed names the workloads that have failed, such as "Job migrate".
	Failed []string
	// Pods have their statuses, and are sorted by namespace and name.
	Pods []*v1.Pod
	// Node is this machine, with the reports of a [backend.NodeReporter] laid over it. It is nil
	// until the first of those.
	Node *v1.Node
}

// states is the run's observer.
type states struct {
	control *run.Control
	// changed has room for one wake-up.
	changed chan struct{}

	mu   sync.Mutex
	node *v1.Node
	pods map[types.UID]podState
	// keeping is set once the pods are being stopped, and must stay for the result.
	keeping bool
}

type podState struct {
	spec    *v1.Pod
	status  *v1.PodStatus
	removed bool
}

func newStates(control *run.Control) *states {
	return &states{control: control, changed: make(chan struct{}, 1), pods: map[types.UID]podState{}}
}

func (s *states) Node(node *v1.Node) { s.update(func() { s.node = node }) }

func (s *states) Status(pod *v1.Pod, status *v1.PodStatus) {
	s.update(func() { s.pods[pod.UID] = podState{spec: pod, status: status} })
}

func (s *states) Forget(uid types.UID) {
	s.update(func() {
		if pod, known := s.pods[uid]; known {
			pod.removed = true
			s.pods[uid] = pod
		}
		s.pruneLocked()
	})
}

// keepPods keeps the present pods for the result.
func (s *states) keepPods() {
	s.update(func() {
		s.pruneLocked()
		s.keeping = true
	})
}

func (s *states) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// pruneLocked drops the removed pods that no workload counts as its own.
func (s *states) pruneLocked() {
	if s.keeping {
		return
	}
	state, _ := s.control.State()
	counted := map[types.UID]bool{}
	for _, w := range state.Workloads {
		for _, pod := range w.Pods {
			counted[pod.UID] = true
		}
	}
	maps.DeleteFunc(s.pods, func(uid types.UID, pod podState) bool { return pod.removed && !counted[uid] })
}

// follow calls changed, if that is set, until the context ends.
func (s *states) follow(ctx context.Context, changed func(State)) {
	if changed == nil {
		return
	}
	for {
		// The workloads are read first. They follow from the pods, which are then no older.
		state, workloadsChanged := s.control.State()
		changed(s.describe(state))
		select {
		case <-s.changed:
		case <-workloadsChanged:
		case <-ctx.Done():
			state, _ = s.control.State()
			changed(s.describe(state))
			return
		}
	}
}

func (s *states) describe(of workloads.State) State {
	state := State{Ready: of.Ready()}
	for _, w := range of.Failures() {
		state.Failed = append(state.Failed, w.String())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	state.Node, state.Pods = s.node.DeepCopy(), s.podsLocked(func(pod podState) bool { return !pod.removed })
	return state
}

func (s *states) lastPods() []*v1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pruneLocked()
	return s.podsLocked(func(podState) bool { return true })
}

func (s *states) podsLocked(wanted func(podState) bool) (pods []*v1.Pod) {
	for _, known := range s.pods {
		if wanted(known) {
			pod := known.spec.DeepCopy()
			known.status.DeepCopyInto(&pod.Status)
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *v1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	return pods
}
