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

// withoutEchoes returns a copy of a status without other writers' conditions. Providers
// build on the pods that they were given, and so repeat those conditions, stale ones too.
func (p *podState) withoutEchoes(reported *v1.PodStatus) *v1.PodStatus {
	status := reported.DeepCopy()
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c v1.PodCondition) bool {
		stored := conditionIn(&p.pod.Status, c.Type)
		return !statussync.AgentOwnsCondition(c.Type) && stored != nil && conditionIn(p.status, c.Type) == nil &&
			!c.LastTransitionTime.Rfc3339Copy().After(stored.LastTransitionTime.Time)
	})
	return status
}

// accept takes a status from the provider.
func (p *podState) accept(now time.Time, reported *v1.PodStatus) {
	p.hiddenUntil, p.owned = time.Time{}, true
	if p.stopped {
		return
	}
	status := p.withoutEchoes(reported)
	status.Phase = cmp.Or(status.Phase, v1.PodPending)
	if p.status != nil && p.status.StartTime != nil {
		status.StartTime = p.status.StartTime
	}
	status.StartTime = cmp.Or(status.StartTime, &metav1.Time{Time: now})
	if p.askedToStop && !podspec.Terminal(status.Phase) {
		status.Phase = cmp.Or(outcome(status, p.pod), status.Phase)
	}
	if podspec.Terminal(status.Phase) {
		p.stop(now, status)
	} else if p.status == nil || !podspec.Terminal(p.status.Phase) {
		p.set(status)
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

// markLost ends a pod that the provider lacks. With no evidence of success, it has Failed.
func (p *podState) markLost(now time.Time, reason, message string) {
	p.presence = lost
	if !p.stopped {
		status := p.draft()
		if !podspec.Terminal(status.Phase) {
			status.Phase, status.Reason, status.Message = v1.PodFailed, reason, message
		}
		p.stop(now, status)
	}
}

// stop sets the last status, in which nothing runs. It modifies its argument.
func (p *podState) stop(now time.Time, status *v1.PodStatus) {
	if p.status != nil && podspec.Terminal(p.status.Phase) {
		status = p.draft()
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
	markUnready(status, now)
	p.set(status)
	p.stopped, p.dirty = true, true
}

func markUnready(status *v1.PodStatus, now time.Time) {
	for i := range status.ContainerStatuses {
		status.ContainerStatuses[i].Ready = false
	}
	for _, kind := range []v1.PodConditionType{v1.PodReady, v1.ContainersReady} {
		if c := conditionIn(status, kind); c != nil && c.Status == v1.ConditionTrue {
			*c = v1.PodCondition{Type: kind, Status: v1.ConditionFalse, LastTransitionTime: metav1.NewTime(now)}
		}
	}
}

// explain says in the status why the provider does not run the pod. An empty reason clears that.
func (p *podState) explain(now time.Time, reason, message string) {
	if p.finished() || p.status == nil && reason == "" {
		return
	}
	status := p.draft()
	status.Reason, status.Message = reason, message
	markUnready(status, now)
	p.set(status)
}

func (p *podState) draft() *v1.PodStatus {
	return cmp.Or(p.status.DeepCopy(), &v1.PodStatus{Phase: v1.PodPending})
}

func (p *podState) set(status *v1.PodStatus) {
	if !equality.Semantic.DeepEqual(p.status, status) {
		p.status, p.dirty = status, true
	}
}
