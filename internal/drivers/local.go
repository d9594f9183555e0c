package drivers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/types"
	mountutils "k8s.io/mount-utils"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/core/volumes"
)

// localDriver serves a local PersistentVolume, which is a directory or a device.
type localDriver struct{ builtIn }

// stagingPath is where a device with a file system is mounted.
func (d localDriver) stagingPath(v volumes.Volume) string {
	return d.pluginDir(volumes.Local, "mounts", v.Name)
}

// mapDir has the pods of a block volume. Unlike the kubelet's other paths, it has the plugin's name escaped.
func (d localDriver) mapDir(name string) string {
	return filepath.Join(d.root, "plugins", escape(volumes.Local), "volumeDevices", name)
}

func (d localDriver) deviceMap(pod types.UID, v volumes.Volume) deviceMap {
	return deviceMap{d.Host, filepath.Join(d.mapDir(v.Name), string(pod)), d.deviceLink(pod, v)}
}

func (d localDriver) stage(_ context.Context, a volumes.Stage, _ map[string]string) error {
	local := a.Spec.Spec.Local
	if a.Block {
		return nil
	}
	if !isDevice(local.Path) {
		return checkDirectory(local.Path)
	}
	return d.formatAndMount(local.Path, d.stagingPath(a.Volume), ptr.Deref(local.FSType, "ext4"), a.Options)
}

func (d localDriver) unstage(_ context.Context, a volumes.Unstage) error {
	if a.Block {
		return removeEmpty(d.mapDir(a.Name))
	}
	return d.unmountAndRemove(d.stagingPath(a.Volume))
}

func (d localDriver) publish(ctx context.Context, a volumes.Publish, _ map[string]string) error {
	path := a.Spec.Spec.Local.Path
	if a.Block {
		return d.deviceMap(a.Pod, a.Volume).create(ctx, path)
	}
	if a.FromMount {
		return d.bind(d.stagingPath(a.Volume), a)
	}
	if err := checkDirectory(path); err != nil {
		return err
	}
	return d.bind(path, a)
}

func checkDirectory(path string) error {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return errors.Join(fmt.Errorf("the local volume %s is neither a directory nor a block device", path), err)
	}
	return nil
}

func (d localDriver) unpublish(ctx context.Context, a volumes.Unpublish) error {
	if !a.Block {
		return d.unmountAndRemove(d.target(a.Pod, a.Volume))
	}
	return d.deviceMap(a.Pod, a.Volume).remove(ctx)
}

func (d localDriver) expand(_ context.Context, a volumes.Expand, _ map[string]string) error {
	device := a.Spec.Spec.Local.Path
	if !isDevice(device) {
		return nil
	}
	_, err := mountutils.NewResizeFs(d.mounter().Exec).Resize(device, d.target(a.Pod, a.Volume))
	return err
}

func (d localDriver) scan(found *volumes.Found) error {
	staged, stagedErr := names(d.stagingPath(volumes.Volume{}))
	for _, name := range staged {
		found.Mounts = append(found.Mounts, d.named("", name, false))
	}
	mapped, err := names(d.mapDir(""))
	for _, name := range mapped {
		pods, podsErr := names(d.mapDir(name))
		for _, pod := range append(pods, "") {
			found.Mounts = append(found.Mounts, d.named(types.UID(pod), name, true))
		}
		err = errors.Join(err, podsErr)
	}
	return errors.Join(stagedErr, err, d.scanNamed(found))
}
