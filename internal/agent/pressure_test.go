package agent_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/ledger"
)

// troubled is a backend that has two images, and whose machine ran out of memory.
type troubled struct {
	*hollow.Backend
	mu      sync.Mutex
	removed []string
	// served ends the calls of SetVolume, which ignore their contexts.
	served chan struct{}
}

func (b *troubled) FindImage(_ context.Context, spec backend.ImageSpec) (backend.Image, error) {
	if spec.Name == "ambiguous" {
		return backend.Image{}, backend.Errorf(backend.ErrRetry, "the short name is ambiguous").WithReason("ImageInspectError")
	}
	return backend.Image{ID: "id-of-" + spec.Name}, nil
}

func (b *troubled) ListImages(context.Context) ([]backend.StoredImage, error) {
	return []backend.StoredImage{{ID: "id-of-busybox"}, {ID: "id-of-other"}}, nil
}

func (b *troubled) RemoveImage(_ context.Context, id string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.removed = append(b.removed, id)
	return nil
}

func (b *troubled) WatchSystemOOMs(ctx context.Context, killed func(string, int)) error {
	killed("java", 42)
	<-ctx.Done()
	return ctx.Err()
}

func (b *troubled) SetVolume(context.Context, backend.VolumeSpec) error {
	<-b.served
	return nil
}

// restartTroubled returns the backend of the new agent, and a channel of its Node's events.
func (r *rig) restartTroubled(protection ledger.Protection) (*troubled, <-chan string) {
	r.stop()
	b, events := &troubled{Backend: r.backend, served: make(chan struct{})}, make(chan string, 100)
	r.config.Backends[""], r.config.Protection = b, protection
	r.config.NodeEvent = func(kind, reason, message string) { events <- kind + " " + reason + ": " + message }
	r.start()
	return b, events
}

func TestSystemOOMIsAnEventOfTheNode(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		_, events := r.restartTroubled(ledger.Protection{ReportOOMs: true})
		if got := <-events; got != "Warning SystemOOM: System OOM encountered, victim process: java, pid: 42" {
			t.Errorf("got %q", got)
		}
	})
}

func TestImageThatAPodNamesStaysThoughNoContainerHasIt(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		b, _ := r.restartTroubled(ledger.Protection{Policy: eviction.Policy{Images: eviction.ImagePolicy{MaxAge: time.Second}}})
		r.add("web", "")
		// A name that the runtime refuses must not keep every image.
		r.add("odd", "containers: [{name: app, image: ambiguous}]")
		time.Sleep(time.Minute)
		b.mu.Lock()
		defer b.mu.Unlock()
		if !slices.Equal(b.removed, []string{"id-of-other"}) {
			t.Errorf("removed %v", b.removed)
		}
	})
}

func TestAgentExitsThoughACallIgnoresItsContext(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		b, _ := r.restartTroubled(ledger.Protection{})
		defer close(b.served)
		r.add("web", "volumes: [{name: v, emptyDir: {}}]\ncontainers: [{name: app, image: busybox, volumeMounts: [{name: v, mountPath: /v}]}]")
		synctest.Wait()
		began := time.Now()
		r.stop()
		r.stop = func() {}
		if took := time.Since(began); took != 10*time.Second {
			t.Errorf("the exit took %v", took)
		}
	})
}
