package rootless

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// gateVariable names the descriptor on which a new process waits for its IDs.
const gateVariable = "_KEELET_USERNS_GATE"

var mainCalled bool

// Main returns at once, unless [Start] started this process. Then it returns when the process
// has its IDs.
func Main() {
	mainCalled = true
	fd, err := strconv.Atoi(os.Getenv(gateVariable))
	if err != nil {
		return
	}
	_ = os.Unsetenv(gateVariable) // It cannot fail on Linux.
	gate := os.NewFile(uintptr(fd), "gate")
	n, _ := gate.Read(make([]byte, 1))
	_ = gate.Close()
	if n == 0 {
		// The parent reports why, unless it has died.
		os.Exit(1)
	}
	// Without this, process lists would call it "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0][strings.LastIndex(os.Args[0], "/")+1:]), 0)
}

// Start starts a command, which must be this program, as uid 0 of a new user and mount namespace.
// Mounts that the host shares arrive there later too, and none leaves.
func Start(ctx context.Context, cmd *exec.Cmd) error {
	if !mainCalled {
		return errors.New("this program must call rootless.Main before anything else")
	}
	if err := Fatal(Check()); err != nil {
		return err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ours.Close()
	cmd.Env = append(cmd.Environ(), fmt.Sprintf("%s=%d", gateVariable, 3+len(cmd.ExtraFiles)))
	cmd.ExtraFiles = append(cmd.ExtraFiles, theirs)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWNS
	// The program is executed before it is root, which would cost it every capability that is
	// not ambient. To execute it once more would be slow, and would clear the parent-death signal.
	cmd.SysProcAttr.AmbientCaps = allCapabilities()
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return fmt.Errorf("making a user namespace, which a seccomp filter, a security module or the limit user.max_user_namespaces can forbid: %w", err)
	}
	if err = mapIDs(ctx, cmd.Process.Pid); err == nil {
		_, err = ours.Write([]byte{0})
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // It was killed.
	}
	return err
}

func allCapabilities() []uintptr {
	var all []uintptr
	for c := uintptr(0); ; c++ {
		if _, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, c, 0, 0, 0); err != nil {
			return all
		}
		all = append(all, c)
	}
}

func mapIDs(ctx context.Context, pid int) error {
	a := currentAccount()
	var both errgroup.Group
	both.Go(func() error { return runMapper(ctx, "newuidmap", mapArguments(pid, a.uid, a.ranges(subuidFile))) })
	both.Go(func() error { return runMapper(ctx, "newgidmap", mapArguments(pid, a.gid, a.ranges(subgidFile))) })
	return both.Wait()
}

func runMapper(ctx context.Context, program string, args []string) error {
	out, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err == nil {
		return nil
	}
	if set, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); set == 1 {
		return fmt.Errorf("%s is a setuid program, and keelet was started with no_new_privs, as by a unit's NoNewPrivileges: %w", program, err)
	}
	return fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(string(out)))
}
