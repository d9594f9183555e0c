package provider

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport/spdy"

	"github.com/keelet/keelet/internal/delegate"
)

// bare returns a provider whose pod calls are not expected.
func bare() handlerOnly { return handlerOnly{struct{ delegate.Provider }{}} }

type forwarder struct {
	handlerOnly
	forward func(context.Context) error
}

func (f forwarder) PortForward(ctx context.Context, _, _ string, _ int32, _ io.ReadWriteCloser) error {
	return f.forward(ctx)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// forwardPort opens a port as kubectl does, and returns the stream of its errors.
func forwardPort(t *testing.T, forward func(context.Context) error) (problems io.Reader, session io.Closer) {
	t.Helper()
	server := httptest.NewServer(routes(forwarder{bare(), forward}, delegate.NewPodCache(), slog.New(slog.DiscardHandler)))
	t.Cleanup(server.Close)
	transport, upgrader, err := spdy.RoundTripperFor(&rest.Config{Host: server.URL})
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/portForward/default/web", nil)
	must(t, err)
	conn, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, request, "portforward.k8s.io")
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	open := func(kind string) io.Reader {
		headers := http.Header{}
		headers.Set(v1.StreamType, kind)
		headers.Set(v1.PortHeader, "80")
		headers.Set(v1.PortForwardRequestIDHeader, "0")
		stream, err := conn.CreateStream(headers)
		must(t, err)
		return stream
	}
	problems = open(v1.StreamTypeError)
	open(v1.StreamTypeData)
	return problems, conn
}

func TestAPanicInPortForwardIsThatSessionsError(t *testing.T) {
	problems, _ := forwardPort(t, func(context.Context) error { panic("oh no") })
	if text, err := io.ReadAll(problems); err != nil || !strings.Contains(string(text), "the provider panicked: oh no") {
		t.Errorf("the client got %q and %v", text, err)
	}
}

func TestPortForwardsContextEndsWithItsSession(t *testing.T) {
	given := make(chan context.Context)
	_, session := forwardPort(t, func(ctx context.Context) error {
		given <- ctx
		<-ctx.Done()
		return nil
	})
	ctx := <-given
	if ctx.Done() == nil || ctx.Err() != nil {
		t.Fatalf("the context can never end, or has ended: %v", ctx.Err())
	}
	must(t, session.Close())
	<-ctx.Done()
}

func TestABareHandlerSaysWhatItLacks(t *testing.T) {
	handler := routes(bare(), delegate.NewPodCache(), slog.New(slog.DiscardHandler))
	for _, path := range []string{"/containerLogs/default/web/app", "/stats/summary", "/metrics/resource"} {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		if answer.Code == http.StatusOK || !strings.Contains(answer.Body.String(), errNotOffered.Error()) {
			t.Errorf("%s gave %d: %s", path, answer.Code, answer.Body)
		}
	}
}
