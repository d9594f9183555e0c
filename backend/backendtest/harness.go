package backendtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
)

// harness is the state of one case. A case ends at its first violation.
type harness struct {
	t    *testing.T
	cfg  Config
	open func() backend.Backend
	b    backend.Backend
	pods []*pod

	// ctx bounds the present try, and background holds its goroutines.
	ctx        context.Context
	background sync.WaitGroup
}

// violation is the panic that ends a case.
type violation struct{ error }

func newHarness(t *testing.T, cfg Config) *harness {
	h := &harness{t: t, cfg: cfg, open: cfg.Setup(t)}
	h.b = h.open()
	return h
}

func (h *harness) try(check func(*harness)) (err error) {
	ctx, cancel := context.WithTimeout(h.t.Context(), h.cfg.Patience)
	h.ctx = ctx
	defer func() {
		cancel()
		h.background.Wait()
		switch v := recover().(type) {
		case nil:
		case violation:
			err = v.error
		case lacksError:
			err = v
		default:
			panic(v)
		}
	}()
	check(h)
	return nil
}

func (h *harness) close() {
	if closer, ok := backend.As[io.Closer](h.b); ok {
		if err := closer.Close(); err != nil {
			h.t.Errorf("Close: %v", err)
		}
	}
}

// restart replaces the instance, as a restart of the agent does.
func (h *harness) restart() {
	h.close()
	h.b = h.open()
}

func (h *harness) tearDown() {
	for _, p := range h.pods {
		p.tearDown()
		h.require(equality.Semantic.DeepEqual(p.spec, p.pristine), "the backend modified a pod that it was given")
	}
}

func (h *harness) require(holds bool, format string, args ...any) {
	if !holds {
		panic(violation{fmt.Errorf(format, args...)})
	}
}

func (h *harness) succeeds(call string, err error) {
	h.require(err == nil, "%s failed: %v", call, err)
}

func (h *harness) failsWith(class backend.Class, call string, err error) {
	h.require(err != nil, "%s succeeded, want an error of class %q", call, class)
	h.require(backend.ClassOf(err) == class, "%s gave an error of class %q, want %q: %v", call, backend.ClassOf(err), class, err)
}

func (h *harness) eventually(what string, holds func() bool) {
	done, _ := wait.Retry(h.ctx, backoff.Sequence{First: time.Millisecond, Max: 100 * time.Millisecond}, func() (bool, error) {
		return holds(), nil
	})
	h.require(done, "gave up waiting until %s", what)
}

// async makes a call in the background, and returns a wait for its error.
func (h *harness) async(call func() error) (wait func() error) {
	result := make(chan error, 1)
	h.background.Go(func() { result <- call() })
	return func() error { return <-result }
}

// concurrently makes a call several times at once. A backend may turn some down
// as long as the repeat succeeds, and every call must report the same ID.
func (h *harness) concurrently(call string, do func() (id string, err error)) {
	var ids [4]string
	var waits [len(ids)]func() error
	for i := range ids {
		waits[i] = h.async(func() (err error) { ids[i], err = do(); return err })
	}
	for i, wait := range waits {
		if err := wait(); err != nil {
			h.require(errors.Is(err, backend.ErrRetry) || backend.ClassOf(err) == backend.ErrUnknown, "a concurrent %s failed: %v", call, err)
			h.eventually("a repeat of "+call+" succeeds", func() bool { ids[i], err = do(); return err == nil })
		}
		h.require(ids[i] == ids[0], "concurrent calls of %s gave %q and %q", call, ids[0], ids[i])
	}
}

// lacksError ends the case of an optional interface that the backend lacks.
type lacksError string

func (e lacksError) Error() string { return "the backend is not a " + string(e) }

// need returns the present instance as an optional interface, or ends the case.
func need[T any](h *harness) T {
	feature, ok := backend.As[T](h.b)
	if !ok {
		panic(lacksError(reflect.TypeFor[T]().String()))
	}
	return feature
}
