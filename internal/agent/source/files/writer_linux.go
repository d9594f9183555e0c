package files

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// hasWriter reports whether some process has the file open for writing. The
// kernel refuses a read lease just then. Only root and the file's owner may ask.
func hasWriter(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // Closing the file ends it too.
	}
	return errors.Is(err, unix.EAGAIN)
}
