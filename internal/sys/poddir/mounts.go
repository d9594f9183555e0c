package poddir

import (
	"errors"
	"fmt"
	"os"
	"path"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Source is the host's side of a container's mount.
type Source struct {
	Path string
	// ReadOnly is set if the container must not write there, whatever its mount says.
	ReadOnly bool
	// Relabel is set if the files are the pod's own, so that SELinux may label them for it.
	Relabel bool
}

// PrepareMount returns the source of a container's mount i, whose volume has been set up.
// For a subPath it makes a bind mount.
func (t *Tree) PrepareMount(spec backend.ContainerSpec, i int) (Source, error) {
	m := spec.Container.VolumeMounts[i]
	v := spec.Volumes[m.Name]
	source, err := t.volumeSource(spec.Key.Pod.UID, v)
	source.Relabel = source.Relabel || spec.External[m.Name].Relabel
	if err != nil || m.SubPath == "" {
		return source, err
	}
	if err := volume.CheckSubPathExists(spec, m, source.Path); err != nil {
		return Source{}, err
	}
	if _, external := spec.External[m.Name]; v.HostPath != nil && !external && !exists(source.Path) { // A runtime would make it too, without a subPath.
		if err := os.MkdirAll(source.Path, 0o755); err != nil {
			return Source{}, err
		}
	}
	source.Path, err = t.mountSubPath(spec, i, source.Path)
	return source, err
}

func (t *Tree) volumeSource(uid types.UID, v *v1.Volume) (Source, error) {
	if !Supports(v) {
		return Source{}, Unsupported("volume", v)
	}
	if v.HostPath != nil {
		return Source{Path: v.HostPath.Path, Relabel: exists(t.readyMarker(uid, pluginLocal, v.Name))}, nil
	}
	dir := t.path(uid, volumesDir, pluginOf(v), v.Name)
	if !exists(dir) { // A runtime would make an empty one.
		return Source{}, errors.New("the volume has not been set up")
	}
	return Source{Path: dir, ReadOnly: holdsFiles(v), Relabel: true}, nil
}

// Mount is a path on the host, and where a container sees it.
type Mount struct{ HostPath, ContainerPath string }

// MakeNestedMountPoints makes room for each mount that lies directly within a
// volume that is read-only only because the agent writes its files. The mounts
// begin with one for each of the container's volumeMounts, in their order.
func MakeNestedMountPoints(spec backend.ContainerSpec, mounts []Mount) error {
	byPath := make(map[string]int, len(mounts))
	for i, m := range mounts {
		byPath[path.Clean(m.ContainerPath)] = i
	}
	volumeMounts := spec.Container.VolumeMounts
	for _, inner := range mounts {
		nearest, name := enclosingMount(byPath, path.Clean(inner.ContainerPath))
		if name == "" || nearest >= len(volumeMounts) || !holdsFiles(spec.Volumes[volumeMounts[nearest].Name]) {
			continue
		}
		source, err := os.Stat(inner.HostPath)
		if err := volume.MakeMountPoint(mounts[nearest].HostPath, name, err != nil || source.IsDir()); err != nil {
			return fmt.Errorf("making the mount point %s: %w", inner.ContainerPath, err)
		}
	}
	return nil
}

// enclosingMount returns the nearest mount above an absolute path, and the rest of
// the path, which is empty if there is none.
func enclosingMount(byPath map[string]int, inner string) (index int, rest string) {
	for outer := path.Dir(inner); outer != "/"; outer = path.Dir(outer) {
		if i, ok := byPath[outer]; ok {
			return i, inner[len(outer)+1:]
		}
	}
	return 0, ""
}
