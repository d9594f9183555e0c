package cli

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func subcommands() []*cobra.Command {
	return []*cobra.Command{
		runCommand(), downCommand(), checkCommand(), handBackCommand(), claimsCommand(), imagesCommand(), unshareCommand(), hollowCommand(),
		getCommand(), whyCommand(), logsCommand(), execCommand(), portForwardCommand(), restartCommand(), versionCommand(),
	}
}

// exitStatusError ends the process with a code, and has nothing more to say.
type exitStatusError int

func (exitStatusError) Error() string   { return "" }
func (e exitStatusError) ExitCode() int { return int(e) }

const rootDirVariable = "KEELET_ROOT_DIR"

var errNoHome = errors.New("there is no home directory to keep state in: give --root-dir")

// rootDir is the --root-dir flag of the subcommands.
type rootDir struct {
	flag string
}

func (r *rootDir) register(cmd *cobra.Command, fallback string) {
	cmd.PersistentFlags().StringVar(&r.flag, "root-dir", "", "the agent's directory (default $"+rootDirVariable+", else "+fallback+")")
	_ = cmd.MarkPersistentFlagDirname("root-dir") // It fails only for an unknown flag.
}

// chosen returns the directory that the user named, or "".
func (r *rootDir) chosen() string { return cmp.Or(r.flag, os.Getenv(rootDirVariable)) }

// resolve returns the chosen directory, or else the user's state directory.
func (r *rootDir) resolve() (string, error) {
	if dir := r.chosen(); dir != "" {
		return filepath.Abs(dir)
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "keelet"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errNoHome
	}
	return filepath.Abs(filepath.Join(home, ".local", "state", "keelet"))
}

// terminalOf returns the descriptor of a stream that is a terminal.
func terminalOf(stream any) (fd int, ok bool) {
	f, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(f.Fd()), term.IsTerminal(int(f.Fd()))
}

func wantsColour(out io.Writer) bool {
	_, terminal := terminalOf(out)
	return terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// fixedCompletions completes a flag's value from a list.
func fixedCompletions(cmd *cobra.Command, flag string, values ...string) {
	completeFlag(cmd, flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, complete) // It fails only for an unknown flag.
}
