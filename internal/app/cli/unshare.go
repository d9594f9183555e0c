package cli

import (
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/sys/rootless"
)

func unshareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unshare COMMAND [ARG...]",
		Short: "Run a command with the right to your containers' files",
		Long: `Run a command as root of a user namespace like that of your containers.

Without root, a file that a container's user has written belongs to one of your
subordinate IDs. Under this command you can read, copy and remove it, and it shows
the owner that it has in the container.`,
		Example: "  keelet unshare tar -C CLAIM_DIRECTORY -cf backup.tar --numeric-owner .",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, argv []string) error {
			if rootless.Needed() {
				return runInUserNamespace(cmd)
			}
			program, err := exec.LookPath(argv[0])
			if err != nil {
				return err
			}
			return &os.PathError{Op: "exec", Path: program, Err: syscall.Exec(program, argv, os.Environ())}
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// runInUserNamespace runs the whole command line again, and passes on its exit code.
func runInUserNamespace(cmd *cobra.Command) error {
	code, err := rootless.Reexec(cmd.Context())
	if err == nil && code != 0 {
		return exitStatusError(code)
	}
	return err
}
