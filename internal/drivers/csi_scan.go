package drivers

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/volumes"
)

func (d csiDriver) scan(found *volumes.Found) error {
	if err := errors.Join(d.scanPublications(found), d.scanStagings(found), d.scanBlockVolumes(found)); err != nil || len(found.Damaged) == 0 {
		return err
	}
	table, err := mountinfo.GetMounts(nil)
	found.Damaged = slices.DeleteFunc(found.Damaged, func(damaged volumes.Damaged) bool {
		mount, ok := d.identify(damaged, found.Mounts, table)
		if ok {
			found.Mounts = append(found.Mounts, mount)
		}
		return ok
	})
	return err
}

func (d csiDriver) scanPublications(found *volumes.Found) error {
	entries, err := d.podEntries("volumes", volumes.CSI)
	for _, e := range entries {
		data, whole := readData(e.path)
		if !whole {
			addDamaged(found, volumes.Damaged{Key: volumes.Key{Pod: e.pod, Plugin: volumes.CSI, Name: e.name}, Dir: e.path})
			continue
		}
		// The directory's name has lost any slash.
		name := e.name
		if escape(data.Name) == e.name {
			name = data.Name
		}
		volume := volumes.Volume{ID: data.id(), Name: name, Ephemeral: data.Mode == ephemeralMode}
		found.Mounts = append(found.Mounts, volumes.Mount{Pod: e.pod, Volume: volume, Label: data.Label})
	}
	return err
}

// addDamaged passes over a directory that is empty, since the file is made before the rest and removed after it.
func addDamaged(found *volumes.Found, damaged volumes.Damaged) {
	if removeEmpty(damaged.Dir) != nil {
		found.Damaged = append(found.Damaged, damaged)
	}
}

func (d csiDriver) scanStagings(found *volumes.Found) error {
	drivers, err := names(d.pluginDir(volumes.CSI))
	for _, driver := range drivers {
		// Kubelets before 1.24 staged below "pv", and their nodes had to be drained for the upgrade.
		if driver == "volumeDevices" || driver == "pv" {
			continue
		}
		sums, driverErr := names(d.pluginDir(volumes.CSI, driver))
		for _, sum := range sums {
			dir := d.pluginDir(volumes.CSI, driver, sum)
			if data, whole := readData(dir); whole && d.stagingDir(data.id()) == dir {
				found.Mounts = append(found.Mounts, volumes.Mount{Volume: volumes.Volume{ID: data.id()}, Label: data.Label})
			} else if len(sum) == 64 { // Some drivers keep files of their own here.
				addDamaged(found, volumes.Damaged{Key: volumes.Key{Plugin: volumes.CSI}, Dir: dir})
			}
		}
		err = errors.Join(err, driverErr)
	}
	return err
}

func (d csiDriver) scanBlockVolumes(found *volumes.Found) error {
	all, err := names(d.blockDir())
	links, linksErr := d.podEntries("volumeDevices", volumes.CSI)
	err = errors.Join(err, linksErr)
	for _, name := range all {
		if name == "staging" || name == "publish" {
			continue
		}
		mapped, mappedErr := names(d.blockDir(name, "dev"))
		published, publishedErr := names(d.blockDir("publish", name))
		err = errors.Join(err, mappedErr, publishedErr)
		// The empty UID stands for the staging.
		pods := slices.Concat([]string{""}, mapped, published)
		for _, link := range links {
			if link.name == name {
				pods = append(pods, string(link.pod))
			}
		}
		slices.Sort(pods)
		data, whole := readData(d.blockDir(name, "data"))
		for _, pod := range slices.Compact(pods) {
			if whole {
				found.Mounts = append(found.Mounts, volumes.Mount{Pod: types.UID(pod), Volume: volumes.Volume{ID: data.id(), Name: name, Block: true}})
			} else {
				found.Damaged = append(found.Damaged, volumes.Damaged{Key: volumes.Key{Pod: types.UID(pod), Plugin: volumes.CSI, Name: name}, Block: true, Dir: d.blockDir(name)})
			}
		}
	}
	return err
}

// identify finds the volume of a damaged mount among those that are whole. A staging's path
// has a sum of its handle. A publication may have the name of another pod's, or be a bind mount of a staging.
func (d csiDriver) identify(damaged volumes.Damaged, whole []volumes.Mount, table []*mountinfo.Info) (_ volumes.Mount, ok bool) {
	mounted := d.sourceOf(table, filepath.Join(damaged.Dir, "mount"))
	var candidates []volumes.Mount
	for _, other := range whole {
		same := damaged.IsStagingOf(other.Volume)
		if damaged.Pod != "" {
			same = other.Name == damaged.Name || mounted.root != "" && mounted == d.sourceOf(table, d.stagingPath(other.Volume))
		}
		if same && !other.Block && !other.Ephemeral && !damaged.Block {
			candidates = append(candidates, other)
		}
	}
	first := cmp.Or(candidates...)
	ambiguous := slices.ContainsFunc(candidates, func(other volumes.Mount) bool { return other.ID != first.ID })
	first.Pod, first.Name = damaged.Pod, damaged.Name
	return first, len(candidates) > 0 && !ambiguous
}

// Discard carries out a [volumes.Discard].
func (h *Host) Discard(ctx context.Context, a volumes.Discard) error {
	damaged := a.Damaged
	d, v := csiDriver{h}, volumes.Volume{ID: volumes.ID{Plugin: damaged.Plugin}, Name: damaged.Name, Block: damaged.Block}
	if a.Unmount && damaged.Plugin == volumes.CSI {
		err := h.unmount(d.targetPath(damaged.Pod, v))
		if damaged.Block {
			err = errors.Join(err, d.deviceMap(damaged.Pod, v).undo(ctx))
		}
		if err != nil {
			return err
		}
	}
	switch {
	case damaged.Plugin != volumes.CSI:
		// A built-in driver only binds a staging there.
		return h.unmountAndRemove(damaged.Dir)
	case damaged.Pod != "" && damaged.Block:
		// The link goes last, since it keeps the pod from being taken for gone.
		if err := d.removePublication(damaged.Pod, v); err != nil {
			return err
		}
		return removeEmpty(d.deviceLink(damaged.Pod, v))
	case damaged.Pod != "":
		return d.removePublication(damaged.Pod, v)
	case damaged.Block:
		return d.removeStaging(v)
	}
	return removeWithData(damaged.Dir, filepath.Join(damaged.Dir, "globalmount"))
}
