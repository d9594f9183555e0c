package poddir

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

// setHostPath checks a hostPath. If it stands for a writable local PersistentVolume, it
// also applies the pod's fsGroup, once, and records the path in the ready marker.
func (t *Tree) setHostPath(ctx context.Context, spec backend.VolumeSpec) error {
	source := spec.Volume.HostPath
	if err := volume.PrepareHostPath(source); err != nil {
		return err
	}
	if !spec.Local {
		return nil
	}
	info, err := os.Stat(source.Path)
	if err != nil {
		return err
	}
	marker := t.readyMarker(spec.Pod.UID, pluginLocal, spec.Volume.Name)
	if !info.IsDir() || exists(marker) {
		return nil
	}
	if err := t.applyFSGroup(ctx, spec); err != nil {
		return fmt.Errorf("applying fsGroup: %w", err)
	}
	if err := ensureFile(marker, 0o644); err != nil {
		return err
	}
	return os.WriteFile(marker, []byte(source.Path), 0o644)
}

func (t *Tree) applyFSGroup(ctx context.Context, spec backend.VolumeSpec) error {
	group, path := fsGroupOf(spec.Pod), spec.Volume.HostPath.Path
	if group == nil || t.localInUse(spec) {
		return nil
	}
	policy := ptr.Deref(spec.Pod.Spec.SecurityContext.FSGroupChangePolicy, v1.FSGroupChangeAlways)
	if policy == v1.FSGroupChangeOnRootMismatch && volume.HasGroup(path, *group) {
		return nil
	}
	err := volume.GiveToGroup(ctx, path, *group)
	if errors.Is(err, volume.ErrIncomplete) {
		// As under the kubelet, a read-only file system or an immutable file stops no pod.
		t.config.Log.Warn("fsGroup was not fully applied", "pod", backend.RefOf(spec.Pod), "volume", spec.Volume.Name, "error", err)
		return nil
	}
	return err
}

// localInUse reports whether another pod has a local volume. New modes and owners would then reach a running program.
func (t *Tree) localInUse(spec backend.VolumeSpec) bool {
	uids, _ := t.Pods() // What cannot be read marks nothing.
	for _, uid := range uids {
		for _, marked := range t.LocalVolumes(uid) {
			if marked == spec.Volume.HostPath.Path {
				return true
			}
		}
	}
	return false
}

// LocalVolumes yields the name and the path of each writable local volume of a pod.
func (t *Tree) LocalVolumes(pod types.UID) iter.Seq2[string, string] {
	return func(yield func(name, path string) bool) {
		names, _ := subdirectories(t.path(pod, pluginsDir, pluginLocal)) // What cannot be read marks nothing.
		for _, name := range names {
			if path, err := os.ReadFile(t.readyMarker(pod, pluginLocal, name)); err == nil && !yield(name, string(path)) {
				return
			}
		}
	}
}
