//go:build !linux

package rootless

import "os/exec"

// AsUser does nothing.
func AsUser(*exec.Cmd) {}
