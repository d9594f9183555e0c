//go:build !linux

package layer

import (
	"errors"
	"os"
)

var errLinux = errors.New("images need Linux")

// Sync needs Linux.
func Sync(*os.File, Info) error { return errLinux }

// SyncPath needs Linux.
func SyncPath(string) error { return errLinux }
