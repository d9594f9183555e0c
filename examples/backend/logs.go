package main

import (
	"context"
	"io"
	"math"
	"strings"
	"time"

	"github.com/keelet/keelet/backend"
)

// maxLines bounds a container's log. Later lines are dropped.
const maxLines = 10000

type line struct {
	at       time.Time
	isStderr bool
	text     string
}

// output is one of a container's two streams. Each write should hold whole lines.
type output struct {
	backend   *Backend
	container *container
	isStderr  bool
}

func (o output) Write(data []byte) (int, error) {
	o.backend.mu.Lock()
	defer o.backend.mu.Unlock()
	c := o.container
	for text := range strings.Lines(string(data)) {
		if len(c.log) < maxLines {
			c.log = append(c.log, line{time.Now(), o.isStderr, text})
		}
	}
	close(c.printed)
	c.printed = make(chan struct{})
	return len(data), nil
}

// Logs makes the backend a [backend.Logger].
func (b *Backend) Logs(ctx context.Context, key backend.ContainerKey, opts backend.LogOptions, stdout, stderr io.Writer) error {
	c := b.lock(key.Pod, false).containers[key]
	next, room := 0, int64(math.MaxInt64)
	if c != nil && opts.TailLines != nil {
		next = len(c.log) - int(min(*opts.TailLines, int64(len(c.log))))
	}
	b.mu.Unlock()
	if c == nil {
		return backend.ErrAbsent
	}
	if opts.LimitBytes != nil {
		room = *opts.LimitBytes
	}
	for {
		b.mu.Lock()
		lines, running, printed, exited := c.log[next:], c.State == backend.Running, c.printed, c.exited
		b.mu.Unlock()
		next += len(lines)
		for _, l := range lines {
			to := stdout
			if l.isStderr {
				to = stderr
			}
			if to == nil || l.at.Before(opts.Since) {
				continue
			}
			if opts.Timestamps {
				l.text = l.at.Format(time.RFC3339Nano) + " " + l.text
			}
			n, err := io.WriteString(to, l.text[:min(int64(len(l.text)), room)])
			if room -= int64(n); err != nil || room == 0 {
				return err
			}
		}
		if !opts.Follow || !running {
			return nil
		}
		select {
		case <-printed:
		case <-exited:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
