package drivers

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/volumes"
)

// fibreChannel finds disks by udev's links. The fabric connects them, and the host only has to look.
type fibreChannel struct{ scsi }

func (fibreChannel) dir(id volumes.ID) string { return id.Handle }

func (fibreChannel) ids(top string) (ids []volumes.ID, _ error) {
	handles, err := names(top)
	for _, handle := range handles {
		if handle != "volumeDevices" {
			ids = append(ids, volumes.ID{Plugin: volumes.FC, Handle: handle})
		}
	}
	return ids, err
}

// disks returns the paths of a volume. Its handle has either ports and a LUN, or WWIDs, joined by dashes.
func (f fibreChannel) disks(id volumes.ID) (disks []string) {
	ports, lun, byPort := strings.Cut(id.Handle, "-lun-")
	dir, matches := "dev/disk/by-id", func(link string) bool {
		wwid, ok := strings.CutPrefix(link, "scsi-")
		return ok && strings.Contains("-"+id.Handle+"-", "-"+wwid+"-")
	}
	if byPort {
		dir, matches = "dev/disk/by-path", func(link string) bool {
			return slices.ContainsFunc(strings.Split(ports, "-"), func(port string) bool {
				return strings.HasSuffix("-"+link, "-fc-0x"+strings.ToLower(port)+"-lun-"+lun)
			})
		}
	}
	for _, link := range f.glob(dir, "*") {
		if device, err := os.Readlink(link); err == nil && matches(filepath.Base(link)) {
			disks = append(disks, filepath.Base(device))
		}
	}
	slices.Sort(disks)
	return slices.Compact(disks)
}

func (f fibreChannel) connect(ctx context.Context, spec *v1.PersistentVolume, _ string, _ map[string]string) (string, error) {
	id := volumes.IDOf(spec)
	if f.multipath(f.disks(id)) == "" {
		for _, scan := range f.glob("sys/class/scsi_host/*/scan") {
			_ = os.WriteFile(scan, []byte("- - -"), 0) // Another host may still find it.
		}
	}
	return f.awaitDevice(ctx, func() []string { return f.disks(id) })
}

func (f fibreChannel) device(_ context.Context, id volumes.ID, _ string) (string, error) {
	return f.deviceOf(f.disks(id))
}

func (f fibreChannel) disconnect(ctx context.Context, id volumes.ID, _ string, others func() ([]volumes.ID, error)) error {
	staying, err := others()
	disks := f.disks(id)
	shared := slices.ContainsFunc(staying, func(other volumes.ID) bool {
		return slices.ContainsFunc(f.disks(other), func(disk string) bool { return slices.Contains(disks, disk) })
	})
	if err != nil || shared {
		return err
	}
	return f.forget(ctx, disks)
}
