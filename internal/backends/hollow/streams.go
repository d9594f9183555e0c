package hollow

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
)

// Logs implements [backend.Logger]; see [Stdout].
func (b *Backend) Logs(ctx context.Context, key backend.ContainerKey, opts backend.LogOptions, stdout, stderr io.Writer) error {
	c, err := b.lockContainer(ctx, key)
	if err != nil {
		return err
	}
	state := c.Container
	b.mu.Unlock()

	var records []crilog.Record
	add := func(stream crilog.Stream, output string) {
		for line := range strings.Lines(output) {
			text, whole := strings.CutSuffix(line, "\n")
			records = append(records, crilog.Record{Time: state.StartedAt, Stream: stream, Text: []byte(text), Partial: !whole})
		}
	}
	if !state.StartedAt.IsZero() {
		add(crilog.Stdout, c.script.stdout)
		add(crilog.Stderr, c.script.stderr)
	}
	if n := opts.TailLines; n != nil && *n >= 0 && *n < int64(len(records)) {
		records = records[len(records)-int(*n):]
	}
	printer := crilog.NewPrinter(opts, stdout, stderr)
	for _, record := range records {
		printer.Print(record)
	}
	if err := printer.Flush(); err != nil || printer.Done() || !opts.Follow || state.State != backend.Running {
		return err
	}
	return sleep(ctx, never, c.ended)
}

// Exec implements [backend.Execer]. The commands are true, false, echo, cat
// (of its input) and sleep.
func (b *Backend) Exec(ctx context.Context, key backend.ContainerKey, argv []string, streams backend.Streams) (int32, error) {
	c, err := b.lockRunning(ctx, key)
	if err != nil {
		return 0, err
	}
	b.mu.Unlock()
	if len(argv) == 0 {
		return 0, backend.Errorf(backend.ErrPermanent, "no command given")
	}
	stdout, args := cmp.Or(streams.Stdout, io.Discard), strings.Join(argv[1:], " ")
	switch argv[0] {
	case "true":
		return 0, nil
	case "false":
		return 1, nil
	case "echo":
		_, err = fmt.Fprintln(stdout, args)
	case "cat":
		if streams.Stdin != nil {
			_, err = io.Copy(stdout, streams.Stdin)
		}
	case "sleep":
		d, invalid := time.ParseDuration(args + "s")
		if invalid != nil {
			return 0, backend.Errorf(backend.ErrPermanent, "sleep: %q is not a number of seconds", args)
		}
		err = sleep(ctx, d, c.ended)
		if c.hasEnded() {
			return killedCode, nil
		}
	default:
		err = backend.Errorf(backend.ErrPermanent, "a hollow container has no command %q", argv[0])
	}
	return 0, err
}

// Command implements [backend.Commander], with the commands of [Backend.Exec].
func (b *Backend) Command(ctx context.Context, key backend.ContainerKey, argv []string, timeout time.Duration) (backend.CommandResult, error) {
	bounded := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var output bytes.Buffer
	code, err := b.Exec(bounded, key, argv, backend.Streams{Stdout: &output})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return backend.CommandResult{Code: killedCode, TimedOut: true}, nil
	}
	return backend.CommandResult{Code: code, Output: output.Bytes()}, err
}
