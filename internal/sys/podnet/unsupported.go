//go:build !linux

package podnet

import (
	"errors"
	"os"
	"syscall"
)

// Within fails.
func Within(*os.File, func() error) error { return errors.ErrUnsupported }

func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func isNamespace(string) bool    { return false }
func raiseLoopback(string) error { return errors.ErrUnsupported }
