package runnet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/rootless"
)

const (
	// programName is a holder's argv[0]. Its argument is its directory.
	programName = "keelet-network"
	socketFD    = 3

	systemdTimeout = 5 * time.Second
)

var mainCalled bool

// Main returns at once in most processes. In a holder it does the holder's work and exits, and
// in one that [Enter] or package rootless started it completes the start. A program must call it
// before anything else.
func Main() {
	mainCalled = true
	rootless.Main()
	if len(os.Args) == 2 && os.Args[0] == programName {
		if err := hold(directory(os.Args[1])); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		syscall.Exit(0)
	}
	arrive()
}

// placement is what a holder reads on its standard input, once it is in its cgroup.
type placement struct {
	Cgroup  string
	Warning string
}

// launch starts a holder, for an ordinary user in new namespaces, and does not wait for it to
// answer. The caller has the directory's lock.
func launch(ctx context.Context, dir directory) (pid int, err error) {
	if !mainCalled {
		return 0, errors.New("this program must call runnet.Main before anything else")
	}
	// The socket is made here and handed over, so that it answers exactly while the holder lives.
	socket, err := dir.listen()
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	log, err := os.OpenFile(dir.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	theirs, ours, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer theirs.Close()
	defer ours.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{programName, string(dir)}, Dir: "/",
		Env:   []string{"PATH=" + cmp.Or(os.Getenv("PATH"), "/usr/bin:/bin"), "GOMAXPROCS=2"},
		Stdin: theirs, Stderr: log, ExtraFiles: []*os.File{socket},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if rootless.Needed() {
		err = rootless.Start(ctx, cmd)
	} else {
		err = cmd.Start()
	}
	if err != nil {
		return 0, err
	}
	pid = cmd.Process.Pid
	_ = json.NewEncoder(ours).Encode(place(ctx, dir, pid)) // The hello reports a holder that has died.
	return pid, cmd.Process.Release()
}

// place takes a holder out of the agent's cgroup, all of which systemd kills when the agent's
// unit stops or its terminal closes.
func place(ctx context.Context, dir directory, pid int) (p placement) {
	if !rootless.HasSystemd() {
		return p
	}
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	name := fmt.Sprintf("keelet-run-%.6x", sha256.Sum256([]byte(dir)))
	var err error
	if p.Cgroup, err = rootless.Delegate(ctx, name, pid); err == nil && p.Cgroup == "" {
		err = rootless.MoveToScope(ctx, fmt.Sprint(name, "-", pid), pid)
	}
	if err != nil {
		p.Warning = fmt.Sprintf("the run has no cgroup of its own, so systemd may end its network together with keelet: %v", err)
	}
	return p
}

// clear removes a holder's files.
func (d directory) clear() {
	// Each may be missing, and one that stays harms no later holder.
	_ = unix.Unmount(d.path(markerFile), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	for _, entry := range []string{markerFile, logFile, socketFile} {
		_ = os.Remove(d.path(entry))
	}
}
