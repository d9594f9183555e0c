//go:build linux

package tasks

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/keelet/keelet/internal/sys/stdio"
)

// lastOutputTime is how long a client may hold up the report of an exit.
const lastOutputTime = 2 * time.Second

// attachments are the clients that get a container's output. As with containerd, the slowest
// sets the container's pace.
type attachments struct {
	// ended is closed after the last output.
	ended chan struct{}

	mu sync.Mutex
	// clients holds the stdout and stderr of each. The slice is replaced, never changed.
	clients  []*[2]*os.File
	deadline time.Time
}

func (a *attachments) write(index int, data []byte) {
	a.mu.Lock()
	clients := a.clients
	a.mu.Unlock()
	for _, client := range clients {
		_, _ = client[index].Write(data) // One that has gone also hangs up, and is removed then.
	}
}

func (a *attachments) add(client *[2]*os.File) (remove func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.clients = append(slices.Clone(a.clients), client)
	a.applyDeadline()
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.clients = slices.DeleteFunc(slices.Clone(a.clients), func(c *[2]*os.File) bool { return c == client })
	}
}

// hurry bounds the writes that are left.
func (a *attachments) hurry() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deadline = time.Now().Add(lastOutputTime)
	a.applyDeadline()
}

func (a *attachments) applyDeadline() {
	for _, client := range a.clients {
		_, _ = client[0].SetWriteDeadline(a.deadline), client[1].SetWriteDeadline(a.deadline)
	}
}

// attach returns when the output has ended or the client has left. The end of the client's input
// also ends the session, unless it is the end of the container's.
func (s *streams) attach(connected context.Context, files []*os.File, stdin bool) error {
	if len(files) != 3 {
		return errors.New("the request lacks its streams")
	}
	var ends [3]*os.File
	for i, file := range files {
		var err error
		if ends[i], err = stdio.NonBlocking(file); err != nil {
			return err
		}
		defer ends[i].Close()
	}
	defer s.attached.add(&[2]*os.File{ends[1], ends[2]})()
	detached := make(chan struct{})
	if stdin && s.task.Stdin && s.input != nil {
		go func() {
			_, _ = io.Copy(s.input, ends[0])
			if s.task.StdinOnce && !s.task.TTY {
				_ = s.input.Close()
			} else {
				close(detached)
			}
		}()
	}
	select {
	case <-s.attached.ended:
	case <-detached:
	case <-connected.Done():
	}
	return nil
}
