package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/opencontainers/go-digest"
)

// Blob returns a blob's content, unverified. It connects at the first read, and when a
// connection breaks it goes on from the same byte.
func (r *Repository) Blob(ctx context.Context, id digest.Digest, size int64) io.ReadCloser {
	return &blob{ctx: ctx, repository: r, id: id, size: size}
}

type blob struct {
	ctx          context.Context
	repository   *Repository
	id           digest.Digest
	size, offset int64
	body         *watched
}

func (b *blob) Read(p []byte) (n int, _ error) {
	if b.offset >= b.size {
		return 0, io.EOF
	}
	if len(p) == 0 {
		return 0, nil
	}
	p = p[:min(int64(len(p)), b.size-b.offset)]
	if b.body != nil {
		if n, _ = b.read(p); n > 0 {
			return n, nil
		}
	}
	// An attempt succeeds only with a byte, so a server that always breaks off is given up.
	err := b.repository.ask(b.ctx, false, func(s *server) (err error) {
		if b.body, err = b.repository.get(b.ctx, s, http.MethodGet, "blobs/"+b.id.String(), b.offset); err != nil {
			return err
		}
		if n, err = b.read(p); errors.Is(err, io.EOF) {
			return &serverError{host: s.base.Host, text: fmt.Sprintf("the blob has %d bytes, but the manifest says %d", b.offset, b.size)}
		}
		return err
	})
	return n, err
}

// read returns at least one byte, or else drops the connection.
func (b *blob) read(p []byte) (int, error) {
	n, err := io.ReadAtLeast(b.body, p, 1)
	b.offset += int64(n)
	if err != nil {
		b.Close()
	}
	return n, err
}

func (b *blob) Close() error {
	if b.body != nil {
		b.body.Close()
		b.body = nil
	}
	return nil
}

var errStalled = errors.New("stalled")

// watched is an answer whose request is cancelled if the server is silent for too long. Its
// timer runs from the start, and later only within a read: a slow reader is no stall.
type watched struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	server *server
	stall  time.Duration
	timer  *time.Timer
	header http.Header
	body   io.ReadCloser
}

func watch(ctx context.Context, s *server, stall time.Duration) *watched {
	w := &watched{server: s, stall: stall}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(stall, func() { w.cancel(errStalled) })
	return w
}

func (w *watched) Read(p []byte) (int, error) {
	w.timer.Reset(w.stall)
	n, err := w.body.Read(p)
	w.timer.Stop()
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	failure := w.explain(err)
	failure.kind, failure.retry = ErrUnavailable, true
	return n, failure
}

func (w *watched) explain(err error) *serverError {
	if errors.Is(context.Cause(w.ctx), errStalled) {
		return &serverError{host: w.server.base.Host, text: fmt.Sprintf("it sent nothing for %s", w.stall), kind: ErrUnavailable, retry: true}
	}
	return w.server.failure(err)
}

func (w *watched) Close() error {
	w.timer.Stop()
	if w.body != nil {
		w.body.Close()
	}
	w.cancel(nil)
	return nil
}
