// Package spool passes lines on to a reader that may be slow or stalled. Writing never
// waits for the reader, and what cannot be kept for it is counted and reported.
package spool

import (
	"bytes"
	"fmt"
	"io"
	"sync"
)

const (
	// spillSize is how much gathers in memory before it moves to the file.
	spillSize = 256 << 10
	// maxBulk is the backlog in memory at which [Spool.WriteBulk] drops its lines, and
	// maxMemory that at which [Spool.Write] does.
	maxBulk   = 2 << 20
	maxMemory = 4 << 20
)

// Options configures a [Spool].
type Options struct {
	// Dir is where up to FileSize bytes wait, in a file without a name. If FileSize is
	// zero only memory is used.
	Dir      string
	FileSize int64
}

// Spool is a queue of lines in front of a writer.
type Spool struct {
	out    io.Writer
	broken chan struct{}

	mu sync.Mutex
	// file holds the older part of the backlog, and memory the newer.
	file   ring
	memory []byte
	// waiting counts the lines that were accepted and are not yet written, and dropped
	// those that were not accepted and are not yet reported.
	waiting, dropped int
	// flushed is closed when the backlog has been written. It is nil while there is none.
	flushed chan struct{}
	closed  bool
}

// New returns a spool, which must be closed.
func New(out io.Writer, options Options) *Spool {
	return &Spool{out: out, broken: make(chan struct{}), file: ring{dir: options.Dir, size: options.FileSize}}
}

// Broken is closed when a write to the reader has failed.
func (s *Spool) Broken() <-chan struct{} { return s.broken }

// Write queues whole lines. It never fails.
func (s *Spool) Write(lines []byte) (int, error) {
	s.add(lines, maxMemory)
	return len(lines), nil
}

// WriteBulk queues lines that are dropped before those of [Spool.Write] are.
func (s *Spool) WriteBulk(lines []byte) { s.add(lines, maxBulk) }

func countLines(text []byte) int { return bytes.Count(text, []byte{'\n'}) }

func (s *Spool) add(lines []byte, limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if len(s.memory) >= spillSize {
		if taken := s.file.push(s.memory); taken {
			s.memory = s.memory[:0]
		}
	}
	if len(s.memory) >= limit {
		s.dropped += countLines(lines)
		return
	}
	s.reportDropped()
	s.memory, s.waiting = append(s.memory, lines...), s.waiting+countLines(lines)
	if s.flushed == nil {
		s.flushed = make(chan struct{})
		go s.drain()
	}
}

func (s *Spool) reportDropped() {
	if s.dropped > 0 {
		s.memory = fmt.Appendf(s.memory, "keelet: %d lines are missing here, because the output was not read in time\n", s.dropped)
		s.waiting, s.dropped = s.waiting+1, 0
	}
}

func (s *Spool) drain() {
	for lines := s.next(0); lines != nil; lines = s.next(countLines(lines)) {
		if _, err := s.out.Write(lines); err != nil {
			s.Close()
			close(s.broken)
		}
	}
}

// next is told how many lines were written, and returns the next ones, or nil if
// there are none.
func (s *Spool) next(written int) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting -= written
	if lines, missing := s.file.pop(); lines != nil {
		return lines
	} else if missing > 0 {
		s.waiting += 1 - missing
		return fmt.Appendf(nil, "keelet: %d lines are missing here, because their file could not be read\n", missing)
	}
	s.reportDropped()
	lines := s.memory
	s.memory = nil
	if len(lines) > 0 {
		return lines
	}
	close(s.flushed)
	s.flushed = nil
	return nil
}

// Flushed returns a channel that is closed once there is no backlog.
func (s *Spool) Flushed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flushed != nil {
		return s.flushed
	}
	done := make(chan struct{})
	close(done)
	return done
}

// Skip drops a long backlog, and reports it as missing.
func (s *Spool) Skip() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if skipped := s.file.clear(); skipped > 0 || len(s.memory) >= spillSize {
		skipped += countLines(s.memory)
		s.memory, s.waiting, s.dropped = nil, s.waiting-skipped, s.dropped+skipped
	}
}

// Close drops the backlog, and returns how many lines may not have been written or
// reported. It does not wait for a write in progress.
func (s *Spool) Close() (unwritten int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0
	}
	unwritten = s.waiting + s.dropped
	s.file.clear()
	s.memory, s.dropped, s.closed = nil, 0, true
	return unwritten
}
