package cri

import (
	"context"
	"errors"
	"net/url"
	"time"

	"google.golang.org/grpc/codes"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// commandSlack is how long the runtime has, beyond a command's timeout, to start
// it and to answer. containerd does not answer while a child holds the output open.
const commandSlack = 5 * time.Second

// Command implements [backend.Commander].
func (b *Backend) Command(ctx context.Context, key backend.ContainerKey, argv []string, timeout time.Duration) (backend.CommandResult, error) {
	o, err := b.find(ctx, containerKey(key))
	if err != nil {
		return backend.CommandResult{}, err
	}
	call, seconds := ctx, wholeSeconds(timeout)
	if timeout > 0 {
		var cancel context.CancelFunc
		call, cancel = context.WithTimeout(ctx, timeout+commandSlack)
		defer cancel()
	}
	began := time.Now()
	endWatch := b.watchForStalls(ctx, o.id, timeout)
	reply, err := b.runtime.ExecSync(call, &runtimeapi.ExecSyncRequest{ContainerId: o.id, Cmd: argv, Timeout: seconds})
	timedOut := backend.CommandResult{Code: -1, TimedOut: true, Stalled: endWatch()}
	if err == nil {
		if reply.ExitCode == -1 && string(reply.Stderr) == "command timed out" { // CRI-O
			return timedOut, nil
		}
		return backend.CommandResult{Code: reply.ExitCode, Output: append(reply.Stdout, reply.Stderr...)}, nil
	}
	if ctx.Err() != nil || !wasSent(err) {
		return backend.CommandResult{}, err
	}

	// The failure is the command's own only if the runtime answers and the container runs.
	cutOff := call.Err() != nil || hasCode(err, codes.DeadlineExceeded)
	late := cutOff && timeout > 0 && time.Since(began) >= timeout
	check, cancel := context.WithTimeout(ctx, commandSlack)
	defer cancel()
	switch c, statusErr := b.containerStatus(check, o); {
	case hasClass(statusErr, backend.ErrAbsent), statusErr == nil && c.State != backend.Running:
		return backend.CommandResult{}, backend.Errorf(backend.ErrAbsent, "container %q is not running: %w", key.Name, err)
	case statusErr != nil:
		return backend.CommandResult{}, withClass(backend.ErrUnknown, err)
	case late:
		return timedOut, nil
	case hasClass(err, backend.ErrUnknown):
		return backend.CommandResult{}, err
	}
	return backend.CommandResult{}, withClass(backend.ErrPermanent, err)
}

// Exec implements [backend.Execer], as a client of the runtime's stream server.
func (b *Backend) Exec(ctx context.Context, key backend.ContainerKey, argv []string, streams backend.Streams) (int32, error) {
	err := runSession(ctx, streams, func(opts backend.StreamOptions) (*url.URL, error) { return b.ExecURL(ctx, key, argv, opts) })
	if exit, ok := errors.AsType[exec.CodeExitError](err); ok {
		return int32(exit.Code), nil
	}
	return 0, err
}

type sizeQueue struct {
	sizes <-chan backend.TerminalSize
	done  <-chan struct{}
}

func (q sizeQueue) Next() *remotecommand.TerminalSize {
	select {
	case size, open := <-q.sizes:
		if open {
			return &remotecommand.TerminalSize{Width: size.Width, Height: size.Height}
		}
	case <-q.done:
	}
	return nil
}

// ExecURL implements [backend.StreamServer].
func (b *Backend) ExecURL(ctx context.Context, key backend.ContainerKey, argv []string, opts backend.StreamOptions) (*url.URL, error) {
	o, err := b.find(ctx, containerKey(key))
	if err != nil {
		return nil, err
	}
	return streamURL(b.runtime.Exec(ctx, &runtimeapi.ExecRequest{
		ContainerId: o.id, Cmd: argv, Tty: opts.TTY, Stdin: opts.Stdin, Stdout: opts.Stdout, Stderr: opts.Stderr && !opts.TTY,
	}))
}

// AttachURL implements [backend.StreamServer].
func (b *Backend) AttachURL(ctx context.Context, key backend.ContainerKey, opts backend.StreamOptions) (*url.URL, error) {
	o, err := b.find(ctx, containerKey(key))
	if err != nil {
		return nil, err
	}
	return streamURL(b.runtime.Attach(ctx, &runtimeapi.AttachRequest{
		ContainerId: o.id, Tty: opts.TTY, Stdin: opts.Stdin, Stdout: opts.Stdout, Stderr: opts.Stderr && !opts.TTY,
	}))
}

// PortForwardURL implements [backend.StreamServer].
func (b *Backend) PortForwardURL(ctx context.Context, key backend.SandboxKey, ports []int32) (*url.URL, error) {
	o, err := b.find(ctx, sandboxKey(key))
	if err != nil {
		return nil, err
	}
	return streamURL(b.runtime.PortForward(ctx, &runtimeapi.PortForwardRequest{PodSandboxId: o.id, Port: ports}))
}

func streamURL(reply interface{ GetUrl() string }, err error) (*url.URL, error) {
	if runtimeSays(err, "CONTAINER_EXITED state", "CONTAINER_CREATED state", "not running", "not created or running") {
		return nil, withClass(backend.ErrAbsent, err)
	} else if err != nil {
		return nil, err
	}
	location, err := url.Parse(reply.GetUrl())
	if err != nil || location.Host == "" { // The URL holds a token, so the error does not quote it.
		return nil, backend.Errorf(backend.ErrPermanent, "the runtime named no valid URL for the stream")
	}
	return location, nil
}
