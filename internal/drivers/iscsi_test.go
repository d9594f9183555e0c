package drivers

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/volumes"
)

const iqn = "iqn.2026-01.test:a-lun-7"

func iscsiVolume(lun int32) *v1.PersistentVolume {
	source := &v1.ISCSIPersistentVolumeSource{TargetPortal: "192.0.2.1", IQN: iqn, Lun: lun, SessionCHAPAuth: true}
	return &v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{PersistentVolumeSource: v1.PersistentVolumeSource{ISCSI: source}}}
}

// initiator has a session with the LUNs 1 and 11 once iscsiadm has logged in, unless the script ends before.
func initiator(t *testing.T, script string) (_ iscsi, calls func() []string) {
	const connection = "sys/devices/host2/session1/connection1:0/iscsi_connection/connection1:0/"
	top := t.TempDir()
	put(t, top, "sys/class/scsi_host/host2/scan", "sys/class/iscsi_session/.keep",
		"session/targetname = "+iqn, "session/ifacename = default", "session/device -> "+top+"/sys/devices/host2/session1",
		"sys/devices/host2/session1/target2:0:0/2:0:0:1/block/sdb", "sys/devices/host2/session1/target2:0:0/2:0:0:11/block/sda",
		connection+"persistent_address = 192.0.2.1", connection+"persistent_port = 3260",
		"dev/sda", "dev/sdb", "sys/block/sda/device/delete", "sys/block/sdb/device/delete")
	return newISCSI(scsi(top)), fakeProgram(t, "iscsiadm", script+`
		case "$*" in *--login) mv `+top+`/session `+top+`/sys/class/iscsi_session/session1 ;; esac`)
}

func count(calls []string, text string) int {
	return len(slices.DeleteFunc(slices.Clone(calls), func(call string) bool { return !strings.Contains(call, text) }))
}

func TestISCSIVolumesShareASessionUntilTheLastHasGone(t *testing.T) {
	i, calls := initiator(t, "")
	first, second := iscsiVolume(1), iscsiVolume(11)
	dirs := map[*v1.PersistentVolume]string{first: t.TempDir(), second: t.TempDir()}
	for spec, want := range map[*v1.PersistentVolume]string{first: "sdb", second: "sda"} {
		device, err := i.connect(t.Context(), spec, dirs[spec], map[string]string{"node.session.auth.password": "hunter2"})
		must(t, err)
		equal(t, "the device", filepath.Base(device), want)
	}
	made := calls()
	equal(t, "logins", count(made, "--portal=192.0.2.1:3260 --targetname="+iqn+" --interface=default --login"), 1)
	equal(t, "passwords", count(made, "--name=node.session.auth.password --value=hunter2"), 1)
	if text := readLine(filepath.Join(dirs[first], iscsiFile)); strings.Contains(text, "hunter2") || !strings.Contains(text, iqn) {
		t.Errorf("the file has %s", text)
	}

	must(t, i.disconnect(t.Context(), volumes.IDOf(first), dirs[first], only(volumes.IDOf(second))))
	equal(t, "deleted", i.deleted(), []string{"sdb"})
	equal(t, "logouts", count(calls(), "--logout"), 0)
	// The directory's name says enough.
	put(t, dirs[second], iscsiFile+" = {")
	must(t, i.disconnect(t.Context(), volumes.IDOf(second), dirs[second], only()))
	equal(t, "deleted", i.deleted(), []string{"sda", "sdb"})
	equal(t, "logouts", count(calls(), "--portal=192.0.2.1:3260 --targetname="+iqn+" --interface=default --logout"), 1)
	equal(t, "a directory is left", exists(dirs[first]) || exists(dirs[second]), false)
}

func TestAFailedISCSICommandIsReportedWithoutItsArguments(t *testing.T) {
	i, _ := initiator(t, `case "$*" in *password*) echo database is locked; exit 6 ;; esac`)
	_, err := i.connect(t.Context(), iscsiVolume(1), t.TempDir(), map[string]string{"node.session.auth.password": "hunter2"})
	if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "database is locked") {
		t.Errorf("the error is %v", err)
	}
}

func TestALogoutWithoutASessionSucceeds(t *testing.T) {
	i, _ := initiator(t, "exit 21")
	must(t, i.disconnect(t.Context(), volumes.IDOf(iscsiVolume(1)), t.TempDir(), only()))
}

func TestATargetOfTheSameNameOnAnotherServerIsAnotherDisk(t *testing.T) {
	i, calls := initiator(t, `case "$*" in *192.0.2.2*--login) echo no route; exit 8 ;; esac`)
	first, clone, dir := iscsiVolume(1), iscsiVolume(1), t.TempDir()
	clone.Spec.ISCSI.TargetPortal = "192.0.2.2"
	_, err := i.connect(t.Context(), first, t.TempDir(), nil)
	must(t, err)
	if device, err := i.connect(t.Context(), clone, dir, nil); err == nil {
		t.Fatalf("it is given %s", device)
	}
	must(t, i.disconnect(t.Context(), volumes.IDOf(clone), dir, only(volumes.IDOf(first))))
	equal(t, "deleted", i.deleted(), nil)
	made := calls()
	equal(t, "logouts", []int{count(made, "--logout"), count(made, "192.0.2.2:3260 --targetname="+iqn+" --interface=default --logout")}, []int{1, 1})
}

func TestADiskThatAPodMayStillHaveIsNotForgottenByAScan(t *testing.T) {
	h, id := newHost(t), volumes.IDOf(iscsiVolume(1))
	put(t, h.root, "plugins/kubernetes.io/iscsi/volumeDevices/iface-default/"+id.Handle+"/b", "pods/b/volumeDevices/kubernetes.io~iscsi/raw -> /dev/absent")
	must(t, os.MkdirAll(filepath.Join(h.root, "pods/a/volumes/kubernetes.io~iscsi/files"), 0o700))
	found, err := h.Scan()
	must(t, err)
	equal(t, "mounts", found.Mounts, []volumes.Mount{{Volume: volumes.Volume{ID: id, Block: true}}, {Pod: "b", Volume: volumes.Volume{ID: id, Name: id.Handle, Block: true}}})
	equal(t, "damaged", []volumes.Key{found.Damaged[0].Key, found.Damaged[1].Key}, []volumes.Key{{Pod: "a", Plugin: volumes.ISCSI, Name: "files"}, {Pod: "b", Plugin: volumes.ISCSI, Name: "raw"}})
}
