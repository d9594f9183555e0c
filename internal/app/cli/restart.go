package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func restartCommand() *cobra.Command {
	var s selection
	cmd := &cobra.Command{
		Use:   "restart POD",
		Short: "Restart a container now, skipping its back-off",
		Long: `Restart a container now, skipping its back-off.

A running container is stopped gracefully first. One whose restart policy does
not let it run again is refused.`,
		Args: needsPod(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := s.target(cmd, args[0])
			if err != nil {
				return err
			}
			if err := s.client().Restart(cmd.Context(), target); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "container %s is restarting\n", target.Container)
			return nil
		},
	}
	s.register(cmd)
	s.registerContainer(cmd)
	return cmd
}
