//go:build !linux

package volume

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/backend"
)

var errNoMounts = backend.Errorf(backend.ErrUnsupported, "mounting needs Linux")

// MountMemory needs Linux.
func MountMemory(string, int64) error { return errNoMounts }

// MountUnswappable needs Linux.
func MountUnswappable(string, int64) error { return errNoMounts }

// MountHugePages needs Linux.
func MountHugePages(string, int64) error { return errNoMounts }

// BindSubPath needs Linux.
func BindSubPath(_, _, _ string) error { return errNoMounts }

// Share needs Linux.
func Share(string) error { return errNoMounts }

// IsMountPoint needs Linux.
func IsMountPoint(string) (bool, error) { return false, errNoMounts }

func exchange(*os.Root, string, string) error { return errNoMounts }

func unmountAt(*os.File, string) error { return ErrMounted }

func chmodAt(parent *os.File, name string, mode uint32) error {
	return unix.Fchmodat(int(parent.Fd()), name, mode, unix.AT_SYMLINK_NOFOLLOW)
}
