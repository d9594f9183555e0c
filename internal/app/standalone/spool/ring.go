package spool

import (
	"os"
)

// ring is a queue of chunks in a file of bounded size. The file exists only while the
// queue has any.
type ring struct {
	dir  string
	size int64

	file   *os.File
	chunks []chunk
	// failed is set from a failure to write until the next pop, so that a full disk is
	// not tried for every line.
	failed bool
}

type chunk struct {
	offset       int64
	bytes, lines int
}

// place returns where a chunk would go, or -1 if there is no room.
func (r *ring) place(bytes int) int64 {
	var start, end int64
	if len(r.chunks) > 0 {
		last := r.chunks[len(r.chunks)-1]
		start, end = r.chunks[0].offset, last.offset+int64(last.bytes)
	}
	switch n, wrapped := int64(bytes), len(r.chunks) > 0 && end <= start; {
	case wrapped && end+n <= start, !wrapped && end+n <= r.size:
		return end
	case !wrapped && n <= start:
		return 0
	}
	return -1
}

// push reports whether it took the lines.
func (r *ring) push(lines []byte) bool {
	offset := r.place(len(lines))
	if offset < 0 || r.failed {
		return false
	}
	err := r.writeAt(lines, offset)
	r.failed = err != nil
	if !r.failed {
		r.chunks = append(r.chunks, chunk{offset, len(lines), countLines(lines)})
	}
	return !r.failed
}

func (r *ring) writeAt(lines []byte, offset int64) (err error) {
	if r.file == nil {
		if r.file, err = os.CreateTemp(r.dir, "output-"); err != nil {
			return err
		}
		_ = os.Remove(r.file.Name()) // It works as well with a name.
	}
	_, err = r.file.WriteAt(lines, offset)
	return err
}

// pop returns the oldest chunk, or how many lines it had if it cannot be read.
func (r *ring) pop() (lines []byte, missing int) {
	r.failed = false
	if len(r.chunks) == 0 {
		r.clear()
		return nil, 0
	}
	oldest := r.chunks[0]
	r.chunks, lines = r.chunks[1:], make([]byte, oldest.bytes)
	if _, err := r.file.ReadAt(lines, oldest.offset); err != nil {
		return nil, oldest.lines
	}
	return lines, 0
}

// clear empties the queue, and returns how many lines it had.
func (r *ring) clear() (lines int) {
	for _, c := range r.chunks {
		lines += c.lines
	}
	if r.file != nil {
		_ = r.file.Close() // Its content is no longer wanted.
	}
	r.file, r.chunks = nil, nil
	return lines
}
