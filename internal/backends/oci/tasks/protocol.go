//go:build linux

package tasks

import (
	"encoding/json"
	"net"
	"syscall"

	"github.com/keelet/keelet/backend"
)

// assignment is a packet from an agent to its own supervisor. The task's listening socket is attached.
type assignment struct {
	Task Task
	// Start is false to take over what a supervisor has left.
	Start bool
}

// A connection to a task's socket carries one byte, with any descriptors attached, and then
// requests and replies as JSON.
type verb string

const (
	// verbWatch is answered by a Status when the start has an outcome, and by another at the exit.
	verbWatch verb = "watch"
	// verbSignal sends Signal, unless one was sent before. It follows a watch on the same connection.
	verbSignal verb = "signal"
	// verbKill kills the first process, or ends a start that hangs. It follows a watch too.
	verbKill verb = "kill"
	// verbPing is answered by a result.
	verbPing verb = "ping"
	// verbReopenLog is answered by a result.
	verbReopenLog verb = "reopen-log"
	// verbExec runs the process that is described in Dir. It is answered by a result once that
	// has started, and by another at its exit. Closing the connection first kills its group.
	verbExec verb = "exec"
	// verbAttach connects three descriptors to the container's. It is answered by a result at the end.
	verbAttach verb = "attach"
	// verbResize follows an attach on the same connection.
	verbResize verb = "resize"
)

type request struct {
	Verb   verb
	Signal syscall.Signal       `json:",omitzero"`
	Dir    string               `json:",omitzero"`
	TTY    bool                 `json:",omitzero"`
	Stdin  bool                 `json:",omitzero"`
	Size   backend.TerminalSize `json:",omitzero"`
}

type result struct {
	Code    int32  `json:",omitzero"`
	Failure string `json:",omitzero"`
}

func resultOf(err error) result {
	if err != nil {
		return result{Failure: err.Error()}
	}
	return result{}
}

// send ignores a failure, since the next read shows that the other side has gone.
func send[T request | result | Status](conn net.Conn, message T) {
	_ = json.NewEncoder(conn).Encode(message)
}
