//go:build linux

package tasks

import (
	"context"
	"errors"
	"net"
	"path"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/cgroup"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/process"
	"github.com/keelet/keelet/internal/sys/supervisor"
)

// cleanUpTimeout keeps a process that cannot be killed from hiding the exit of the first.
const cleanUpTimeout = 10 * time.Second

// container is the supervisor's side of a task.
type container struct {
	Task
	children *reaper
	cgroups  *cgroup.FS
	// killed ends at a request to kill.
	killed context.Context
	kill   context.CancelFunc
	// settled is closed when the start has an outcome. The fields below it are then fixed.
	settled chan struct{}
	started Status
	first   firstProcess
	streams *streams
	// exited is closed when final is set.
	exited chan struct{}
	final  Status

	// startingCommands counts those that the runtime has yet to start.
	startingCommands atomic.Int32
}

// firstProcess is a child, or a process that an earlier supervisor has left.
type firstProcess interface {
	signal(syscall.Signal)
	// wait returns false if the exit code is lost.
	wait() (code int32, known bool)
}

type ownProcess struct {
	*child
	children *reaper
}

func (p ownProcess) signal(signal syscall.Signal) { p.children.signal(p.child, signal) }

func (p ownProcess) wait() (int32, bool) {
	<-p.exited
	return p.code, true
}

func newContainer(task Task, children *reaper, cgroups *cgroup.FS) *container {
	c := &container{Task: task, children: children, cgroups: cgroups, settled: make(chan struct{}), exited: make(chan struct{})}
	c.killed, c.kill = context.WithCancel(context.Background())
	c.streams = newStreams(task)
	return c
}

// supervise returns once the container has exited, and its watchers have been told.
func (c *container) supervise(listener *net.UnixListener, start bool) {
	stopServing := c.serve(listener)
	defer stopServing()
	c.final = c.run(start)
	close(c.exited)
}

// run returns the final status, which is zero if nothing has run or failed to.
func (c *container) run(start bool) Status {
	begin := c.takeOver
	if start {
		begin = c.start
	}
	status, err := begin()
	if err != nil {
		status = Status{Exit: supervisor.StartError(err.Error())}
	}
	var mounts mountNamespace
	if status.IsRunning() {
		c.started = status
		if c.SharesPIDs && c.Cgroup == "" {
			mounts = holdMountNamespace(status.PID)
		}
	}
	close(c.settled)
	if status.IsRunning() {
		status.Reaped = c.awaitExit()
		_ = jsonfile.Write(c.path(statusFile), status) // Only a supervisor that takes over needs it.
		status.Exit, status.Reaped = status.Reaped, nil
	}

	mounts.killAll()
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
	defer cancel()
	// What this leaves goes with the pod's cgroup.
	_ = c.children.run(ctx, c.Runtime, c.Bundle, nil, "delete", "--force", c.ID)
	if err := c.streams.finish(); err != nil && status.Exit != nil && status.Exit.Message == "" {
		status.Exit.Message = err.Error()
	}
	if status.Exit != nil {
		_ = c.writeStatus(status) // The watchers are still told.
	}
	return status
}

// start creates and starts in two steps, since `crun run --detach` loses quick exits.
func (c *container) start() (Status, error) {
	status := Status{OOMKillsBefore: c.oomKills(path.Dir(c.Cgroup))}
	files, flags, err := c.streams.prepare()
	if err != nil {
		return status, err
	}
	args := append(append([]string{"create", "--bundle", c.Bundle, "--pid-file", c.path(pidFile)}, flags...), c.ID)
	first, err := c.children.detach(c.killed, c.Runtime, c.Bundle, files, args...)
	if err := errors.Join(err, c.streams.connect(err == nil)); err != nil {
		return status, err
	}
	c.first = ownProcess{first, c.children}

	// The status comes before the command runs, so that no crash can make it run twice.
	described, _ := process.Describe(first.pid) // One that has died already is waited for as usual.
	status.PID, status.Ticks, status.StartedAt = first.pid, described.Ticks, time.Now()
	if err := c.writeStatus(status); err != nil {
		return status, err
	}
	return status, c.children.run(c.killed, c.Runtime, c.Bundle, nil, "start", c.ID)
}

// takeOver goes on with what a supervisor left when it was killed.
func (c *container) takeOver() (Status, error) {
	status := c.ReadStatus()
	if !status.IsRunning() {
		return status, nil
	}
	c.streams.reconnect()
	if status.Reaped != nil {
		status.Exit, status.Reaped = status.Reaped, nil
		return status, nil
	}
	c.first = adopt(status)
	// That supervisor may have died just before this call. A runtime refuses a second one.
	_ = c.children.run(c.killed, c.Runtime, c.Bundle, nil, "start", c.ID)
	return status, nil
}

func (c *container) awaitExit() *backend.Exit {
	defer context.AfterFunc(c.killed, func() { c.first.signal(syscall.SIGKILL) })()
	code, known := c.first.wait()
	exit := &backend.Exit{Code: code, Reason: backend.ReasonFor(code), FinishedAt: time.Now()}
	if !known {
		exit = unknownExit("The exit code is not known, because the container's supervisor was killed.")
	}
	// As with containerd, the loss of any process counts, even if the first then exits with 0.
	if c.ranOutOfMemory(exit.Code) {
		exit.Reason = "OOMKilled"
	}
	return exit
}

func (c *container) ranOutOfMemory(code int32) bool {
	if c.oomKills(c.Cgroup) > 0 {
		return true
	}
	// systemd removes a scope as soon as it is empty. The pod's count includes what it had.
	killedByOthers := code == supervisor.SignalBase+int32(syscall.SIGKILL) && c.killed.Err() == nil
	return killedByOthers && !c.cgroups.Exists(c.Cgroup) && c.oomKills(path.Dir(c.Cgroup)) > c.started.OOMKillsBefore
}

func (c *container) oomKills(group string) uint64 {
	if c.Cgroup == "" {
		return 0
	}
	return c.cgroups.OOMKills(group)
}

// awaitRunning waits for the outcome of the start.
func (c *container) awaitRunning() bool {
	<-c.settled
	return c.started.IsRunning()
}
