package local

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
)

// Pod is what the agent knows of a pod.
type Pod struct {
	Pod    *v1.Pod        `json:"pod"`
	Origin podspec.Source `json:"origin"`
	Why    lifecycle.Why  `json:"why"`
	// Gone means that its source has dropped it, and it is being removed.
	Gone bool `json:"gone,omitzero"`
}

// Target names a container.
type Target struct {
	Pod       types.UID `json:"pod"`
	Container string    `json:"container"`
}

// A connection carries one request, then data in either direction, then a result.
// Each is a frame: a kind, a 32-bit length, and that many bytes.
type frameKind byte

const (
	frameRequest   frameKind = 'Q' // a request, as JSON
	frameStdin     frameKind = 'I' // empty at the end of input
	frameResize    frameKind = 'S' // a backend.TerminalSize
	framePods      frameKind = 'P' // a []Pod
	frameWorkloads frameKind = 'W' // an Application
	frameStdout    frameKind = 'O'
	frameStderr    frameKind = 'E'
	frameGap       frameKind = 'G' // the lines missing from a log, as JSON
	frameResult    frameKind = 'R'
	maxFrameBytes            = 256 << 20
)

type verb string

const (
	verbPods       verb = "pods"
	verbLogs       verb = "logs"
	verbLastOutput verb = "last-output"
	verbExec       verb = "exec"
	verbRestart    verb = "restart"
)

type request struct {
	Verb   verb   `json:"verb"`
	Target Target `json:"target,omitzero"`

	Workload manifest.Key `json:"workload,omitzero"`

	Name  string `json:"name,omitzero"`
	Watch bool   `json:"watch,omitzero"`

	Previous bool               `json:"previous,omitzero"`
	Log      backend.LogOptions `json:"log,omitzero"`
	// Gaps asks for a frameGap at each gap in the log.
	Gaps bool `json:"gaps,omitzero"`
	// Attempt chooses the run whose last output is wanted, or with ByAttempt its log.
	Attempt   uint32 `json:"attempt,omitzero"`
	ByAttempt bool   `json:"byAttempt,omitzero"`

	Port int32 `json:"port,omitzero"`

	Command []string `json:"command,omitzero"`
	// ExactCommand is Command with the bytes that are not UTF-8. An agent of an earlier
	// release, which may still be running, reads only Command.
	ExactCommand [][]byte `json:"exactCommand,omitzero"`
	Stdin        bool     `json:"stdin,omitzero"`
	TTY          bool     `json:"tty,omitzero"`
}

type result struct {
	Error string `json:"error,omitzero"`
	Code  int32  `json:"code,omitzero"`
}

// wire frames a connection. Many may send, and one may receive.
type wire struct {
	conn    net.Conn
	sending sync.Mutex
}

func (w *wire) send(kind frameKind, payload []byte) error {
	frame := binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(payload)))
	w.sending.Lock()
	defer w.sending.Unlock()
	_, err := w.conn.Write(slices.Concat(frame, payload))
	return err
}

func (w *wire) sendJSON(kind frameKind, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.send(kind, payload)
}

func (w *wire) receive() (frameKind, []byte, error) {
	var header [5]byte
	if _, err := io.ReadFull(w.conn, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxFrameBytes {
		return 0, nil, fmt.Errorf("a frame of %d bytes is too large", size)
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(w.conn, payload)
	return frameKind(header[0]), payload, err
}

// stream writes frames of one kind.
type stream struct {
	wire *wire
	kind frameKind
}

func (s stream) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if err := s.wire.send(s.kind, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// logStream is a [backend.LossWriter].
type logStream struct{ stream }

func (s logStream) Lost(lines int64) { _ = s.wire.sendJSON(frameGap, lines) } // The next write fails too.
