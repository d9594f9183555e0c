package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/images/layer"
)

// Remove removes an image with all its names, and the layers that no other needs. Given one
// of several tags, it removes only that tag. It fails with [ErrInUse] while the image is mounted.
func (s *Store) Remove(ctx context.Context, nameOrID string) error {
	if _, err := s.Find(nameOrID); err != nil {
		return err
	}
	if err := canWrite(); err != nil {
		return err
	}
	if err := s.checkFormat(); err != nil {
		return err
	}
	if err := s.forget(ctx, nameOrID); err != nil {
		return err
	}
	return s.Collect(ctx)
}

func (s *Store) forget(ctx context.Context, nameOrID string) error {
	lock, err := s.lockStore(ctx)
	if err != nil {
		return err
	}
	defer lock.release()
	all, err := s.readNames()
	if err != nil {
		return err
	}
	id, name, err := all.resolve(nameOrID)
	if err != nil {
		return err
	}
	if tags := all.describe(id, record{}).Tags; len(tags) > 1 && slices.Contains(tags, name) {
		delete(all, name)
		return writeJSON(s.path("names.json"), all)
	}
	if err := s.unregister(id); errors.Is(err, fs.ErrNotExist) {
		return notFound(nameOrID)
	} else if err != nil {
		return err
	}
	// The image must not come back after a loss of power, once its layers have gone.
	return layer.SyncPath(s.path("images"))
}

// unregister makes an image cease to exist, unless it is held.
func (s *Store) unregister(id digest.Digest) error {
	lock, err := lockDir(s.path("holds"), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.release()
	held, err := s.holds(true)
	if err != nil {
		return err
	}
	if dir, ok := held[id]; ok {
		return fmt.Errorf("%w: it is mounted in %s", ErrInUse, dir)
	}
	return os.Remove(s.path("images", id.Encoded()))
}
