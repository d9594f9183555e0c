package guest

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/keelet/keelet/test/lab"
)

const (
	// address is the guest's own, as in testdata/root. The lab has it too, for the forwarded ports.
	address   = "10.87.0.15"
	apiServer = lab.HostIP + ":6443"
	// hugePagePool is in bytes, of pages of 2 MiB.
	hugePagePool = 768 << 20
	bootTimeout  = 10 * time.Minute
)

// machine is the emulated host. Only run may be called concurrently.
type machine struct {
	lab    *lab.Lab
	qemu   *lab.Process
	login  *ssh.ClientConfig
	client *ssh.Client
	// bootID is that of the boot which client is connected to.
	bootID string
}

// boot starts a new machine, and waits until its runtime has the lab's images.
func boot(ctx context.Context, l *lab.Lab) (*machine, error) {
	m := &machine{lab: l}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return nil, err
	}
	hostKey, err := m.makeDisks(ctx, signer.PublicKey())
	if err != nil {
		return nil, err
	}
	m.login = &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: ssh.FixedHostKey(hostKey), HostKeyAlgorithms: []string{hostKey.Type()},
	}
	// From any other source address, QEMU's network would not route the guest's replies.
	if _, err := run(ctx, "ip", "route", "add", "local", address, "dev", "lo", "src", "127.0.0.1"); err != nil {
		return nil, err
	}
	m.qemu = l.Process("guest-console", "qemu-system-x86_64", m.qemuArgs("-smp", "1")...)
	if err := m.qemu.Start(); err != nil {
		return nil, err
	}
	if err := m.awaitNewBoot(ctx); err != nil {
		return nil, err
	}
	_, err = m.run(ctx, "ctr --namespace k8s.io images import --local /root/images.tar")
	return m, err
}

func (m *machine) path(name string) string { return filepath.Join(m.lab.Dir, "guest", name) }

func (m *machine) qemuArgs(shape ...string) []string {
	kernel := []string{"root=/dev/vda rw console=ttyS0 quiet mitigations=off no_timer_check", fmt.Sprint("hugepages=", hugePagePool>>21)}
	for _, unit := range []string{"systemd-networkd.service", "containerd.service", "kube.slice"} {
		kernel = append(kernel, "systemd.wants="+unit)
	}
	// None of these is needed, and each costs time under emulation.
	for _, unit := range []string{
		"sys-kernel-debug.mount", "sys-kernel-tracing.mount", "getty.target",
		"apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "fstrim.timer",
	} {
		kernel = append(kernel, "systemd.mask="+unit)
	}
	// With restrict, only the forwarded connections pass.
	network := []string{"user,id=lab,restrict=on,ipv6=off,net=10.87.0.0/24,guestfwd=tcp:" + apiServer + "-cmd:busybox nc 127.0.0.1 6443"}
	for _, port := range []int{22, 10250} {
		network = append(network, fmt.Sprintf("hostfwd=tcp:%[1]s:%[2]d-%[1]s:%[2]d", address, port))
	}
	drive := func(name string) string { return "file=" + m.path(name) + ",format=raw,if=virtio,cache=unsafe" }
	// With a thread for each processor, a guest kernel that patches its own code at times panics.
	return append([]string{
		"-accel", "tcg,thread=single", "-cpu", "Nehalem", "-m", "3G", "-nodefaults", "-display", "none",
		"-serial", "stdio", "-monitor", "unix:" + m.path("monitor") + ",server=on,wait=off",
		"-kernel", m.path("vmlinuz"), "-initrd", m.path("initrd.img"), "-append", strings.Join(kernel, " "),
		"-drive", drive("disk"), "-drive", drive("swap"), "-device", "virtio-rng-pci",
		"-netdev", strings.Join(network, ","), "-device", "virtio-net-pci,netdev=lab,romfile=",
	}, shape...)
}

// twoSockets is the shape of a machine with two NUMA nodes, each with two cores of two threads.
func twoSockets() []string {
	shape := []string{"-smp", "8,sockets=2,cores=2,threads=2"}
	for node := range 2 {
		shape = append(shape, "-object", fmt.Sprintf("memory-backend-ram,id=ram%d,size=1536M", node),
			"-numa", fmt.Sprintf("node,nodeid=%[1]d,memdev=ram%[1]d,cpus=%d-%d", node, 4*node, 4*node+3))
	}
	return shape
}

// reshape boots the same disks with other processors. Most checks have one, since each costs time.
func (m *machine) reshape(ctx context.Context, shape []string) error {
	if _, err := m.run(ctx, "sync"); err != nil {
		return err
	}
	m.qemu.Argv = append(m.qemu.Argv[:1], m.qemuArgs(shape...)...)
	if err := errors.Join(m.qemu.Stop(syscall.SIGTERM), m.qemu.Start()); err != nil {
		return err
	}
	return m.awaitNewBoot(ctx)
}

// reset presses the reset button, so whatever the guest has not written to disk is lost.
func (m *machine) reset(ctx context.Context) error {
	monitor, err := new(net.Dialer).DialContext(ctx, "unix", m.path("monitor"))
	if err != nil {
		return err
	}
	defer monitor.Close()
	if _, err := io.WriteString(monitor, "system_reset\n"); err != nil {
		return err
	}
	return m.awaitNewBoot(ctx)
}

// awaitNewBoot connects to a boot other than the last, once its runtime is up.
func (m *machine) awaitNewBoot(ctx context.Context) error {
	last := m.client
	err := lab.Poll(ctx, bootTimeout, func(ctx context.Context) error {
		if !m.qemu.Running() {
			return nil
		}
		time.Sleep(2 * time.Second) // A login costs the guest a good part of that.
		return m.connect(ctx)
	})
	if last != nil {
		_ = last.Close() // Its other end has gone.
	}
	if err == nil && !m.qemu.Running() {
		err = errors.New("QEMU has exited")
	}
	if err != nil {
		return fmt.Errorf("the guest did not boot: %w\n%s", err, m.qemu.Tail(20))
	}
	if err := m.followJournal(); err != nil {
		return err
	}
	_, err = m.run(ctx, "systemctl start containerd")
	return err
}

// connect logs in, and fails if it finds the boot that it knew before.
func (m *machine) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address+":22")
	if err != nil {
		return err
	}
	// QEMU accepts a connection whether or not the guest is up.
	keepOpen := context.AfterFunc(ctx, func() { conn.Close() })
	session, channels, requests, err := ssh.NewClientConn(conn, address, m.login)
	if err != nil {
		return err
	}
	m.client = ssh.NewClient(session, channels, requests)
	id, err := m.run(ctx, "cat /proc/sys/kernel/random/boot_id")
	if err != nil || id == m.bootID {
		return errors.Join(errors.New("no new boot"), err)
	}
	keepOpen()
	m.bootID = id
	return nil
}

// followJournal copies this boot's journal to the lab's logs as it is written, so that
// they have it however the run ends.
func (m *machine) followJournal() error {
	log, err := os.OpenFile(filepath.Join(m.lab.Dir, "logs", "guest-journal.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	session, err := m.client.NewSession()
	if err != nil {
		return errors.Join(err, log.Close())
	}
	session.Stdout = log
	go func() {
		defer log.Close()
		_ = session.Run("journalctl --boot --follow --no-tail") // It ends with the connection.
	}()
	return nil
}

// run runs a shell script as root, which stops at its first failure, and returns its output.
func (m *machine) run(ctx context.Context, script string) (string, error) {
	type result struct {
		out []byte
		err error
	}
	// The library takes no context, and a guest that hangs never answers.
	done, client := make(chan result, 1), m.client
	go func() {
		session, err := client.NewSession()
		if err != nil {
			done <- result{err: err}
			return
		}
		defer session.Close()
		out, err := session.CombinedOutput("set -e\n" + script)
		done <- result{out, err}
	}()
	select {
	case <-ctx.Done():
		return "", fmt.Errorf("%s: %w", script, ctx.Err())
	case r := <-done:
		out := strings.TrimSpace(string(r.out))
		if r.err != nil {
			return out, fmt.Errorf("%s: %w\n%s", script, r.err, out)
		}
		return out, nil
	}
}
