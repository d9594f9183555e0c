//go:build !linux

package cgroup

import (
	"errors"

	"github.com/keelet/keelet/backend"
)

// The library builds only for Linux. Elsewhere there are no groups to change or measure.

func (f *FS) set(string, bool, Limits, setMode) error { return errors.ErrUnsupported }
func (f *FS) stopSlice(string) error                  { return errors.ErrUnsupported }

// Move fails.
func (f *FS) Move(string, int) error { return errors.ErrUnsupported }

// GroupOf fails.
func (f *FS) GroupOf(int) (string, error) { return "", errors.ErrUnsupported }

// Usage measures nothing.
func (f *FS) Usage(group string) backend.Usage { return backend.Usage{Cgroup: group} }

// Memory measures nothing.
func (f *FS) Memory(string) *backend.MemoryStats { return nil }

// OOMKills counts nothing.
func (f *FS) OOMKills(string) uint64 { return 0 }

// Pressure measures nothing.
func (f *FS) Pressure(string) (cpu, memory, io *backend.Pressure) { return nil, nil, nil }

// Disks counts nothing.
func (f *FS) Disks(string) []backend.DiskStats { return nil }
