package images

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"
)

// LayerState is how far a layer has come.
type LayerState int

const (
	// LayerWaiting has not had its turn.
	LayerWaiting LayerState = iota
	// LayerShared is being fetched by another pull.
	LayerShared
	// LayerFetching is being downloaded and unpacked, which is one step.
	LayerFetching
	// LayerSyncing is verified, and being written to disk.
	LayerSyncing
	// LayerDone was stored by this pull.
	LayerDone
	// LayerPresent did not have to be fetched.
	LayerPresent
)

// LayerProgress is one layer's part of a [Progress].
type LayerProgress struct {
	// ID is the start of its digest.
	ID    string
	State LayerState
	// Done and Total are bytes as the registry sends them.
	Done, Total int64
}

// Progress is the state of a pull. It is the receiver's to keep.
type Progress struct {
	// Layers has the lowest first.
	Layers []LayerProgress
}

// reportInterval is the least time between two reports in which only bytes differ.
const reportInterval = 100 * time.Millisecond

// tracker gathers the layers' progress, and reports it one call at a time.
type tracker struct {
	report func(Progress)

	mu       sync.Mutex
	layers   []LayerProgress
	reported time.Time
}

func newTracker(p plan, report func(Progress)) *tracker {
	t := &tracker{report: report}
	for i, blob := range p.layers {
		t.layers = append(t.layers, LayerProgress{ID: cmp.Or(blob.Digest, p.config.RootFS.DiffIDs[i]).Encoded()[:12], Total: blob.Size})
	}
	return t
}

func (t *tracker) name(i int) string { return t.layers[i].ID }

func (t *tracker) setState(i int, state LayerState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if layer := &t.layers[i]; layer.State != state {
		if layer.State = state; state == LayerPresent {
			layer.Done = layer.Total
		}
		t.send()
	}
}

func (t *tracker) send() {
	if t.reported = time.Now(); t.report != nil {
		t.report(Progress{Layers: slices.Clone(t.layers)})
	}
}

// count returns a reader that notes a layer's bytes, and ends with the context.
func (t *tracker) count(ctx context.Context, i int, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		n, err := r.Read(p)
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.layers[i].Done += int64(n); time.Since(t.reported) >= reportInterval {
			t.send()
		}
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
