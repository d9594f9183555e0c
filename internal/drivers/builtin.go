package drivers

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
	mountutils "k8s.io/mount-utils"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/volumes"
)

// forceAfter is how long an unmount waits for a server that does not answer.
const forceAfter = time.Minute

// builtIn has what the drivers in this package share. Their calls have no timeout: one that hangs
// in the kernel cannot be withdrawn, so it stays its volume's only call until it ends.
type builtIn struct {
	*Host
	plugin volumes.Plugin
}

// mountOnce makes a directory and mounts something there, unless something is.
func (h *Host) mountOnce(dir string, mount func() error) error {
	if mounted, err := h.IsMountPoint(dir); mounted || err != nil {
		return err
	}
	if err := makeDir(dir); err != nil {
		return err
	}
	return mount()
}

// unmount removes every mount from a path.
func (h *Host) unmount(path string) error {
	for {
		if mounted, err := h.IsMountPoint(path); !mounted || err != nil {
			return err
		}
		forcer, ok := h.mounter().Interface.(mountutils.MounterForceUnmounter)
		if !ok {
			return errors.ErrUnsupported
		}
		if err := forcer.UnmountWithForce(path, forceAfter); err != nil {
			return err
		}
	}
}

func (h *Host) unmountAndRemove(dir string) error {
	if err := h.unmount(dir); err != nil {
		return err
	}
	return removeEmpty(dir)
}

func flagsOf(o volumes.Options) []string {
	if o.ReadOnly {
		return append(slices.Clone(o.Flags), "ro")
	}
	return o.Flags
}

// bind publishes a directory.
func (b builtIn) bind(source string, a volumes.Publish) error {
	// A label belongs to the file system, and was given when that was mounted.
	a.Flags = volumes.MountOptions(a.Spec)
	target := b.target(a.Pod, a.Volume)
	return b.mountOnce(target, func() error {
		err := b.mounter().MountSensitiveWithoutSystemd(source, target, "", append(flagsOf(a.Options), "bind"), nil)
		if err != nil {
			// The options are applied in a second step. Without them the mount must not count as made.
			return errors.Join(err, b.unmount(target))
		}
		return nil
	})
}

// formatAndMount formats a device only if it is blank.
func (b builtIn) formatAndMount(device, dir, fsType string, o volumes.Options) error {
	return b.mountOnce(dir, func() error { return b.mounter().FormatAndMount(device, dir, fsType, flagsOf(o)) })
}

func (b builtIn) measure(_ context.Context, a volumes.Measure) (backend.FilesystemStats, error) {
	if a.Block {
		return measureDevice(b.deviceLink(a.Pod, a.Volume))
	}
	var s unix.Statfs_t
	if err := unix.Statfs(b.target(a.Pod, a.Volume), &s); err != nil {
		return backend.FilesystemStats{}, err
	}
	size := uint64(s.Bsize)
	return backend.FilesystemStats{
		Time: time.Now(), Capacity: s.Blocks * size, Used: (s.Blocks - s.Bfree) * size, Available: s.Bavail * size,
		Inodes: s.Files, InodesUsed: s.Files - s.Ffree, InodesFree: s.Ffree,
	}, nil
}

func measureDevice(path string) (backend.FilesystemStats, error) {
	device, err := os.Open(path)
	if err != nil {
		return backend.FilesystemStats{}, err
	}
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	return backend.FilesystemStats{Time: time.Now(), Capacity: uint64(size)}, err
}

// named returns a volume that its PersistentVolume's name identifies.
func (b builtIn) named(pod types.UID, name string, block bool) volumes.Mount {
	return volumes.Mount{Pod: pod, Volume: volumes.Volume{ID: volumes.ID{Plugin: b.plugin, Handle: name}.ForPod(pod), Name: name, Block: block}}
}

// scanNamed adds the publications of such volumes.
func (b builtIn) scanNamed(found *volumes.Found) error {
	entries, err := b.podEntries("volumes", b.plugin)
	for _, e := range entries {
		found.Mounts = append(found.Mounts, b.named(e.pod, e.name, false))
	}
	return err
}

func (builtIn) stage(context.Context, volumes.Stage, map[string]string) error {
	return errors.ErrUnsupported
}
func (builtIn) unstage(context.Context, volumes.Unstage) error { return errors.ErrUnsupported }
func (builtIn) expand(context.Context, volumes.Expand, map[string]string) error {
	return errors.ErrUnsupported
}
