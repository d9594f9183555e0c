// Package hollow is a backend that runs nothing: its pods exist only in memory. It serves
// scale tests, and tests of programs that embed a node.
//
// It has no goroutine, file or socket, and keeps time only with package time, so it works
// under testing/synctest. By default a container runs until it is stopped, an init container
// exits with 0 at once, and every probe passes. Annotations under hollow.keelet.io/ change
// that, as they do for the command `keelet hollow`.
package hollow

import (
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

// Options configures a [Backend]. The zero value works.
type Options struct {
	// StartLatency is how long a sandbox takes to start.
	StartLatency time.Duration
}

// Backend is an in-memory [backend.Backend]. It is also a [backend.Admitter],
// [backend.Commander], [backend.Execer], [backend.Imager], [backend.Logger],
// [backend.Prober] and [backend.Watcher].
type Backend struct{ contract }

// contract leaves out the methods with which keelet's own tests inject faults.
type contract interface {
	backend.Backend
	backend.Admitter
	backend.Commander
	backend.Execer
	backend.Imager
	backend.Logger
	backend.Prober
	backend.Watcher
}

// New returns a backend with no pods. It gives them addresses in 10.0.0.0/8.
func New(opts Options) *Backend {
	return &Backend{hollow.New(hollow.Options{StartLatency: opts.StartLatency})}
}
