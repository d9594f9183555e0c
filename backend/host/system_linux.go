package host

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptsOrphans says whether a container's orphans become its supervisor's children.
const adoptsOrphans = true

func becomeSupervisor() error {
	// Without this, process lists would call it "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(supervisorName), 0)
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id)), err
}

func processes() []process {
	entries, _ := os.ReadDir("/proc")
	var all []process
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := describeProcess(pid); ok {
				all = append(all, p)
			}
		}
	}
	return all
}

func describeProcess(pid int) (process, bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The fields follow the command's name, which may hold anything.
	fields := string(stat[bytes.LastIndexByte(stat, ')')+1:])
	p, state, group := process{pid: pid}, "", 0
	_, err := fmt.Sscan(fields, &state, &p.parent, &group, &p.session)
	p.dead = state == "Z"
	return p, err == nil
}

func environmentOf(pid int) []byte {
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return env
}

// shortAlias returns a short path that leads to dir until done is called.
func shortAlias(dir string) (alias string, done func(), err error) {
	open, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", open.Fd()), func() { _ = open.Close() }, nil
}

// binary finds the running program again, even after its file was removed or
// replaced, as by `go run` or an upgrade.
type binary struct{}

func openBinary(string) (*binary, error) { return &binary{}, nil }
func (*binary) path() (string, error)    { return "/proc/self/exe", nil }
func (*binary) close() error             { return nil }

// isWritableMemory reports whether the user can make files in dir that are on no disk.
func isWritableMemory(dir string) bool {
	var info unix.Statfs_t
	if unix.Statfs(dir, &info) != nil || unix.Access(dir, unix.W_OK|unix.X_OK) != nil {
		return false
	}
	kind := uint32(info.Type)
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}
