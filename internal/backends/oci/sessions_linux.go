package oci

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/keelet/keelet/backend"
)

// answerTime is containerd's too.
const answerTime = time.Second

// Exec implements [backend.Execer].
func (b *Backend) Exec(ctx context.Context, key backend.ContainerKey, argv []string, streams backend.Streams) (int32, error) {
	id, err := b.pods.ContainerID(ctx, key)
	if err != nil {
		return 0, err
	}
	return b.service.RunCommand(ctx, id, argv, streams)
}

// Attach implements [backend.Attacher].
func (b *Backend) Attach(ctx context.Context, key backend.ContainerKey, streams backend.Streams) error {
	id, err := b.pods.ContainerID(ctx, key)
	if err != nil {
		return err
	}
	return b.service.AttachTo(ctx, id, streams)
}

// PortForward implements [backend.PortForwarder].
func (b *Backend) PortForward(ctx context.Context, key backend.SandboxKey, port int32, client io.ReadWriteCloser) error {
	id, err := b.pods.SandboxID(ctx, key)
	if err != nil {
		return err
	}
	server, err := b.service.DialPort(ctx, id, port)
	if err != nil {
		return err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _, _ = server.Close(), client.Close() })()
	go func() {
		if _, err := io.Copy(server, client); err != nil {
			_ = server.Close()
			return
		}
		// The client may have only finished its request, so the answer gets a moment.
		_, _ = server.CloseWrite(), server.SetReadDeadline(time.Now().Add(answerTime))
	}()
	if _, err = io.Copy(client, server); errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
		err = nil
	}
	return cmp.Or(ctx.Err(), err)
}
