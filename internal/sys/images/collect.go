package images

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/keelet/keelet/internal/base/durable"
	"github.com/keelet/keelet/internal/sys/images/layer"
)

// lease keeps the layers of an image that is not yet registered, for as long as its process lives.
type lease struct{ dirLock }

const leaseFile = "lease"

func (s *Store) takeLease(ctx context.Context, layers []digest.Digest) (lease, error) {
	store, err := s.lockStore(ctx)
	if err != nil {
		return lease{}, err
	}
	defer store.release()
	dir, err := os.MkdirTemp(s.path("work"), "lease-")
	if err != nil {
		return lease{}, err
	}
	lock, err := tryLockDir(dir)
	if err != nil {
		return lease{}, err
	}
	var list strings.Builder
	for _, chain := range layers {
		list.WriteString(chain.Encoded() + "\n")
	}
	if err := os.WriteFile(filepath.Join(dir, leaseFile), []byte(list.String()), 0o600); err != nil {
		lease{lock}.end()
		return lease{}, err
	}
	return lease{lock}, nil
}

func (l lease) end() {
	_ = os.RemoveAll(l.dir.Name()) // The next collection tries again.
	l.release()
}

// Collect deletes the layers that no image needs, and what killed processes have left.
// Pulls, loads and removals do so themselves.
func (s *Store) Collect(ctx context.Context) error {
	garbage, err := s.findGarbage(ctx)
	// Deleting takes long, so the store is not locked for it.
	for _, lock := range garbage {
		err = errors.Join(err, os.RemoveAll(lock.dir.Name()))
		lock.release()
	}
	return err
}

// findGarbage returns locked directories of work, all of which must go.
func (s *Store) findGarbage(ctx context.Context) (garbage []dirLock, _ error) {
	// A directory that is not a store must lose nothing.
	if err := s.checkFormat(); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	store, err := s.lockStore(ctx)
	if err != nil {
		return nil, err
	}
	defer store.release()
	s.removeUnfinishedFiles()

	needed := map[string]bool{}
	work, err := os.ReadDir(s.path("work"))
	if errors.Is(err, fs.ErrNotExist) { // It is made last.
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, entry := range work {
		dir := s.path("work", entry.Name())
		lock, err := tryLockDir(dir)
		if err == nil {
			garbage = append(garbage, lock)
			continue
		}
		var list []byte
		if errors.Is(err, errLocked) {
			list, err = os.ReadFile(filepath.Join(dir, leaseFile))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return garbage, err
		}
		for chain := range strings.FieldsSeq(string(list)) {
			needed[chain] = true
		}
	}
	ids, err := s.ids()
	if err != nil {
		return garbage, err
	}
	for _, id := range ids {
		r, err := s.readRecord(id)
		if errors.Is(err, ErrNotFound) { // It is damaged, and may be mounted with any layers.
			if s.unregister(id) != nil {
				return garbage, nil
			}
		} else if err != nil {
			return garbage, err
		}
		for _, chain := range r.Layers {
			needed[chain.Encoded()] = true
		}
	}
	layers, err := os.ReadDir(s.path("layers"))
	if layers = slices.DeleteFunc(layers, func(e fs.DirEntry) bool { return needed[e.Name()] }); err != nil || len(layers) == 0 {
		return garbage, err
	}
	moved, err := s.discard(layers)
	return append(garbage, moved...), err
}

// discard moves layers out of sight, so that none is ever half deleted under its name.
func (s *Store) discard(layers []fs.DirEntry) (moved []dirLock, err error) {
	for _, entry := range layers {
		trash := s.path("work", "trash-"+rand.Text())
		var lock dirLock
		if err = os.Rename(s.path("layers", entry.Name()), trash); err != nil {
			break
		}
		// The process that made the layer may not have let go of it yet. Then it waits for the next time.
		if lock, err = tryLockDir(trash); err == nil {
			moved = append(moved, lock)
		} else if !errors.Is(err, errLocked) {
			break
		}
		err = nil
	}
	if failed := layer.SyncPath(s.path("layers")); failed != nil {
		for _, lock := range moved {
			lock.release()
		}
		return nil, failed
	}
	return moved, err
}

// removeUnfinishedFiles removes the temporary files of writers that were killed.
func (s *Store) removeUnfinishedFiles() {
	// They are small, and the next collection tries again.
	_ = errors.Join(durable.RemoveUnfinished(s.dir, "names.json"), durable.RemoveUnfinished(s.path("images"), ""))
}
