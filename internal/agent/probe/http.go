package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

const (
	maxRedirects = 10
	maxHead      = 1 << 20
)

func (t Target) httpGet(ctx context.Context, action *v1.HTTPGetAction) (backend.ProbeResult, error) {
	request, err := t.request(ctx, action, probeAgent)
	if err != nil {
		return backend.ProbeResult{}, err
	}
	code, body, err := t.get(request, action)
	switch {
	case code == 0:
		return unreachable(err)
	case code < http.StatusOK || code >= http.StatusBadRequest:
		// The body is left out, because events are widely readable.
		return failure("HTTP probe failed with statuscode: %d", code), nil
	case err != nil:
		return backend.ProbeResult{}, backend.Errorf(backend.ErrRetry, "the response had status %d, but then broke off: %w", code, err)
	case code >= http.StatusMultipleChoices:
		return backend.ProbeResult{Passed: true, Warning: true, Output: "Probe terminated redirects, Response body: " + body}, nil
	}
	return backend.ProbeResult{Passed: true, Output: body}, nil
}

// httpHook succeeds on any response, whatever its status, as the kubelet's does.
func (t Target) httpHook(ctx context.Context, action *v1.HTTPGetAction) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request, err := t.request(ctx, action, hookAgent)
	if err != nil {
		return err
	}
	code, _, err := t.get(request, action)
	if errors.Is(err, http.ErrSchemeMismatch) {
		// Old kubelets ignored the scheme, and manifests still rely on that.
		request.URL.Scheme = "http"
		request.Header.Del("Authorization")
		code, _, _ = t.get(request, action)
	}
	switch {
	case code != 0:
		return nil
	case contextErr(ctx) != nil:
		return err
	}
	return backend.Errorf(backend.ErrPermanent, "%w", err)
}

func (t Target) request(ctx context.Context, action *v1.HTTPGetAction, agent string) (*http.Request, error) {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return nil, err
	}
	// The path may have a query, but never chooses the host.
	target, err := url.Parse(action.Path)
	if err != nil || target.Opaque != "" {
		target = &url.URL{Path: action.Path}
	}
	target.Scheme, target.Host = strings.ToLower(string(cmp.Or(action.Scheme, v1.URISchemeHTTP))), address
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, backend.Errorf(backend.ErrPermanent, "httpGet: %w", err)
	}
	header := request.Header
	for _, h := range action.HTTPHeaders {
		header.Add(h.Name, h.Value)
	}
	// A header that is given as empty is not sent at all.
	if header["User-Agent"] == nil {
		header.Set("User-Agent", agent)
	}
	if header["Accept"] == nil {
		header.Set("Accept", "*/*")
	} else if header.Get("Accept") == "" {
		header.Del("Accept")
	}
	request.Host = header.Get("Host")
	return request, nil
}

// get makes a request on a connection of its own, through no proxy. The code is
// zero if no response came. The caller must then end the request's context.
func (t Target) get(request *http.Request, action *v1.HTTPGetAction) (code int, body string, err error) {
	var transport http.RoundTripper = plainTransport{t}
	if action.Protocol != nil && *action.Protocol == v1.HTTPProtocolHTTP2 {
		transport = generalTransport{target: t, onlyHTTP2: true}
	}
	response, err := (&http.Client{Transport: transport, CheckRedirect: sameHostOnly}).Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxOutput))
	return response.StatusCode, string(data), err
}

// generalTransport speaks TLS and HTTP/2 too.
type generalTransport struct {
	target    Target
	onlyHTTP2 bool
}

func (g generalTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	transport := &http.Transport{
		// The transport would let a connection attempt outlive its request.
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			conn, err := g.target.dial(request.Context(), network, address)
			if err == nil {
				context.AfterFunc(request.Context(), func() { _ = conn.Close() })
			}
			return conn, err
		},
		TLSClientConfig:        unverified(),
		ForceAttemptHTTP2:      true,
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHead,
	}
	if g.onlyHTTP2 {
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP2(true)
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	return transport.RoundTrip(request)
}

// sameHostOnly keeps a pod from sending the node's requests elsewhere.
func sameHostOnly(next *http.Request, via []*http.Request) error {
	if next.URL.Hostname() != via[0].URL.Hostname() {
		return http.ErrUseLastResponse
	}
	if len(via) >= maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	return nil
}

// unverified accepts any certificate, because certificates do not name a pod's address.
func unverified() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }
