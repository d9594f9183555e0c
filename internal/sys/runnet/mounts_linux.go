package runnet

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// prepareMounts sets up the mount namespace of a run without root, unless an earlier holder has.
func prepareMounts(dir directory) error {
	if isMember(dir, os.Getpid()) {
		return nil
	}
	// The kernel has made the host's shared mounts slaves, and they stay so too.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("sharing the mounts of the user namespace, which a security module can forbid: %w", err)
	}
	// The kernel reuses the numbers of namespaces, so only a mount tells this run's from another.
	marker := dir.path(markerFile)
	if err := os.WriteFile(marker, nil, 0o600); err != nil {
		return err
	}
	if err := unix.Mount("/proc/self/ns/user", marker, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mounting the user namespace on %s: %w", marker, err)
	}
	return nil
}

// members returns the other processes in the namespaces of a run without root, by rising PID.
func members(dir directory) []int {
	entries, _ := os.ReadDir("/proc") // Without it no holder could have started.
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() && isMember(dir, pid) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

func isMember(dir directory, pid int) bool {
	proc := fmt.Sprint("/proc/", pid)
	// A container may see the marker through a volume, but has a root of its own.
	return sameFile(proc+"/root", "/") && sameFile(proc+"/ns/user", proc+"/root"+dir.path(markerFile))
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}
