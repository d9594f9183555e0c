package cgroup

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// NotifyOfGrowth has the kernel call grew once a group uses so many bytes more than now,
// unless stop is called first. Only version 1 can.
func (f *FS) NotifyOfGrowth(group string, bytes uint64, grew func()) (stop func(), err error) {
	if f.Unified() {
		return nil, errors.ErrUnsupported
	}
	usage, err := os.Open(f.path("memory", group, "memory.usage_in_bytes"))
	if err != nil {
		return nil, err
	}
	defer usage.Close()
	var used uint64
	if _, err := fmt.Fscan(usage, &used); err != nil {
		return nil, fmt.Errorf("reading %s: %w", usage.Name(), err)
	}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	events := os.NewFile(uintptr(fd), "eventfd")
	// The kernel rounds a threshold down to whole pages.
	request := fmt.Appendf(nil, "%d %d %d", fd, usage.Fd(), used+bytes+uint64(os.Getpagesize()))
	if err := os.WriteFile(f.path("memory", group, "cgroup.event_control"), request, 0o200); err != nil {
		return nil, errors.Join(err, events.Close())
	}
	go func() {
		if _, err := events.Read(make([]byte, 8)); err == nil {
			grew()
		}
	}()
	return func() { events.Close() }, nil
}
