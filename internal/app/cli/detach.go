package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/serve/local"
)

const (
	// detachedVariable is set in the agent that `run -d` starts. It outlasts that agent's own exec.
	detachedVariable = "_KEELET_DETACHED"
	// outputLag is how long the agent's last lines get to arrive.
	outputLag = 30 * time.Millisecond
)

// becomeDetached reports whether this process is such an agent. Its output then goes to the command
// that started it for as long as that reads, and nowhere afterwards.
func becomeDetached(cmd *cobra.Command) bool {
	if os.Getenv(detachedVariable) == "" {
		return false
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	cmd.SetOut(optionalWriter{os.Stdout})
	cmd.SetErr(optionalWriter{os.Stderr})
	return true
}

// optionalWriter drops what it cannot write.
type optionalWriter struct{ out io.Writer }

func (w optionalWriter) Write(p []byte) (int, error) {
	_, _ = w.out.Write(p) // The reader has gone.
	return len(p), nil
}

// background is an agent that this process has started.
type background struct {
	cmd    *exec.Cmd
	client local.Client
	// ended is closed when it has exited.
	ended   chan struct{}
	outputs []*os.File
	copying sync.WaitGroup
}

// detach starts this command line again in a session of its own, and waits for the state that was asked for.
func (f *runFlags) detach(cmd *cobra.Command, root standalone.Root, manifests *files.Loader) error {
	manifests.ReadStreams()
	agent, err := startBackground(cmd, manifests.Streams)
	if err != nil {
		return fmt.Errorf("cannot start the run in the background: %w", err)
	}
	agent.client = clientOf(root.Dir)
	ctx := cmd.Context()
	if f.wait && f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	application, err := agent.await(ctx, func(a local.Application) bool {
		return !f.wait || len(a.Workloads) == 0 || a.Ready() || len(a.Failures()) > 0
	})
	agent.stopReading()
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return f.reportDetached(cmd, agent.client, root, application, err != nil)
}

func startBackground(cmd *cobra.Command, streams map[string][]byte) (*background, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	b := &background{cmd: exec.CommandContext(context.WithoutCancel(cmd.Context()), program, os.Args[1:]...), ended: make(chan struct{})}
	b.cmd.Args[0] = os.Args[0]
	b.cmd.Env = append(os.Environ(), detachedVariable+"=1", streamsVariable+"=3")
	b.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if info, err := os.Stdin.Stat(); err == nil && info.Mode().IsRegular() {
		b.cmd.Stdin = os.Stdin // A path may be /dev/stdin.
	}
	// The agent gets pipes and not this process's own streams, whose readers would wait for its end.
	var theirs []*os.File
	for _, out := range []io.Writer{cmd.OutOrStdout(), cmd.ErrOrStderr()} {
		ours, end, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer end.Close()
		theirs, b.outputs = append(theirs, end), append(b.outputs, ours)
		b.copying.Go(func() { _, _ = io.Copy(optionalWriter{out}, ours) }) // It ends at stopReading.
	}
	input, feed, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	b.cmd.Stdout, b.cmd.Stderr, b.cmd.ExtraFiles = theirs[0], theirs[1], []*os.File{input}
	if err := b.cmd.Start(); err != nil {
		return nil, errors.Join(err, feed.Close())
	}
	go func() {
		defer feed.Close()
		_ = json.NewEncoder(feed).Encode(streams) // It fails if the agent has ended, which await reports.
	}()
	go func() {
		defer close(b.ended)
		_ = b.cmd.Wait() // await reads the status.
	}()
	return b, nil
}

var errReached = errors.New("the state has been reached")

// await returns the first state of a started run for which done holds, or with an error the last one.
func (b *background) await(ctx context.Context, done func(local.Application) bool) (last local.Application, _ error) {
	for {
		// The socket is missing at first, and again while the agent changes its backend.
		err := b.client.WatchApplication(ctx, func(a local.Application) error {
			if a.PID != b.cmd.Process.Pid {
				return errors.New("another agent has the directory") // Ours says so, and exits.
			}
			if last = a; a.Started && done(a) {
				return errReached
			}
			return nil
		})
		if errors.Is(err, errReached) {
			return last, nil
		}
		select {
		case <-b.ended:
			if code := b.cmd.ProcessState.ExitCode(); code > 0 {
				return last, exitStatusError(code)
			}
			return last, fmt.Errorf("the run has ended (%v)", b.cmd.ProcessState)
		default:
		}
		if !wait.For(ctx, agentPoll) {
			return last, ctx.Err()
		}
	}
}

// stopReading passes on what the agent has written so far.
func (b *background) stopReading() {
	lag := outputLag
	select {
	case <-b.ended:
		lag = lastWait // Its errors must be whole. Only a child that has kept a pipe makes this wait.
	default:
	}
	for _, output := range b.outputs {
		defer output.Close()
		_ = output.SetReadDeadline(time.Now().Add(lag)) // A pipe takes a deadline.
	}
	b.copying.Wait()
}
