package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/standalone"
)

func claimsCommand() *cobra.Command {
	var root rootDir
	cmd := &cobra.Command{
		Use:   "claims",
		Short: "List the directories that hold the volume claims of `keelet run`",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, claims, err := listClaims(&root)
			if err != nil {
				return err
			}
			if len(claims) == 0 {
				cmd.PrintErrln("No claims.")
				return nil
			}
			rows := [][]string{{"NAMESPACE", "NAME", "DIRECTORY"}}
			for _, claim := range claims {
				rows = append(rows, []string{claim.Namespace, claim.Name, claim.Dir})
			}
			return new(table).print(cmd.OutOrStdout(), rows)
		},
	}
	root.register(cmd, stateDirHelp)
	cmd.AddCommand(removeClaimsCommand(&root))
	return cmd
}

func listClaims(root *rootDir) (dir string, claims []standalone.Claim, err error) {
	if dir, err = root.resolve(); err != nil {
		return "", nil, err
	}
	claims, err = standalone.Claims(dir)
	return dir, claims, err
}

func removeClaimsCommand(root *rootDir) *cobra.Command {
	var namespace string
	cmd := &cobra.Command{
		Use:   "rm NAME...",
		Short: "Delete claims with all their data",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			dir, claims, err := listClaims(root)
			if err != nil {
				return err
			}
			var errs []error
			for _, name := range names {
				errs = append(errs, removeClaim(cmd, dir, claims, namespace, name))
			}
			return errors.Join(errs...)
		},
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			_, claims, _ := listClaims(root) // There is nowhere to show an error.
			var names []string
			for _, claim := range claims {
				if claim.Namespace == namespace {
					names = append(names, claim.Name)
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
	}
	cmd.Flags().StringVarP(&namespace, "namespace", "n", metav1.NamespaceDefault, "the claims' namespace")
	return cmd
}

func removeClaim(cmd *cobra.Command, dir string, claims []standalone.Claim, namespace, name string) error {
	if before, after, qualified := strings.Cut(name, "/"); qualified {
		namespace, name = before, after
	}
	i := slices.IndexFunc(claims, func(c standalone.Claim) bool { return c.Namespace == namespace && c.Name == name })
	if i < 0 {
		return fmt.Errorf("there is no claim %q in the namespace %q; `keelet claims` lists them", name, namespace)
	}
	if err := standalone.RemoveClaim(dir, claims[i]); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "claim %s deleted\n", name)
	return nil
}
