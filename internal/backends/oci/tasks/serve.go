//go:build linux

package tasks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/sys/stdio"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

// serve answers the requests on a task's socket. The result stops it, once each answer is written.
func (c *container) serve(listener *net.UnixListener) (stop func()) {
	var (
		accepting, answering sync.WaitGroup
		closing, closeAll    = context.WithCancel(context.Background())
	)
	accepting.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond) // It is out of descriptors.
				continue
			}
			answering.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(closing, func() { _ = conn.SetReadDeadline(time.Now()) })()
				c.answer(conn)
			})
		}
	})
	return func() {
		_ = listener.Close()
		accepting.Wait()
		closeAll()
		answering.Wait()
	}
}

// answer serves a connection's first request. Those that follow only steer it.
func (c *container) answer(conn *net.UnixConn) {
	files := unixsock.ReceiveFiles(conn)
	defer stdio.Close(files...)
	var first request
	requests := json.NewDecoder(conn)
	if err := requests.Decode(&first); err != nil {
		return
	}
	connected, hangUp := context.WithCancel(context.Background())
	go func() {
		defer hangUp()
		for {
			var next request
			if err := requests.Decode(&next); err != nil {
				return
			}
			c.steer(next)
		}
	}()
	switch first.Verb { //nolint:exhaustive // The other verbs never come first.
	case verbWatch:
		c.watch(connected, conn)
	case verbPing:
		send(conn, result{})
	case verbReopenLog:
		send(conn, resultOf(c.ifRunning(c.streams.reopenLog)))
	case verbExec:
		send(conn, c.exec(connected, first, files, func() { send(conn, result{}) }))
	case verbAttach:
		send(conn, resultOf(c.ifRunning(func() error { return c.streams.attach(connected, files, first.Stdin) })))
	default:
		send(conn, result{Failure: "the container's supervisor is of a release that cannot " + string(first.Verb)})
	}
}

func (c *container) steer(req request) {
	switch req.Verb { //nolint:exhaustive // The other verbs come only first.
	case verbKill:
		c.kill()
	case verbSignal:
		go c.signalOnce(req.Signal)
	case verbResize:
		if c.awaitRunning() {
			c.streams.resize(req.Size)
		}
	}
}

// signalOnce holds across supervisors. Many programs take a second signal as an order to quit at once.
func (c *container) signalOnce(signal syscall.Signal) {
	if running := c.awaitRunning(); !running {
		return
	}
	if err := os.Mkdir(c.path(signalledFile), 0o700); !errors.Is(err, os.ErrExist) {
		c.first.signal(signal)
	}
}

func (c *container) ifRunning(do func() error) error {
	if running := c.awaitRunning(); !running {
		return ErrNotRunning
	}
	return do()
}

func (c *container) watch(connected context.Context, conn net.Conn) {
	if c.awaitRunning() {
		send(conn, c.started)
	}
	select {
	case <-c.exited:
	case <-connected.Done():
	}
	select {
	case <-c.exited:
		send(conn, c.final)
	default:
	}
}

// exec returns once the command has exited, or could not start.
func (c *container) exec(connected context.Context, req request, files []*os.File, started func()) result {
	if running := c.awaitRunning(); !running {
		return resultOf(ErrNotRunning)
	}
	// The agent removes it too, unless it is killed.
	defer os.RemoveAll(req.Dir)
	args := []string{"exec", "--detach", "--process", processFile, "--pid-file", filepath.Join(req.Dir, pidFile)}
	if req.TTY {
		args = append(args, "--tty", "--console-socket", consoleFile)
	}
	command, err := c.startCommand(connected, req.Dir, files, append(args, c.ID))
	stdio.Close(files...)
	if err != nil {
		return resultOf(err)
	}
	started()
	defer context.AfterFunc(connected, func() { c.children.killGroup(command) })()
	<-command.exited
	return result{Code: command.code}
}

// A container can make its runtime hang, as by a FIFO in place of /etc/passwd. These keep its
// probes from using up the supervisor that all containers share.
const (
	maxStartingCommands = 64
	// commandStartTime is how long a runtime may go on after its client has left. One that is cut
	// off could leave the command running, with its PID untold.
	commandStartTime = 5 * time.Second
)

func (c *container) startCommand(connected context.Context, dir string, files []*os.File, args []string) (*child, error) {
	defer c.startingCommands.Add(-1)
	if starting := c.startingCommands.Add(1); starting > maxStartingCommands {
		return nil, fmt.Errorf("%d earlier commands are still being started in the container", maxStartingCommands)
	}
	ctx, cancel := context.WithCancel(c.killed)
	defer cancel()
	defer context.AfterFunc(connected, func() { time.AfterFunc(commandStartTime, cancel) })()
	return c.children.detach(ctx, c.Runtime, dir, files, args...)
}
