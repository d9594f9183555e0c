// Package cli is the keelet command: the cluster node, and its subcommands.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/keelet/keelet/internal/base/termtext"
)

// Main runs the command line and returns the exit code.
func Main() int {
	root := nodeCommand()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.AddCommand(subcommands()...)
	return exitCode(os.Stderr, root.Execute())
}

// exitCoder is an error that chooses the exit code.
type exitCoder interface {
	error
	ExitCode() int
}

// exitCode reports an error, a line for each cause.
func exitCode(stderr io.Writer, err error) int {
	if err == nil {
		return 0
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(stderr, "keelet:", termtext.Line(strings.TrimSuffix(line, "\n")))
	}
	if coder, ok := errors.AsType[exitCoder](err); ok && coder.ExitCode() > 0 {
		return coder.ExitCode()
	}
	return 1
}
