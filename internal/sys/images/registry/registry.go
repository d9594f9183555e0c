// Package registry reads manifests and blobs from a registry and its mirrors.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/opencontainers/go-digest"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/keelet/keelet/internal/base/backoff"
)

const (
	// attempts is how often a request is made, unless it gets further each time.
	attempts = 5
	// maxRetryAfter is the longest delay that a server is granted. A spent quota asks for hours.
	maxRetryAfter = 30 * time.Second
	// MaxManifest is the most bytes that a manifest or an index may have.
	MaxManifest = 4 << 20

	manifestTypes = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " +
		"application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)

// Login is what a registry may ask for. The zero value is anonymous.
type Login struct{ Username, Password, IdentityToken, RegistryToken string }

// Options says how to reach a registry.
type Options struct {
	// HostsDirs are certs.d directories. Errors advise the first.
	HostsDirs []string
	// Login is given to the registry's own server, and to no mirror.
	Login Login
	// FirstRetry is the first delay of the back-off. The default is 250 ms.
	FirstRetry time.Duration
	// Stall is how long a server may be silent. The default is 30 s.
	Stall time.Duration
}

// Repository is a connection to the servers that have one repository.
type Repository struct {
	domain, path      string
	servers           []*server
	firstRetry, stall time.Duration
}

type server struct {
	endpoint
	login     auth.Credential
	transport *http.Transport
	client    *auth.Client
	// plain is set once it has answered in HTTP, and down while it does not answer at all.
	plain, down atomic.Bool
}

// Open reads the settings for a repository, such as "library/nginx" of "docker.io". It connects later.
func Open(domain, repository string, opts Options) (*Repository, error) {
	endpoints, err := endpointsOf(domain, opts.HostsDirs)
	if err != nil {
		return nil, err
	}
	r := &Repository{domain: domain, path: repository, firstRetry: cmp.Or(opts.FirstRetry, 250*time.Millisecond), stall: cmp.Or(opts.Stall, 30*time.Second)}
	for _, e := range endpoints {
		config, err := e.trust.config()
		if err != nil {
			return nil, err
		}
		s := &server{endpoint: e}
		if r.isOwn(s) || s.named {
			s.login = auth.Credential{Username: opts.Login.Username, Password: opts.Login.Password, RefreshToken: opts.Login.IdentityToken, AccessToken: opts.Login.RegistryToken}
		}
		// This speaks HTTP/1.1, so a layer that waits for the disk holds up no other.
		s.transport = &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: r.stall / 3}).DialContext,
			TLSClientConfig: config, TLSHandshakeTimeout: r.stall / 3, DisableCompression: true, MaxIdleConnsPerHost: 8,
		}
		s.client = &auth.Client{
			Client:     &http.Client{Transport: s},
			Credential: auth.StaticCredential(e.base.Host, s.login), Cache: auth.NewCache(), ClientID: "keelet",
		}
		s.client.SetUserAgent("keelet")
		r.servers = append(r.servers, s)
	}
	return r, nil
}

func (r *Repository) isOwn(s *server) bool { return s.base.Host == serverOf(r.domain) }

// RoundTrip adds the configured headers, which may hold a secret, for the server's own host only.
func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	if len(s.header) > 0 && request.URL.Host == s.base.Host && (request.URL.Scheme == "https" || s.base.Scheme == "http" || s.plain.Load()) {
		request = request.Clone(request.Context())
		maps.Copy(request.Header, s.header)
	}
	return s.transport.RoundTrip(request)
}

// Close ends the idle connections.
func (r *Repository) Close() {
	for _, s := range r.servers {
		s.transport.CloseIdleConnections()
	}
}

// Resolve returns the digest that a server says a tag or a digest has, which may be empty
// or invalid. Registries do not count this request as a pull.
func (r *Repository) Resolve(ctx context.Context, tagOrDigest string) (id digest.Digest, _ error) {
	_, notDigest := digest.Parse(tagOrDigest)
	err := r.ask(ctx, notDigest != nil, func(s *server) error {
		answer, err := r.get(ctx, s, http.MethodHead, "manifests/"+tagOrDigest, 0)
		if err != nil {
			return err
		}
		id = digest.Digest(answer.header.Get("Docker-Content-Digest"))
		return answer.Close()
	})
	return id, err
}

// Manifest returns the manifest or index that a tag or a digest names. It verifies a digest.
func (r *Repository) Manifest(ctx context.Context, tagOrDigest string) (data []byte, _ error) {
	want, err := digest.Parse(tagOrDigest)
	byDigest := err == nil
	err = r.ask(ctx, !byDigest, func(s *server) error {
		body, err := r.get(ctx, s, http.MethodGet, "manifests/"+tagOrDigest, 0)
		if err != nil {
			return err
		}
		defer body.Close()
		data, err = io.ReadAll(io.LimitReader(body, MaxManifest+1))
		switch {
		case err != nil:
			return err
		case len(data) > MaxManifest:
			return &serverError{host: s.base.Host, text: fmt.Sprintf("the manifest has more than %d bytes", MaxManifest)}
		case byDigest && want.Algorithm().FromBytes(data) != want:
			return &serverError{host: s.base.Host, text: fmt.Sprintf("the manifest does not have the digest %s", want)}
		case !strings.HasPrefix(strings.TrimSpace(string(data[:min(len(data), 64)])), "{"):
			return &serverError{host: s.base.Host, text: "the answer is not a manifest; is this a registry?"}
		}
		return nil
	})
	return data, err
}

// ask tries each server until one succeeds, and then again those whose failure may pass.
func (r *Repository) ask(ctx context.Context, resolve bool, try func(*server) error) error {
	var able, down []*server
	for _, s := range r.servers {
		switch {
		case resolve && !s.resolves, !resolve && !s.pulls:
		case s.down.Load():
			down = append(down, s)
		default:
			able = append(able, s)
		}
	}
	if able = append(able, down...); len(able) == 0 {
		return fmt.Errorf("hosts.toml gives no server of %s the capabilities to pull and to resolve", r.domain)
	}
	failures := make([]*serverError, len(able))
	delays := backoff.Sequence{First: r.firstRetry, Max: maxRetryAfter}
	for attempt := 1; ; attempt++ {
		delay := delays.Next()
		for i, s := range able {
			if failures[i] != nil && !failures[i].retry {
				continue
			}
			err := try(s)
			if ctx.Err() != nil && err != nil {
				return context.Cause(ctx)
			}
			failure, ok := errors.AsType[*serverError](err)
			if !ok {
				return err
			}
			if failure.retry = failure.retry && failure.after <= maxRetryAfter; failure.retry {
				delay = max(delay, failure.after)
			}
			failures[i] = failure
		}
		if attempt == attempts || !slices.ContainsFunc(failures, func(e *serverError) bool { return e.retry }) {
			break
		}
		if err := sleep(ctx, delay); err != nil {
			return err
		}
	}
	// The last is the registry itself, whose answer decides the kind.
	var err error = failures[len(failures)-1]
	for _, failure := range failures[:len(failures)-1] {
		err = fmt.Errorf("%w (and %s)", err, failure.Error())
	}
	return err
}

func sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(delay):
		return nil
	}
}

// get makes one request, and returns the content from offset on.
func (r *Repository) get(ctx context.Context, s *server, method, object string, offset int64) (*watched, error) {
	address, plain := s.base, s.plain.Load()
	address.Path = path.Join(address.Path, r.path, object)
	if !r.isOwn(s) { // A mirror of several registries needs to know which is meant.
		address.RawQuery = url.Values{"ns": {r.domain}}.Encode()
	}
	if plain {
		address.Scheme = "http"
	}
	body := watch(auth.AppendScopes(ctx, auth.ScopeRepository(r.path, auth.ActionPull)), s, r.stall)
	request, err := http.NewRequestWithContext(body.ctx, method, address.String(), nil)
	if err != nil {
		body.Close()
		return nil, err
	}
	if strings.HasPrefix(object, "manifests/") {
		request.Header.Set("Accept", manifestTypes)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := s.client.Do(request)
	s.down.Store(err != nil)
	if err != nil {
		defer body.Close()
		if errors.Is(err, http.ErrSchemeMismatch) && s.mayBePlain && !plain {
			s.plain.Store(true)
			return r.get(ctx, s, method, object, offset)
		}
		return nil, body.explain(err)
	}
	body.body, body.header = response.Body, response.Header
	switch {
	case response.StatusCode == http.StatusOK: // The server ignores ranges, or none was asked for.
		body.timer.Stop()
		if _, err = io.CopyN(io.Discard, body, offset); errors.Is(err, io.EOF) {
			err = &serverError{host: s.base.Host, text: "the blob has become shorter"}
		}
	case response.StatusCode != http.StatusPartialContent:
		err = s.refusal(response)
	case !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)):
		err = &serverError{host: s.base.Host, text: "it sent another part of the blob than was asked for"}
	}
	if err != nil {
		body.Close()
		return nil, err
	}
	body.timer.Stop()
	return body, nil
}
