package drivers

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/volumes"
)

func fcVolume(source v1.FCVolumeSource) *v1.PersistentVolume {
	return &v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{PersistentVolumeSource: v1.PersistentVolumeSource{FC: &source}}}
}

var twoPorts = fcVolume(v1.FCVolumeSource{TargetWWNs: []string{"500A", "500b"}, Lun: new(int32(1))})

// fabric has LUN 1 by two paths, and disks whose names are nearly the same.
func fabric(t *testing.T) fibreChannel {
	top := t.TempDir()
	put(t, top, "sys/class/scsi_host/host0/scan",
		"dev/disk/by-path/pci-0:41-fc-0x500a-lun-1 -> ../../sdb", "dev/disk/by-path/fc-0x500b-lun-1 -> ../../sdc",
		"dev/disk/by-path/pci-0:41-fc-0x500a-lun-11 -> ../../sda", "dev/disk/by-path/pci-0:41-fc-0x500a-lun-1-part1 -> ../../sdb1",
		"dev/disk/by-id/scsi-3600_a -> ../../sdb", "dev/disk/by-id/scsi-3600 -> ../../sda")
	for _, disk := range []string{"sda", "sdb", "sdc"} {
		put(t, top, "dev/"+disk, "sys/block/"+disk+"/device/delete")
	}
	return fibreChannel{scsi(top)}
}

func (f fibreChannel) joinPaths(t *testing.T) {
	put(t, string(f.scsi), "dev/dm-3", "sys/block/dm-3/dm/uuid = mpath-3600", "sys/block/dm-3/slaves/sdb", "sys/block/dm-3/slaves/sdc",
		"sys/block/sdb/holders/dm-3", "sys/block/sdc/holders/dm-3")
}

func (s scsi) deleted() (disks []string) {
	for _, file := range s.glob("sys/block/*/device/delete") {
		if readLine(file) == "1" {
			disks = append(disks, filepath.Base(filepath.Dir(filepath.Dir(file))))
		}
	}
	return disks
}

func only(ids ...volumes.ID) func() ([]volumes.ID, error) {
	return func() ([]volumes.ID, error) { return ids, nil }
}

func TestFibreChannelFindsOnlyTheVolumesOwnDisks(t *testing.T) {
	f := fabric(t)
	equal(t, "by ports", f.disks(volumes.IDOf(twoPorts)), []string{"sdb", "sdc"})
	equal(t, "by WWID", f.disks(volumes.IDOf(fcVolume(v1.FCVolumeSource{WWIDs: []string{"3600 a", "7"}}))), []string{"sdb"})
}

func TestFibreChannelWaitsForMultipath(t *testing.T) {
	for delay, want := range map[time.Duration]string{3 * time.Second: "dm-3", time.Minute: "sdb"} {
		synctest.Test(t, func(t *testing.T) {
			f := fabric(t)
			// A holder of another kind, such as a logical volume, is not the disk.
			put(t, string(f.scsi), "sys/block/sdb/holders/dm-0", "sys/block/dm-0/dm/uuid = LVM-1")
			defer time.AfterFunc(delay, func() { f.joinPaths(t) }).Stop()
			device, err := f.connect(t.Context(), twoPorts, "", nil)
			must(t, err)
			equal(t, "the device", filepath.Base(device), want)
			equal(t, "the scan", readLine(f.glob("sys/class/scsi_host/host0/scan")[0]), "- - -")
		})
	}
}

func TestFibreChannelGivesUpOnADiskThatNeverAppears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		if device, err := fabric(t).connect(t.Context(), fcVolume(v1.FCVolumeSource{WWIDs: []string{"360"}}), "", nil); err == nil {
			t.Errorf("it found %s", device)
		}
		equal(t, "the wait", time.Since(began), diskTimeout)
	})
}

func TestFibreChannelForgetsEveryPathOfADiskThatNoVolumeHas(t *testing.T) {
	f, multipath := fabric(t), fakeProgram(t, "multipath", "")
	f.joinPaths(t)
	byID := volumes.IDOf(fcVolume(v1.FCVolumeSource{WWIDs: []string{"3600 a"}}))
	must(t, f.disconnect(t.Context(), volumes.IDOf(twoPorts), "", only(byID)))
	equal(t, "deleted while another volume has it", f.deleted(), nil)
	must(t, f.disconnect(t.Context(), byID, "", only()))
	equal(t, "multipath", multipath(), []string{"-f " + string(f.scsi) + "/dev/dm-3"})
	equal(t, "deleted", f.deleted(), []string{"sdb", "sdc"})
}

func TestAMultipathDeviceThatIsInUseKeepsItsPaths(t *testing.T) {
	f := fabric(t)
	fakeProgram(t, "multipath", "echo map in use; exit 1")
	f.joinPaths(t)
	if f.disconnect(t.Context(), volumes.IDOf(twoPorts), "", only()) == nil {
		t.Error("it has succeeded")
	}
	equal(t, "deleted", f.deleted(), nil)
}
