package cri

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/cri/shim"
)

// missedExits holds, by container ID, the exits that containerd has no record of. The zero value is empty.
type missedExits struct {
	mu   sync.Mutex
	byID map[string]*missedExit
}

// missedExit is a wait at a container's shim, until exit is set.
type missedExit struct {
	cancel context.CancelFunc
	exit   *backend.Exit
}

// waitAtShims waits for each container's exit in the place of a containerd that does not answer.
func (b *Backend) waitAtShims() {
	if b.opts.Embedded != nil {
		return
	}
	for _, socket := range b.conns[0].candidates() {
		for _, task := range shim.Tasks(socket) {
			b.waitAtShim(task)
		}
	}
}

func (b *Backend) waitAtShim(task shim.Task) {
	ctx, cancel := context.WithCancel(b.lifetime)
	entry := &missedExit{cancel: cancel}
	if !b.missed.add(task.ID, entry) {
		cancel()
		return
	}
	b.background.Go(func() {
		defer cancel()
		code, err := task.Wait(ctx)
		b.missed.mu.Lock()
		defer b.missed.mu.Unlock()
		if err == nil {
			entry.exit = &backend.Exit{Code: code, Reason: backend.ReasonFor(code), FinishedAt: time.Now()}
		} else if b.missed.byID[task.ID] == entry {
			b.opts.Log.Debug("cannot wait for a container at its shim", "container", task.ID, "error", err)
			delete(b.missed.byID, task.ID) // The next failure of the runtime tries again.
		}
	})
}

// add reports false, and changes nothing, if the container has an entry.
func (m *missedExits) add(id string, entry *missedExit) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID[id] != nil {
		return false
	}
	if m.byID == nil {
		m.byID = map[string]*missedExit{}
	}
	m.byID[id] = entry
	return true
}

// prune takes a listing of all containers. It ends the waits for those that the runtime follows
// again, and forgets those that have gone.
func (m *missedExits) prune(containers []listed[*runtimeapi.Container]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.byID) == 0 {
		return
	}
	kept := map[string]*missedExit{}
	for _, c := range containers {
		entry := m.byID[c.id]
		if entry == nil || entry.exit == nil && c.item.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
			continue
		}
		kept[c.id] = entry
		delete(m.byID, c.id)
	}
	for _, entry := range m.byID {
		entry.cancel()
	}
	m.byID = kept
}

// of returns a copy of a container's exit, or nil.
func (m *missedExits) of(id string) *backend.Exit {
	m.mu.Lock()
	defer m.mu.Unlock()
	if entry := m.byID[id]; entry != nil && entry.exit != nil {
		return new(*entry.exit)
	}
	return nil
}

// noteFailedStart keeps a container from being started again if its command may have run. On a
// full disk containerd cannot record that the start has failed, and takes the container for new.
func (b *Backend) noteFailedStart(id string, err error) {
	if answer, ok := errors.AsType[runtimeError](err); ok && killedInLastStep(answer.message) {
		b.missed.add(id, &missedExit{cancel: func() {}, exit: exitOfKilledStart(answer.message, time.Now())})
	}
}

// killedInLastStep reports whether containerd gave up a start after it told the task to run the
// command, because the call was cut off or the start could not be recorded.
func killedInLastStep(message string) bool {
	return strings.HasPrefix(message, `failed to update container "`) ||
		strings.HasPrefix(message, "failed to start containerd task") && namesInterruption(message)
}

func exitOfKilledStart(message string, at time.Time) *backend.Exit {
	return &backend.Exit{
		Code: backend.CodeLost, Reason: backend.ReasonLost, FinishedAt: at,
		Message: "The runtime killed the container at the end of its start. Its command may have run: " + message,
	}
}

// exitOf returns how a container has ended. Where containerd has made up a code, it returns the
// true one, or else says that there is none.
func (b *Backend) exitOf(id string, status *runtimeapi.ContainerStatus) *backend.Exit {
	exit := &backend.Exit{
		Code:       status.ExitCode,
		Reason:     cmp.Or(status.Reason, backend.ReasonFor(status.ExitCode)),
		Message:    status.Message,
		FinishedAt: timeOf(status.FinishedAt),
		NeverRan:   neverRan(status),
	}
	if b.opts.Embedded != nil {
		return exit
	}
	missed := status.Reason == backend.ReasonUnknown || status.State == runtimeapi.ContainerState_CONTAINER_CREATED
	switch seen := b.missed.of(id); {
	case missed && seen != nil:
		return seen
	case missed && b.machine.bootedAfter(timeOf(status.StartedAt)):
		exit.Message = "The machine was restarted"
	case missed:
		exit.Code, exit.Reason = backend.CodeLost, backend.ReasonLost
		exit.Message = "The container ended while the runtime was down, and the runtime has lost its exit code"
	case status.Reason == "StartError" && killedInLastStep(status.Message):
		return exitOfKilledStart(status.Message, exit.FinishedAt)
	}
	return exit
}

func (m *machine) bootedAfter(t time.Time) bool {
	_, rest, _ := strings.Cut(m.read("proc/stat"), "\nbtime ")
	number, _, _ := strings.Cut(rest, "\n")
	seconds, err := strconv.ParseInt(number, 10, 64)
	return err == nil && time.Unix(seconds, 0).After(t)
}
