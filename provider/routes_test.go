package provider

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport/spdy"

	"github.com/keelet/keelet/internal/app/providernode"
)

// bare returns a provider whose pod calls are not expected.
func bare() handlerOnly { return handlerOnly{struct{ providernode.Provider }{}} }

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

// forwardPorts connects as kubectl does. Each call of open opens a port.
func forwardPorts(t *testing.T, forward func(context.Context) error) (open func() (problems, data io.ReadWriter), session io.Closer) {
	t.Helper()
	server := httptest.NewServer(routes(forwarder{bare(), forward}, providernode.NewPodCache(), slog.New(slog.DiscardHandler)))
	t.Cleanup(server.Close)
	transport, upgrader, err := spdy.RoundTripperFor(&rest.Config{Host: server.URL})
	must(t, err)
	upgrade, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/portForward/default/web", nil)
	must(t, err)
	conn, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, upgrade, "portforward.k8s.io")
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	request := 0
	create := func(kind string) io.ReadWriter {
		headers := http.Header{}
		headers.Set(v1.StreamType, kind)
		headers.Set(v1.PortHeader, "80")
		headers.Set(v1.PortForwardRequestIDHeader, strconv.Itoa(request))
		stream, err := conn.CreateStream(headers)
		must(t, err)
		return stream
	}
	return func() (problems, data io.ReadWriter) {
		request++
		return create(v1.StreamTypeError), create(v1.StreamTypeData)
	}, conn
}

func TestBytesForAPortThatHasHungUpHoldUpNoOther(t *testing.T) {
	open, _ := forwardPorts(t, func(context.Context) error { return nil })
	for range 2 {
		_, data := open()
		_, err := io.ReadAll(data)
		must(t, err)
		// More frames than SPDY queues.
		for range 100 {
			_, err := data.Write([]byte("too late"))
			must(t, err)
		}
	}
}

func TestAPanicInPortForwardIsThatSessionsError(t *testing.T) {
	open, _ := forwardPorts(t, func(context.Context) error { panic("oh no") })
	problems, _ := open()
	if text, err := io.ReadAll(problems); err != nil || !strings.Contains(string(text), "the provider panicked: oh no") {
		t.Errorf("the client got %q and %v", text, err)
	}
}

func TestPortForwardsContextEndsWithItsSession(t *testing.T) {
	given := make(chan context.Context)
	open, session := forwardPorts(t, func(ctx context.Context) error {
		given <- ctx
		<-ctx.Done()
		return nil
	})
	open()
	ctx := <-given
	if ctx.Done() == nil || ctx.Err() != nil {
		t.Fatalf("the context can never end, or has ended: %v", ctx.Err())
	}
	must(t, session.Close())
	<-ctx.Done()
}

func TestABareHandlerSaysWhatItLacks(t *testing.T) {
	handler := routes(bare(), providernode.NewPodCache(), slog.New(slog.DiscardHandler))
	for _, path := range []string{"/containerLogs/default/web/app", "/stats/summary", "/metrics/resource"} {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		if answer.Code == http.StatusOK || !strings.Contains(answer.Body.String(), errNotOffered.Error()) {
			t.Errorf("%s gave %d: %s", path, answer.Code, answer.Body)
		}
	}
}
