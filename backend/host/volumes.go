package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

// holdsFiles reports whether a volume's content comes through SetVolume.
func holdsFiles(v *v1.Volume) bool {
	return v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil || v.Projected != nil
}

func (p *pod) volumeDir(name string) string { return filepath.Join(p.dir, volumesDir, name) }

// SetVolume implements [backend.Backend]. Secrets are written to a tmpfs if the
// agent's user has one, in a directory that only that user can enter.
func (b *Backend) SetVolume(_ context.Context, spec backend.VolumeSpec) error {
	v := spec.Volume
	if err := checkName("volume name", v.Name); err != nil {
		return err
	}
	if v.HostPath != nil {
		return retryable(volume.PrepareHostPath(v.HostPath))
	}
	if v.EmptyDir == nil && !holdsFiles(v) {
		return backend.Errorf(backend.ErrUnsupported, "volume %s: %s", v.Name, supportedVolumes)
	}
	p, err := b.lockOrMakePod(backend.RefOf(spec.Pod))
	if err != nil {
		return err
	}
	defer p.files.Unlock()
	dir := p.volumeDir(v.Name)
	if holdsSecrets(v) {
		if dir, err = b.placeInMemory(p, v.Name); err != nil {
			return retryable(err)
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return retryable(err)
	}
	if v.EmptyDir != nil {
		return nil
	}
	return retryable(volume.WriteFiles(dir, spec.Files, nil))
}

// linkMounts makes each of a container's mounts appear under its root.
func linkMounts(c *container, spec backend.ContainerSpec) error {
	for i, mount := range spec.Container.VolumeMounts {
		if err := linkMount(c, spec, i); err != nil {
			return fmt.Errorf("mounting volume %s at %s: %w", mount.Name, mount.MountPath, err)
		}
	}
	return nil
}

func linkMount(c *container, spec backend.ContainerSpec, index int) (err error) {
	mount := spec.Container.VolumeMounts[index]
	v := spec.Volumes[mount.Name]
	source, target := c.pod.volumeDir(v.Name), under(c.path(rootDir), mount.MountPath)
	if v.HostPath != nil {
		source = v.HostPath.Path
	} else if _, err := os.Stat(source); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if mount.SubPath == "" {
		return os.Symlink(source, target)
	}
	if err := volume.CheckSubPathExists(spec, mount, source); err != nil {
		return err
	}
	switch {
	case !holdsFiles(v):
		source, err = volume.SubPath(source, mount.SubPath)
	case isLink(source):
		// The snapshot of a volume in memory stays in memory.
		kept := filepath.Join(c.snapshotsDir(), strconv.Itoa(index))
		if err = os.MkdirAll(c.snapshotsDir(), privateDir); err == nil {
			source, err = kept, volume.Snapshot(source, mount.SubPath, kept)
		}
	default:
		return volume.Snapshot(source, mount.SubPath, target)
	}
	if err != nil {
		return err
	}
	return os.Symlink(source, target)
}

// ReadVolumeFile implements [backend.VolumeReader].
func (b *Backend) ReadVolumeFile(_ context.Context, ref backend.PodRef, name, path string, limit int64) ([]byte, error) {
	if err := errors.Join(checkName("pod UID", string(ref.UID)), checkName("volume name", name)); err != nil {
		return nil, err
	}
	return volume.ReadFile(filepath.Join(b.podsDir(), string(ref.UID), volumesDir, name), path, limit)
}
