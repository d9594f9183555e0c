package cri

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/keelet/keelet/backend"
)

// Attach implements [backend.Attacher], as a client of the runtime's stream server.
func (b *Backend) Attach(ctx context.Context, key backend.ContainerKey, streams backend.Streams) error {
	return runSession(ctx, streams, func(opts backend.StreamOptions) (*url.URL, error) { return b.AttachURL(ctx, key, opts) })
}

// runSession connects streams to the URL that locate gets from the runtime, until the
// session ends.
func runSession(ctx context.Context, streams backend.Streams, locate func(backend.StreamOptions) (*url.URL, error)) error {
	if streams.TTY { // A terminal has one output.
		streams.Stderr = nil
	}
	if streams.Stdin == nil && streams.Stdout == nil && streams.Stderr == nil { // Runtimes want a stream.
		streams.Stdout = io.Discard
	}
	location, err := locate(backend.StreamOptions{
		Stdin: streams.Stdin != nil, Stdout: streams.Stdout != nil, Stderr: streams.Stderr != nil, TTY: streams.TTY,
	})
	if err != nil {
		return err
	}
	// The server is on this machine, and the runtime's certificate is of its own making.
	direct := &rest.Config{
		TLSClientConfig: rest.TLSClientConfig{Insecure: location.Scheme == "https"},
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
	}
	executor, err := remotecommand.NewSPDYExecutor(direct, http.MethodPost, location)
	if err != nil {
		return retryable(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	options := remotecommand.StreamOptions{Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr, Tty: streams.TTY}
	if streams.Resize != nil {
		options.TerminalSizeQueue = sizeQueue{streams.Resize, ctx.Done()}
	}
	return executor.StreamWithContext(ctx, options)
}
