package supervisor

import (
	"fmt"
	"net"
	"os"
	"time"

	"github.com/keelet/keelet/internal/sys/unixsock"
)

// A connection to a supervisor carries one byte, with any descriptors attached,
// and then requests and replies. A supervisor may be of an older release than
// the agent, so fields and verbs can be added but not changed.

type verb string

const (
	// verbWatch is answered by a status once the container runs, and another at the exit.
	verbWatch verb = "watch"
	// verbStart runs the container, unless it runs already.
	verbStart verb = "start"
	// verbStop sends the stop signal, and kills once Within has passed. It follows
	// a watch on the same connection, so a stop needs no file or new descriptor.
	// Before a start it ends the supervisor.
	verbStop verb = "stop"
	// verbExec runs Argv on three descriptors and is answered by an execResult.
	// Closing the connection first kills the command's process group.
	verbExec verb = "exec"
	// verbEnvironment is answered by the variables of the container's spec, as ByteStrings.
	verbEnvironment verb = "environment"
)

type request struct {
	Verb   verb
	Within time.Duration `json:",omitzero"`
	Argv   []string      `json:",omitzero"`
	TTY    bool          `json:",omitzero"`
	// ExactArgv is Argv with every byte kept. Supervisors of earlier releases read only Argv.
	ExactArgv ByteStrings `json:",omitzero"`
}

func (r request) command() []string {
	if r.ExactArgv != nil {
		return r.ExactArgv
	}
	return r.Argv
}

type execResult struct {
	Code int32
	// Failure says why the command could not start.
	Failure string
}

// ask sends a request to the supervisor of a container's directory. It fails with [ErrGone]
// if there is none.
func ask(dir Dir, req request, files ...*os.File) (*net.UnixConn, error) {
	conn, err := unixsock.Ask(dir.SocketFile(), req, files...)
	if unixsock.IsGone(err) {
		return nil, fmt.Errorf("%w: %w", ErrGone, err)
	}
	return conn, err
}
