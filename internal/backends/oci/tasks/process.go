//go:build linux

package tasks

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/supervisor"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

// Process is the agent's view of a task. It follows the task's supervisor, and finds it a new
// one if that dies.
type Process struct {
	Task
	launcher *Launcher
	// lifetime ends when the agent stops following.
	lifetime context.Context
	onChange func(Status)

	mu     sync.Mutex
	status Status
	// supervised is set while a supervisor has the task, or is being found for it.
	supervised    bool
	launchFailure error
	// watch is the latest connection to that supervisor, if there has been one.
	watch *net.UnixConn
	// orders are the requests that a new supervisor must get too.
	orders []request
	// changed is closed and replaced whenever the fields above change.
	changed chan struct{}
}

// Follow returns a task's process, which need not have started. It calls onChange for each new
// status, until the context ends.
func (l *Launcher) Follow(ctx context.Context, task Task, onChange func(Status)) (*Process, error) {
	p := &Process{Task: task, launcher: l, lifetime: ctx, onChange: onChange, status: task.ReadStatus(), changed: make(chan struct{})}
	if _, err := os.Lstat(task.path(socketFile)); p.status.Exit != nil || errors.Is(err, os.ErrNotExist) && !p.status.IsRunning() {
		return p, nil
	}
	watch, err := p.findSupervisor()
	if err != nil {
		return nil, err
	}
	p.supervised = true
	go p.follow(watch)
	return p, nil
}

// Lost returns the process of a task whose bundle has gone, as after a reboot. It kills one that
// still runs. A start that was never recorded may have happened, so the task counts as exited.
func Lost(task Task, sameBoot bool) *Process {
	status := task.ReadStatus()
	if status.Exit == nil {
		status.Exit = unknownExit("The machine was restarted.")
		if sameBoot {
			status.Exit.Message = "The container was killed, because the namespaces that held its files were lost."
		}
		if sameBoot && status.PID != 0 {
			first := adopt(status)
			first.signal(syscall.SIGKILL)
			first.wait()
		}
		_ = jsonfile.Write(task.statusOnDisk(), status) // Without it, only the time of the exit changes at each start.
	}
	return &Process{Task: task, status: status}
}

func (t Task) ask(req request, files ...*os.File) (*net.UnixConn, error) {
	return unixsock.Ask(t.path(socketFile), req, files...)
}

func (p *Process) findSupervisor() (*net.UnixConn, error) {
	watch, err := p.ask(request{Verb: verbWatch})
	if unixsock.IsGone(err) {
		return p.launcher.assign(assignment{Task: p.Task})
	}
	return watch, err
}

// Status returns the latest status.
func (p *Process) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status
}

// ErrNotStarted says that a task was never launched, or that its supervisor ended before anything ran.
var ErrNotStarted = errors.New("the container was not started, for lack of a supervisor")

// AwaitStart waits until the container runs, or has exited.
func (p *Process) AwaitStart(ctx context.Context) error {
	var failure error
	status, err := p.await(ctx, func() bool {
		failure = p.launchFailure
		return !p.supervised || p.status.PID != 0
	})
	if err == nil && status == (Status{}) {
		return errors.Join(ErrNotStarted, failure)
	}
	return err
}

// Launch has the container started, unless that was done or is under way. It does not wait.
func (p *Process) Launch() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.supervised || p.status != (Status{}) {
		return
	}
	p.supervised, p.launchFailure = true, nil
	go func() {
		watch, err := p.launcher.assign(assignment{Task: p.Task, Start: true})
		if err == nil {
			p.follow(watch)
			return
		}
		p.mu.Lock()
		p.launchFailure = err
		p.mu.Unlock()
		p.update(Status{})
	}()
}

// Refuse ends a container with a StartError, unless it has been launched.
func (p *Process) Refuse(why string) {
	p.mu.Lock()
	if p.supervised || p.status != (Status{}) {
		p.mu.Unlock()
		return
	}
	status := Status{Exit: supervisor.StartError(why)}
	p.status = status
	p.mu.Unlock()
	_ = p.writeStatus(status) // Without it, the next agent's start is refused again.
	p.onChange(status)
}

// Signal sends a signal to the first process, unless any agent has sent one.
func (p *Process) Signal(signal syscall.Signal) { p.order(request{Verb: verbSignal, Signal: signal}) }

// Kill kills the container, or ends its start.
func (p *Process) Kill() { p.order(request{Verb: verbKill}) }

func (p *Process) order(req request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.supervised || slices.Contains(p.orders, req) {
		return
	}
	p.orders = append(p.orders, req)
	if p.watch != nil {
		send(p.watch, req)
	}
}

// Wait returns once nothing of the container runs or is being started.
func (p *Process) Wait(ctx context.Context) error {
	_, err := p.await(ctx, func() bool { return !p.supervised })
	return err
}

func (p *Process) await(ctx context.Context, done func() bool) (Status, error) {
	for {
		p.mu.Lock()
		isDone, status, changed := done(), p.status, p.changed
		p.mu.Unlock()
		if isDone {
			return status, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return status, ctx.Err()
		}
	}
}

// follow returns after the last status, or when the agent stops.
func (p *Process) follow(watch *net.UnixConn) {
	delays := backoff.Sequence{First: 10 * time.Millisecond, Max: 5 * time.Second}
	for {
		if finished := p.relay(watch); finished {
			return
		}
		// The supervisor has died, or has finished before it read the request.
		if status := p.ReadStatus(); status.Exit != nil {
			p.update(status)
			return
		}
		for watch = nil; watch == nil; {
			if !wait.For(p.lifetime, delays.Next()) {
				return
			}
			watch, _ = p.findSupervisor()
		}
	}
}

// relay reports whether the connection has brought the last status.
func (p *Process) relay(watch *net.UnixConn) bool {
	defer watch.Close()
	defer context.AfterFunc(p.lifetime, func() { _ = watch.Close() })()
	p.mu.Lock()
	p.watch = watch
	for _, req := range p.orders {
		send(watch, req)
	}
	p.mu.Unlock()
	for reports := json.NewDecoder(watch); ; {
		var status Status
		if err := reports.Decode(&status); err != nil {
			return false
		}
		p.update(status)
		if !status.IsRunning() {
			return true
		}
	}
}

func (p *Process) update(status Status) {
	p.mu.Lock()
	isNews := status.PID != p.status.PID || status.Exit != nil
	p.status = status
	if !status.IsRunning() {
		p.supervised, p.watch, p.orders = false, nil, nil
	}
	close(p.changed)
	p.changed = make(chan struct{})
	p.mu.Unlock()
	if isNews {
		p.onChange(status)
	}
}
