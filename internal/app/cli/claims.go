package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/sys/rootless"
)

func claimsCommand() *cobra.Command {
	var root rootDir
	var output string
	cmd := &cobra.Command{
		Use:   "claims",
		Short: "List the directories that hold the volume claims of `keelet run`",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "" && output != "wide" {
				return fmt.Errorf("unknown output format %q: use wide", output)
			}
			claims, err := listClaims(&root)
			if err != nil {
				return err
			}
			return printClaims(cmd, claims, output == "wide")
		},
	}
	root.register(cmd, stateDirHelp)
	cmd.Flags().StringVarP(&output, "output", "o", "", "wide adds each claim's project")
	fixedCompletions(cmd, "output", "wide")
	cmd.AddCommand(removeClaimsCommand(&root), giveClaimsCommand(&root))
	return cmd
}

func listClaims(root *rootDir) ([]standalone.Claim, error) {
	dir, err := root.resolve()
	if err != nil {
		return nil, err
	}
	roots := []standalone.Root{{Dir: dir}}
	if root.chosen() == "" {
		roots = standalone.Roots(dir)
	}
	var all []standalone.Claim
	for _, root := range roots {
		claims, err := standalone.Claims(root.Dir)
		if err != nil {
			return nil, err
		}
		all = append(all, claims...)
	}
	return all, nil
}

func printClaims(cmd *cobra.Command, claims []standalone.Claim, wide bool) error {
	if len(claims) == 0 {
		cmd.PrintErrln("No claims.")
		return nil
	}
	rows := [][]string{{"NAMESPACE", "NAME", "DIRECTORY", "PROJECT"}}
	for _, claim := range claims {
		project, err := claim.Project()
		if err != nil {
			project = "<unknown>"
		}
		rows = append(rows, []string{claim.Namespace, claim.Name, claim.Dir, cmp.Or(string(project), "<none>")})
	}
	for i := range rows {
		if !wide {
			rows[i] = rows[i][:3]
		}
	}
	return new(table).print(cmd.OutOrStdout(), rows)
}

func removeClaimsCommand(root *rootDir) *cobra.Command {
	cmd := &cobra.Command{Use: "rm NAME...", Short: "Delete claims with all their data"}
	remove := forEachClaim(cmd, root, "project", func(claim standalone.Claim) (string, error) { return "deleted", claim.Remove() }).RunE
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		// Containers may have left files that belong to the user's subordinate IDs.
		if rootless.Needed() && rootless.Fatal(rootless.Check()) == nil {
			return runInUserNamespace(cmd)
		}
		return remove(cmd, names)
	}
	return cmd
}

func giveClaimsCommand(root *rootDir) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "give NAME... --project PROJECT",
		Short:   "Hand claims, with their data, to another project",
		Example: "  keelet claims give data --project .\n  keelet claims give data --project shop",
	}
	text := cmd.Flags().String("project", "", "a directory of manifests, written with a slash or as ., or a name as given to keelet run")
	_ = cmd.MarkFlagRequired("project") // It fails only for an unknown flag.
	return forEachClaim(cmd, root, "from", func(claim standalone.Claim) (string, error) {
		project, err := standalone.ParseProject(*text)
		if err != nil {
			return "", err
		}
		claims, err := listClaims(root)
		if err != nil {
			return "", err
		}
		for _, other := range claims {
			if other != claim && other.String() == claim.String() && ownerOf(other) == project {
				return "", fmt.Errorf("the project %s has a claim %s already, in %s: remove that one first", project, claim, other.Dir)
			}
		}
		return "given to " + string(project), claim.GiveTo(project)
	})
}

// forEachClaim makes a command act on the claims that its arguments name. ownerFlag chooses among projects.
func forEachClaim(cmd *cobra.Command, root *rootDir, ownerFlag string, act func(standalone.Claim) (done string, err error)) *cobra.Command {
	namespace := cmd.Flags().StringP("namespace", "n", metav1.NamespaceDefault, "the claims' namespace")
	var owner place
	cmd.Flags().StringVar(&owner.project, ownerFlag, "", "the project that has the claims (default the only one that has them)")
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		claims, err := listClaims(root)
		if err != nil {
			return err
		}
		var errs []error
		for _, name := range names {
			var done string
			claim, err := owner.findClaim(claims, *namespace, name, ownerFlag, owner.claimFilter(root, ownerFlag == "project"))
			if err == nil {
				done, err = act(claim)
			}
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "claim", claim.Name, termtext.Line(done))
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}
	cmd.ValidArgsFunction = func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		claims, _ := listClaims(root) // There is nowhere to show an error.
		var names []string
		for _, claim := range claims {
			if claim.Namespace == *namespace {
				names = append(names, claim.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	return cmd
}

// ownerOf is empty for a claim that is free, or whose owner cannot be told.
func ownerOf(claim standalone.Claim) standalone.Project {
	project, _ := claim.Project() // A run reports a damaged note.
	return project
}

// claimFilter admits the claims of the named project. If none is named and byDirectory is set, it
// admits those of the working directory's project, and the free ones.
func (p *place) claimFilter(root *rootDir, byDirectory bool) func(standalone.Claim) bool {
	if p.project != "" {
		return func(claim standalone.Claim) bool { return p.rankName(ownerOf(claim)) > 0 }
	}
	var meant []standalone.Root
	if dir, err := root.resolve(); err == nil && byDirectory && root.chosen() == "" {
		meant = p.meant(standalone.Roots(dir))
	}
	return func(claim standalone.Claim) bool {
		owner := ownerOf(claim)
		return len(meant) == 0 || owner == "" || slices.ContainsFunc(meant, func(r standalone.Root) bool { return r.Project == owner })
	}
}

// findClaim does not choose among several projects' data unless one is named.
func (p *place) findClaim(claims []standalone.Claim, namespace, name, ownerFlag string, admit func(standalone.Claim) bool) (standalone.Claim, error) {
	if before, after, qualified := strings.Cut(name, "/"); qualified {
		namespace, name = before, after
	}
	var admitted []standalone.Claim
	var options []string
	for _, claim := range claims {
		if claim.Namespace != namespace || claim.Name != name {
			continue
		}
		if admit(claim) {
			admitted = append(admitted, claim)
		}
		if owner := ownerOf(claim); owner != "" {
			options = append(options, "  --"+ownerFlag+" "+owner.Quoted())
		} else {
			options = append(options, "  --root-dir "+standalone.Project(claim.RootDir()).Quoted())
		}
	}
	switch {
	case len(options) == 0:
		return standalone.Claim{}, fmt.Errorf("there is no claim %q in the namespace %q; `keelet claims` lists them", name, namespace)
	case len(admitted) != 1 || len(options) > 1 && p.project == "":
		return standalone.Claim{}, fmt.Errorf("say which project's claim %s/%s is meant:\n%s", namespace, name, strings.Join(options, "\n"))
	}
	return admitted[0], nil
}
