// Package shim asks containerd's shims how their containers have ended. A shim outlives containerd
// and knows the exit code, but containerd 2.4 throws that away when it starts again.
//
// It makes two calls that change nothing. containerd's generated client would add its whole API
// to the agent's memory for them.
package shim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelet/keelet/internal/sys/jsonfile"
)

// Task is a container or a sandbox that has a shim.
type Task struct {
	ID     string
	bundle string
}

// Tasks returns those of the CRI plugin of the containerd that keeps its state beside this socket.
func Tasks(socket string) []Task {
	if resolved, err := filepath.EvalSymlinks(socket); err == nil {
		socket = resolved
	}
	dir := filepath.Join(filepath.Dir(socket), "io.containerd.runtime.v2.task", "k8s.io")
	entries, _ := os.ReadDir(dir) // Other runtimes have none.
	tasks := make([]Task, len(entries))
	for i, entry := range entries {
		tasks[i] = Task{ID: entry.Name(), bundle: filepath.Join(dir, entry.Name())}
	}
	return tasks
}

// ErrNotStarted says that a task's command has not been told to run.
var ErrNotStarted = errors.New("the task has not been started")

// The fields and values of containerd's task service that are used.
const (
	fieldID         = 1
	fieldStatus     = 4
	fieldExitStatus = 1

	statusRunning = 2
)

// Wait returns the exit code of a task's first process, once that has ended.
func (t Task) Wait(ctx context.Context) (int32, error) {
	bootstrap, err := jsonfile.Read[struct {
		Version           int
		Address, Protocol string
	}](filepath.Join(t.bundle, "bootstrap.json"))
	if err != nil {
		return 0, err
	}
	socket, isLocal := strings.CutPrefix(bootstrap.Address, "unix://")
	if !isLocal || bootstrap.Protocol != "ttrpc" {
		return 0, fmt.Errorf("the shim speaks %q at %q", bootstrap.Protocol, bootstrap.Address)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	c := client{conn: conn, service: fmt.Sprintf("containerd.task.v%d.Task", bootstrap.Version)}
	request := message(nil).with(fieldID, []byte(t.ID))
	state, err := c.call("State", request)
	if err != nil {
		return 0, err
	}
	// containerd kills a task that it finds unstarted, and that exit is not the command's.
	if state.number(fieldStatus) < statusRunning {
		return 0, ErrNotStarted
	}
	exit, err := c.call("Wait", request)
	return int32(exit.number(fieldExitStatus)), err
}
