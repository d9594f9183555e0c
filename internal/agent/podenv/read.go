package podenv

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// content is what a ConfigMap or a Secret holds. It is shared with the object, so
// that only what a pod takes of it is copied.
type content struct {
	exists bool
	texts  map[string]string
	binary map[string][]byte
}

func (c content) sizes() iter.Seq2[string, int] {
	return func(yield func(key string, size int) bool) {
		for key, value := range c.texts {
			if !yield(key, len(value)) {
				return
			}
		}
		for key, value := range c.binary {
			if !yield(key, len(value)) {
				return
			}
		}
	}
}

func (c content) text(key string) (string, bool) {
	if value, ok := c.binary[key]; ok {
		return string(value), true
	}
	value, ok := c.texts[key]
	return value, ok
}

// data returns the content of a ConfigMap or Secret, which is empty if it is
// optional and known not to exist. A ConfigMap's binary part is for files only.
func (p *Pod) data(ctx context.Context, ref Ref, optional *bool, forFiles bool) (content, error) {
	if ref.Kind == Secret {
		secret, err := p.secret(ctx, ref.Name)
		if err != nil {
			return content{}, readError(ref, err, optional)
		}
		return content{exists: true, binary: secret.Data}, nil
	}
	configMap, err := readWatched(ctx, p, ref, p.env.cfg.Objects.ConfigMap)
	if err != nil {
		return content{}, readError(ref, err, optional)
	}
	data := content{exists: true, texts: configMap.Data}
	if forFiles {
		data.binary = configMap.BinaryData
	}
	return data, nil
}

func (p *Pod) secret(ctx context.Context, name string) (*v1.Secret, error) {
	secret, err := readWatched(ctx, p, p.ref(Secret, name), p.env.cfg.Objects.Secret)
	if err == nil {
		p.secrets.remember(maps.Values(secret.Data))
	}
	return secret, err
}

// readError describes the failure to read an object. It is nil if the object is
// optional and absent.
func readError(ref Ref, err error, optional *bool) error {
	kind := strings.ToLower(string(ref.Kind))
	switch {
	case errors.Is(err, errClosed):
		return err
	case backend.ClassOf(err) != backend.ErrAbsent:
		return backend.Errorf(backend.ErrRetry, "cannot read %s %q: %w", kind, ref.Name, err)
	case isSet(optional):
		return nil
	}
	return missing("%s %q not found", kind, ref.Name)
}

// missingError is cured only by a change to an object, and not by time.
type missingError struct{ text string }

func missing(format string, args ...any) error { return missingError{fmt.Sprintf(format, args...)} }

func (e missingError) Error() string { return e.text }

func (e missingError) Unwrap() error { return backend.ErrRetry }
