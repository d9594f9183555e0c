package worker

import "golang.org/x/sys/unix"

// uptimeClock is the one behind Go's monotonic readings.
const uptimeClock = unix.CLOCK_MONOTONIC
