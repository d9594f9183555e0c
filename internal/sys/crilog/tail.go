package crilog

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
)

const (
	// headSize covers a record's time, stream and tags.
	headSize = 128
	// maxPieceGap is how far apart two pieces of one line are looked for. Without it a
	// stream that wrote once would have every tail read the whole file.
	maxPieceGap = 1 << 20
)

// tail is the part of a file that holds its last lines.
type tail struct {
	start, end int64
	// skip counts each stream's records after start that belong to earlier lines.
	skip map[Stream]int
}

// lastLines finds the last n lines of output, reading backwards. A line may be several
// records, with the other stream's between them.
func lastLines(file *os.File, n int64) (tail, error) {
	t := tail{skip: map[Stream]int{}}
	// open holds the offset of the earliest piece of each chosen line that may have more.
	open, passed := map[Stream]int64{}, map[Stream]int{}
	err := backwards(file, func(offset int64, head []byte) bool {
		if t.end == 0 {
			// The first is what follows the last newline, which is still being written.
			t.start, t.end = offset, offset
			return n > 0 && offset > 0
		}
		if r, ok := parse(head); ok {
			_, continued := open[r.Stream]
			switch {
			case continued && r.Partial, n > 0:
				if !continued || !r.Partial {
					n--
				}
				open[r.Stream], t.start = offset, offset
				maps.Copy(t.skip, passed)
			default:
				delete(open, r.Stream)
				passed[r.Stream]++
			}
		}
		for stream, piece := range open {
			if n == 0 && piece-offset > maxPieceGap {
				delete(open, stream)
			}
		}
		return n > 0 || len(open) > 0
	})
	return t, err
}

// backwards visits the start of each line of a file, the last first, until visit returns
// false. The head is the line's beginning, and ends with a newline.
func backwards(file *os.File, visit func(offset int64, head []byte) bool) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	const blockSize = 32 << 10
	block, head := make([]byte, blockSize+headSize), make([]byte, 0, headSize+1)
	for offset := info.Size(); offset > 0; {
		size := int(min(offset, blockSize))
		offset -= int64(size)
		read, err := file.ReadAt(block[:size+headSize], offset)
		onlyHeadIsShort := errors.Is(err, io.EOF) && read >= size
		if err != nil && !onlyHeadIsShort {
			return err
		}
		for i := size; i >= 0; {
			i = bytes.LastIndexByte(block[:i], '\n')
			if i < 0 && offset > 0 {
				break
			}
			line, _, _ := bytes.Cut(block[i+1:min(i+1+headSize, read)], []byte{'\n'})
			head = append(append(head[:0], line...), '\n')
			if more := visit(offset+int64(i+1), head); !more {
				return nil
			}
		}
	}
	return nil
}

// lastBytes is a writer that keeps only the end of what it is given.
type lastBytes struct {
	limit int
	kept  []byte
}

func (l *lastBytes) Write(p []byte) (int, error) {
	l.kept = append(l.kept, p...)
	l.kept = l.kept[max(0, len(l.kept)-l.limit):]
	return len(p), nil
}
