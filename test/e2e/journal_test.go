package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// prelude gives a container's script three commands. "note WORDS" adds a line to
// the node's journal, "await FLAG" waits for the test to raise a flag, and "idle"
// waits for signals.
const prelude = `note() { read -r now _ </proc/uptime; echo "$now $POD $CONTAINER $*" >>/journal/log; }
await() { until [ -e /journal/$1 ]; do sleep 0.1; done; }
idle() { while :; do sleep 3600 & wait $!; done; }
`

// note is a line of the journal.
type note struct {
	at time.Time
	// text is the container's name, and then its words.
	text string
}

func (n *node) journalDir() string { return filepath.Join(n.Dir, "journal") }

func (n *node) journalText() string {
	text, _ := os.ReadFile(filepath.Join(n.journalDir(), "log")) // There is none before the first note.
	return string(text)
}

// raise makes a flag file, which containers see in /journal.
func (n *node) raise(flag string) {
	n.t.Helper()
	n.must(os.WriteFile(filepath.Join(n.journalDir(), flag), nil, 0o644))
}

func (n *node) lower(flag string) {
	n.t.Helper()
	n.must(os.Remove(filepath.Join(n.journalDir(), flag)))
}

// notes returns a pod's notes, oldest first.
func (n *node) notes(pod string) (notes []note) {
	n.t.Helper()
	var uptime unix.Timespec
	n.must(unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime))
	boot := time.Now().Add(-time.Duration(uptime.Nano()))
	for line := range strings.Lines(n.journalText()) {
		line, whole := strings.CutSuffix(line, "\n")
		if fields := strings.SplitN(line, " ", 3); whole && len(fields) == 3 && fields[1] == pod {
			since, err := time.ParseDuration(fields[0] + "s")
			n.must(err)
			notes = append(notes, note{boot.Add(since), fields[2]})
		}
	}
	return notes
}

// noted returns the times at which a pod noted a text.
func (n *node) noted(pod, text string) (times []time.Time) {
	n.t.Helper()
	for _, note := range n.notes(pod) {
		if note.text == text {
			times = append(times, note.at)
		}
	}
	return times
}

// awaitNote waits until a pod has noted a text so many times, and returns when it did.
func (n *node) awaitNote(pod, text string, count int) time.Time {
	n.t.Helper()
	n.eventually(func() error {
		if got := len(n.noted(pod, text)); got < count {
			return fmt.Errorf("%s noted %q %d times, want %d\n%s", pod, text, got, count, n.story(pod))
		}
		return nil
	})
	return n.noted(pod, text)[count-1]
}

// journalIs checks all of a pod's notes, once there are enough of them.
func (n *node) journalIs(pod string, want ...string) {
	n.t.Helper()
	var got []string
	n.eventually(func() error {
		got = nil
		for _, note := range n.notes(pod) {
			got = append(got, note.text)
		}
		if len(got) < len(want) {
			return fmt.Errorf("%s noted %q, want %q\n%s", pod, got, want, n.story(pod))
		}
		return nil
	})
	if !slices.Equal(got, want) {
		n.t.Errorf("%s noted %q, want %q", pod, got, want)
	}
}
