package crilog

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/keelet/keelet/backend"
)

// maxRecord bounds the memory that a damaged file can take. Runtimes split
// lines at 16 KiB unless they are told otherwise.
const maxRecord = 16 << 20

// Read writes the output that a log file holds. As with the kubelet, that
// excludes files rotated away earlier. Lines that are not records are skipped.
// A [backend.LossWriter] is told of gaps.
// It fails with [backend.ErrAbsent] if there is no file.
//
// With opts.Follow it goes on, across rotations, until exited is closed and the
// log is read to its end, or the log's directory is removed.
func Read(ctx context.Context, path string, opts backend.LogOptions, exited <-chan struct{}, stdout, stderr io.Writer) error {
	current, err := openCurrent(path)
	if errors.Is(err, fs.ErrNotExist) {
		return backend.Errorf(backend.ErrAbsent, "no log: %w", err)
	} else if err != nil {
		return err
	}
	defer current.close()

	var source io.Reader = current.file
	var last tail
	if opts.TailLines != nil {
		if last, err = lastLines(current.file, *opts.TailLines); err != nil {
			return err
		}
		if _, err := current.file.Seek(last.start, io.SeekStart); err != nil {
			return err
		}
		if !opts.Follow {
			source = io.LimitReader(source, last.end-last.start)
		}
	}
	s := &scanner{in: bufio.NewReaderSize(source, 32<<10), out: NewPrinter(opts, stdout, stderr), skip: last.skip}
	s.gaps = gaps{to: lossWriterOf(stdout, stderr), exact: opts.TailLines == nil && opts.Since.IsZero()}
	if opts.Follow && opts.Rotated && opts.TailLines == nil {
		if err := current.printRotations(ctx, s, stampsBetween(path, "", current.after)); err != nil {
			return err
		}
	} else if s.gaps.exact && current.after != "" {
		s.suspectGap()
	}
	if opts.Follow {
		return follow(ctx, current, s, exited)
	}
	return s.finish(ctx)
}

// Tail returns the end of a log as the termination message policy
// FallbackToLogsOnError wants it: at most 80 lines and 2048 bytes.
func Tail(ctx context.Context, path string) (string, error) {
	const maxLines, maxBytes = 80, 2048
	out := lastBytes{limit: maxBytes}
	err := Read(ctx, path, backend.LogOptions{TailLines: new(int64(maxLines))}, nil, &out, &out)
	return string(out.kept), err
}

// scanner prints the records of a file that may still grow.
type scanner struct {
	in  *bufio.Reader
	out *Printer
	// unfinished is the start of a line whose end has not been read.
	unfinished []byte
	// skip counts the records of each stream that are to be left out first.
	skip map[Stream]int
	gaps gaps
}

// drain prints each whole line that is there now.
func (s *scanner) drain(ctx context.Context) error {
	for !s.out.Done() {
		if s.in.Buffered() == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		line, err := s.in.ReadSlice('\n')
		if err != nil || len(s.unfinished) > 0 {
			s.unfinished = append(s.unfinished, line[:min(len(line), maxRecord-len(s.unfinished))]...)
			line = s.unfinished
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
		switch {
		case err == nil:
			s.print(line)
		case errors.Is(err, io.EOF):
			return s.out.Flush()
		case !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
	return s.out.Flush()
}

// finish prints the rest of a file that will not be read again.
func (s *scanner) finish(ctx context.Context) error {
	if err := s.drain(ctx); err != nil {
		return err
	}
	s.print(s.unfinished)
	return s.out.Flush()
}

func (s *scanner) print(line []byte) {
	record, ok := parse(line)
	s.noteLine(line, record, ok)
	if ok && s.skip[record.Stream] > 0 {
		s.skip[record.Stream]--
	} else if ok {
		s.out.Print(record)
	}
	s.unfinished = s.unfinished[:0]
}
