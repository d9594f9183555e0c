//go:build !linux

package oci

import (
	"runtime"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/podnet"
)

// Backend exists only on Linux.
type Backend struct{ shared }

// Supervise does nothing.
func Supervise() {}

// New fails.
func New(Options) (*Backend, error) {
	return nil, backend.Errorf(backend.ErrUnsupported, "containers need Linux, and this is %s", runtime.GOOS)
}

// Running is always zero.
func Running(string) int { return 0 }

// StopAbandoned does nothing.
func StopAbandoned(string) error { return nil }

// DropSandboxes does nothing.
func (*Backend) DropSandboxes(func(podnet.Pod) bool) {}

// LimitsProblem is always empty.
func (*Backend) LimitsProblem() string { return "" }

// Close does nothing.
func (*Backend) Close() error { return nil }
