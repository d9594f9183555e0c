package drivers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/volumes"
)

// transport connects the host to a disk. Each volume has a directory, which exists from before
// connect until after disconnect. A disk with a file system is mounted on it.
type transport interface {
	// dir returns a volume's directory, relative to the plugin's. ids is the reverse, for all that are below a directory.
	dir(id volumes.ID) string
	ids(top string) ([]volumes.ID, error)
	// connect returns the disk's device.
	connect(ctx context.Context, spec *v1.PersistentVolume, dir string, secrets map[string]string) (string, error)
	// device finds the device of a disk that is connected.
	device(ctx context.Context, id volumes.ID, dir string) (string, error)
	// disconnect removes its files from the directory. The others are the volumes that stay.
	disconnect(ctx context.Context, id volumes.ID, dir string, others func() ([]volumes.ID, error)) error
}

// diskDriver serves the volumes that are a SCSI disk.
type diskDriver struct {
	builtIn
	transport
}

func (d diskDriver) top(block bool) string {
	if block {
		return d.pluginDir(d.plugin, "volumeDevices")
	}
	return d.pluginDir(d.plugin)
}

func (d diskDriver) stagingPath(v volumes.Volume) string {
	return filepath.Join(d.top(v.Block), d.dir(v.ID))
}

func (d diskDriver) deviceMap(pod types.UID, v volumes.Volume) deviceMap {
	return deviceMap{d.Host, filepath.Join(d.stagingPath(v), string(pod)), d.deviceLink(pod, v)}
}

func (d diskDriver) stage(ctx context.Context, a volumes.Stage, secrets map[string]string) error {
	dir := d.stagingPath(a.Volume)
	if mounted, err := d.IsMountPoint(dir); mounted || err != nil {
		return err
	}
	if err := makeDir(dir); err != nil {
		return err
	}
	device, err := d.connect(ctx, a.Spec, dir, secrets)
	if err != nil || a.Block {
		return err
	}
	return d.formatAndMount(device, dir, fsTypeOf(a.Spec), a.Options)
}

func fsTypeOf(disk *v1.PersistentVolume) string {
	if disk.Spec.ISCSI != nil {
		return disk.Spec.ISCSI.FSType
	}
	return disk.Spec.FC.FSType
}

func (d diskDriver) unstage(ctx context.Context, a volumes.Unstage) error {
	dir := d.stagingPath(a.Volume)
	if err := d.unmount(dir); err != nil {
		return err
	}
	others := func() ([]volumes.ID, error) {
		same, sameErr := d.ids(d.top(a.Block))
		otherMode, err := d.ids(d.top(!a.Block))
		return append(slices.DeleteFunc(same, func(id volumes.ID) bool { return id == a.ID }), otherMode...), errors.Join(sameErr, err)
	}
	if err := d.disconnect(ctx, a.ID, dir, others); err != nil {
		return err
	}
	return removeEmpty(dir)
}

func (d diskDriver) publish(ctx context.Context, a volumes.Publish, _ map[string]string) error {
	if !a.Block {
		return d.bind(d.stagingPath(a.Volume), a)
	}
	device, err := d.device(ctx, a.ID, d.stagingPath(a.Volume))
	if err != nil {
		return err
	}
	return d.deviceMap(a.Pod, a.Volume).create(ctx, device)
}

func (d diskDriver) unpublish(ctx context.Context, a volumes.Unpublish) error {
	if a.Block {
		return d.deviceMap(a.Pod, a.Volume).remove(ctx)
	}
	return d.unmountAndRemove(d.target(a.Pod, a.Volume))
}

// scan goes by what is mounted, since no file says which disk a pod has. A directory that is not
// mounted counts as damaged, because a container may still have the disk.
func (d diskDriver) scan(found *volumes.Found) error {
	files, filesErr := d.ids(d.top(false))
	devices, devicesErr := d.ids(d.top(true))
	for _, id := range files {
		found.Mounts = append(found.Mounts, volumes.Mount{Volume: volumes.Volume{ID: id}})
	}
	for _, id := range devices {
		found.Mounts = append(found.Mounts, volumes.Mount{Volume: volumes.Volume{ID: id, Block: true}})
	}
	return errors.Join(filesErr, devicesErr, d.scanMounts(found, files), d.scanDeviceMaps(found, devices))
}

func (d diskDriver) scanMounts(found *volumes.Found, staged []volumes.ID) error {
	entries, err := d.podEntries("volumes", d.plugin)
	if len(entries) == 0 {
		return err
	}
	table, tableErr := mountinfo.GetMounts(nil)
	for _, e := range entries {
		source := d.sourceOf(table, e.path)
		i := slices.IndexFunc(staged, func(id volumes.ID) bool { return d.sourceOf(table, d.stagingPath(volumes.Volume{ID: id})) == source })
		if source.root != "" && i >= 0 {
			found.Mounts = append(found.Mounts, volumes.Mount{Pod: e.pod, Volume: volumes.Volume{ID: staged[i], Name: e.name}})
		} else {
			found.Damaged = append(found.Damaged, volumes.Damaged{Key: volumes.Key{Pod: e.pod, Plugin: d.plugin, Name: e.name}, Dir: e.path})
		}
	}
	return errors.Join(err, tableErr)
}

func (d diskDriver) scanDeviceMaps(found *volumes.Found, staged []volumes.ID) error {
	links, err := d.podEntries("volumeDevices", d.plugin)
	for _, id := range staged {
		volume := volumes.Volume{ID: id, Block: true}
		pods, podsErr := names(d.stagingPath(volume))
		err = errors.Join(err, podsErr)
		for _, pod := range slices.DeleteFunc(pods, func(name string) bool { return name == iscsiFile }) {
			file := filepath.Join(d.stagingPath(volume), pod)
			i := slices.IndexFunc(links, func(link podEntry) bool { return string(link.pod) == pod && sameDevice(link.path, file) })
			// The name is only that of the link, so without one any will do.
			volume.Name = id.Handle
			if i >= 0 {
				volume.Name = links[i].name
				links = slices.Delete(links, i, i+1)
			}
			found.Mounts = append(found.Mounts, volumes.Mount{Pod: types.UID(pod), Volume: volume})
		}
	}
	for _, link := range links {
		found.Damaged = append(found.Damaged, volumes.Damaged{Key: volumes.Key{Pod: link.pod, Plugin: d.plugin, Name: link.name}, Block: true, Dir: link.path})
	}
	return err
}

func sameDevice(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
