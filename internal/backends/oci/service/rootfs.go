//go:build linux

package service

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/sys/images"
	"github.com/keelet/keelet/internal/sys/volume"
)

// imagesDir, in a container's directory on disk, has a directory for each image that is mounted:
// rootDir for its own, and a number for that of a volume.
const (
	imagesDir = "images"
	rootDir   = "root"
)

func (s *Service) mountImage(box *sandbox, c *container, name, id string, writable bool) (string, error) {
	dir := filepath.Join(c.dirs.disk, imagesDir, name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return s.config.Images.Mount(id, dir, images.MountOptions{Writable: writable, UIDMap: box.Shared.UIDs, GIDMap: box.Shared.GIDs})
}

func (s *Service) mountRoot(box *sandbox, c *container, id string) (string, error) {
	rootfs, err := s.mountImage(box, c, rootDir, id, true)
	if err != nil || box.Shared.UIDs == nil {
		return rootfs, err
	}
	// The pod's own root cannot get through the directories on disk.
	reachable := filepath.Join(c.dirs.memory, "rootfs")
	return reachable, bindDir(rootfs, reachable)
}

// bindDir mounts a directory at a new path, where no later mount inside it shows.
func bindDir(dir, target string) error {
	if err := os.Mkdir(target, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(dir, target, "", unix.MS_BIND, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	return os.NewSyscallError("mount", unix.Mount("", target, "", unix.MS_PRIVATE, ""))
}

// pinDeclaredVolume returns the source for a volume that an image declares. That is the image's own
// directory, which is thereby writable under a read-only root and needs no copy.
//
// The source must be outside the root. A runtime follows its path after it has mounted the pod's
// volumes there, and a link in one of those would lead it to any directory of the host.
func pinDeclaredVolume(c *container, rootfs, path string, number int) (string, error) {
	dir, err := securejoin.SecureJoin(rootfs, path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	pinned := filepath.Join(c.dirs.memory, fmt.Sprint("volume", number))
	return pinned, bindDir(dir, pinned)
}

// mountImageVolumes gives each mount of an image its host path.
func (s *Service) mountImageVolumes(box *sandbox, c *container, mounts []*runtimeapi.Mount) error {
	for i, m := range mounts {
		if m.Image == nil {
			continue
		}
		image, err := s.config.Images.Find(m.Image.Image)
		if err != nil {
			return fmt.Errorf("the image volume at %s: %w", m.ContainerPath, err)
		}
		top, err := s.mountImage(box, c, strconv.Itoa(i), image.ID, false)
		if err != nil {
			return err
		}
		if m.HostPath, err = securejoin.SecureJoin(top, m.ImageSubPath); err == nil {
			_, err = os.Lstat(m.HostPath)
		}
		if err != nil {
			return fmt.Errorf("failed to ensure image subpath %q: %w", m.ImageSubPath, errors.Unwrap(err))
		}
		// The image's own mount has mapped its IDs.
		m.UidMappings, m.GidMappings = nil, nil
	}
	return nil
}

func (s *Service) removeContainerFiles(d dirs) error {
	// This directory may hold a second mount of the root.
	if err := volume.UnmountAndRemove(d.memory); err != nil {
		return err
	}
	mounted, _ := os.ReadDir(filepath.Join(d.disk, imagesDir)) // One that was half made may have none.
	for _, entry := range mounted {
		if err := s.config.Images.Unmount(filepath.Join(d.disk, imagesDir, entry.Name())); err != nil {
			return err
		}
	}
	return d.remove()
}

// LayerDir returns the directory of a container's writable layer.
func (s *Service) LayerDir(id string) string {
	return images.UpperDir(filepath.Join(s.dirsOf(containersDir, id).disk, imagesDir, rootDir))
}
