package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
)

const (
	// signalTime is how long a stop call is left uncancelled. containerd signals a
	// container only once, and counts a call that was cancelled before it could.
	signalTime = 250 * time.Millisecond
	// killTimeout is how long the runtime has to kill a container before the
	// backend does so itself.
	killTimeout = 500 * time.Millisecond
	// exitRecordTime is how long the runtime has to report a container that it has stopped as exited.
	exitRecordTime = 2 * time.Second
)

// StopContainer implements [backend.Backend].
func (b *Backend) StopContainer(ctx context.Context, key backend.ContainerKey, deadline time.Time) (backend.Container, error) {
	k := containerKey(key)
	// A stop that overtook a start would find nothing to stop.
	unlock, err := b.locks.Lock(ctx, k)
	if err != nil {
		return backend.Container{}, contextError(ctx)
	}
	unlock()
	o, err := b.find(ctx, k)
	if err != nil {
		return backend.Container{}, err
	}

	overdue := !time.Now().Before(deadline)
	if !overdue {
		err = b.askToStop(ctx, o.id, deadline)
		overdue = err != nil && !time.Now().Before(deadline)
	}
	if overdue && ctx.Err() == nil {
		err = b.kill(ctx, o.id)
	}
	if err := stopOrRemoveResult(err); err != nil {
		return backend.Container{}, err
	}

	c, err := b.stoppedStatus(ctx, o)
	if err != nil && !hasClass(err, backend.ErrAbsent) {
		return backend.Container{}, withClass(backend.ErrUnknown, err)
	}
	return c, err
}

// stoppedStatus waits for the status that follows a stop. If the container has just exited
// by itself, containerd answers the stop before it has recorded the exit.
func (b *Backend) stoppedStatus(ctx context.Context, o object) (c backend.Container, err error) {
	patience, cancel := context.WithTimeout(ctx, exitRecordTime)
	defer cancel()
	stopped, err := wait.Retry(patience, backoff.Sequence{First: 10 * time.Millisecond, Max: exitRecordTime / 4}, func() (bool, error) {
		c, err = b.containerStatus(ctx, o)
		return err != nil || c.State != backend.Running && c.State != backend.Unknown, err
	})
	if !stopped {
		err = fmt.Errorf("the runtime has stopped container %s, but still reports it as %s", c.ID, c.State)
	}
	return c, err
}

// askToStop signals a container and waits for it until the deadline. The runtime
// counts whole seconds, so it is given more, and the call is cut short.
func (b *Backend) askToStop(ctx context.Context, id string, deadline time.Time) error {
	call, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	signalled := time.Now().Add(signalTime)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Until(signalled), cancel) })()
	defer time.AfterFunc(time.Until(deadline), cancel).Stop()

	// Runtimes turn the seconds back into a Duration, which must not overflow.
	const longest = 100 * 365 * 24 * time.Hour
	timeout := max(wholeSeconds(min(time.Until(deadline), longest)), 1)
	_, err := b.runtime.StopContainer(call, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: timeout})
	if err != nil && ctx.Err() != nil {
		return contextError(ctx)
	}
	return err
}

// kill kills a container and waits for it. On a runtime that takes stop calls one
// at a time, the call queues behind an earlier one with a later deadline, even if that
// was cancelled. Killing the process ends both.
func (b *Backend) kill(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, b.opts.RequestTimeout)
	helped := make(chan struct{})
	go func() {
		defer close(helped)
		if !wait.For(ctx, killTimeout) {
			return
		}
		if err := b.killProcess(ctx, id); err != nil && ctx.Err() == nil {
			b.opts.Log.Debug("cannot kill an overdue container directly", "container", id, "error", err)
		}
	}()
	_, err := b.runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id})
	cancel()
	<-helped
	return err
}

// killProcess kills a container's first process, and nothing else.
func (b *Backend) killProcess(ctx context.Context, id string) error {
	reply, err := b.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil || reply.Status.GetState() != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return err
	}
	// The rest of this text holds the container's secrets, so no error quotes it.
	var info struct{ Pid int }
	if json.Unmarshal([]byte(reply.Info["info"]), &info) != nil || info.Pid <= 0 {
		return errors.New("the runtime does not name its process")
	}
	// From here the handle stands for one process, even if its number is reused.
	process, err := os.FindProcess(info.Pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	if !strings.Contains(b.machine.read(fmt.Sprintf("proc/%d/cgroup", info.Pid)), id) {
		return fmt.Errorf("process %d is not in its cgroup", info.Pid)
	}
	return process.Kill()
}

// wholeSeconds rounds up.
func wholeSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

func stopSignal(signal v1.Signal) (runtimeapi.Signal, error) {
	name := "SIGNAL_" + strings.NewReplacer("+", "PLUS", "-", "MINUS").Replace(string(signal))
	value, ok := runtimeapi.Signal_value[name]
	if !ok {
		return 0, backend.Errorf(backend.ErrPermanent, "lifecycle.stopSignal: %q is not a signal", signal)
	}
	return runtimeapi.Signal(value), nil
}
