package display

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/termtext"
)

// adoptedLines is how much is shown of what a container wrote to an earlier agent.
const adoptedLines = 10

// follower prints the output of one run of a container.
type follower struct {
	console *console
	label   label
	// done is closed when the output has ended.
	done chan struct{}
	// writes counts the pieces of output so far.
	writes atomic.Int64
}

// follow starts to print a container's latest run. It returns nil if the backend keeps no logs.
func (v *podView) follow(c *containerView, adopted bool) *follower {
	d := v.display
	logger, ok := backend.As[backend.Logger](d.config.Backend(v.pod))
	if !ok {
		return nil
	}
	f := &follower{console: d.console, label: c.label, done: make(chan struct{})}
	key := backend.ContainerKey{Pod: backend.RefOf(v.pod), Name: c.spec.Name, Attempt: uint32(c.started)}
	d.running.Go(func() {
		defer close(f.done)
		options := backend.LogOptions{Follow: true, Rotated: true}
		if adopted {
			options = backend.LogOptions{Follow: true, TailLines: new(int64(adoptedLines))}
			var earlier lineCounter
			// The call below reports any error.
			_ = logger.Logs(d.ctx, key, backend.LogOptions{TailLines: new(int64(adoptedLines + 1))}, &earlier, &earlier)
			if earlier > adoptedLines {
				v.say(c.label, faint, "of its earlier output, only the last %d lines follow", adoptedLines)
			}
		}
		stdout, stderr := f.newStream(), f.newStream()
		err := logger.Logs(d.ctx, key, options, stdout, stderr)
		stdout.close()
		stderr.close()
		if err == nil || d.ctx.Err() != nil {
			return
		}
		if backend.ClassOf(err) == backend.ErrAbsent {
			v.say(c.label, caution, "its output cannot be shown, because its log has gone")
		} else {
			v.say(c.label, caution, "its output cannot be shown: %v", err)
		}
	})
	return f
}

// awaitWhileFlowing returns when the output has ended, or has paused for a while.
func (f *follower) awaitWhileFlowing(pause time.Duration) {
	for seen := int64(-1); seen != f.writes.Load(); {
		seen = f.writes.Load()
		select {
		case <-f.done:
			return
		case <-time.After(pause):
		}
	}
}

// stream is a [backend.LossWriter] for one of a container's two outputs.
type stream struct {
	*follower
	lines io.WriteCloser
	// prefix and batch serve one write, whose lines are printed together.
	prefix string
	batch  []byte
}

func (f *follower) newStream() *stream {
	s := &stream{follower: f}
	s.lines = termtext.Lines(func(line string) {
		if len(s.batch) == 0 {
			s.prefix = f.console.prefix(f.label, "|")
		}
		s.batch = append(append(s.batch, s.prefix...), termtext.Output(line, f.console.terminal.Colour)...)
		s.batch = append(s.batch, '\n')
	})
	return s
}

func (s *stream) Write(output []byte) (int, error) {
	defer s.flush()
	s.writes.Add(1)
	return s.lines.Write(output)
}

func (s *stream) flush() {
	if len(s.batch) > 0 {
		s.console.writeOutput(s.batch)
		s.batch = s.batch[:0]
	}
}

// close prints an unfinished line.
func (s *stream) close() {
	_ = s.lines.Close() // It never fails.
	s.flush()
}

func (s *stream) Lost(lines int64) {
	s.close()
	s.console.notice(s.label, caution, termtext.Gap(lines))
}

type lineCounter int

func (c *lineCounter) Write(output []byte) (int, error) {
	*c += lineCounter(bytes.Count(output, []byte{'\n'}))
	return len(output), nil
}
