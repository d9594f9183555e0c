package csidriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// InlineFile is what an inline volume holds. It has the attribute and the secret of that name.
const InlineFile = "greeting"

type nodeService struct {
	csi.UnimplementedNodeServer
	*Driver
}

func run(program string, args ...string) error {
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %q: %w: %s", program, args, err, output)
	}
	return nil
}

func isMounted(path string) bool {
	mounted, _ := mountinfo.Mounted(path) // What is missing is not.
	return mounted
}

func unmount(path string) error {
	if !isMounted(path) {
		return nil
	}
	return unix.Unmount(path, 0)
}

func (s nodeService) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{
		NodeId: "id-" + s.node.Name, MaxVolumesPerNode: Limit, AccessibleTopology: &csi.Topology{Segments: map[string]string{s.Zone: "a"}},
	}, nil
}

func (s nodeService) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	kinds := []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME, csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	}
	if s.opts.SetsGroup {
		kinds = append(kinds, csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP)
	}
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, kind := range kinds {
		rpc := &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: kind}}
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{Type: rpc})
	}
	return response, nil
}

// device returns a volume's loop device. Without an attacher, the first call attaches it.
func (s nodeService) device(volume string) (string, error) {
	if !s.needsAttacher() {
		return s.attach(volume)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attached[volume] == nil {
		return "", s.refuse("%s is not attached", volume)
	}
	return s.attached[volume].Name(), nil
}

func (s nodeService) note(path, volume string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mounted[path] = volume; volume == "" {
		delete(s.mounted, path)
	}
}

func (s nodeService) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	device, err := s.device(r.VolumeId)
	if err != nil {
		return nil, err
	}
	if s.needsAttacher() && r.PublishContext[serialKey] != r.VolumeId {
		return nil, fmt.Errorf("the publish context of %s is %v", r.VolumeId, r.PublishContext)
	}
	s.note(r.StagingTargetPath, r.VolumeId)
	mount := r.VolumeCapability.GetMount()
	if mount == nil || isMounted(r.StagingTargetPath) {
		return &csi.NodeStageVolumeResponse{}, nil
	}
	fsType := cmp.Or(mount.FsType, "ext4")
	if blank := run("blkid", "--probe", device) != nil; blank {
		if err := run("mkfs."+fsType, "-q", device); err != nil {
			return nil, err
		}
	}
	err = run("mount", "-t", fsType, "-o", strings.Join(append([]string{"defaults"}, mount.MountFlags...), ","), device, r.StagingTargetPath)
	if group, invalid := strconv.Atoi(mount.VolumeMountGroup); err == nil && invalid == nil {
		err = errors.Join(os.Chown(r.StagingTargetPath, -1, group), unix.Chmod(r.StagingTargetPath, 0o2775))
	}
	return &csi.NodeStageVolumeResponse{}, err
}

func (s nodeService) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	if err := s.checkUnused(r.VolumeId, r.StagingTargetPath); err != nil {
		return nil, err
	}
	if err := unmount(r.StagingTargetPath); err != nil {
		return nil, err
	}
	s.note(r.StagingTargetPath, "")
	if s.needsAttacher() {
		return &csi.NodeUnstageVolumeResponse{}, nil
	}
	return &csi.NodeUnstageVolumeResponse{}, s.detach(r.VolumeId)
}

// checkUnused refuses to take a volume away while it has a mount other than the one given.
func (d *Driver) checkUnused(volume, except string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for path, mounted := range d.mounted {
		if mounted == volume && path != except {
			return d.refuse("%s is taken away under %s", volume, path)
		}
	}
	return nil
}

func (s nodeService) checkStaged(volume, path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mounted[path] != volume {
		return s.refuse("%s is not staged at %q", volume, path)
	}
	return nil
}

func (s nodeService) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if _, err := os.Stat(s.file(r.VolumeId)); err != nil {
		return &csi.NodePublishVolumeResponse{}, s.publishInline(r)
	}
	if err := s.checkStaged(r.VolumeId, r.StagingTargetPath); err != nil {
		return nil, err
	}
	s.note(r.TargetPath, r.VolumeId)
	if isMounted(r.TargetPath) {
		return &csi.NodePublishVolumeResponse{}, nil
	}
	var err error
	source := r.StagingTargetPath
	if r.VolumeCapability.GetBlock() == nil {
		err = os.MkdirAll(r.TargetPath, 0o750)
	} else if source, err = s.device(r.VolumeId); err == nil {
		err = os.WriteFile(r.TargetPath, nil, 0o640)
	}
	if err == nil {
		err = unix.Mount(source, r.TargetPath, "", unix.MS_BIND, "")
	}
	if err == nil && r.Readonly {
		err = unix.Mount("", r.TargetPath, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	}
	return &csi.NodePublishVolumeResponse{}, err
}

func (s nodeService) publishInline(r *csi.NodePublishVolumeRequest) error {
	s.note(r.TargetPath, r.VolumeId)
	if !isMounted(r.TargetPath) {
		if err := errors.Join(os.MkdirAll(r.TargetPath, 0o750), unix.Mount("tmpfs", r.TargetPath, "tmpfs", 0, "size=1m,mode=755")); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(r.TargetPath, InlineFile), []byte(r.VolumeContext[InlineFile]+r.Secrets[InlineFile]), 0o644)
}

func (s nodeService) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := unmount(r.TargetPath); err != nil {
		return nil, err
	}
	s.note(r.TargetPath, "")
	if err := os.Remove(r.TargetPath); !errors.Is(err, os.ErrNotExist) {
		return &csi.NodeUnpublishVolumeResponse{}, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

// NodeExpandVolume can grow only XFS, since ext4 takes CAP_SYS_RESOURCE, which a lab may lack.
func (s nodeService) NodeExpandVolume(_ context.Context, r *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	device, err := s.device(r.VolumeId)
	if err == nil {
		err = run("losetup", "--set-capacity", device)
	}
	if err == nil && r.VolumeCapability.GetBlock() == nil {
		err = run("xfs_growfs", r.VolumePath)
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: r.CapacityRange.GetRequiredBytes()}, err
}

func (nodeService) NodeGetVolumeStats(_ context.Context, r *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(r.VolumePath, &fs)
	blocks := func(count uint64) int64 { return int64(count) * fs.Bsize }
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: blocks(fs.Blocks), Used: blocks(fs.Blocks - fs.Bfree), Available: blocks(fs.Bavail)},
		{Unit: csi.VolumeUsage_INODES, Total: int64(fs.Files), Used: int64(fs.Files - fs.Ffree), Available: int64(fs.Ffree)},
	}}, err
}
