package worker

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/base/bootid"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Clock counts from the machine's boot, so that its instants mean the same to the
// next agent process, whatever is done to the wall clock.
type Clock struct {
	// Boot is different for each boot.
	Boot string
	// At is a reading of Go's clock, and Uptime the time since boot at that moment.
	At     time.Time
	Uptime time.Duration
}

// SystemClock returns this machine's clock.
func SystemClock() (Clock, error) {
	boot, err := bootid.Read()
	if err != nil {
		return Clock{}, fmt.Errorf("reading the boot ID: %w", err)
	}
	var uptime unix.Timespec
	if err := unix.ClockGettime(uptimeClock, &uptime); err != nil {
		return Clock{}, fmt.Errorf("reading the time since boot: %w", err)
	}
	return Clock{Boot: boot, At: time.Now(), Uptime: time.Duration(uptime.Nano())}, nil
}

// Now reads the clock.
func (c Clock) Now() lifecycle.Time {
	now := time.Now()
	return lifecycle.Time{Wall: now.Round(0), Mono: lifecycle.Instant(c.Uptime + now.Sub(c.At))}
}

// timeOf returns an instant on Go's monotonic clock.
func (c Clock) timeOf(i lifecycle.Instant) time.Time {
	return time.Now().Add(i.Sub(c.Now().Mono))
}
