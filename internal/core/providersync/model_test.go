package providersync

import (
	"maps"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
)

// model is a provider, and the truth about what runs under one name.
type model struct {
	notifies, keepsUIDs bool
	// stored is the pod as it was last given, or nil. Its status is the true one.
	stored   *v1.Pod
	stopping bool
	// reports are on their way to the agent.
	reports []*v1.Pod
	// succeeded holds the pods whose container exited with 0.
	succeeded map[types.UID]bool
}

// shown returns the pod as the provider shows it.
func (m *model) shown() *v1.Pod {
	pod := m.stored.DeepCopy()
	if !m.keepsUIDs {
		pod.UID, pod.CreationTimestamp = "", metav1.Time{}
	}
	return pod
}

func (m *model) runs(uid types.UID) bool {
	return m.stored != nil && m.stored.UID == uid && !podspec.Terminal(m.stored.Status.Phase)
}

// become changes the phase. The pod's IP tells whose status it is, and the
// conditions that the pod came with are echoed.
func (m *model) become(phase v1.PodPhase) {
	container := v1.ContainerStatus{Name: "app"}
	switch phase {
	case v1.PodRunning:
		container.State.Running = &v1.ContainerStateRunning{}
	case v1.PodSucceeded:
		container.State.Terminated = &v1.ContainerStateTerminated{}
		m.succeeded[m.stored.UID] = true
	case v1.PodFailed:
		container.State.Terminated = &v1.ContainerStateTerminated{ExitCode: 1}
	}
	m.stored.Status = v1.PodStatus{Phase: phase, PodIP: string(m.stored.UID), Conditions: m.stored.Status.Conditions, ContainerStatuses: []v1.ContainerStatus{container}}
	if m.notifies {
		m.reports = append(m.reports, m.shown())
	}
}

// progress takes a pod one step on, and a deleted one to its end.
func (m *model) progress(mayExit bool, outcome v1.PodPhase) {
	switch {
	case m.stored == nil:
	case m.stopping && podspec.Terminal(m.stored.Status.Phase):
		m.stored, m.stopping = nil, false
	case m.stopping, mayExit && m.stored.Status.Phase == v1.PodRunning:
		m.become(outcome)
	case m.stored.Status.Phase == v1.PodPending:
		m.become(v1.PodRunning)
	}
}

func (m *model) serve(call Call) Result {
	switch {
	case call.Verb == Create:
		m.stored, m.stopping = call.Pod.DeepCopy(), false
		m.become(v1.PodPending)
	case m.stored == nil:
		return Result{Outcome: NotFound}
	case call.Verb == Update:
		m.stored.Labels = maps.Clone(call.Pod.Labels)
	case call.Verb == Delete:
		m.stopping = true
	case call.Verb == Get:
		return Result{Pod: m.shown()}
	case call.Verb == Poll:
		return Result{Status: &m.shown().Status}
	}
	return Result{}
}

const gate = "example.com/gate"

func newPod(number int, policy v1.RestartPolicy, now time.Time) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "pod", UID: types.UID("uid" + strconv.Itoa(number)), CreationTimestamp: metav1.NewTime(now)},
		Spec:       v1.PodSpec{RestartPolicy: policy, Containers: []v1.Container{{Name: "app"}}},
		Status:     v1.PodStatus{Phase: v1.PodPending, Conditions: []v1.PodCondition{{Type: gate, LastTransitionTime: metav1.NewTime(now)}}},
	}
}
