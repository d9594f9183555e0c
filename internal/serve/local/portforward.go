package local

import (
	"context"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
)

const verbPortForward verb = "port-forward"

func (s *session) portForward(ctx context.Context, pod agent.Pod) error {
	forwarder, ok := backend.As[backend.PortForwarder](pod.Backend)
	if !ok {
		return errors.New("only the backend oci forwards ports; connect to the address that `keelet get -o wide` shows")
	}
	key, err := pod.Sandbox()
	if err != nil {
		return err
	}
	ctx, stop := s.untilHangUp(ctx)
	defer stop()
	// The session's end closes both directions.
	return forwarder.PortForward(ctx, key, s.request.Port, struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(s.stdin), stream{s.wire, frameStdout}})
}

// PortForward joins a connection to a TCP port of a pod, until the pod closes it. A read of
// the connection may still be pending when it returns.
func (c Client) PortForward(ctx context.Context, pod types.UID, port int32, conn io.ReadWriter) error {
	// A failure to send shows as a failure to receive.
	talk := func(_ context.Context, w *wire) {
		_, _ = io.Copy(stream{w, frameStdin}, conn)
		_ = w.send(frameStdin, nil)
	}
	_, err := c.call(ctx, request{Verb: verbPortForward, Target: Target{Pod: pod}, Port: port, Stdin: true}, talk, copyTo(conn, conn))
	return err
}
