package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
)

// Writer keeps the files of devices, CPUs and memory current.
type Writer struct {
	files  Files
	placer *placement.Placer
	read   func() State
	log    *slog.Logger
	// due holds a token while the files may be out of date.
	due chan struct{}

	// mu is held from the reading of a state until it is written, so that no older one can follow.
	mu sync.Mutex
	// written has the content of each file that this process has written or removed.
	written map[string][]byte
}

// State is what the files are made from.
type State struct {
	Holders []ledger.Holder
	// Healthy has the device plugins' resources.
	Healthy map[v1.ResourceName][]string
}

// NewWriter returns a Writer of the state that read gives.
func NewWriter(files Files, placer *placement.Placer, read func() State, log *slog.Logger) *Writer {
	return &Writer{files: files, placer: placer, read: read, log: log, due: make(chan struct{}, 1), written: map[string][]byte{}}
}

// Changed has the files written soon. It does not block.
func (w *Writer) Changed() {
	select {
	case w.due <- struct{}{}:
	default:
	}
}

// Run writes the files after each change, until the context ends.
func (w *Writer) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.due:
		}
		warned := false
		_, _ = wait.Retry(ctx, backoff.Sequence{First: time.Second, Max: time.Minute}, func() (done bool, err error) { // It ends with the context.
			if err = w.Flush(ctx); err != nil && !warned && ctx.Err() == nil {
				w.log.Warn("Cannot write a checkpoint of devices, CPUs or memory; retrying", "error", err)
				warned = true
			}
			return err == nil, err
		})
	}
}

// Flush returns once the files have the state as it is now.
func (w *Writer) Flush(ctx context.Context) error {
	_, err := wait.OrAbandon(ctx, func() (struct{}, error) { return struct{}{}, w.flush() })
	return err
}

// flush removes the file of a manager that is off. A kubelet needs none, and would exit on one if its policy is changed.
func (w *Writer) flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	state, policy := w.read(), w.placer.Policy()
	var cpus, memory []byte
	if policy.StaticCPUs {
		cpus = encodeCPUs(w.placer, state.Holders)
	}
	if policy.StaticMemory {
		memory = encodeMemory(w.placer, state.Holders)
	}
	return errors.Join(w.update(w.files.devices(), encodeDevices(state.Holders, state.Healthy)), w.update(w.files.cpus(), cpus), w.update(w.files.memory(), memory))
}

func (w *Writer) update(path string, text []byte) (err error) {
	old, known := w.written[path]
	if !known && text != nil {
		// On a disk that is full or read-only, a file that is right already must hold up no restart.
		old, err = os.ReadFile(path)
		known = err == nil
	}
	if known && bytes.Equal(old, text) {
		return nil
	}
	delete(w.written, path)
	if text != nil {
		err = write(path, text)
	} else if err = os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err == nil {
		w.written[path] = text
	}
	return err
}
