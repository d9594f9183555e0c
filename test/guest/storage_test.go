package guest

// Checks of volumes whose servers and drivers run in the guest.

import (
	"context"
	"errors"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// claim binds a claim to a PersistentVolume, whose spec has the given fields in YAML's flow style.
func claim(t *testing.T, name, fields string) {
	t.Helper()
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	must(t, yaml.UnmarshalStrict([]byte("{capacity: {storage: 32Mi}, accessModes: [ReadWriteOnce], "+fields+"}"), &pv.Spec))
	_, err := cluster.Claim(t.Context(), metav1.NamespaceDefault, name, pv)
	must(t, err)
}

// startWriter starts a pod that adds its name to a file in a claim, and shows that file's lines in its log.
func startWriter(t *testing.T, name, claim string) *pod {
	t.Helper()
	return start(t, name, fmt.Sprintf(`
volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}]
containers: [{volumeMounts: [{name: data, mountPath: /data}], args: [%q]}]`,
		claim, "echo "+name+" >>/data/writers; sync /data/writers /data; xargs </data/writers; "+idle))
}

func (p *pod) shows(t *testing.T, want string) {
	t.Helper()
	must(t, eventually(func(ctx context.Context) error {
		log, err := pods().GetLogs(p.Name, &v1.PodLogOptions{}).DoRaw(ctx)
		return errors.Join(err, expect("the log of "+p.Name, string(log), want+"\n"))
	}))
}

// awaitNoVolumes waits until nothing is mounted, staged or in use.
func awaitNoVolumes(t *testing.T) {
	t.Helper()
	verify(t, prints(`grep -E 'kubernetes.io[~/](csi|nfs|iscsi)' /proc/mounts || true
find /var/lib/kubelet/plugins -name '*.json' -o -name globalmount`, ""), eventually(func(ctx context.Context) error {
		node, err := getNode(ctx)
		return errors.Join(err, expect("volumesInUse", fmt.Sprint(node.Status.VolumesInUse), "[]"))
	}))
}

func checkNFS(t *testing.T) {
	sh(t, `mkdir -p /srv/export /etc/exports.d; echo '/srv/export 127.0.0.1(rw,no_root_squash,no_subtree_check)' >/etc/exports.d/lab.exports
printf '[nfsd]\ngrace-time=10\nlease-time=10\n' >/etc/nfs.conf.d/lab.conf; systemctl start nfs-server`)
	claim(t, "export", "nfs: {server: 127.0.0.1, path: /srv/export}, mountOptions: [nfsvers=4.2, hard, noatime]")
	first := startWriter(t, "first-on-nfs", "export")
	first.shows(t, "first-on-nfs")
	awaitReady(t, first)
	verify(t, prints("cat /srv/export/writers; grep -c '"+string(first.UID)+".* nfs4 .*noatime' /proc/mounts", "first-on-nfs\n1"))

	// Whatever touches the mount now hangs. Only the pods that need it may wait, also after a restart of the agent.
	sh(t, "systemctl stop nfs-server")
	second := startWriter(t, "second-on-nfs", "export")
	sh(t, "systemctl restart "+*agent)
	awaitAgent(t)
	other := start(t, "beside-nfs", weighted)
	awaitReady(t, other)
	must(t, other.remove())
	must(t, eventually(func(ctx context.Context) error {
		_, err := askAgent(ctx, "stats/summary")
		return err
	}))

	sh(t, "systemctl start nfs-server")
	second.shows(t, "first-on-nfs second-on-nfs")
	first.stillRuns(t)
	verify(t, first.remove(), second.remove())
	awaitNoVolumes(t)
	verify(t, prints("systemctl stop nfs-server; xargs </srv/export/writers", "first-on-nfs second-on-nfs"))
}

func checkISCSI(t *testing.T) {
	const target, password = "iqn.2026-01.test.lab:disks", "a-chap-password"
	sh(t, `truncate --size=32M /srv/lun1 /srv/lun2; systemctl start tgt iscsid
tgtadm --mode=target --op=new --tid=1 --targetname=`+target+`
for lun in 1 2; do tgtadm --mode=logicalunit --op=new --tid=1 --lun=$lun --backing-store=/srv/lun$lun; done
tgtadm --mode=account --op=new --user=lab --password=`+password+`; tgtadm --mode=account --op=bind --tid=1 --user=lab
tgtadm --mode=target --op=bind --tid=1 --initiator-address=127.0.0.1`)
	_, err := cluster.Client.CoreV1().Secrets(metav1.NamespaceDefault).Create(t.Context(), &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "chap"}, Type: "kubernetes.io/iscsi-chap",
		StringData: map[string]string{"node.session.auth.username": "lab", "node.session.auth.password": password},
	}, metav1.CreateOptions{})
	must(t, err)
	const lun = "iscsi: {targetPortal: 127.0.0.1, iqn: '" + target + "', lun: %d, fsType: ext4, chapAuthSession: true, secretRef: {namespace: default, name: chap}}"
	claim(t, "lun1", fmt.Sprintf(lun, 1))
	claim(t, "lun2", fmt.Sprintf(lun, 2)+", volumeMode: Block")
	first := startWriter(t, "first-on-iscsi", "lun1")
	raw := start(t, "raw-on-iscsi", fmt.Sprintf(`
volumes: [{name: data, persistentVolumeClaim: {claimName: lun2}}]
containers: [{volumeDevices: [{name: data, devicePath: /disk}], args: [%q]}]`, "echo raw | dd conv=fsync of=/disk 2>/dev/null; head -c 4 /disk; "+idle))
	first.shows(t, "first-on-iscsi")
	raw.shows(t, "raw")
	awaitReady(t, raw)

	// The next agent undoes what it finds, and leaves the session to the other volume.
	sh(t, "systemctl restart "+*agent)
	must(t, first.remove())
	second := startWriter(t, "second-on-iscsi", "lun1")
	second.shows(t, "first-on-iscsi second-on-iscsi")
	raw.stillRuns(t)
	verify(t, raw.remove(), second.remove())
	awaitNoVolumes(t)
	verify(t, prints("ls /sys/class/iscsi_session; losetup --list; head -c 3 /srv/lun2", "raw"),
		expect("the password's count in the journal", sh(t, "journalctl --unit="+*agent+" | grep --count "+password+" || true"), "0"))
	sh(t, "systemctl stop tgt iscsid.socket iscsid")
}

func checkCSIAfterAReset(t *testing.T) {
	sh(t, "mkdir -p /var/lib/disks/csi; truncate --size=32M /var/lib/disks/csi/disk; systemctl enable --now csidriver; sync")
	claim(t, "disk", "csi: {driver: csi."+nodeName+".test, volumeHandle: disk, fsType: ext4}")
	p := startWriter(t, "on-csi", "disk")
	p.shows(t, "on-csi")

	must(t, host.reset(t.Context()))
	awaitAgent(t)
	p.shows(t, "on-csi on-csi")
	must(t, p.remove())
	awaitNoVolumes(t)
	verify(t, prints("systemctl disable --quiet --now csidriver; systemctl show --value --property=Result csidriver", "success"))
}
