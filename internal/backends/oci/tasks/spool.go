//go:build linux

package tasks

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/crilog"
)

// spool takes one of a container's outputs from its FIFO to the log, by way of a file in the
// bundle. What has left the FIFO and is not yet in the log is in that file, so a supervisor that
// is killed loses nothing, and the next one repeats nothing.
type spool struct {
	// file is nil for a terminal, and after a failure. The output then goes only through memory.
	file   *os.File
	log    *crilog.Writer
	stream *crilog.StreamWriter
	// logging is shared by all that changes the log.
	logging *sync.Mutex
	// start and end enclose the part of the file that is not in the log.
	start, end int64
}

// The file begins with a spoolHeader, and the output follows on the next page.
const (
	pageSize   = 4096
	notWriting = -1
)

type spoolHeader struct {
	Start int64
	// LogSize is that before the write that is under way, or notWriting.
	LogSize int64
}

// open opens or makes the file, and returns the header that an earlier supervisor has left.
func (s *spool) open(path string) spoolHeader {
	header := spoolHeader{Start: pageSize, LogSize: notWriting}
	s.file, _ = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	size, err := s.file.Seek(0, io.SeekEnd)
	if err == nil && size > 0 {
		err = binary.Read(io.NewSectionReader(s.file, 0, pageSize), binary.LittleEndian, &header)
	}
	// The header is zero until the first write.
	if header.Start < pageSize {
		header = spoolHeader{Start: pageSize, LogSize: notWriting}
	}
	s.start, s.end = header.Start, max(size, pageSize)
	if err != nil || s.start > s.end || s.end-s.start > maxSpooled {
		s.abandon()
	}
	return header
}

// maxSpooled is more than one read and an unfinished line.
const maxSpooled = 1 << 20

// resume logs what an earlier supervisor has left. Nothing else may have been logged since that died.
func (s *spool) resume(left spoolHeader) {
	if s.file == nil || s.start == s.end {
		return
	}
	output := make([]byte, s.end-s.start)
	if _, err := s.file.ReadAt(output, s.start); err != nil {
		s.abandon()
		return
	}
	if left.LogSize == notWriting {
		_, _ = s.Write(output) // The log counts what it loses.
		return
	}
	s.stream.Skip(s.log.Size() - left.LogSize)
	_, _ = s.stream.Write(output)
	s.commit()
}

// read is read(2) on the FIFO, by way of the file.
func (s *spool) read(fifo int, buffer []byte) (int, error) {
	if s.file == nil {
		return unix.Read(fifo, buffer)
	}
	offset := s.end
	moved, err := unix.Splice(fifo, nil, int(s.file.Fd()), &offset, len(buffer), unix.SPLICE_F_NONBLOCK)
	switch {
	case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR):
		return 0, err
	case err != nil:
		s.abandon()
		return unix.Read(fifo, buffer)
	}
	n, err := s.file.ReadAt(buffer[:moved], s.end)
	s.end = offset
	return n, err
}

// Write logs what read has returned.
func (s *spool) Write(output []byte) (n int, err error) {
	s.record(func() { n, err = s.stream.Write(output) })
	return n, err
}

// close logs an unfinished line.
func (s *spool) close() {
	if s.stream.Unfinished() > 0 {
		s.record(func() { _ = s.stream.Close() }) // The log counts what it loses.
	}
	s.abandon()
}

func (s *spool) record(write func()) {
	s.logging.Lock()
	defer s.logging.Unlock()
	s.writeHeader(s.log.Size())
	write()
	s.commit()
}

// commit notes that all but an unfinished line is in the log, and frees the pages of that.
func (s *spool) commit() {
	from := s.start &^ (pageSize - 1)
	s.start = s.end - int64(s.stream.Unfinished())
	s.writeHeader(notWriting)
	if to := s.start &^ (pageSize - 1); s.file != nil && to > from {
		if unix.Fallocate(int(s.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from) != nil {
			s.abandon()
		}
	}
}

func (s *spool) writeHeader(logSize int64) {
	if s.file == nil {
		return
	}
	if binary.Write(io.NewOffsetWriter(s.file, 0), binary.LittleEndian, spoolHeader{s.start, logSize}) != nil {
		s.abandon()
	}
}

// abandon empties the file, so that no later supervisor takes it for current.
func (s *spool) abandon() {
	_, _ = s.file.Truncate(0), s.file.Close()
	s.file = nil
}
