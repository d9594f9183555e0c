package drivers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
)

const (
	// diskTimeout is how long a disk may take to appear, and multipathTimeout how long multipathd may take to join its paths.
	diskTimeout      = 30 * time.Second
	multipathTimeout = 10 * time.Second
)

// scsi is the directory that has the host's /sys and /dev. Disks are named as the kernel names them, such as "sda".
type scsi string

func (s scsi) glob(pattern ...string) []string {
	paths, _ := filepath.Glob(filepath.Join(string(s), filepath.Join(pattern...))) // A bad pattern matches nothing.
	return paths
}

func readLine(path string) string {
	text, _ := os.ReadFile(path) // What has gone says nothing.
	return strings.TrimSpace(string(text))
}

// multipath returns the device that joins the paths of a disk, or "".
func (s scsi) multipath(disks []string) string {
	for _, disk := range disks {
		for _, holder := range s.glob("sys/block", disk, "holders/dm-*") {
			if name := filepath.Base(holder); strings.HasPrefix(readLine(filepath.Join(string(s), "sys/block", name, "dm/uuid")), "mpath-") {
				return name
			}
		}
	}
	return ""
}

// deviceOf returns the one device to use for the paths of a disk.
func (s scsi) deviceOf(disks []string) (string, error) {
	if len(disks) == 0 {
		return "", errors.New("the host has no such disk")
	}
	name := s.multipath(disks)
	if name == "" {
		name = disks[0]
	}
	device := filepath.Join(string(s), "dev", name)
	_, err := os.Stat(device)
	return device, err
}

// awaitDevice waits for a disk to appear. If it has several paths, multipathd is given time to join them.
func (s scsi) awaitDevice(ctx context.Context, find func() []string) (string, error) {
	poll := func(limit time.Duration, done func() bool) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		_, _ = wait.Retry(ctx, backoff.Sequence{First: 10 * time.Millisecond, Max: time.Second}, func() (bool, error) { return done(), nil }) // It has no error.
	}
	poll(diskTimeout, func() bool {
		_, err := s.deviceOf(find())
		return err == nil
	})
	poll(multipathTimeout, func() bool {
		disks := find()
		return len(disks) < 2 || s.multipath(disks) != ""
	})
	return s.deviceOf(find())
}

// forget takes a disk from the kernel. Its number may be given to another disk on the array, and a stale device would then lead there.
func (s scsi) forget(ctx context.Context, disks []string) error {
	if joined := s.multipath(disks); joined != "" {
		for _, path := range s.glob("sys/block", joined, "slaves/*") {
			disks = append(disks, filepath.Base(path))
		}
		if _, err := run(ctx, "multipath", "-f", filepath.Join(string(s), "dev", joined)); err != nil {
			return err
		}
	}
	slices.Sort(disks)
	for _, disk := range slices.Compact(disks) {
		// The kernel writes out what it has cached for a disk that is deleted.
		if err := os.WriteFile(filepath.Join(string(s), "sys/block", disk, "device/delete"), []byte("1"), 0); err != nil && !isAbsent(err) {
			return err
		}
	}
	return nil
}
