package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelet/keelet/backend"
)

type execFlags struct {
	selection
	stdin, tty bool
}

func execCommand() *cobra.Command {
	var flags execFlags
	cmd := &cobra.Command{
		Use:     "exec (POD | KIND/NAME | -l SELECTOR) -- COMMAND [ARG...]",
		Short:   "Run a command in a container",
		Example: "  keelet exec web -- env\n  keelet exec -it web -- sh",
		Args: func(cmd *cobra.Command, args []string) error {
			if flags.labels != "" && cmd.ArgsLenAtDash() > 0 {
				return errNameAndSelector
			}
			if _, command := flags.splitArgs(args); len(command) == 0 || cmd.ArgsLenAtDash() > 1 || flags.labels == "" && cmd.ArgsLenAtDash() == 0 {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			return nil
		},
		DisableFlagsInUseLine: true,
		RunE:                  flags.exec,
	}
	flags.register(cmd)
	flags.registerContainer(cmd)
	flags.registerSelector(cmd)
	cmd.Flags().BoolVarP(&flags.stdin, "stdin", "i", false, "pass standard input to the command")
	cmd.Flags().BoolVarP(&flags.tty, "tty", "t", false, "give the command a terminal (with -i)")
	return cmd
}

func (f *execFlags) exec(cmd *cobra.Command, args []string) error {
	arg, command := f.splitArgs(args)
	target, err := f.target(cmd, arg)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	streams := backend.Streams{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
	if f.stdin {
		streams.Stdin = cmd.InOrStdin()
	}
	if fd, terminal := terminalOf(streams.Stdin); f.tty && terminal {
		// A signal must not leave the terminal raw.
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		cooked, err := term.MakeRaw(fd)
		if err != nil {
			return fmt.Errorf("cannot set up the terminal: %w", err)
		}
		defer func() { _ = term.Restore(fd, cooked) }() // It fails if the terminal has gone.
		// A write to the terminal may be stuck, so the next signal must end the process.
		defer context.AfterFunc(ctx, func() { _ = term.Restore(fd, cooked); stop() })()
		streams.TTY, streams.Resize = true, followSize(ctx, fd)
	} else if f.tty {
		cmd.PrintErrln("Not using a terminal: -t needs -i, and input that is a terminal.")
	}
	code, err := f.client().Exec(ctx, target, command, streams)
	if err == nil && code != 0 {
		return exitStatusError(code)
	}
	return err
}

// followSize gives a terminal's size, now and after each change.
func followSize(ctx context.Context, fd int) <-chan backend.TerminalSize {
	sizes, resized := make(chan backend.TerminalSize), make(chan os.Signal, 1)
	resized <- syscall.SIGWINCH
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(resized)
		var size backend.TerminalSize
		var pending chan<- backend.TerminalSize
		for {
			select {
			case <-ctx.Done():
				return
			case pending <- size:
				pending = nil
			case <-resized:
				if width, height, err := term.GetSize(fd); err == nil {
					size, pending = backend.TerminalSize{Width: uint16(width), Height: uint16(height)}, sizes
				}
			}
		}
	}()
	return sizes
}
