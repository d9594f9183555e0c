package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// MountOptions says how to mount an image.
type MountOptions struct {
	// Writable adds a layer that takes the changes. It does not survive a loss of power.
	Writable bool
	// UIDMap and GIDMap are those of a pod's own user namespace, in which the image's files
	// then have their usual owners. They need root.
	UIDMap, GIDMap []specs.LinuxIDMapping
}

// UpperDir returns the writable layer of the mount in dir.
func UpperDir(dir string) string { return filepath.Join(dir, "upper") }

// RootDir returns the mount point that [Store.Mount] makes in dir.
func RootDir(dir string) string { return filepath.Join(dir, "rootfs") }

func workDir(dir string) string { return filepath.Join(dir, "work") }

// mappedDir is where the layers appear with other owners, until the overlay has them.
func mappedDir(dir string) string { return filepath.Join(dir, "mapped") }

// Mount mounts an image, given by its ID, and returns the mount point. In dir, which it makes
// if need be, it takes the names rootfs, upper, work, mapped and image. The image cannot be
// removed until [Store.Unmount], or until dir has gone. Every process that uses the store must
// see dir at the same path.
func (s *Store) Mount(id, dir string, opts MountOptions) (rootfs string, err error) {
	if !isID(id) {
		return "", fmt.Errorf("%w: %q is not an image's ID", ErrInvalidName, id)
	}
	if (len(opts.UIDMap) == 0) != (len(opts.GIDMap) == 0) {
		return "", errors.New("a user namespace needs maps of both users and groups")
	}
	if len(opts.UIDMap) > 0 && s.inUserNS {
		return "", errors.New("a pod with its own user namespace needs root")
	}
	if err := s.checkFormat(); errors.Is(err, fs.ErrNotExist) {
		return "", notFound(id)
	} else if err != nil {
		return "", err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	r, err := s.hold(digest.Digest(id), dir)
	if err != nil {
		return "", err
	}
	var layers []string
	for _, chain := range slices.Backward(r.Layers) {
		layers = append(layers, filepath.Join(chain.Encoded(), "fs"))
	}
	if err := s.mountOverlay(dir, layers, opts); err != nil {
		return "", errors.Join(fmt.Errorf("mounting the image: %w", err), s.Unmount(dir))
	}
	return RootDir(dir), nil
}

// Unmount undoes as much of a [Store.Mount] as is left, and deletes the writable layer.
func (s *Store) Unmount(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	for _, point := range []string{RootDir(dir), mappedDir(dir)} {
		if err := detach(point); err != nil {
			return err
		}
		// This fails, and so protects the layers, if anything is still mounted there.
		if err := os.Remove(point); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.Join(s.release(dir), os.RemoveAll(workDir(dir)), os.RemoveAll(UpperDir(dir)))
}
