package rootless

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// leaf holds the processes of a delegated scope, since a cgroup with children can have none.
	leaf = "keelet"
)

// Controllers returns the cgroup controllers, such as "cpu" and "memory", that systemd
// delegates to this user. There are none for root, on cgroup v1, or without the user's systemd.
func Controllers() []string {
	uid, _ := HostIDs()
	if !hasUserManager() {
		return nil
	}
	text, _ := os.ReadFile(filepath.Join(cgroupRoot, userManagerCgroup(uid), "cgroup.controllers")) // Version 1 has no such file.
	return strings.Fields(string(text))
}

func userManagerCgroup(uid int) string {
	return fmt.Sprintf("/user.slice/user-%[1]d.slice/user@%[1]d.service", uid)
}

func hasUserManager() bool {
	if uid, _ := HostIDs(); uid == 0 || !HasSystemd() {
		return false
	}
	_, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers"))
	return err == nil
}

// Delegate moves a process into a scope that systemd leaves to keelet, and returns the scope's
// cgroup, as a path below /sys/fs/cgroup. Its children can have every one of [Controllers]. The
// scope is made unless it exists, and lasts while it holds a process. Without a user's systemd
// on cgroup v2, Delegate returns an empty path.
func Delegate(ctx context.Context, name string, pid int) (cgroup string, err error) {
	if !hasUserManager() {
		return "", nil
	}
	if err := moveToScope(ctx, name, pid, true); err != nil {
		return "", err
	}
	if cgroup, err = cgroupOf(pid); err != nil {
		return "", err
	}
	if path.Base(cgroup) == leaf {
		cgroup = path.Dir(cgroup)
	}
	dir := filepath.Join(cgroupRoot, cgroup)
	if err := os.MkdirAll(filepath.Join(dir, leaf), 0o755); err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(dir, leaf, "cgroup.procs"), fmt.Append(nil, pid), 0); err != nil {
		return "", err
	}
	available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	for controller := range strings.FieldsSeq(string(available)) {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+controller), 0))
	}
	if err != nil {
		return "", err
	}
	return cgroup, nil
}

// JoinUserManager lets this process put its children into a cgroup from [Delegate]. The kernel
// allows that only within the cgroup of the user's systemd, and a login's session is outside it.
func JoinUserManager(ctx context.Context) error {
	uid, _ := HostIDs()
	current, err := cgroupOf(os.Getpid())
	if err != nil || strings.HasPrefix(current, userManagerCgroup(uid)+"/") {
		return err
	}
	return MoveToScope(ctx, fmt.Sprint("keelet-agent-", os.Getpid()), os.Getpid())
}

// cgroupOf returns a process's cgroup of version 2.
func cgroupOf(pid int) (string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if cgroup, ok := strings.CutPrefix(line, "0::"); ok {
			return strings.TrimSpace(cgroup), nil
		}
	}
	return "", fmt.Errorf("process %d is in no cgroup of version 2", pid)
}
