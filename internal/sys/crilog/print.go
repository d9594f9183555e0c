package crilog

import (
	"io"
	"math"

	"github.com/keelet/keelet/backend"
)

// printBatch is how much output is gathered before it is written.
const printBatch = 32 << 10

// Printer turns records back into a container's output, under the Since,
// Timestamps and LimitBytes options. It gathers output until Flush.
type Printer struct {
	opts           backend.LogOptions
	stdout, stderr output
	room           int64

	pending   []byte
	pendingTo *output
	err       error
}

type output struct {
	io.Writer
	midLine bool
}

// NewPrinter returns a Printer. A stream whose writer is nil is left out.
func NewPrinter(opts backend.LogOptions, stdout, stderr io.Writer) *Printer {
	p := &Printer{opts: opts, stdout: output{Writer: stdout}, stderr: output{Writer: stderr}, room: math.MaxInt64}
	if opts.LimitBytes != nil {
		p.room = max(0, *opts.LimitBytes)
	}
	return p
}

// Done reports whether the limit is reached or a write has failed.
func (p *Printer) Done() bool { return p.room == 0 || p.err != nil }

// Print adds a record to the output. It does not keep the record's text.
func (p *Printer) Print(r Record) {
	to := &p.stdout
	if r.Stream == Stderr {
		to = &p.stderr
	}
	if to.Writer == nil || r.Time.Before(p.opts.Since) {
		return
	}
	if to != p.pendingTo || len(p.pending) >= printBatch {
		_ = p.Flush() // The error is kept for the caller's Flush.
		p.pendingTo = to
	}
	start := len(p.pending)
	if p.opts.Timestamps && !to.midLine {
		p.pending = append(r.Time.AppendFormat(p.pending, timeLayout), ' ')
	}
	p.pending = append(p.pending, r.Text...)
	to.midLine = r.Partial
	if !r.Partial {
		p.pending = append(p.pending, '\n')
	}
	added := min(int64(len(p.pending)-start), p.room)
	p.pending = p.pending[:start+int(added)]
	p.room -= added
}

// Flush writes what has been gathered, and returns the first error so far.
func (p *Printer) Flush() error {
	if len(p.pending) > 0 && p.err == nil {
		_, p.err = p.pendingTo.Write(p.pending)
	}
	p.pending = p.pending[:0]
	return p.err
}
