package poddir

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/sys/volume"
)

// Config configures a [Tree].
type Config struct {
	// RootDir is an absolute path. It is made when it is first needed.
	RootDir string
	Mounter Mounter
	// ShareRoot makes RootDir a shared mount before anything is mounted below it, so
	// that mounts propagate to and from containers.
	ShareRoot bool
	// MemoryLimit returns how many bytes of memory a pod can use at most. No volume in
	// memory is made larger.
	MemoryLimit func(*v1.Pod) int64
	// IDsPerPod is the size of a pod's own user namespace, a multiple of [IDUnit].
	IDsPerPod uint32
	// SubUIDFile is the path of /etc/subuid.
	SubUIDFile string
	Log        *slog.Logger
}

// Mounter makes mounts, as the functions of package volume do.
type Mounter interface {
	MountMemory(dir string, size int64) error
	MountUnswappable(dir string, size int64) error
	MountHugePages(dir string, pageSize int64) error
	BindSubPath(dir, sub, target string) error
	Share(dir string) error
}

// Kernel is the [Mounter] that makes real mounts, which takes Linux and root.
type Kernel struct{}

// MountMemory calls [volume.MountMemory].
func (Kernel) MountMemory(dir string, size int64) error { return volume.MountMemory(dir, size) }

// MountUnswappable calls [volume.MountUnswappable].
func (Kernel) MountUnswappable(dir string, size int64) error {
	return volume.MountUnswappable(dir, size)
}

// MountHugePages calls [volume.MountHugePages].
func (Kernel) MountHugePages(dir string, pageSize int64) error {
	return volume.MountHugePages(dir, pageSize)
}

// BindSubPath calls [volume.BindSubPath].
func (Kernel) BindSubPath(dir, sub, target string) error { return volume.BindSubPath(dir, sub, target) }

// Share calls [volume.Share].
func (Kernel) Share(dir string) error { return volume.Share(dir) }

// Tree is the directories of all pods.
type Tree struct {
	config Config
	shared sync.Once
	// userRanges is held while a pod's user IDs are chosen.
	userRanges sync.Mutex
}

// New returns a Tree, and changes nothing on disk.
func New(config Config) *Tree { return &Tree{config: config} }

// Create makes a pod's directory, if it has none.
func (t *Tree) Create(uid types.UID) error {
	t.shareRoot()
	return os.MkdirAll(t.Dir(uid), 0o750)
}

func (t *Tree) shareRoot() {
	if !t.config.ShareRoot {
		return
	}
	t.shared.Do(func() {
		root := t.config.RootDir
		if err := errors.Join(os.MkdirAll(root, 0o750), t.config.Mounter.Share(root)); err != nil {
			t.config.Log.Warn("mounts below the root directory will not propagate to containers", "error", err)
		}
	})
}

// Release unmounts and removes a pod's volumes, and its hosts file, which the pod may have
// filled. The termination messages stay, and so do the volumes of drivers. No process of
// the pod may be left.
func (t *Tree) Release(uid types.UID) error {
	// The ready markers go first, so that a half-removed volume never counts as set up.
	paths := []string{pluginsDir, subPathsDir, hostsFile}
	plugins, err := t.ownPlugins(uid)
	if err != nil {
		return err
	}
	for _, plugin := range plugins {
		paths = append(paths, filepath.Join(volumesDir, plugin))
	}
	for _, path := range paths {
		if err := volume.UnmountAndRemove(t.path(uid, path)); err != nil {
			return err
		}
	}
	_ = os.Remove(t.path(uid, volumesDir)) // It stays if a driver has used it.
	return nil
}

// ownPlugins returns the kinds of volume in a pod's directory that no driver has mounted.
func (t *Tree) ownPlugins(uid types.UID) ([]string, error) {
	plugins, err := subdirectories(t.path(uid, volumesDir))
	return slices.DeleteFunc(plugins, hasDriver), err
}

// Remove removes a pod's whole directory. Call [Tree.Release] first. It fails while anything
// is left of a driver's volume, since that may be data, or what the driver needs to undo its work.
func (t *Tree) Remove(uid types.UID) error {
	for _, parent := range []string{volumesDir, devicesDir} {
		plugins, err := subdirectories(t.path(uid, parent))
		if err != nil {
			return err
		}
		for _, plugin := range plugins {
			if !hasDriver(plugin) {
				continue
			}
			if err := os.Remove(t.path(uid, parent, plugin)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("a volume has not been taken down by its driver: %w", err)
			}
		}
	}
	return volume.UnmountAndRemove(t.Dir(uid))
}
