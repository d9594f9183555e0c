package providersync

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/statussync"
)

const killedCode = 137

func hasRun(status *v1.PodStatus) bool {
	started := func(c v1.ContainerStatus) bool { return c.State.Running != nil || c.State.Terminated != nil }
	return status != nil && (status.Phase != "" && status.Phase != v1.PodPending ||
		slices.ContainsFunc(status.InitContainerStatuses, started) || slices.ContainsFunc(status.ContainerStatuses, started))
}

func conditionIn(status *v1.PodStatus, kind v1.PodConditionType) *v1.PodCondition {
	if status != nil {
		if i := slices.IndexFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == kind }); i >= 0 {
			return &status.Conditions[i]
		}
	}
	return nil
}

// own returns a copy of a status without other writers' conditions. Providers
// build on the pods that they were shown, and so echo those, old values too.
func (t *tenant) own(reported *v1.PodStatus) *v1.PodStatus {
	status := reported.DeepCopy()
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c v1.PodCondition) bool {
		held := conditionIn(&t.pod.Status, c.Type)
		return !statussync.NodesCondition(c.Type) && held != nil && conditionIn(t.status, c.Type) == nil &&
			!c.LastTransitionTime.Rfc3339Copy().After(held.LastTransitionTime.Time)
	})
	return status
}

// accept takes a status from the provider.
func (t *tenant) accept(now time.Time, reported *v1.PodStatus) {
	t.hiddenUntil, t.owned = time.Time{}, true
	if t.stopped {
		return
	}
	status := t.own(reported)
	status.Phase = cmp.Or(status.Phase, v1.PodPending)
	if t.status != nil && t.status.StartTime != nil {
		status.StartTime = t.status.StartTime
	}
	status.StartTime = cmp.Or(status.StartTime, &metav1.Time{Time: now})
	if t.askedToStop && !podspec.Terminal(status.Phase) {
		status.Phase = cmp.Or(outcome(status, t.pod), status.Phase)
	}
	if podspec.Terminal(status.Phase) {
		t.stop(now, status)
	} else if t.status == nil || !podspec.Terminal(t.status.Phase) {
		t.set(status)
	}
}

// outcome returns the phase of a pod whose containers have all ended, or "".
func outcome(status *v1.PodStatus, pod *v1.Pod) v1.PodPhase {
	all := status.ContainerStatuses
	switch {
	case len(all) < len(pod.Spec.Containers),
		slices.ContainsFunc(all, func(c v1.ContainerStatus) bool { return c.State.Terminated == nil }),
		slices.ContainsFunc(status.InitContainerStatuses, func(c v1.ContainerStatus) bool { return c.State.Running != nil }):
		return ""
	case slices.ContainsFunc(all, func(c v1.ContainerStatus) bool { return c.State.Terminated.ExitCode != 0 }):
		return v1.PodFailed
	}
	return v1.PodSucceeded
}

// lose ends a pod that the provider lacks. Missing evidence is never a success.
func (t *tenant) lose(now time.Time, reason, message string) {
	t.place = lost
	if !t.stopped {
		status := t.draft()
		if !podspec.Terminal(status.Phase) {
			status.Phase, status.Reason, status.Message = v1.PodFailed, reason, message
		}
		t.stop(now, status)
	}
}

// stop sets the last status, in which nothing runs. It modifies its argument.
func (t *tenant) stop(now time.Time, status *v1.PodStatus) {
	if t.status != nil && podspec.Terminal(t.status.Phase) {
		status = t.draft()
	}
	for _, list := range [][]v1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses} {
		for i := range list {
			if c := &list[i]; c.State.Running != nil {
				c.State = v1.ContainerState{Terminated: cmp.Or(c.State.Terminated, &v1.ContainerStateTerminated{
					ExitCode: killedCode, Reason: "ContainerStatusUnknown", Message: "The provider did not say how the container ended",
					ContainerID: c.ContainerID, StartedAt: c.State.Running.StartedAt, FinishedAt: metav1.NewTime(now),
				})}
				c.Ready, c.Started = false, new(false)
			}
		}
	}
	unready(status, now)
	t.set(status)
	t.stopped, t.dirty = true, true
}

func unready(status *v1.PodStatus, now time.Time) {
	for i := range status.ContainerStatuses {
		status.ContainerStatuses[i].Ready = false
	}
	for _, kind := range []v1.PodConditionType{v1.PodReady, v1.ContainersReady} {
		if c := conditionIn(status, kind); c != nil && c.Status == v1.ConditionTrue {
			*c = v1.PodCondition{Type: kind, Status: v1.ConditionFalse, LastTransitionTime: metav1.NewTime(now)}
		}
	}
}

// explain says why the provider does not run the pod, or with no reason, that this is over.
func (t *tenant) explain(now time.Time, reason, message string) {
	if t.finished() || t.status == nil && reason == "" {
		return
	}
	status := t.draft()
	status.Reason, status.Message = reason, message
	unready(status, now)
	t.set(status)
}

func (t *tenant) draft() *v1.PodStatus {
	return cmp.Or(t.status.DeepCopy(), &v1.PodStatus{Phase: v1.PodPending})
}

func (t *tenant) set(status *v1.PodStatus) {
	if !equality.Semantic.DeepEqual(t.status, status) {
		t.status, t.dirty = status, true
	}
}
