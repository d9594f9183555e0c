package worker

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// uptimeClock is the one behind Go's monotonic readings.
const uptimeClock = unix.CLOCK_MONOTONIC

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}
