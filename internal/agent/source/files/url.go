package files

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/manifest"
)

// urlName stands for the URL in messages, since it may hold a password or a token.
const urlName = "staticPodURL"

const fetchTimeout = 10 * time.Second

// Endpoint is staticPodURL with its headers.
type Endpoint struct {
	// URL is empty if there is none.
	URL    string
	Header http.Header
}

// URLConfig configures the source of static pods that are fetched over HTTP.
type URLConfig struct {
	Endpoint
	NodeName string
	// Period is httpCheckFrequency.
	Period time.Duration
	// Inherited is as in [StaticConfig].
	Inherited map[types.NamespacedName]types.UID
	Log       *slog.Logger
}

// URL is the source of static pods that are fetched over HTTP. An answer counts only
// if all of it is valid. After any other, the pods stay as they are.
type URL struct {
	config URLConfig
	static *Static
}

// NewURL returns the source of static pods that are fetched over HTTP.
func NewURL(config URLConfig) *URL {
	static := NewStatic(StaticConfig{NodeName: config.NodeName, Inherited: config.Inherited, Log: config.Log})
	static.kind, static.kubeletUID = podspec.SourceURL, config.UID
	return &URL{config: config, static: static}
}

// Kind implements [source.Source].
func (*URL) Kind() podspec.Source { return podspec.SourceURL }

// Run implements [source.Source].
func (u *URL) Run(ctx context.Context, sink source.Sink) error {
	if u.config.URL == "" {
		sink.Replace(nil)
		<-ctx.Done()
		return nil
	}
	u.static.pods = sink.Known()
	var last []byte
	for {
		body, err := u.config.fetch(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interrupted fetch is no fault of the URL.
		}
		switch {
		case err != nil:
			last = nil
			u.static.log(ctx, manifest.Problems{{Severity: manifest.Error, File: urlName, Cause: err.Error()}})
		case last == nil || !bytes.Equal(body, last):
			last = body
			if snapshot := readBody(body); snapshot.Problems.Count(manifest.Error) > 0 {
				u.static.log(ctx, snapshot.Problems)
			} else {
				u.static.deliver(ctx, snapshot, sink)
			}
		}
		if live := wait.For(ctx, cmp.Or(u.config.Period, time.Second)); !live {
			return nil
		}
	}
}

// Load fetches the manifests once.
func (e Endpoint) Load(ctx context.Context) (*Snapshot, error) {
	body, err := e.fetch(ctx)
	if err != nil {
		return nil, err
	}
	return readBody(body), nil
}

func (e Endpoint) fetch(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.URL, nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	for name, values := range e.Header {
		for _, value := range values {
			request.Header.Add(name, value)
		}
	}
	// The next request is far off, so no connection is kept for it.
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, manifest.MaxSize+1))
	if len(body) > manifest.MaxSize {
		return nil, fmt.Errorf("the answer is larger than %d MiB", manifest.MaxSize>>20)
	}
	return body, err
}

func withoutURL(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}

func readBody(body []byte) *Snapshot {
	var s Snapshot
	s.Objects, s.Problems = manifest.Read(urlName, body, manifest.Options{Static: true})
	seen := map[manifest.Key]*manifest.Object{}
	for _, object := range s.Objects {
		if first := seen[object.Key]; first != nil {
			s.Problems = append(s.Problems, object.Problemf(manifest.Error, "metadata.name", "already used at line %d", first.Line))
		}
		seen[object.Key] = object
	}
	// As with the kubelet, only an empty body or an empty list asks for no pods.
	if len(s.Objects) == 0 && s.Problems.Count(manifest.Error) == 0 && len(body) > 0 && !bytes.Contains(body, []byte("List")) {
		s.Problems = append(s.Problems, manifest.Problem{Severity: manifest.Error, File: urlName, Cause: "the answer holds no Pod or PodList"})
	}
	return &s
}
