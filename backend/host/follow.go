package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/keelet/keelet/backend"
)

// spawnSupervisor starts a container's supervisor and follows it. The supervisor
// keeps the plan in memory until the start, which a later agent may ask for. The socket
// is made here and handed over, so that it answers exactly while the supervisor
// lives. If this fails, nothing runs.
func (b *Backend) spawnSupervisor(c *container, plan launch) error {
	socket, err := listen(c.dir)
	if err != nil {
		return err
	}
	defer socket.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	binary, err := b.binary.path()
	if err != nil {
		return err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer closeAll([]*os.File{theirs, ours})
	conn, err := ask(c.dir, request{Verb: verbWatch})
	if err != nil {
		return err
	}
	child, err := os.StartProcess(binary, []string{supervisorName, c.dir}, &os.ProcAttr{
		Dir: "/", Env: []string{"GOMAXPROCS=1"},
		Files: []*os.File{0: theirs, 1: null, 2: null, socketFD: socket},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return errors.Join(fmt.Errorf("starting a supervisor: %w", err), conn.Close())
	}
	// With these closed, the death of the supervisor fails the write and ends the connection.
	closeAll([]*os.File{theirs, socket})
	_ = json.NewEncoder(ours).Encode(plan) // The start reports a supervisor that has died.
	c.control = conn
	b.following.Go(func() {
		if b.follow(c) {
			_, _ = child.Wait()
		} else {
			_ = child.Release()
		}
	})
	return nil
}

// follow takes a supervisor's reports until it has no more, and reports whether
// that is so. Otherwise the backend was closed.
func (b *Backend) follow(c *container) bool {
	defer close(c.unsupervised)
	defer c.control.Close()
	defer context.AfterFunc(b.open, func() { _ = c.control.Close() })()
	for reports := json.NewDecoder(c.control); ; {
		var news status
		if reports.Decode(&news) != nil {
			break
		}
		if b.update(c, news); news.Exit != nil {
			return true
		}
	}
	return b.open.Err() == nil && b.settle(c, true)
}

// settle ends a container whose supervisor has gone, just now or at some time
// unknown. It reports false if the backend was closed first.
func (b *Backend) settle(c *container, justNow bool) bool {
	last, _ := readJSON[status](c.path(statusFile)) // Without it the exit is lost.
	switch {
	case last.Exit != nil:
		b.update(c, last)
		return true
	case c.isUnstarted():
		return true
	default:
		if !killAbandoned(b.open, c.marker(), last.Session, justNow) {
			return false
		}
		last.Exit = &backend.Exit{
			Code: lostCode, Reason: "Unknown", FinishedAt: time.Now(),
			Message: "the container's supervisor was killed, or the host restarted",
		}
	}
	b.conclude(c, last)
	return true
}

// conclude records an exit for which there is no supervisor.
func (b *Backend) conclude(c *container, last status) {
	if err := writeJSON(c.path(statusFile), last); err != nil {
		b.opts.Log.Warn("cannot record an exit", "error", err)
	}
	b.update(c, last)
}

// update moves a container forward and tells the watchers.
func (b *Backend) update(c *container, news status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch c.state.State {
	case backend.Exited:
		return
	case backend.Created, backend.Unknown:
		close(c.started)
	case backend.Running:
	}
	c.state.State, c.state.Exit = backend.Running, news.Exit
	if !news.StartedAt.IsZero() {
		c.state.StartedAt = news.StartedAt
	}
	if news.Exit != nil {
		c.state.State = backend.Exited
		close(c.ended)
	}
	change := backend.Change{Pod: backend.Pod{Ref: c.pod.ref, Containers: []backend.Container{c.state}}}
	for changed := range b.watchers {
		(*changed)(change)
	}
}
