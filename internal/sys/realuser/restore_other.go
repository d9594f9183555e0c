//go:build !linux

package realuser

import "syscall"

// Restore does nothing, since only Linux has user namespaces.
func Restore(*syscall.SysProcAttr) {}
