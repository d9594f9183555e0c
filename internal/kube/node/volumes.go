package node

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/core/volumes"
)

// storage is what the Node shows of its volumes and their drivers. It is replaced, and never modified.
type storage struct {
	// inUse has generation zero, and drivers is nil, until they are known.
	inUse   volumes.InUse
	drivers *plugins.Registered
}

// SetVolumesInUse gives the Node's volumesInUse. Config.Volumes is told when that is written.
func (u *Updater) SetVolumesInUse(inUse volumes.InUse) {
	u.changeStorage(func(s *storage) { s.inUse = inUse })
}

// SetCSIDrivers gives the drivers whose IDs and topology the Node has.
func (u *Updater) SetCSIDrivers(drivers plugins.Registered) {
	u.changeStorage(func(s *storage) { s.drivers = &drivers })
}

// changeStorage takes no lock, because Config.Volumes is called with one held and may lead here.
func (u *Updater) changeStorage(apply func(*storage)) {
	for {
		old := u.storage.Load()
		changed := *old
		apply(&changed)
		if u.storage.CompareAndSwap(old, &changed) {
			u.reporter.Wake()
			return
		}
	}
}

func (s *storage) apply(node *v1.Node) {
	if s.drivers != nil {
		s.drivers.ApplyToNode(node)
	}
	if s.inUse.Generation != 0 {
		node.Status.VolumesInUse = s.inUse.Names
	}
}

// mustWrite reports whether a list of volumes in use needs a write of its own, even if the Node
// seems to have it. An earlier write that timed out could still take a name away. Each write
// names the version that it is for, so one that succeeds prevents that.
func (s *storage) mustWrite(written uint64) bool {
	return s.inUse.Generation > written && len(s.inUse.Names) > 0
}

// noteWritten says that the server has a generation of volumesInUse, and so has the Node that is stored.
func (u *Updater) noteWritten(generation uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.writtenInUse = generation
	u.reportVolumesLocked()
}

func (u *Updater) reportVolumesLocked() {
	if u.cfg.Volumes == nil || u.stored == nil {
		return
	}
	status := volumes.NodeStatus{Written: u.writtenInUse, InUse: u.stored.Status.VolumesInUse}
	for _, attached := range u.stored.Status.VolumesAttached {
		status.Attached = append(status.Attached, attached.Name)
		if attached.DevicePath != "" {
			if status.Devices == nil {
				status.Devices = map[v1.UniqueVolumeName]string{}
			}
			status.Devices[attached.Name] = attached.DevicePath
		}
	}
	if told := u.toldVolumes; told == nil || told.Written != status.Written || !slices.Equal(told.Attached, status.Attached) || !maps.Equal(told.Devices, status.Devices) {
		u.toldVolumes = &status
		u.cfg.Volumes(status)
	}
}
