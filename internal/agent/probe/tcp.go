package probe

import (
	"context"
	"errors"
	"net"
	"syscall"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func (t Target) connect(ctx context.Context, action *v1.TCPSocketAction) (backend.ProbeResult, error) {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return backend.ProbeResult{}, err
	}
	conn, err := t.dial(ctx, "tcp", address)
	if err != nil {
		return unreachable(err)
	}
	_ = conn.Close() // The probe has already passed.
	return backend.ProbeResult{Passed: true}, nil
}

func (t Target) dial(ctx context.Context, network, address string) (net.Conn, error) {
	connect := (&net.Dialer{KeepAlive: -1}).DialContext
	if dialer, ok := backend.As[backend.PodDialer](t.Backend); ok {
		connect = dialer.DialPod
	}
	conn, err := connect(ctx, network, address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		// Probes are many, so closed sockets should not hold their ports for long.
		_ = tcp.SetLinger(1)
	}
	return conn, err
}

// unreachable turns a failed request into a failed probe. If the agent has run out of
// sockets or memory the container is not at fault, so that is an error instead.
func unreachable(err error) (backend.ProbeResult, error) {
	for _, shortage := range []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM} {
		if errors.Is(err, shortage) {
			return backend.ProbeResult{}, backend.Errorf(backend.ErrRetry, "%w", err)
		}
	}
	return failure("%v", err), nil
}
