package crilog_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/keelet/keelet/internal/sys/crilog"
)

// It lowers a limit of the whole process, so it must not be parallel.
func TestUnreadableMessageIsNotEmpty(t *testing.T) {
	dir := t.TempDir()
	file, absent := filepath.Join(dir, "message"), filepath.Join(dir, "absent")
	log := logFile(t, "2026-01-01T00:00:01Z stderr F last words\n")
	var limit syscall.Rlimit
	err := errors.Join(os.WriteFile(file, []byte("disk full"), 0o644), syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if err = errors.Join(err, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	_, fileErr := crilog.TerminationMessage(t.Context(), file, "")
	_, logErr := crilog.TerminationMessage(t.Context(), absent, log)
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if !errors.Is(fileErr, syscall.EMFILE) || !errors.Is(logErr, syscall.EMFILE) {
		t.Errorf("without descriptors the file gave %v and the log %v, want EMFILE", fileErr, logErr)
	}

	link, fifo := filepath.Join(dir, "link"), filepath.Join(dir, "fifo")
	if err := errors.Join(os.Symlink(file, link), syscall.Mkfifo(fifo, 0o644)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ file, log, want string }{
		{file, log, "disk full"}, {absent, log, "last words\n"}, {absent, absent, ""}, {"", "", ""}, {link, "", ""}, {fifo, "", ""},
	} {
		if got, err := crilog.TerminationMessage(t.Context(), c.file, c.log); got != c.want || err != nil {
			t.Errorf("%q, %q: got %q, %v, want %q", c.file, c.log, got, err, c.want)
		}
	}
}
