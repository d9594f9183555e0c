package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"
)

// A hold is a pair of links: one in the store to the caller's directory, and one there
// whose text is the image's ID. So it ends with the directory, and needs no process. Neither
// is synced, since a loss of power ends the mount too.

func (s *Store) holdLink(dir string) string { return s.path("holds", digest.FromString(dir).Encoded()) }

func imageLink(dir string) string { return filepath.Join(dir, "image") }

// hold keeps an image from being removed, and returns its record.
func (s *Store) hold(id digest.Digest, dir string) (record, error) {
	lock, err := lockDir(s.path("holds"), unix.LOCK_SH)
	if err != nil {
		return record{}, err
	}
	defer lock.release()
	r, err := s.readRecord(id)
	if err != nil {
		return record{}, err
	}
	if err := os.Symlink(id.String(), imageLink(dir)); errors.Is(err, fs.ErrExist) {
		return record{}, fmt.Errorf("an image is already mounted in %s", dir)
	} else if err != nil {
		return record{}, err
	}
	if err := os.Symlink(dir, s.holdLink(dir)); err != nil && !errors.Is(err, fs.ErrExist) {
		return record{}, errors.Join(err, s.release(dir))
	}
	return r, nil
}

func (s *Store) release(dir string) error {
	for _, link := range []string{s.holdLink(dir), imageLink(dir)} {
		if err := os.Remove(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// holds returns, for each image that is held, one directory that holds it. Only a caller
// that has locked the holds may prune those that have ended.
func (s *Store) holds(prune bool) (map[digest.Digest]string, error) {
	entries, err := os.ReadDir(s.path("holds"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	held := map[digest.Digest]string{}
	for _, entry := range entries {
		link := s.path("holds", entry.Name())
		var id string
		dir, err := os.Readlink(link)
		if err == nil {
			id, err = os.Readlink(imageLink(dir))
		}
		switch {
		case err == nil:
			held[digest.Digest(id)] = dir
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.EINVAL):
			return nil, err
		case prune:
			_ = os.Remove(link) // It counts for nothing either way.
		}
	}
	return held, nil
}

// InUse returns the IDs of the images that any process has mounted.
func (s *Store) InUse() (map[string]bool, error) {
	held, err := s.holds(false)
	ids := make(map[string]bool, len(held))
	for id := range held {
		ids[id.String()] = true
	}
	return ids, err
}
