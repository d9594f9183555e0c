package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/volumes"
	"github.com/keelet/keelet/internal/sys/jsonfile"
)

// iscsiFile lies in a volume's directory, below any mount.
const iscsiFile = "iscsi.json"

// The exit codes of iscsiadm that say that there was nothing to do.
const (
	noSession    = 2
	alreadyThere = 15
	noRecord     = 21
)

// iscsiDisk is the kubelet's iscsi.json.
type iscsiDisk struct {
	VolName                                   string
	Portals                                   []string
	Iqn, Lun, InitIface, Iface, InitiatorName string

	// addresses has the portal behind each address and port.
	addresses map[string]string
}

// resolve finds the portals' addresses, which are all that the kernel knows of them. One portal that has any is enough.
func (d *iscsiDisk) resolve(ctx context.Context) (failures error) {
	d.addresses = map[string]string{}
	for _, portal := range d.Portals {
		host, port, splitErr := net.SplitHostPort(portal)
		addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		for _, address := range addresses {
			d.addresses[net.JoinHostPort(address.Unmap().String(), port)] = portal
		}
		failures = errors.Join(failures, splitErr, err)
	}
	if len(d.addresses) > 0 {
		return nil
	}
	return failures
}

// portalOf returns the one that a session is with, or "". Two servers may have a target of the same name.
func (d iscsiDisk) portalOf(session string) string {
	for _, connection := range scsi(session).glob("device/connection*/iscsi_connection/*") {
		host, port := readLine(filepath.Join(connection, "persistent_address")), readLine(filepath.Join(connection, "persistent_port"))
		if address, err := netip.ParseAddr(host); err == nil {
			return d.addresses[net.JoinHostPort(address.Unmap().String(), port)]
		}
		if portal := net.JoinHostPort(host, port); slices.Contains(d.Portals, portal) {
			return portal
		}
	}
	return ""
}

// readDisk goes by the volume's ID if its file is damaged.
func readDisk(ctx context.Context, id volumes.ID, dir string) (iscsiDisk, error) {
	disk, err := jsonfile.Read[iscsiDisk](filepath.Join(dir, iscsiFile))
	if err != nil || disk.Iqn == "" {
		disk = diskOf(id)
	}
	err = disk.resolve(ctx)
	return disk, err
}

var iscsiHandle = regexp.MustCompile(`^(.*?)-((?:iqn|eui|naa)\..*)-lun-(\d+)$`)

// diskOf returns what a volume's ID says, which is all but its further portals.
func diskOf(id volumes.ID) iscsiDisk {
	parts := append(iscsiHandle.FindStringSubmatch(id.Handle), "", "", "", "")
	return iscsiDisk{Portals: []string{parts[1]}, Iqn: parts[2], Lun: parts[3], Iface: id.Driver}
}

// iscsi logs in to targets with the host's iscsiadm, and finds their disks in /sys.
type iscsi struct {
	scsi
	// targets keeps one volume from logging out of the session that another is about to use.
	targets *wait.Locks[string]
}

func newISCSI(root scsi) iscsi { return iscsi{root, &wait.Locks[string]{}} }

func (iscsi) dir(id volumes.ID) string { return filepath.Join("iface-"+id.Driver, id.Handle) }

func (iscsi) ids(top string) (ids []volumes.ID, _ error) {
	dirs, err := names(top)
	for _, dir := range dirs {
		iface, ok := strings.CutPrefix(dir, "iface-")
		if !ok {
			continue
		}
		handles, handlesErr := names(filepath.Join(top, dir))
		for _, handle := range handles {
			ids = append(ids, volumes.ID{Plugin: volumes.ISCSI, Driver: iface, Handle: handle})
		}
		err = errors.Join(err, handlesErr)
	}
	return ids, err
}

// iscsiadm takes an exit code for success if it is one of those given.
func iscsiadm(ctx context.Context, args []string, harmless ...int) error {
	_, err := run(ctx, "iscsiadm", args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && slices.Contains(harmless, exit.ExitCode()) {
		return nil
	}
	return err
}

func update(ctx context.Context, record []string, name, value string) error {
	return iscsiadm(ctx, append(slices.Clone(record), "--op=update", "--name="+name, "--value="+value))
}

func (d iscsiDisk) node(portal string) []string {
	return []string{"--mode=node", "--portal=" + portal, "--targetname=" + d.Iqn, "--interface=" + d.Iface}
}

func (d iscsiDisk) iface() []string { return []string{"--mode=iface", "--interface=" + d.Iface} }

func (i iscsi) connect(ctx context.Context, spec *v1.PersistentVolume, dir string, secrets map[string]string) (string, error) {
	source, id := spec.Spec.ISCSI, volumes.IDOf(spec)
	disk := iscsiDisk{
		VolName: spec.Name, Iqn: source.IQN, Lun: strconv.Itoa(int(source.Lun)),
		InitIface: cmp.Or(source.ISCSIInterface, "default"), Iface: id.Driver, InitiatorName: ptr.Deref(source.InitiatorName, ""),
	}
	for _, portal := range append([]string{source.TargetPortal}, source.Portals...) {
		disk.Portals = append(disk.Portals, volumes.Portal(portal))
	}
	if err := jsonfile.Write(filepath.Join(dir, iscsiFile), disk); err != nil {
		return "", err
	}
	if err := disk.resolve(ctx); err != nil {
		return "", err
	}
	if err := i.logIn(ctx, disk, source, secrets); err != nil {
		return "", err
	}
	return i.awaitDevice(ctx, func() []string { return i.disks(disk) })
}

// logIn succeeds if any portal answers, and has the kernel look for the one LUN.
func (i iscsi) logIn(ctx context.Context, disk iscsiDisk, source *v1.ISCSIPersistentVolumeSource, secrets map[string]string) error {
	unlock, err := i.targets.Lock(ctx, disk.Iqn)
	if err != nil {
		return err
	}
	defer unlock()
	if len(i.sessions(disk)) < len(disk.Portals) {
		err := disk.copyInterface(ctx)
		if err != nil {
			return err
		}
		for _, portal := range disk.Portals {
			err = errors.Join(err, disk.logInAt(ctx, portal, source, secrets))
		}
		if len(i.sessions(disk)) == 0 {
			return errors.Join(fmt.Errorf("cannot log in to %s", disk.Iqn), err)
		}
	}
	for _, session := range i.sessions(disk) {
		// A session's device lies in that of its SCSI host.
		device, err := filepath.EvalSymlinks(filepath.Join(session, "device"))
		if err == nil {
			err = os.WriteFile(filepath.Join(string(i.scsi), "sys/class/scsi_host", filepath.Base(filepath.Dir(device)), "scan"), []byte("0 0 "+disk.Lun), 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyInterface makes the interface of a volume that has an initiator name of its own.
func (d iscsiDisk) copyInterface(ctx context.Context) error {
	if d.InitiatorName == "" {
		return nil
	}
	settings, err := run(ctx, "iscsiadm", "--mode=iface", "--interface="+d.InitIface, "--op=show")
	if err != nil {
		return err
	}
	if err := iscsiadm(ctx, append(d.iface(), "--op=new"), alreadyThere); err != nil {
		return err
	}
	for line := range strings.Lines(settings) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " = ")
		if strings.HasPrefix(name, "iface.") && name != "iface.iscsi_ifacename" && value != "<empty>" {
			err = errors.Join(err, update(ctx, d.iface(), name, value))
		}
	}
	return errors.Join(err, update(ctx, d.iface(), "iface.initiatorname", d.InitiatorName))
}

func (d iscsiDisk) logInAt(ctx context.Context, portal string, source *v1.ISCSIPersistentVolumeSource, secrets map[string]string) error {
	discovery, node := []string{"--mode=discoverydb", "--type=sendtargets", "--portal=" + portal, "--interface=" + d.Iface}, d.node(portal)
	if err := iscsiadm(ctx, append(discovery, "--op=new")); err != nil {
		return err
	}
	if err := setCHAP(ctx, source.DiscoveryCHAPAuth, discovery, "discovery.sendtargets.auth.", secrets); err != nil {
		return err
	}
	// With any other operation, a discovery would rewrite or delete the records of targets that are in use.
	if err := iscsiadm(ctx, append(discovery, "--discover", "--op=new")); err != nil {
		return err
	}
	if err := setCHAP(ctx, source.SessionCHAPAuth, node, "node.session.auth.", secrets); err != nil {
		return err
	}
	// No other LUN may appear, and nothing may log in after a reboot. An older iscsiadm lacks the first.
	_ = update(ctx, node, "node.session.scan", "manual")
	if err := update(ctx, node, "node.startup", "manual"); err != nil {
		return err
	}
	return iscsiadm(ctx, append(node, "--login"), alreadyThere)
}

func setCHAP(ctx context.Context, wanted bool, record []string, prefix string, secrets map[string]string) error {
	if !wanted {
		return nil
	}
	err := update(ctx, record, prefix+"authmethod", "CHAP")
	for _, key := range []string{"username", "password", "username_in", "password_in"} {
		if value := secrets[prefix+key]; value != "" {
			err = errors.Join(err, update(ctx, record, prefix+key, value))
		}
	}
	return err
}

// sessions returns the directories in /sys of those with a disk's target, through its interface and portals.
func (i iscsi) sessions(disk iscsiDisk) []string {
	return slices.DeleteFunc(i.glob("sys/class/iscsi_session/*"), func(session string) bool {
		return readLine(filepath.Join(session, "targetname")) != disk.Iqn || readLine(filepath.Join(session, "ifacename")) != disk.Iface ||
			disk.portalOf(session) == ""
	})
}

func (i iscsi) disks(disk iscsiDisk) (disks []string) {
	for _, session := range i.sessions(disk) {
		for _, path := range scsi(session).glob("device/target*", "*:"+disk.Lun, "block/*") {
			disks = append(disks, filepath.Base(path))
		}
	}
	return disks
}

func (i iscsi) device(ctx context.Context, id volumes.ID, dir string) (string, error) {
	disk, err := readDisk(ctx, id, dir)
	if err != nil {
		return "", err
	}
	return i.deviceOf(i.disks(disk))
}

func (i iscsi) disconnect(ctx context.Context, id volumes.ID, dir string, others func() ([]volumes.ID, error)) error {
	disk, err := readDisk(ctx, id, dir)
	if err != nil {
		return err
	}
	unlock, err := i.targets.Lock(ctx, disk.Iqn)
	if err != nil {
		return err
	}
	defer unlock()
	staying, err := others()
	if err != nil {
		return err
	}
	sameName := slices.DeleteFunc(staying, func(other volumes.ID) bool { return other.Driver != id.Driver || diskOf(other).Iqn != disk.Iqn })
	sameDisk := func(other volumes.ID) bool {
		return diskOf(other).Lun == disk.Lun && slices.Contains(disk.Portals, diskOf(other).Portals[0])
	}
	if !slices.ContainsFunc(sameName, sameDisk) {
		if err := i.forget(ctx, i.disks(disk)); err != nil {
			return err
		}
	}
	unused := slices.DeleteFunc(slices.Clone(disk.Portals), func(portal string) bool { return i.isNeeded(disk, portal, sameName) })
	if err := disk.logOut(ctx, unused); err != nil {
		return err
	}
	// The directory goes under the lock, or two last volumes would each leave the session to the other.
	if err := jsonfile.Remove(filepath.Join(dir, iscsiFile)); err != nil {
		return err
	}
	return removeEmpty(dir)
}

// isNeeded reports whether other volumes of a target's name use a portal. Only their first portals
// are known, since their files lie below their mounts. So a session that still has a disk stays too.
func (i iscsi) isNeeded(disk iscsiDisk, portal string, others []volumes.ID) bool {
	hasDisk := func(session string) bool {
		return disk.portalOf(session) == portal && len(scsi(session).glob("device/target*/*/block/*")) > 0
	}
	return slices.ContainsFunc(others, func(other volumes.ID) bool { return diskOf(other).Portals[0] == portal }) ||
		len(others) > 0 && slices.ContainsFunc(i.sessions(disk), hasDisk)
}

func (d iscsiDisk) logOut(ctx context.Context, portals []string) error {
	for _, portal := range portals {
		for _, step := range []string{"--logout", "--op=delete"} {
			if err := iscsiadm(ctx, append(d.node(portal), step), noSession, noRecord); err != nil {
				return err
			}
		}
	}
	if d.InitiatorName == "" || len(portals) < len(d.Portals) {
		return nil
	}
	return iscsiadm(ctx, append(d.iface(), "--op=delete"), noSession, noRecord)
}
