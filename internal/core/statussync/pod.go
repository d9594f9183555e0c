package statussync

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// How long a write is delayed, in case a newer status follows and saves it.
const (
	// A pod that is starting normally has nothing to tell the user yet.
	startingDelay = 2 * time.Second
	// Any other Pending status is worth showing, but is often one of a quick series.
	pendingDelay = 250 * time.Millisecond
	// The terminal phase of a deleted pod comes once its sandbox has stopped.
	endingDelay = time.Second
	// When many pods start at once, each also waits for the runtime to serve the others,
	// and a write that says so would only slow them all.
	smallBacklog = 8
	backlogDelay = 200 * time.Millisecond
	maxDelay     = 15 * time.Second
)

// nextForPod returns the next request for an API pod, if one is due. The backlog is
// the number of pods whose writes are being delayed.
func (s *slot) nextForPod(now Time, backlog int) Op {
	if s.stored == nil || len(s.locals) == 0 {
		return nil
	}
	l := s.locals[0]
	status := s.pendingStatus(l)
	// The terminal phase is written before the final delete. But a status that the server
	// refuses must not keep a finished pod for ever.
	phaseStored := podspec.Terminal(s.stored.Status.Phase)
	written := phaseStored && (status == nil || s.refused)
	unwritable := s.refused && s.reduced
	if (written || unwritable) && l.deletable && awaitsDelete(s.stored) {
		return DeletePod{request{s}, nameOf(s.stored), s.stored.UID}
	}
	if status == nil {
		s.pendingSince, s.changedByOthers = Never, false
		return nil
	}
	// A Job waits for the terminal phase, so that is tried alone if the full status is refused.
	if s.refused && same(l.status, s.from) && podspec.Terminal(status.Phase) && !phaseStored {
		return s.writeEssentials(status)
	}
	if s.pendingSince == Never {
		s.pendingSince, s.backlog = now, 0
	}
	s.backlog = max(s.backlog, backlog)
	delay := delayFor(status, s.stored)
	if delay > pendingDelay {
		delay = min(delay+backlogDelay*time.Duration(max(s.backlog-smallBacklog, 0)), maxDelay)
	}
	if due := s.pendingSince + delay; now < due && !s.changedByOthers {
		s.wake = due
		return nil
	}
	return s.write(l, status)
}

func awaitsDelete(pod *v1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	onlyFinalizers := len(pod.Finalizers) > 0 && grace != nil && *grace == 0
	return pod.DeletionTimestamp != nil && !onlyFinalizers
}

func delayFor(status *v1.PodStatus, stored *v1.Pod) time.Duration {
	containers := allContainers(status)
	switch {
	case podspec.Terminal(status.Phase):
		return 0
	case stored.DeletionTimestamp != nil && (!slices.ContainsFunc(containers, running) || onlyGenerationDiffers(status, &stored.Status)):
		return endingDelay
	case status.Phase != v1.PodPending || stored.Status.Phase != v1.PodPending:
		return 0
	case status.Reason != "" || status.Message != "" || slices.ContainsFunc(containers, remarkable):
		return pendingDelay
	}
	return startingDelay
}

func running(c v1.ContainerStatus) bool { return c.State.Running != nil }

// remarkable reports whether a container is doing anything but waiting for a normal start.
func remarkable(c v1.ContainerStatus) bool {
	w := c.State.Waiting
	return w == nil || w.Reason != "ContainerCreating" && w.Reason != "PodInitializing"
}

// onlyGenerationDiffers recognizes the status that follows from a deletion alone,
// since deleting a pod raises its generation.
func onlyGenerationDiffers(a, b *v1.PodStatus) bool {
	without := func(status v1.PodStatus) *v1.PodStatus {
		status.ObservedGeneration = 0
		status.Conditions = slices.Clone(status.Conditions)
		for i := range status.Conditions {
			status.Conditions[i].ObservedGeneration = 0
		}
		return &status
	}
	return same(without(*a), without(*b))
}
