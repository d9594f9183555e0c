package crilog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"time"
)

const (
	fileMode = 0o640
	// maxText is where a long line is split, as containerd does.
	maxText = 16 << 10
)

// Writer writes one container's log and rotates it.
type Writer struct {
	path     string
	maxSize  int64
	maxFiles int
	// plain is set for a log that others rotate and read, which must hold only records.
	plain bool

	mu   sync.Mutex
	file *os.File
	size int64
	// lines counts the lines that were given, written or not.
	lines int64
	// lost counts those since the last write that succeeded, and failure says why.
	lost    int64
	failure error
	// unmarked counts all the lines that a plain log lacks, since it cannot show its gaps.
	unmarked      int64
	unmarkedCause error
}

// NewWriter appends to a log file, which it makes if need be. Once the file has
// reached maxSize it is rotated; see [Rotate] for maxFiles.
func NewWriter(path string, maxSize int64, maxFiles int) (*Writer, error) {
	w := &Writer{path: path, maxSize: maxSize, maxFiles: maxFiles}
	if err := w.reopen(); err != nil {
		return nil, err
	}
	return w, nil
}

// NewPlainWriter is [NewWriter] for a log that a [Rotator] rotates, through [Writer.Reopen].
// With an error it returns a writer too, which tries again at each write.
func NewPlainWriter(path string) (*Writer, error) {
	w := &Writer{path: path, maxSize: math.MaxInt64, plain: true}
	return w, w.reopen()
}

// Reopen goes on in a new file, if the old one has been renamed.
func (w *Writer) Reopen() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reopen()
}

// Stream returns the writer for one of the container's outputs. Each may be used
// from its own goroutine. It holds back an unfinished line until it is closed.
func (w *Writer) Stream(stream Stream) *StreamWriter {
	return &StreamWriter{log: w, stream: stream}
}

// Size returns that of the current file.
func (w *Writer) Size() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.size
}

// Close closes the file. Close the streams first. It fails if output was lost, and
// the log could not be made to say so.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file == nil {
		return w.recordLoss()
	}
	return errors.Join(w.recordLoss(), w.file.Close())
}

// recordLoss writes the count of lines if the last write failed, so that a reader sees the gap.
func (w *Writer) recordLoss() error {
	if w.unmarked > 0 {
		return fmt.Errorf("%d lines of output could not be logged: %w", w.unmarked, w.unmarkedCause)
	}
	if w.failure == nil {
		return nil
	}
	if err := w.appendRecords(nil); err != nil {
		return fmt.Errorf("the last %d lines of output could not be logged: %w", max(w.lost, 1), w.failure)
	}
	return nil
}

func (w *Writer) reopen() error {
	file, err := os.OpenFile(w.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, fileMode)
	if err != nil {
		return err
	}
	if w.file != nil {
		_ = w.file.Close()
	}
	w.file = file
	w.size, err = file.Seek(0, io.SeekEnd)
	return err
}

func (w *Writer) write(records []byte, lines int64) error {
	if len(records) == 0 {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size >= w.maxSize {
		// If this fails the file grows on, and the next write tries again.
		_ = Rotate(w.path, w.maxFiles, w.reopen)
	}
	if w.file == nil {
		_ = w.reopen() // The write fails if this does.
	}
	w.failure = w.appendRecords(records)
	if w.plain && w.failure != nil {
		w.unmarked, w.unmarkedCause = w.unmarked+max(lines, 1), w.failure
	}
	if w.failure == nil {
		w.lost = 0
	} else {
		w.lost += lines
	}
	w.lines += lines
	return w.failure
}

func (w *Writer) appendRecords(records []byte) error {
	justRotated := w.size == 0 && w.lines > 0
	if !w.plain && (justRotated || w.failure != nil) {
		records = append(appendCount(nil, w.lines), records...)
	}
	n, err := w.file.Write(records)
	if err != nil {
		// A partly written record is cut off, or the next one would be read as its text.
		if truncateErr := w.file.Truncate(w.size); truncateErr == nil {
			return err
		}
	}
	w.size += int64(n)
	return err
}

// StreamWriter turns one of a container's outputs into records.
type StreamWriter struct {
	log    *Writer
	stream Stream
	// unfinished is the start of a line; records is a buffer kept between writes.
	unfinished, records []byte
	skip                int64
}

// Unfinished returns how many of the bytes that were given are held back.
func (s *StreamWriter) Unfinished() int { return len(s.unfinished) }

// Skip leaves out the start of the next records. It is for output that is given again, after a
// writer died with that much of its records in the file. Their length does not depend on the time.
func (s *StreamWriter) Skip(bytes int64) { s.skip = max(bytes, 0) }

func (s *StreamWriter) write(records []byte, lines int64) error {
	skipped := min(s.skip, int64(len(records)))
	s.skip -= skipped
	return s.log.write(records[skipped:], lines)
}

func (s *StreamWriter) Write(output []byte) (int, error) {
	record := Record{Time: time.Now(), Stream: s.stream}
	s.records = s.records[:0]
	s.unfinished = append(s.unfinished, output...)
	rest, lines := s.unfinished, int64(0)
	for {
		end := bytes.IndexByte(rest[:min(len(rest), maxText+1)], '\n')
		if end < 0 && len(rest) <= maxText {
			break
		}
		record.Partial = end < 0
		if record.Partial {
			record.Text, rest = rest[:maxText], rest[maxText:]
		} else {
			record.Text, rest = rest[:end], rest[end+1:]
			lines++
		}
		s.records = record.appendTo(s.records)
	}
	s.unfinished = append(s.unfinished[:0], rest...)
	if err := s.write(s.records, lines); err != nil {
		return 0, err
	}
	return len(output), nil
}

// Close logs the unfinished line.
func (s *StreamWriter) Close() error {
	if len(s.unfinished) == 0 {
		return nil
	}
	last := Record{Time: time.Now(), Stream: s.stream, Text: s.unfinished, Partial: true}
	s.unfinished = nil
	return s.write(last.appendTo(nil), 0)
}
