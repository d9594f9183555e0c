package cri

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// WatchSystemOOMs implements [backend.OOMWatcher]. It follows the kernel's log, which
// costs nothing while that is silent.
func (b *Backend) WatchSystemOOMs(ctx context.Context, killed func(process string, pid int)) error {
	log, err := os.OpenFile(b.machine.path("dev/kmsg"), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	defer context.AfterFunc(ctx, func() { log.Close() })()
	// What came before has been reported, or is from long ago.
	if _, err := log.Seek(0, io.SeekEnd); err != nil && !errors.Is(err, syscall.ESPIPE) {
		return err
	}
	var report oomReport
	// Each read must have room for a whole record.
	records := bufio.NewReaderSize(log, 16<<10)
	for {
		line, err := records.ReadString('\n')
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, syscall.EPIPE): // Records were overwritten before they were read.
			continue
		case err != nil:
			return err
		}
		_, message, _ := strings.Cut(strings.TrimSpace(line), ";")
		if process, pid := report.read(message); pid > 0 {
			killed(process, pid)
		}
	}
}

// oomReport follows the lines that the kernel logs for one run of its OOM killer.
type oomReport struct {
	// open is set from the first line until the first victim is named.
	open bool
}

// read takes one message, and returns the victim if it ends the report of a kill for
// which no cgroup's limit was the cause.
func (r *oomReport) read(message string) (process string, pid int) {
	// Kernels before 4.19 name the cgroup whose limit was reached on a line of its own.
	namesCgroup := strings.HasPrefix(message, "Task in ") && !strings.HasSuffix(message, " limit of /")
	if namesCgroup || strings.HasPrefix(message, "Memory cgroup out of memory") {
		r.open = false
		return "", 0
	}
	if strings.Contains(message, "invoked oom-killer:") {
		r.open = true
		return "", 0
	}
	before, victim, found := strings.Cut(message, "Killed process ")
	isSystemKill := before == "" || strings.HasPrefix(before, "Out of memory")
	if !found || !r.open || !isSystemKill {
		return "", 0
	}
	r.open = false
	number, rest, _ := strings.Cut(victim, " (")
	pid, _ = strconv.Atoi(number) // Zero means no victim.
	rest, _, _ = strings.Cut(rest, " total-vm:")
	return rest[:max(strings.LastIndexByte(rest, ')'), 0)], pid
}
