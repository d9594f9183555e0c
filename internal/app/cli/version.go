package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/base/version"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print keelet's release, and what it was built from",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text := fmt.Sprintf("keelet %s\nKubernetes %s\n", version.Keelet, version.Kubernetes)
			// The module's version names the commit, where the build had one.
			if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
				text += "module " + build.Main.Version + "\n"
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s%s %s/%s\n", text, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
