package probe

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"

	"golang.org/x/net/http/httpguts"
)

// plainTransport sends a request of HTTP/1.1 without TLS in its caller's goroutine, on a
// connection of its own. That is nearly every probe, and [http.Transport] would start three
// goroutines for each. Any other request goes to a [generalTransport].
type plainTransport struct{ target Target }

func (p plainTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "http" || !validHeader(request.Header) {
		return generalTransport{target: p.target}.RoundTrip(request)
	}
	ctx := request.Context()
	conn, err := p.target.dial(ctx, "tcp", net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "80")))
	if err != nil {
		return nil, err
	}
	e := &exchange{ctx: ctx, conn: conn, stop: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	response, err := e.send(request)
	if err != nil {
		_ = e.Close() // The request's error says more.
		return nil, cmp.Or(contextErr(ctx), err)
	}
	e.body, response.Body = response.Body, e
	return response, nil
}

func validHeader(header http.Header) bool {
	for name, values := range header {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return false
			}
		}
	}
	return true
}

// exchange is one request on one connection, and then the body of its response.
type exchange struct {
	ctx  context.Context
	conn net.Conn
	stop func() bool
	body io.Reader
}

// bufferSize holds a usual request or the head of a response.
const bufferSize = 512

func (e *exchange) send(request *http.Request) (*http.Response, error) {
	closing := *request
	closing.Close = true
	out := bufio.NewWriterSize(e.conn, bufferSize)
	if err := cmp.Or(closing.Write(out), out.Flush()); err != nil {
		return nil, err
	}
	in := bufio.NewReaderSize(io.LimitReader(e.conn, maxHead+maxOutput), bufferSize)
	for {
		response, err := http.ReadResponse(in, request)
		if err != nil || !isInterim(response.StatusCode) {
			return response, err
		}
	}
}

func isInterim(code int) bool { return code/100 == 1 && code != http.StatusSwitchingProtocols }

func (e *exchange) Read(p []byte) (int, error) {
	n, err := e.body.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // A reader returns io.EOF itself.
		err = cmp.Or(contextErr(e.ctx), err)
	}
	return n, err
}

func (e *exchange) Close() error {
	e.stop()
	return e.conn.Close()
}
