package standalone

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/standalone/display"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// session is one run, from the first reading of the manifests to the removal of
// the last pod. One goroutine drives it.
type session struct {
	config   Config
	node     *v1.Node
	claims   *runClaims
	agent    *agent.Agent
	display  *display.Display
	objects  *objects
	names    *names
	statuses *statuses
	sinks    sinkSource
	sink     source.Sink

	// pods are the wanted ones, and leaving those that were wanted until an edit. The
	// latter stay listed until they have ended, so that an interrupt can still kill them.
	pods, leaving []*v1.Pod
	// earlier holds the pods that an earlier run began. Until the first delivery,
	// leftovers are those without a record that no manifest has been found for.
	earlier   map[types.UID]bool
	leftovers []leftover
	set       *workloads.Set
	observer  workloads.Observer
	// services is the list that the data plane has, once servicesSet.
	services    []workloads.Service
	servicesSet bool
	// problems have been shown.
	problems manifest.Problems
	// unlimited names the pods that have been said to run without their limits.
	unlimited []string
	// delivered is set once the agent has had a list of pods.
	delivered bool

	snapshots  <-chan *files.Snapshot
	broken     <-chan struct{}
	interrupts []os.Signal
}

const (
	// lastInterrupt is the one that waits for neither the pods nor the reader of the output.
	lastInterrupt = 3
	// lastOutputWait is how long the output may still take after that.
	lastOutputWait = 200 * time.Millisecond
)

var errAbandoned = errors.New("some pods may still be running; the same command adopts them")

func (s *session) run(ctx context.Context) (Outcome, error) {
	select {
	case s.sink = <-s.sinks:
	case <-ctx.Done():
		return Outcome{}, ctx.Err()
	}
	s.pods = liveFirst(s.sink.Known())
	s.earlier = map[types.UID]bool{}
	for _, pod := range s.pods {
		s.earlier[pod.UID] = true
	}
	s.broken, s.observer.Salt = s.display.Broken(), s.config.RootDir
	stopWatching := s.watch(ctx)
	defer stopWatching()

	changes := s.agent.Changes(ctx)
	if err := s.until(ctx, changes, func() bool { s.dropEnded(); s.publish(ctx); return s.allFinished() }); err != nil {
		return Outcome{}, err
	}
	s.snapshots = nil
	outcome := Outcome{Succeeded: s.delivered && len(s.unsuccessful()) == 0}
	if len(s.interrupts) > 0 {
		outcome.Interrupt = s.interrupts[0]
	}
	if !s.delivered {
		return outcome, nil
	}
	// Removing the pods removes their logs.
	caughtUp := s.display.CaughtUp()
	if err := s.until(ctx, caughtUp, func() bool { return isClosed(caughtUp) }); err != nil {
		return outcome, err
	}
	s.summarize()
	s.pods = nil
	s.sink.Replace(nil)
	if err := s.until(ctx, changes, s.agent.Idle); err != nil {
		return outcome, err
	}
	return outcome, s.claims.markInUse(nil)
}

// closeDisplay waits until the output has been read, or for the last interrupt.
func (s *session) closeDisplay(ctx context.Context) error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		s.display.Close()
	}()
	for len(s.interrupts) < lastInterrupt && ctx.Err() == nil {
		select {
		case <-closed:
			return nil
		case <-ctx.Done():
		case signal := <-s.config.Interrupts:
			s.interrupts = append(s.interrupts, signal)
			if len(s.interrupts) == 2 {
				s.display.SkipBacklog()
			}
		}
	}
	select {
	case <-closed:
	case <-time.After(lastOutputWait):
	}
	if lines := s.display.Abandon(); lines > 0 {
		return fmt.Errorf("up to %d lines of output were not shown, because they were not read in time", lines)
	}
	return nil
}

// liveFirst lets a name find the pod that has it, and not the one that it replaced.
func liveFirst(pods []*v1.Pod) []*v1.Pod {
	isDeleted := func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil }
	isLive := func(pod *v1.Pod) bool { return !isDeleted(pod) }
	return append(slices.DeleteFunc(slices.Clone(pods), isDeleted), slices.DeleteFunc(pods, isLive)...)
}

// watch feeds s.snapshots. Nothing waits for its goroutine, which may be stuck
// reading standard input.
func (s *session) watch(ctx context.Context) context.CancelFunc {
	for _, pod := range s.pods {
		s.config.Manifests.Prefer(keyOf(pod), pod.Annotations[files.FileAnnotation])
	}
	ctx, cancel := context.WithCancel(ctx)
	snapshots := make(chan *files.Snapshot)
	s.snapshots = snapshots
	go s.config.Manifests.Watch(ctx, func(snapshot *files.Snapshot) {
		select {
		case snapshots <- snapshot:
		case <-ctx.Done():
		}
	})
	return cancel
}

// until follows edits and interrupts until done holds, which it checks again after
// each of them and whenever recheck is ready.
func (s *session) until(ctx context.Context, recheck <-chan struct{}, done func() bool) error {
	for !done() {
		var err error
		select {
		case <-recheck:
		case snapshot := <-s.snapshots:
			err = s.apply(ctx, snapshot)
		case request := <-s.config.Control.requests:
			request.result <- s.replacePod(ctx, request)
		case signal := <-s.config.Interrupts:
			err = s.interrupt(signal)
		case <-s.broken:
			s.broken = nil
			if len(s.interrupts) == 0 {
				err = s.interrupt(syscall.SIGPIPE)
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// allFinished is false while there are no pods, since an edit may bring some.
func (s *session) allFinished() bool {
	if len(s.interrupts) > 0 && !s.delivered {
		return true
	}
	return s.delivered && (len(s.pods) > 0 || len(s.interrupts) > 0) && len(s.leaving) == 0 &&
		!slices.ContainsFunc(s.pods, func(pod *v1.Pod) bool { return !s.hasEnded(pod) })
}

func (s *session) dropEnded() {
	s.leaving = slices.DeleteFunc(s.leaving, func(pod *v1.Pod) bool {
		ended := s.hasEnded(pod)
		if ended {
			// Its logs go with it.
			s.display.AfterOutput(pod, func() { s.sink.Gone(pod.UID) })
		}
		return ended
	})
}

func (s *session) hasEnded(pod *v1.Pod) bool {
	status := s.statuses.of(pod)
	if status != nil || pod.DeletionTimestamp == nil {
		return finished(status)
	}
	// Nothing is published of a pod that was deleted before it was admitted.
	known, ok := agentsPod(s.agent, pod)
	return ok && known.Pod.Status.StartTime == nil && finished(&known.Pod.Status)
}

func agentsPod(a *agent.Agent, pod *v1.Pod) (agent.Pod, bool) {
	if known, ok := a.Find(pod.Namespace, pod.Name); !ok || known.Pod.UID == pod.UID {
		return known, ok
	}
	for _, known := range a.Pods() {
		if known.Pod.UID == pod.UID {
			return known, true
		}
	}
	return agent.Pod{}, false
}

func (s *session) interrupt(signal os.Signal) error {
	s.snapshots = nil
	s.interrupts = append(s.interrupts, signal)
	if !s.delivered {
		return nil
	}
	switch len(s.interrupts) {
	case 1:
		s.display.Sayf("stopping; interrupt again to kill the pods at once")
		s.pods = slices.Clone(s.pods) // Other goroutines read the list that apply made.
		for i, pod := range s.pods {
			s.pods[i] = deleted(pod, *pod.Spec.TerminationGracePeriodSeconds)
			s.sink.Put(s.pods[i])
		}
	case 2:
		s.display.SkipBacklog()
		s.display.Sayf("killing the pods; interrupt again not to wait for that")
		for _, pod := range slices.Concat(s.pods, s.leaving) {
			s.sink.Put(deleted(pod, 0))
		}
	default:
		return errAbandoned
	}
	return nil
}

func deleted(pod *v1.Pod, grace int64) *v1.Pod {
	pod = pod.DeepCopy()
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), &grace
	return pod
}

func (s *session) unsuccessful() []string {
	var names []string
	for _, pod := range s.pods {
		if status := s.statuses.of(pod); status == nil || status.Phase != v1.PodSucceeded {
			names = append(names, s.display.Name(pod))
		}
	}
	return names
}

// summarize names the failures, which other pods' output may have buried.
func (s *session) summarize() {
	if failed := s.unsuccessful(); len(failed) > 0 && len(s.pods) > 1 && len(s.interrupts) == 0 {
		s.display.Sayf("%d of %d pods failed: %s", len(failed), len(s.pods), strings.Join(failed, ", "))
	}
}
