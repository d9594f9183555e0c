package host

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// macOS has neither subreapers nor a parent-death signal.
const adoptsOrphans = false

func becomeSupervisor() error            { return nil }
func dieWithParent(*syscall.SysProcAttr) {}

func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

func processes() []process {
	table, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	all := make([]process, len(table))
	for i := range table {
		all[i] = processOf(&table[i])
	}
	return all
}

func describeProcess(pid int) (process, bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return process{}, false
	}
	return processOf(info), true
}

func processOf(info *unix.KinfoProc) process {
	const zombie = 5 // SZOMB
	pid := int(info.Proc.P_pid)
	session, _ := unix.Getsid(pid)
	return process{pid: pid, parent: int(info.Eproc.Ppid), session: session, dead: info.Proc.P_stat == zombie}
}

// environmentOf returns the arguments too.
func environmentOf(pid int) []byte {
	env, _ := unix.SysctlRaw("kern.procargs2", pid)
	return env
}

// shortAlias returns a short path that leads to dir until done is called.
func shortAlias(dir string) (alias string, done func(), err error) {
	// Not TMPDIR, which may itself be long, or missing.
	private, err := os.MkdirTemp("/tmp", "keelet")
	if err != nil {
		return "", nil, err
	}
	alias, done = filepath.Join(private, "d"), func() { _ = os.RemoveAll(private) }
	if err := os.Symlink(dir, alias); err != nil {
		done()
		return "", nil, err
	}
	return alias, done, nil
}

// binary finds the running program again, even after its file was removed or
// replaced, as by `go run` or an upgrade: it holds the file open, to copy it then.
type binary struct {
	file  *os.File
	spare func() (string, error)
}

func openBinary(dir string) (*binary, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &binary{file, sync.OnceValues(func() (string, error) {
		spare, err := os.CreateTemp(dir, supervisorName)
		if err != nil {
			return "", err
		}
		_, err = io.Copy(spare, io.NewSectionReader(file, 0, math.MaxInt64))
		if err := errors.Join(err, spare.Chmod(0o700), spare.Close()); err != nil {
			return "", errors.Join(err, os.Remove(spare.Name()))
		}
		path := filepath.Join(dir, supervisorName)
		return path, os.Rename(spare.Name(), path)
	})}, nil
}

func (b *binary) path() (string, error) {
	held, err := b.file.Stat()
	if err != nil {
		return "", err
	}
	if now, err := os.Stat(b.file.Name()); err == nil && os.SameFile(held, now) {
		return b.file.Name(), nil
	}
	return b.spare()
}

func (b *binary) close() error { return b.file.Close() }

// isWritableMemory is false, since macOS gives a user no tmpfs.
func isWritableMemory(string) bool { return false }
