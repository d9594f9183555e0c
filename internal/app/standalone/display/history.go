package display

import (
	"bytes"
	"context"
	"io"
	"sync"
)

// historySize is about how much of the output is kept. It stays in memory, since a build's
// errors may quote a Secret.
const historySize = 128 << 10

// history keeps the latest lines for readers that come later.
type history struct {
	mu    sync.Mutex
	lines []byte
	// dropped counts the bytes before lines.
	dropped int64
	// grown, unless it is nil, is closed by the next add.
	grown chan struct{}
}

func (h *history) add(lines []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, lines...)
	if excess := len(h.lines) - historySize; excess > historySize {
		excess += bytes.IndexByte(h.lines[excess:], '\n') + 1
		h.lines, h.dropped = h.lines[:copy(h.lines, h.lines[excess:])], h.dropped+int64(excess)
	}
	if h.grown != nil {
		close(h.grown)
		h.grown = nil
	}
}

// since returns the lines from an offset on, and the offset of their end.
func (h *history) since(offset int64) (lines []byte, end int64, grown <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if offset < h.dropped {
		lines = []byte("keelet: lines are missing here, because only the latest are kept; `keelet logs POD` has a container's\n")
	}
	if h.grown == nil {
		h.grown = make(chan struct{})
	}
	return append(lines, h.lines[max(0, offset-h.dropped):]...), h.dropped + int64(len(h.lines)), h.grown
}

// Output writes the latest lines that were shown, and with follow all others until the context ends.
func (d *Display) Output(ctx context.Context, follow bool, out io.Writer) error {
	for offset := int64(0); ; {
		lines, end, grown := d.console.history.since(offset)
		if _, err := out.Write(lines); err != nil || !follow {
			return err
		}
		offset = end
		select {
		case <-grown:
		case <-ctx.Done():
			follow = false // What came last is still written.
		}
	}
}
