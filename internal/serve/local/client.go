package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/backend"
)

// Client talks to an agent.
type Client struct {
	// RootDirs are tried in order. The first with an agent is used.
	RootDirs []string
}

func (c Client) dial(ctx context.Context) (conn net.Conn, err error) {
	var denied string
	for _, root := range c.RootDirs {
		err := withSocketPath(filepath.Join(root, dirName), func(path string) (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
			return err
		})
		switch {
		case err == nil:
			return conn, nil
		case errors.Is(err, fs.ErrPermission):
			denied = fmt.Sprintf(" (%s is another user's; try sudo)", root)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED):
			return nil, err
		}
	}
	return nil, fmt.Errorf("no keelet is running in %s%s: start one with `keelet run`, or give --root-dir", strings.Join(c.RootDirs, " or "), denied)
}

// call makes one request. Each frame before the result goes to handle. If talk is
// not nil it runs alongside.
func (c Client) call(ctx context.Context, req request, talk func(context.Context, *wire), handle func(frameKind, []byte) error) (int32, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	w := &wire{conn: conn}
	if err := w.sendJSON(frameRequest, req); err != nil {
		return 0, err
	}
	if talk != nil {
		go talk(ctx, w)
	}
	for {
		kind, payload, err := w.receive()
		switch {
		case ctx.Err() != nil:
			return 0, ctx.Err()
		case err != nil:
			return 0, errors.New("the connection to the agent was lost")
		case kind == frameResult:
			return decodeResult(payload)
		}
		if err := handle(kind, payload); err != nil {
			return 0, err
		}
	}
}

func decodeResult(payload []byte) (int32, error) {
	var outcome result
	if err := json.Unmarshal(payload, &outcome); err != nil {
		return 0, err
	}
	if outcome.Error != "" {
		return 0, errors.New(outcome.Error)
	}
	return outcome.Code, nil
}

// Pods returns the pods of one name, or all if the name is empty. They are in order of
// namespace and name, and a pod comes before an older one of that name which it replaces.
func (c Client) Pods(ctx context.Context, name string) (pods []Pod, err error) {
	_, err = c.call(ctx, request{Verb: verbPods, Name: name}, nil, func(_ frameKind, payload []byte) error {
		return json.Unmarshal(payload, &pods)
	})
	return pods, err
}

// Watch gives what Pods would, now and after changes, until the agent stops.
func (c Client) Watch(ctx context.Context, name string, changed func([]Pod) error) error {
	_, err := c.call(ctx, request{Verb: verbPods, Name: name, Watch: true}, nil, func(_ frameKind, payload []byte) error {
		var pods []Pod
		if err := json.Unmarshal(payload, &pods); err != nil {
			return err
		}
		return changed(pods)
	})
	return err
}

// Logs writes the output of a container, or of its previous run. A [backend.LossWriter]
// is told of gaps.
func (c Client) Logs(ctx context.Context, target Target, previous bool, options backend.LogOptions, out io.Writer) error {
	return c.logs(ctx, request{Verb: verbLogs, Target: target, Previous: previous, Log: options}, out)
}

// LogsOfRun is Logs for the run that has a restart count, which need not be the newest.
func (c Client) LogsOfRun(ctx context.Context, target Target, attempt uint32, options backend.LogOptions, out io.Writer) error {
	return c.logs(ctx, request{Verb: verbLogs, Target: target, Attempt: attempt, ByAttempt: true, Log: options}, out)
}

func (c Client) logs(ctx context.Context, req request, out io.Writer) error {
	gaps, wantsGaps := out.(backend.LossWriter)
	req.Gaps = wantsGaps
	_, err := c.call(ctx, req, nil, func(kind frameKind, payload []byte) error {
		var lines int64
		if kind == frameGap && wantsGaps && json.Unmarshal(payload, &lines) == nil {
			gaps.Lost(lines)
			return nil
		}
		_, err := out.Write(payload)
		return err
	})
	return err
}

// LastOutput returns the last lines of one run of a container, with Secrets hidden.
func (c Client) LastOutput(ctx context.Context, target Target, attempt uint32) (string, error) {
	var output strings.Builder
	_, err := c.call(ctx, request{Verb: verbLastOutput, Target: target, Attempt: attempt}, nil, copyTo(&output, &output))
	return output.String(), err
}

func copyTo(stdout, stderr io.Writer) func(frameKind, []byte) error {
	return func(kind frameKind, payload []byte) error {
		out := stdout
		if kind == frameStderr {
			out = stderr
		}
		_, err := out.Write(payload)
		return err
	}
}

// Exec runs a command in a container and returns its exit code. A read of Stdin
// may still be pending when it returns.
func (c Client) Exec(ctx context.Context, target Target, command []string, streams backend.Streams) (int32, error) {
	req := request{Verb: verbExec, Target: target, Command: command, Stdin: streams.Stdin != nil, TTY: streams.TTY}
	for _, arg := range command {
		req.ExactCommand = append(req.ExactCommand, []byte(arg))
	}
	// A failure to send shows as a failure to receive.
	talk := func(ctx context.Context, w *wire) {
		// Input that was typed ahead would hold the size back until the command has started.
		if streams.Resize != nil {
			select {
			case size := <-streams.Resize:
				_ = w.sendJSON(frameResize, size)
			case <-time.After(time.Second):
			}
		}
		if streams.Stdin != nil {
			go func() {
				_, _ = io.Copy(stream{w, frameStdin}, streams.Stdin)
				_ = w.send(frameStdin, nil)
			}()
		}
		for {
			select {
			case size := <-streams.Resize:
				_ = w.sendJSON(frameResize, size)
			case <-ctx.Done():
				return
			}
		}
	}
	return c.call(ctx, req, talk, copyTo(streams.Stdout, streams.Stderr))
}

// Restart restarts a container now, whatever its back-off.
func (c Client) Restart(ctx context.Context, target Target) error {
	_, err := c.call(ctx, request{Verb: verbRestart, Target: target}, nil, copyTo(io.Discard, io.Discard))
	return err
}
