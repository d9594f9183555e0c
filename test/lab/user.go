package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// The ordinary user of every [Workstation].
const (
	UserName = "user"
	UserID   = 1500
	// FirstSubordinateID begins the user's 65,536 further user and group IDs.
	FirstSubordinateID = 100000
)

// RootlessPackages are the Debian packages that containers need without a daemon or root.
func RootlessPackages() []string { return []string{"crun", "passt", "uidmap", "nftables"} }

// Workstation is a machine with an ordinary user, who has a range of IDs, a tun device and a
// default route. It has a network, an /etc and a /run/user of its own, and the lab's other files.
//
// Its default route leads to the lab, so it reaches [HostIP] and nothing beyond. It does not
// forward packets, and its resolv.conf names its own 127.0.0.53, where nothing listens.
type Workstation struct {
	// Home is the user's, and has the same path in the lab. Its bin is first on the PATH.
	Home string
	// IP is its address, and Gateway is the lab's address next to it.
	IP, Gateway string

	lab *Lab
	// holder keeps the namespaces.
	holder *Process
}

var workstations atomic.Int32

const workstationSetup = `
mount --make-rshared /
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$DIR/etc,workdir=$DIR/work" /etc
echo "$NAME:x:$ID:$ID::$DIR/home:/bin/sh" >>/etc/passwd
echo "$NAME:x:$ID:" >>/etc/group
echo "$NAME:$FIRST:65536" >/etc/subuid
cp /etc/subuid /etc/subgid
rm -f /etc/resolv.conf
echo 'nameserver 127.0.0.53' >/etc/resolv.conf
mount -t tmpfs -o mode=755 tmpfs /dev/net
mknod -m 666 /dev/net/tun c 10 200
mount -t tmpfs tmpfs /dev/shm
mkdir -p /run/user
mount -t tmpfs -o mode=755 tmpfs /run/user
install -d -o "$ID" -g "$ID" -m 700 "/run/user/$ID"
install -d -o "$ID" -g "$ID" "$DIR/home" "$DIR/home/bin"
echo 0 >/proc/sys/net/ipv4/ip_forward
ip -batch - <<END
link set lo up
link add eth0 type veth peer name $LINK netns 1
address add $IP/30 dev eth0
link set eth0 up
route add default via $GATEWAY
END
nsenter -t 1 -n ip -batch - <<END
address add $GATEWAY/30 dev $LINK
link set $LINK up
END
echo ready
exec sleep infinity
`

// AddWorkstation makes a workstation, with those of the lab's tools that are named on the
// user's PATH. The lab needs [RootlessPackages].
func (l *Lab) AddWorkstation(ctx context.Context, tools ...string) (*Workstation, error) {
	number := int(workstations.Add(1))
	name := fmt.Sprint("ws", number)
	// Only root can enter the lab's own directory.
	dir := filepath.Join("/var/lib", name)
	address := func(host int) string { return fmt.Sprintf("10.86.%d.%d", number/64, number%64*4+host) }
	w := &Workstation{Home: filepath.Join(dir, "home"), Gateway: address(1), IP: address(2), lab: l}
	if err := errors.Join(os.MkdirAll(filepath.Join(dir, "etc"), 0o755), os.MkdirAll(filepath.Join(dir, "work"), 0o755)); err != nil {
		return nil, err
	}
	w.holder = l.Process(name, "unshare", "--mount", "--net", "--propagation=slave", "sh", "-ec", workstationSetup)
	w.holder.Env = append(w.holder.Env, "DIR="+dir, "NAME="+UserName, fmt.Sprint("ID=", UserID),
		fmt.Sprint("FIRST=", FirstSubordinateID), "LINK="+name, "IP="+w.IP, "GATEWAY="+w.Gateway)
	if err := w.holder.Start(); err != nil {
		return nil, err
	}
	err := w.holder.Await(ctx, func(context.Context) error {
		if !strings.HasSuffix(w.holder.Output(), "ready\n") {
			return errors.New("it is still being set up")
		}
		return nil
	})
	for _, tool := range tools {
		if err == nil {
			err = run(w.RootCommand(ctx, "sh", "-ec", `touch "$1"; mount --bind "$0" "$1"`, l.path("bin", tool), filepath.Join(w.Home, "bin", tool)))
		}
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// Close lets the workstation go once its other processes have ended.
func (w *Workstation) Close() error { return w.holder.Stop(syscall.SIGKILL) }

// Command returns a command that runs as the user. Its Dir and Env may be changed, and its
// process is the program itself, so signals reach that.
func (w *Workstation) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return w.command(ctx, UserID, program, args)
}

// RootCommand is [Workstation.Command] for the workstation's root.
func (w *Workstation) RootCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	return w.command(ctx, 0, program, args)
}

func (w *Workstation) command(ctx context.Context, id int, program string, args []string) *exec.Cmd {
	// To enter a mount namespace is to lose the working directory.
	enter := fmt.Sprintf(`exec /usr/bin/nsenter -t %d -m -n -S %[2]d -G %[2]d /usr/bin/env -C "$PWD" "$0" "$@"`, w.holder.PID(), id)
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-c", enter, program}, args...)...)
	cmd.Dir = w.Home
	cmd.Env = []string{"PATH=" + filepath.Join(w.Home, "bin") + ":/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + w.Home}
	if id != 0 {
		cmd.Env = append(cmd.Env, "USER="+UserName, "XDG_RUNTIME_DIR=/run/user/"+strconv.Itoa(id))
	}
	return cmd
}

// Process makes a daemon, not yet started, of one of the workstation's commands.
func (w *Workstation) Process(name string, cmd *exec.Cmd) *Process {
	p := w.lab.Process(name, "env", append([]string{"-C", cmd.Dir}, cmd.Args...)...)
	p.Env = cmd.Env
	return p
}

// Path returns the path by which the lab reaches a file of the workstation, such as /etc/subuid.
func (w *Workstation) Path(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", w.holder.PID(), path)
}

// Within calls do on the workstation's network, where the sockets that it makes stay.
func (w *Workstation) Within(do func() error) error { return WithinNetwork(w.Network(), do) }

// Network returns the path of the workstation's network namespace.
func (w *Workstation) Network() string { return fmt.Sprintf("/proc/%d/ns/net", w.holder.PID()) }

// WithinNetwork calls do in the network namespace at a path.
func WithinNetwork(path string, do func() error) error {
	there, err := os.Open(path)
	if err != nil {
		return err
	}
	defer there.Close()
	runtime.LockOSThread()
	here, err := os.Open("/proc/thread-self/ns/net")
	if err == nil {
		defer here.Close()
		err = unix.Setns(int(there.Fd()), unix.CLONE_NEWNET)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	err = do()
	if failure := unix.Setns(int(here.Fd()), unix.CLONE_NEWNET); failure != nil {
		return errors.Join(err, failure)
	}
	runtime.UnlockOSThread()
	return err
}

// Dial connects from the workstation to an IP address and port, such as one of its loopback.
func (w *Workstation) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = w.Within(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
