package host

import (
	"context"
	"errors"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
	"github.com/keelet/keelet/internal/sys/supervisor"
)

// Logs implements [backend.Logger].
func (b *Backend) Logs(ctx context.Context, key backend.ContainerKey, opts backend.LogOptions, stdout, stderr io.Writer) error {
	c, err := b.find(key)
	if err != nil {
		return err
	}
	return crilog.Read(ctx, c.dir.LogFile(), opts, c.ended, stdout, stderr)
}

// Exec implements [backend.Execer]. The command is a child of the container's
// supervisor, so it ends with the container. If the context ends first, or the
// agent dies, its process group is killed.
func (b *Backend) Exec(ctx context.Context, key backend.ContainerKey, argv []string, streams backend.Streams) (int32, error) {
	c, err := b.find(key)
	if err != nil {
		return 0, err
	}
	notRunning := backend.Errorf(backend.ErrAbsent, "container %s of pod %s is not running", key.Name, key.Pod)
	if b.stateOf(c).State != backend.Running {
		return 0, notRunning
	}
	code, err := supervisor.Exec(ctx, c.dir, argv, streams)
	if errors.Is(err, supervisor.ErrGone) {
		return 0, notRunning
	}
	return code, err
}

// Command implements [backend.Commander]. A timeout kills the command's whole
// process group.
func (b *Backend) Command(ctx context.Context, key backend.ContainerKey, argv []string, timeout time.Duration) (backend.CommandResult, error) {
	timedOut := errors.New("timed out")
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, timedOut)
		defer cancel()
	}
	var output capture
	code, err := b.Exec(ctx, key, argv, backend.Streams{Stdout: &output, Stderr: &output})
	if errors.Is(err, context.DeadlineExceeded) && errors.Is(context.Cause(ctx), timedOut) {
		return backend.CommandResult{Code: supervisor.SignalBase + int32(syscall.SIGKILL), TimedOut: true, Output: output.data}, nil
	}
	return backend.CommandResult{Code: code, Output: output.data}, err
}

// capture keeps the start of what two streams write.
type capture struct {
	mu   sync.Mutex
	data []byte
}

func (c *capture) Write(p []byte) (int, error) {
	const limit = 16 << 10
	c.mu.Lock()
	defer c.mu.Unlock()
	c.data = append(c.data, p[:min(len(p), limit-len(c.data))]...)
	return len(p), nil
}
