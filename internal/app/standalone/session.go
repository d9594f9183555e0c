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
	stateLog stateLog
	sinks    sinkSource
	sink     source.Sink

	// controller is nil until the first reading of the manifests, and saved is its record from before.
	controller *workloads.Controller
	saved      *workloads.Record
	set        *workloads.Set
	// pods are those that the agent has been given, and finished the controller's last word on the run.
	pods     []*v1.Pod
	finished bool
	// wake fires when the controller wants a step.
	wake *time.Timer
	// recorded are the pods that an earlier run began, and leftovers those without a record.
	recorded  []*v1.Pod
	leftovers []workloads.Leftover
	// unsaved is set while the controller's record cannot be written.
	unsaved bool
	// services is the list that the data plane has, once servicesSet.
	services    []workloads.Service
	servicesSet bool
	// links is nil without a data plane.
	links *serviceLinks
	// problems have been shown.
	problems manifest.Problems
	// unlimited names the pods that have been said to run without their limits.
	unlimited []string
	// runtimeChecked is set once the container runtime has been found fit for use.
	runtimeChecked bool
	// delivered is set once the agent has had a list of pods.
	delivered bool
	// ending is set once every pod has finished.
	ending bool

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
	changes := s.agent.Changes(ctx)
	s.recorded, s.broken = s.sink.Known(), s.display.Broken()
	s.wake = time.NewTimer(0)
	defer s.wake.Stop()
	if err := s.loadRecord(); err != nil {
		return Outcome{}, err
	}
	s.awaitRecorded(ctx, changes)
	stopWatching := s.watch(ctx)
	defer stopWatching()

	for !s.allFinished() {
		if err := s.await(ctx, changes); err != nil {
			return Outcome{}, err
		}
		if s.delivered {
			s.observe()
			s.step(ctx)
		}
	}
	s.ending = true
	s.snapshots = nil
	outcome := Outcome{Succeeded: s.delivered && len(s.controller.Unsuccessful()) == 0}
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
	s.sink.Replace(nil)
	if err := s.until(ctx, changes, s.agent.Idle); err != nil {
		return outcome, err
	}
	return outcome, errors.Join(s.removeRecord(), s.claims.markInUse(nil))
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

// watch feeds s.snapshots. Nothing waits for its goroutine, which may be stuck
// reading standard input.
func (s *session) watch(ctx context.Context) context.CancelFunc {
	for _, pod := range s.recorded {
		s.config.Manifests.Prefer(workloads.KeyOf(pod), pod.Annotations[files.FileAnnotation])
	}
	for key, file := range s.saved.Files() {
		s.config.Manifests.Prefer(key, file)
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

// until follows interrupts until done holds, which it checks again after each of them
// and whenever recheck is ready.
func (s *session) until(ctx context.Context, recheck <-chan struct{}, done func() bool) error {
	for !done() {
		if err := s.await(ctx, recheck); err != nil {
			return err
		}
	}
	return nil
}

// await takes one edit, command or interrupt, or returns when recheck is ready or a step is due.
func (s *session) await(ctx context.Context, recheck <-chan struct{}) error {
	select {
	case <-recheck:
	case <-s.wake.C:
	case snapshot := <-s.snapshots:
		return s.apply(ctx, snapshot)
	case request := <-s.config.Control.requests:
		request.result <- s.serve(ctx, request)
	case signal := <-s.config.Interrupts:
		return s.interrupt(signal)
	case <-s.broken:
		s.broken = nil
		if len(s.interrupts) == 0 {
			return s.interrupt(syscall.SIGPIPE)
		}
	case <-ctx.Done():
		return ctx.Err()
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

// allFinished also waits for each pod's end to have reached the display.
func (s *session) allFinished() bool {
	if !s.delivered {
		return len(s.interrupts) > 0
	}
	if s.config.Stay && len(s.interrupts) == 0 {
		return false
	}
	return s.finished && !slices.ContainsFunc(s.pods, func(pod *v1.Pod) bool {
		return pod.DeletionTimestamp == nil && !finished(s.statuses.of(pod))
	})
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
		s.sayEnding("stopping", "interrupt again to kill the pods at once")
		s.controller.Stop()
	case 2:
		s.display.SkipBacklog()
		s.sayEnding("killing the pods", "interrupt again not to wait for that")
		s.controller.Kill()
	default:
		return errAbandoned
	}
	return nil
}

// stop stands for the first interrupt, or the first two. Unlike them it can be repeated.
func (s *session) stop(kill bool) error {
	if len(s.interrupts) == 0 {
		if err := s.interrupt(syscall.SIGTERM); err != nil {
			return err
		}
	}
	if kill && len(s.interrupts) == 1 {
		return s.interrupt(syscall.SIGTERM)
	}
	return nil
}

// summarize names the failures, which other pods' output may have buried.
func (s *session) summarize() {
	state, _ := s.config.Control.State()
	var failed []string
	for _, key := range s.controller.Unsuccessful() {
		failed = append(failed, s.nameOf(key))
	}
	if len(failed) > 0 && len(state.Workloads) > 1 && len(s.interrupts) == 0 {
		s.display.Sayf("%d of %d workloads did not succeed: %s", len(failed), len(state.Workloads), strings.Join(failed, ", "))
	}
}

// nameOf returns a workload's name as it is shown.
func (s *session) nameOf(key manifest.Key) string {
	return s.display.Name(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}})
}
