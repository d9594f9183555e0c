package server

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestASlowClientThatPingsGetsTheLastOutput(t *testing.T) {
	// That fits the server's socket, and not the client's.
	const size = 512 << 10
	ended := make(chan struct{})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(ended)
		upgraded(w, r, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			if _, err := conn.Write(make([]byte, size)); err != nil {
				t.Error(err)
			}
		})
	}))
	defer server.Close()
	transport, _ := server.Client().Transport.(*http.Transport)
	conn, err := tls.Dial("tcp", server.Listener.Addr().String(), transport.TLSClientConfig)
	must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: node\r\n\r\n")
	must(t, err)

	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Fatal("the handler waits for the client")
	}
	_, err = io.WriteString(conn, "ping")
	must(t, err)
	if got, err := io.Copy(io.Discard, conn); got != size || err != nil {
		t.Errorf("got %d of %d bytes, %v", got, size, err)
	}
}
