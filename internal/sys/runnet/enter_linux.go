package runnet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/realuser"
	"github.com/keelet/keelet/internal/sys/rootless"
)

// arrivalVariable carries two descriptors to close, and the working directory, across nsenter.
const arrivalVariable = "_KEELET_ENTERED"

// arrived is set in a process that Enter has executed.
var arrived bool

// Enter puts an ordinary user's agent into a run's user and mount namespaces, which it makes
// unless they exist. It executes this command line again, with the same PID, so it returns only
// an error, or nil when it is called there again. For root it does nothing.
//
// The agent stays on the host's network. Every mount in the namespace is shared, and receives
// what the host mounts later.
func Enter(ctx context.Context, path string) error {
	if !rootless.Needed() && !arrived {
		return nil
	}
	dir, err := makeDirectory(path)
	if err != nil {
		return err
	}
	if arrived {
		if rootless.Needed() {
			return fmt.Errorf("the user namespace of %s does not make this user root", dir)
		}
		// A holder answers once it has set up the mounts.
		conn, _, err := greet(ctx, dir)
		if err != nil {
			return err
		}
		realuser.Set(rootless.HostIDs())
		return conn.Close()
	}
	nsenter, err := exec.LookPath("nsenter")
	if err != nil {
		return errors.Join(rootless.Fatal(rootless.Check()), err)
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	user, mount, err := namespacesOf(ctx, dir)
	if err != nil {
		return err
	}
	defer unix.Close(user)
	defer unix.Close(mount)
	workDir, _ := os.Getwd() // If it has been removed, the agent is left in the root.
	args := append([]string{
		"nsenter", fmt.Sprint("--user=/proc/self/fd/", user), fmt.Sprint("--mount=/proc/self/fd/", mount), "--preserve-credentials", "--", program,
	}, os.Args[1:]...)
	err = syscall.Exec(nsenter, args, append(os.Environ(), fmt.Sprintf("%s=%d:%d:%s", arrivalVariable, user, mount, workDir)))
	return fmt.Errorf("executing %s: %w", nsenter, err)
}

// arrive completes an Enter.
func arrive() {
	fields := strings.SplitN(os.Getenv(arrivalVariable), ":", 3)
	if len(fields) != 3 {
		return
	}
	arrived = true
	_ = os.Unsetenv(arrivalVariable) // It cannot fail on Linux.
	for _, field := range fields[:2] {
		if fd, err := strconv.Atoi(field); err == nil {
			_ = unix.Close(fd)
		}
	}
	if err := os.Chdir(fields[2]); err != nil && fields[2] != "" {
		fmt.Fprintln(os.Stderr, "keelet: the run's mount namespace lacks the working directory:", err)
		os.Exit(1)
	}
}

// namespacesOf opens a run's namespaces, with descriptors that survive an exec.
func namespacesOf(ctx context.Context, dir directory) (user, mount int, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	locked, err := dir.lock(ctx)
	if err != nil {
		return 0, 0, err
	}
	defer locked.Close()
	_, staleErr := os.Lstat(dir.path(markerFile))
	answer, _, err := dir.ask(ctx, request{Verb: verbHello}, nil)
	if err == nil {
		return openNamespaces(answer.Greeting.PID)
	}
	if !errors.Is(err, errGone) {
		return 0, 0, err
	}
	// Containers that have outlived their holder can be stopped and removed only from their own namespaces.
	if staleErr == nil {
		for _, pid := range members(dir) {
			if user, mount, err = openNamespaces(pid); err == nil {
				return user, mount, nil
			}
		}
	}
	pid, err := launch(ctx, dir)
	if err != nil {
		return 0, 0, err
	}
	if user, mount, err = openNamespaces(pid); err != nil {
		err = dir.explain(errors.Join(errGone, err))
	}
	return user, mount, err
}

func openNamespaces(pid int) (user, mount int, err error) {
	if user, err = unix.Open(fmt.Sprintf("/proc/%d/ns/user", pid), unix.O_RDONLY, 0); err != nil {
		return 0, 0, fmt.Errorf("opening the user namespace of process %d: %w", pid, err)
	}
	if mount, err = unix.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid), unix.O_RDONLY, 0); err != nil {
		return 0, 0, errors.Join(fmt.Errorf("opening the mount namespace of process %d: %w", pid, err), unix.Close(user))
	}
	return user, mount, nil
}
