package statussync

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// How long a status may wait for the one that is likely to follow it.
const (
	// A pod on its ordinary way up tells the user nothing new.
	startingHold = 2 * time.Second
	// Any other Pending status is news, but often one of a quick series.
	pendingHold = 250 * time.Millisecond
	// The terminal phase of a deleted pod comes once its sandbox has stopped.
	endingHold = time.Second
	// In a crowd each pod also waits for the runtime to serve the others, and a
	// write that says so would only slow them all.
	smallCrowd = 8
	crowdHold  = 200 * time.Millisecond
	maxHold    = 15 * time.Second
)

// planPod returns the next request for an API pod, if one is due. The crowd is
// the number of pods that are waiting.
func (s *slot) planPod(now Time, crowd int) Op {
	if s.held == nil || len(s.locals) == 0 {
		return nil
	}
	l := s.locals[0]
	status := s.owed(l)
	// Status first, delete second; but a status that is refused must not keep a
	// finished pod for ever.
	phaseStored := podspec.Terminal(s.held.Status.Phase)
	settled := phaseStored && (status == nil || s.refused) || s.refused && s.reduced
	if settled && l.deletable && awaitsDelete(s.held) {
		return DeletePod{request{s}, nameOf(s.held), s.held.UID}
	}
	if status == nil {
		s.owedSince, s.touched = Never, false
		return nil
	}
	// A Job waits for the terminal phase, which must not fail with the details.
	if s.refused && same(l.status, s.from) && podspec.Terminal(status.Phase) && !phaseStored {
		return s.writeEssentials(status)
	}
	if s.owedSince == Never {
		s.owedSince, s.crowd = now, 0
	}
	s.crowd = max(s.crowd, crowd)
	hold := holdFor(status, s.held)
	if hold > pendingHold {
		hold = min(hold+crowdHold*time.Duration(max(s.crowd-smallCrowd, 0)), maxHold)
	}
	if due := s.owedSince + hold; now < due && !s.touched {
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

func holdFor(status *v1.PodStatus, held *v1.Pod) time.Duration {
	containers := allContainers(status)
	switch {
	case podspec.Terminal(status.Phase):
		return 0
	case held.DeletionTimestamp != nil && (!slices.ContainsFunc(containers, running) || onlyGenerationDiffers(status, &held.Status)):
		return endingHold
	case status.Phase != v1.PodPending || held.Status.Phase != v1.PodPending:
		return 0
	case status.Reason != "" || status.Message != "" || slices.ContainsFunc(containers, remarkable):
		return pendingHold
	}
	return startingHold
}

func running(c v1.ContainerStatus) bool { return c.State.Running != nil }

func remarkable(c v1.ContainerStatus) bool {
	w := c.State.Waiting
	return w == nil || w.Reason != "ContainerCreating" && w.Reason != "PodInitializing"
}

// onlyGenerationDiffers spots the status that follows from a deletion alone,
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
