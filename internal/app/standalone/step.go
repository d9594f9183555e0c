package standalone

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/workloads"
)

// longestSleep bounds the wait for a step. Timers stand still while a laptop sleeps, and
// a CronJob's times do not.
const longestSleep = 10 * time.Second

// observe gives the controller the pods' new statuses.
func (s *session) observe() {
	for uid, status := range s.statuses.takeFresh() {
		s.controller.Observe(uid, status)
	}
	// Nothing is published of a pod that was deleted before it was admitted.
	isSilent := func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil && s.statuses.of(pod) == nil }
	if !slices.ContainsFunc(s.pods, isSilent) {
		return
	}
	views := s.agent.Views()
	for _, pod := range s.pods {
		if status := views[pod.UID].Status; isSilent(pod) && finished(status) && status.StartTime == nil {
			s.controller.Observe(pod.UID, status)
		}
	}
}

func (s *session) step(ctx context.Context) { s.carryOut(ctx, s.controller.Step(time.Now()), false) }

// carryOut saves the record, then tells the data plane, and only then the agent.
func (s *session) carryOut(ctx context.Context, out workloads.Output, edited bool) {
	if out.Save || s.unsaved {
		s.saveRecord()
	}
	for _, event := range out.Events {
		s.display.Sayf("%s %s", s.nameOf(event.Key), event.Message)
	}
	s.setServices(ctx, out.State.Services)
	if edited || !slices.Equal(out.Pods, s.pods) {
		s.deliver(out.Pods)
	}
	s.finished = out.Finished
	s.config.Control.publish(out.State)
	s.stateLog.write(ctx, out.State)
	s.wake.Stop()
	if !out.Wake.IsZero() {
		s.wake.Reset(min(time.Until(out.Wake), longestSleep))
	}
}

// deliver gives the agent a new list of pods.
func (s *session) deliver(pods []*v1.Pod) {
	if err := s.claims.markInUse(s.claims.want(pods)); err != nil {
		s.say("warning: cannot note which claims are in use: " + err.Error())
	}
	s.display.Expect(pods)
	staying := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return !s.controller.Keeps(pod.UID) })
	renamed := false
	if len(s.interrupts) == 0 { // At the end the names stay, since pods may need each other to stop.
		renamed = s.names.update(s.set.Services, staying)
	}
	if s.delivered {
		s.deliverChanges(pods)
	} else {
		earlier := s.earlierPods()
		for _, pod := range staying {
			if earlier[pod.UID] {
				s.statuses.adopt(pod.UID)
			}
		}
		s.sink.Replace(pods)
	}
	s.pods, s.delivered = pods, true
	if renamed {
		s.statuses.hostsChanged()
	}
}

func (s *session) deliverChanges(pods []*v1.Pod) {
	given := make(map[types.UID]*v1.Pod, len(s.pods))
	for _, pod := range s.pods {
		given[pod.UID] = pod
	}
	var added []*v1.Pod
	for _, pod := range pods {
		if old := given[pod.UID]; old == nil {
			added = append(added, pod)
		} else if old != pod {
			s.sink.Put(pod)
		}
		delete(given, pod.UID)
	}
	for _, pod := range given {
		// Its logs go with it.
		s.display.AfterOutput(pod, func() { s.sink.Gone(pod.UID) })
	}
	// These come last, so that they wait for a port which a stopping pod holds, and are not rejected.
	for _, pod := range added {
		s.sink.Put(pod)
	}
}

// serve carries out a command.
func (s *session) serve(ctx context.Context, r request) error {
	if r.action == stop || r.action == kill {
		return s.stop(r.action == kill)
	}
	if !s.delivered {
		return errors.New("the manifests have not been read yet")
	}
	if s.ending {
		return errors.New("the run is ending")
	}
	command := s.controller.Restart
	if r.action == runAgain {
		command = s.controller.RunAgain
	}
	err := command(time.Now(), r.key)
	s.step(ctx)
	return err
}
