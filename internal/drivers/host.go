package drivers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	v1 "k8s.io/api/core/v1"
	mountutils "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/volumes"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Config configures a [Host].
type Config struct {
	// RootDir is the agent's, and Node its name.
	RootDir, Node string
	// FlexDir holds the Flex drivers.
	FlexDir string
	// Called is told of each call to a CSI driver, for the metrics.
	Called CallObserver
	Log    *slog.Logger
}

// Host has the drivers of all kinds of volume.
type Host struct {
	layout
	config  Config
	selinux bool
	// mounter is made when it is first needed, since that runs programs.
	mounter func() *mountutils.SafeFormatAndMount
	drivers map[volumes.Plugin]driver
	// shareRoot lets a driver's mounts reach the host and the pods.
	shareRoot func() error
}

// driver is one kind of volume. Each method can be repeated.
type driver interface {
	stage(ctx context.Context, a volumes.Stage, secrets map[string]string) error
	publish(ctx context.Context, a volumes.Publish, secrets map[string]string) error
	unpublish(ctx context.Context, a volumes.Unpublish) error
	unstage(ctx context.Context, a volumes.Unstage) error
	expand(ctx context.Context, a volumes.Expand, secrets map[string]string) error
	measure(ctx context.Context, a volumes.Measure) (backend.FilesystemStats, error)
	// stagingPath is where a volume of files is staged.
	stagingPath(v volumes.Volume) string
	// scan adds what is on disk.
	scan(found *volumes.Found) error
}

// New returns a Host for a root directory that exists. It changes nothing.
func New(config Config) (*Host, error) {
	resolved, err := filepath.EvalSymlinks(config.RootDir)
	if err != nil {
		return nil, err
	}
	h := &Host{layout: layout{root: config.RootDir, resolvedRoot: resolved}, config: config, selinux: exists("/sys/fs/selinux/enforce")}
	h.mounter = sync.OnceValue(func() *mountutils.SafeFormatAndMount {
		return mountutils.NewSafeFormatAndMount(mountutils.New(""), exec.New())
	})
	h.shareRoot = sync.OnceValue(func() error { return volume.Share(config.RootDir) })
	h.drivers = map[volumes.Plugin]driver{
		volumes.CSI:   csiDriver{h},
		volumes.Flex:  flexDriver{builtIn{h, volumes.Flex}},
		volumes.NFS:   nfsDriver{builtIn{h, volumes.NFS}},
		volumes.ISCSI: diskDriver{builtIn{h, volumes.ISCSI}, newISCSI("/")},
		volumes.FC:    diskDriver{builtIn{h, volumes.FC}, fibreChannel{scsi: "/"}},
		volumes.Local: localDriver{builtIn{h, volumes.Local}},
	}
	return h, nil
}

// Scan finds the mounts that an earlier agent has left. It reads no volume, since its server may hang.
func (h *Host) Scan() (found volumes.Found, _ error) {
	for _, plugin := range volumes.Plugins() {
		if err := h.drivers[plugin].scan(&found); err != nil {
			return found, err
		}
	}
	// A pod that has a directory is released in the end, even if nothing else is left of it.
	for _, mount := range found.Mounts {
		if mount.Pod == "" {
			continue
		}
		if err := os.MkdirAll(h.podDir(mount.Pod), dirMode); err != nil {
			return found, err
		}
	}
	return found, nil
}

// Stage carries out a [volumes.Stage].
func (h *Host) Stage(ctx context.Context, a volumes.Stage, secrets map[string]string) (volumes.Target, error) {
	d := h.drivers[a.Plugin]
	if err := d.stage(ctx, a, secrets); err != nil || a.Block {
		return volumes.Target{}, err
	}
	path := d.stagingPath(a.Volume)
	mounted, err := h.mountAfterSetUp(path, a.MustMount)
	return volumes.Target{Path: path, MountPoint: mounted}, err
}

func (h *Host) mountAfterSetUp(path string, must bool) (mounted bool, _ error) {
	mounted, err := h.IsMountPoint(path)
	if err == nil && !mounted && must {
		err = fmt.Errorf("%s has been unmounted, and the driver has not mounted it again", path)
	}
	return mounted, err
}

// Publish carries out a [volumes.Publish].
func (h *Host) Publish(ctx context.Context, a volumes.Publish, secrets map[string]string) (volumes.Target, error) {
	if err := h.shareRoot(); err != nil {
		h.config.Log.Debug("Mounts below the root directory will not propagate", "error", err)
	}
	d := h.drivers[a.Plugin]
	if a.FromMount {
		if _, err := h.mountAfterSetUp(d.stagingPath(a.Volume), true); err != nil {
			return volumes.Target{}, &volumes.CallError{Outcome: volumes.NotSent, Refusal: volumes.Unstaged, Err: err}
		}
	}
	target := volumes.Target{Path: h.target(a.Pod, a.Volume)}
	if a.Plugin == volumes.Flex {
		mounted, _ := h.IsMountPoint(target.Path) // The publish fails with the same error.
		target.Fresh = !mounted
	}
	if err := d.publish(ctx, a, secrets); err != nil {
		return volumes.Target{}, err
	}
	if a.Block {
		return volumes.Target{Path: h.deviceLink(a.Pod, a.Volume)}, nil
	}
	var err error
	target.MountPoint, err = h.mountAfterSetUp(target.Path, a.MustMount)
	mayRelabel := h.selinux && a.Label == "" && !a.ReadOnly && a.Plugin != volumes.NFS && !a.Capabilities.NoRelabel
	if target.MountPoint && mayRelabel {
		target.Relabel, err = h.hasMountOption(target.Path, "seclabel")
	}
	return target, err
}

// Unpublish carries out a [volumes.Unpublish].
func (h *Host) Unpublish(ctx context.Context, a volumes.Unpublish) error {
	return h.drivers[a.Plugin].unpublish(ctx, a)
}

// Unstage carries out a [volumes.Unstage].
func (h *Host) Unstage(ctx context.Context, a volumes.Unstage) error {
	return h.drivers[a.Plugin].unstage(ctx, a)
}

// Expand carries out a [volumes.Expand].
func (h *Host) Expand(ctx context.Context, a volumes.Expand, secrets map[string]string) error {
	return h.drivers[a.Plugin].expand(ctx, a, secrets)
}

// Measure carries out a [volumes.Measure].
func (h *Host) Measure(ctx context.Context, a volumes.Measure) (backend.FilesystemStats, error) {
	return h.drivers[a.Plugin].measure(ctx, a)
}

// GiveToGroup carries out a [volumes.GiveToGroup].
func (h *Host) GiveToGroup(ctx context.Context, a volumes.GiveToGroup) error {
	_, err := wait.OrAbandon(ctx, func() (struct{}, error) {
		if a.Policy == v1.FSGroupChangeOnRootMismatch && volume.HasGroup(a.Path, a.Group) {
			return struct{}{}, nil
		}
		return struct{}{}, volume.GiveToGroup(ctx, a.Path, a.Group)
	})
	if errors.Is(err, volume.ErrIncomplete) {
		// As under the kubelet, a read-only file system or an immutable file stops no pod.
		h.config.Log.Warn("fsGroup was not fully applied", "path", a.Path, "error", err)
		return nil
	}
	return err
}

// IsMountPoint reports whether something is mounted on a path below the root directory.
func (h *Host) IsMountPoint(path string) (bool, error) { return volume.IsMountPoint(h.resolved(path)) }

// isDevice reports whether a path leads to a block device.
func isDevice(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeDevice
}

// HasSELinux reports whether the kernel has SELinux turned on.
func (h *Host) HasSELinux() bool { return h.selinux }
