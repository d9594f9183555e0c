package drivers

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/volumes"
)

// csiDriver is all CSI drivers.
type csiDriver struct{ *Host }

// stagingDir holds the staging path of a volume of files, and the file beside that.
func (d csiDriver) stagingDir(id volumes.ID) string {
	return d.pluginDir(volumes.CSI, id.StagingDir())
}

func (d csiDriver) blockDir(below ...string) string {
	return d.pluginDir(volumes.CSI, "volumeDevices", filepath.Join(below...))
}

func (d csiDriver) stagingPath(v volumes.Volume) string {
	if v.Block {
		return d.blockDir("staging", escape(v.Name))
	}
	return filepath.Join(d.stagingDir(v.ID), "globalmount")
}

// givenStagingPath is the staging path in calls that need none. As with the kubelet, a block volume always has it.
func (d csiDriver) givenStagingPath(s volumes.Subject) string {
	if s.Block || s.Capabilities.Stages && !s.Ephemeral {
		return d.stagingPath(s.Volume)
	}
	return ""
}

func (d csiDriver) targetPath(pod types.UID, v volumes.Volume) string {
	if v.Block {
		return d.blockDir("publish", escape(v.Name), string(pod))
	}
	return d.target(pod, v)
}

func (d csiDriver) deviceMap(pod types.UID, v volumes.Volume) deviceMap {
	return deviceMap{d.Host, d.blockDir(escape(v.Name), "dev", string(pod)), d.deviceLink(pod, v)}
}

func (d csiDriver) clientOf(s volumes.Subject) csi.NodeClient {
	return d.client(s.Driver, s.Capabilities.Endpoint)
}

func (d csiDriver) stage(ctx context.Context, a volumes.Stage, secrets map[string]string) error {
	dir, data := d.stagingDir(a.ID), volumeData{Driver: a.Driver, Handle: a.Handle, Label: a.Label}
	if a.Block {
		dir, data = d.blockDir(escape(a.Name), "data"), d.dataOf(a.Volume)
	}
	if err := data.write(dir); err != nil || !a.Capabilities.Stages {
		return err
	}
	path := d.stagingPath(a.Volume)
	if err := makeDir(path); err != nil {
		return err
	}
	_, err := d.clientOf(a.Subject).NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: a.Handle, PublishContext: a.Attachment, StagingTargetPath: path,
		VolumeCapability: capabilityOf(a.Subject, a.Options), Secrets: secrets, VolumeContext: a.Spec.Spec.CSI.VolumeAttributes,
	})
	return afterSetUp(a.First, err, func() error { return d.removeStaging(a.Volume) })
}

// afterSetUp removes the files of a first set-up that has done nothing. If some stay, it must be undone after all.
func afterSetUp(first bool, err error, removeFiles func() error) error {
	if first && didNothing(err) && removeFiles() != nil {
		return &volumes.CallError{Outcome: volumes.Uncertain, Err: err}
	}
	return err
}

func (d csiDriver) unstage(ctx context.Context, a volumes.Unstage) error {
	if a.Capabilities.Stages {
		request := &csi.NodeUnstageVolumeRequest{VolumeId: a.Handle, StagingTargetPath: d.stagingPath(a.Volume)}
		if _, err := d.clientOf(a.Subject).NodeUnstageVolume(ctx, request); err != nil {
			return err
		}
	}
	return d.removeStaging(a.Volume)
}

// removeStaging removes the file last, so that it is there for as long as anything else is.
func (d csiDriver) removeStaging(v volumes.Volume) error {
	if !v.Block {
		return removeWithData(d.stagingDir(v.ID), d.stagingPath(v))
	}
	name := escape(v.Name)
	if err := removeWithData(d.blockDir(name, "data"), d.stagingPath(v), d.blockDir("publish", name), d.blockDir(name, "dev")); err != nil {
		return err
	}
	return removeEmpty(d.blockDir(name))
}

func (d csiDriver) publish(ctx context.Context, a volumes.Publish, secrets map[string]string) error {
	target := d.targetPath(a.Pod, a.Volume)
	if err := d.recordPublication(a, target); err != nil {
		return err
	}
	_, err := d.clientOf(a.Subject).NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: a.Handle, PublishContext: a.Attachment, StagingTargetPath: d.givenStagingPath(a.Subject), TargetPath: target,
		VolumeCapability: capabilityOf(a.Subject, a.Options), Readonly: a.ReadOnly, Secrets: secrets, VolumeContext: a.Context,
	})
	if err == nil && a.Block {
		return d.deviceMap(a.Pod, a.Volume).create(ctx, target)
	}
	return afterSetUp(a.First, err, func() error { return d.removePublication(a.Pod, a.Volume) })
}

// recordPublication makes what a later agent finds a publication by, and the target's parent. The target is the driver's to make.
func (d csiDriver) recordPublication(a volumes.Publish, target string) error {
	if a.Block {
		if err := d.deviceMap(a.Pod, a.Volume).record(); err != nil {
			return err
		}
		return os.MkdirAll(filepath.Dir(target), dirMode)
	}
	data := d.dataOf(a.Volume)
	data.Mode, data.Label = persistentMode, a.Label
	if a.Ephemeral {
		data.Mode = ephemeralMode
	}
	return data.write(filepath.Dir(target))
}

func (d csiDriver) dataOf(v volumes.Volume) volumeData {
	return volumeData{Driver: v.Driver, Handle: v.Handle, Name: v.Name, Node: d.config.Node, Attachment: v.AttachmentName(d.config.Node)}
}

func (d csiDriver) unpublish(ctx context.Context, a volumes.Unpublish) error {
	if a.Block {
		if err := d.deviceMap(a.Pod, a.Volume).undo(ctx); err != nil {
			return err
		}
	}
	request := &csi.NodeUnpublishVolumeRequest{VolumeId: a.Handle, TargetPath: d.targetPath(a.Pod, a.Volume)}
	if _, err := d.clientOf(a.Subject).NodeUnpublishVolume(ctx, request); err != nil {
		return err
	}
	return d.removePublication(a.Pod, a.Volume)
}

func (d csiDriver) removePublication(pod types.UID, v volumes.Volume) error {
	if v.Block {
		return removeEmpty(d.targetPath(pod, v), d.deviceMap(pod, v).file)
	}
	return removeWithData(d.volumeDir(pod, v), d.targetPath(pod, v))
}

func (d csiDriver) expand(ctx context.Context, a volumes.Expand, secrets map[string]string) error {
	a.Group = nil
	_, err := d.clientOf(a.Subject).NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: a.Handle, VolumePath: d.targetPath(a.Pod, a.Volume), StagingTargetPath: d.stagingPath(a.Volume),
		CapacityRange: &csi.CapacityRange{RequiredBytes: a.Size}, VolumeCapability: capabilityOf(a.Subject, a.Options), Secrets: secrets,
	})
	return err
}

func (d csiDriver) measure(ctx context.Context, a volumes.Measure) (backend.FilesystemStats, error) {
	answer, err := d.clientOf(a.Subject).NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: a.Handle, VolumePath: d.targetPath(a.Pod, a.Volume)})
	stats := backend.FilesystemStats{Time: time.Now()}
	for _, usage := range answer.GetUsage() {
		total, used, free := uint64(max(usage.Total, 0)), uint64(max(usage.Used, 0)), uint64(max(usage.Available, 0))
		switch usage.Unit {
		case csi.VolumeUsage_BYTES:
			stats.Capacity, stats.Used, stats.Available = total, used, free
		case csi.VolumeUsage_INODES:
			stats.Inodes, stats.InodesUsed, stats.InodesFree = total, used, free
		case csi.VolumeUsage_UNKNOWN:
		}
	}
	return stats, err
}
