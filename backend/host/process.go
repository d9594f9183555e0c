package host

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/base/wait"
)

// process is an entry of the system's process table.
type process struct {
	pid, parent, session int
	// dead is set for one that only waits to be reaped.
	dead bool
}

func (p process) hasInEnv(entry string) bool {
	return bytes.Contains(environmentOf(p.pid), []byte(entry+"\x00"))
}

// killEach kills every other process that matches, and counts those that it
// killed and those that it may not.
func killEach(matches func(process) bool) (killed, refused int) {
	for _, p := range processes() {
		if p.pid == os.Getpid() || !matches(p) {
			continue
		}
		// On Linux the handle stays with one process, so a second look makes it certain.
		handle, _ := os.FindProcess(p.pid)
		if now, ok := describeProcess(p.pid); ok && matches(now) {
			if err := handle.Kill(); err == nil {
				killed++
			} else if errors.Is(err, syscall.EPERM) {
				refused++
			}
		}
		_ = handle.Release()
	}
	return killed, refused
}

// killAbandoned kills the processes of a container whose supervisor was killed,
// and reports whether it finished. They are known by the marker, and by the
// supervisor's session, if that number cannot have been reused: it was in use a
// moment ago, or a marked process is in it still.
func killAbandoned(ctx context.Context, marker string, session int, inUseJustNow bool) bool {
	sessionIsOurs := session != 0 && (inUseJustNow || slices.ContainsFunc(processes(), func(p process) bool {
		return p.session == session && p.hasInEnv(marker)
	}))
	ours := func(p process) bool { return !p.dead && (sessionIsOurs && p.session == session || p.hasInEnv(marker)) }
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		if killed, _ := killEach(ours); killed == 0 {
			return true
		}
		if !wait.For(ctx, pause) {
			return false
		}
	}
}
