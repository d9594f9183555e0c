//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/sys/jsonfile"
)

// maxOutput is how much of each stream of a probe or hook is kept.
const maxOutput = 1 << 20

// firstBytes keeps the start of what is written to it.
type firstBytes []byte

func (b *firstBytes) Write(data []byte) (int, error) {
	*b = append(*b, data[:min(len(data), maxOutput-len(*b))]...)
	return len(data), nil
}

// ExecSync implements CRI. The timeout counts from when the command runs.
func (s *Service) ExecSync(ctx context.Context, request *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var stdout, stderr firstBytes
	code, err := s.exec(ctx, request.ContainerId, request.Cmd, backend.Streams{Stdout: &stdout, Stderr: &stderr}, func() {
		if timeout := time.Duration(request.Timeout) * time.Second; timeout > 0 {
			timer := time.AfterFunc(timeout, func() { cancel(status.Errorf(codes.DeadlineExceeded, "timeout %v exceeded", timeout)) })
			context.AfterFunc(ctx, func() { timer.Stop() })
		}
	})
	switch {
	case err == nil:
		return &runtimeapi.ExecSyncResponse{Stdout: stdout, Stderr: stderr, ExitCode: code}, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, tasks.ErrCannotRun):
		return nil, err
	}
	// This says nothing about the command, so a probe must not count it as failed.
	return nil, status.Error(codes.Aborted, err.Error())
}

// RunCommand runs an interactive command in a container.
func (s *Service) RunCommand(ctx context.Context, id string, argv []string, streams backend.Streams) (int32, error) {
	code, err := s.exec(ctx, id, argv, streams, nil)
	return code, classed(err)
}

func (s *Service) exec(ctx context.Context, id string, argv []string, streams backend.Streams, started func()) (int32, error) {
	c, err := s.runningContainer(id)
	if err != nil {
		return 0, err
	}
	if len(argv) == 0 {
		return 0, fmt.Errorf("%w: it is empty", tasks.ErrCannotRun)
	}
	spec, err := jsonfile.Read[struct{ Process specs.Process }](c.specFile())
	if err != nil {
		return 0, err
	}
	process := spec.Process
	process.Args = argv
	if streams.TTY && !slices.ContainsFunc(process.Env, func(entry string) bool { return strings.HasPrefix(entry, "TERM=") }) {
		process.Env = append(process.Env, "TERM=xterm")
	}
	return c.Task.Exec(ctx, process, streams, started)
}

// AttachTo connects streams to a container's first process.
func (s *Service) AttachTo(ctx context.Context, id string, streams backend.Streams) error {
	c, err := s.runningContainer(id)
	if err == nil {
		err = c.Task.Attach(ctx, streams)
	}
	return classed(err)
}

// DialPort connects to a port of a sandbox's loopback, in either family.
func (s *Service) DialPort(ctx context.Context, id string, port int32) (*net.TCPConn, error) {
	box, err := s.sandbox(id)
	if err != nil {
		return nil, classed(err)
	}
	if !box.isReady() {
		return nil, backend.Errorf(backend.ErrAbsent, "the pod's sandbox is not running")
	}
	var conn net.Conn
	// With an address and not a name, the socket is made on the calling thread.
	err = within(box.Shared, func() error {
		var dialer net.Dialer
		var errs []error
		for _, loopback := range []string{"127.0.0.1", "::1"} {
			if conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(loopback, strconv.Itoa(int(port)))); err == nil {
				return nil
			}
			errs = append(errs, err)
		}
		return errs[0]
	})
	if err != nil {
		return nil, backend.Errorf(backend.ErrRetry, "cannot connect to port %d in the pod: %w", port, err)
	}
	return conn.(*net.TCPConn), nil
}

// HasAddress reports whether an address is that of a sandbox.
func (s *Service) HasAddress(address netip.Addr) bool {
	return len(selectFrom(s, s.sandboxes, func(b *sandbox) bool { return slices.Contains(b.addresses, address) })) > 0
}

// classed is for the calls that do not pass through package cri.
func classed(err error) error {
	switch {
	case errors.Is(err, tasks.ErrNotRunning), status.Code(err) == codes.NotFound:
		return backend.Errorf(backend.ErrAbsent, "%s", status.Convert(err).Message())
	case errors.Is(err, tasks.ErrCannotRun):
		return backend.Errorf(backend.ErrPermanent, "%w", err)
	}
	return err
}
