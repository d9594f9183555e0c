package server

import (
	"log/slog"
	"os"
	"slices"
	"sync"
)

// reloading is a value made from files. It is made again when it is used after
// one of them has changed; if that fails, the last good value stays.
type reloading[T any] struct {
	paths []string
	load  func() (T, error)
	log   *slog.Logger

	mu    sync.Mutex
	seen  []os.FileInfo
	value T
}

func newReloading[T any](log *slog.Logger, load func() (T, error), paths ...string) (*reloading[T], error) {
	r := &reloading[T]{paths: paths, load: load, log: log}
	r.seen = r.stat()
	var err error
	r.value, err = load()
	return r, err
}

func (r *reloading[T]) get() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := r.stat(); !slices.EqualFunc(now, r.seen, unchanged) {
		r.seen = now
		if value, err := r.load(); err == nil {
			r.value = value
		} else {
			r.log.Warn("cannot use changed TLS files; keeping their earlier content", "files", r.paths, "error", err)
		}
	}
	return r.value
}

// freeze keeps the value as it is. It must come before any use.
func (r *reloading[T]) freeze() { r.paths, r.seen = nil, nil }

// stat gives nil for a file that is missing.
func (r *reloading[T]) stat() []os.FileInfo {
	infos := make([]os.FileInfo, len(r.paths))
	for i, path := range r.paths {
		infos[i], _ = os.Stat(path)
	}
	return infos
}

func unchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
