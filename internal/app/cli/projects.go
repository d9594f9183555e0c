package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/serve/local"
)

const projectRootHelp = "the project's own in " + stateDirHelp

// place holds the flags that say where a run keeps its state.
type place struct {
	root    rootDir
	project string
}

func (p *place) registerForRun(cmd *cobra.Command) {
	cmd.Flags().StringVar(&p.project, "project", "", "a name for the project, which has its own pods and claims (default the first path's directory)")
}

// forRun returns the root of a run, and the project if the user named it. A root that the user
// chose has no project of its own.
func (p *place) forRun(cmd *cobra.Command, manifests *files.Loader) (root standalone.Root, named standalone.Project, err error) {
	if cmd.Flags().Changed("project") {
		if named, err = standalone.ParseProject(p.project); err != nil {
			return root, "", err
		}
	}
	dir, err := p.root.resolve()
	if err != nil || p.root.chosen() != "" {
		return standalone.Root{Dir: dir}, named, err
	}
	return standalone.RootFor(dir, named, manifests), named, nil
}

func (p *place) registerForFinding(cmd *cobra.Command, fallback string) {
	p.root.register(cmd, fallback)
	cmd.Flags().StringVar(&p.project, "project", "", "a project's name or directory (default the working directory's, else the only one running)")
	completeFlag(cmd, "project", func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if stateDir, err := p.root.resolve(); err == nil {
			for _, root := range standalone.Roots(stateDir) {
				if root.Project != "" && isServing(cmd.Context(), root) {
					names = append(names, string(root.Project))
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	})
}

func clientOf(dir string) local.Client { return local.Client{RootDirs: []string{dir}} }

func isServing(ctx context.Context, root standalone.Root) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return clientOf(root.Dir).Answers(ctx)
}

// found is the result of a search for a project.
type found struct {
	// root is nil if no running project is meant.
	root *standalone.Root
	// meant are the projects that the flag or the working directory stand for, running or not.
	meant, running []standalone.Root
}

// find looks among the running projects for the one that the flag or the working directory stands
// for. Without the flag, any other will do if it is the only one.
func (p *place) find(stateDir string, isRunning func(standalone.Root) bool) (found, error) {
	all := standalone.Roots(stateDir)
	f := found{meant: p.meant(all), running: slices.DeleteFunc(slices.Clone(all), func(r standalone.Root) bool { return !isRunning(r) })}
	candidates := slices.DeleteFunc(slices.Clone(f.running), func(r standalone.Root) bool { return !slices.Contains(f.meant, r) })
	if len(candidates) == 0 && p.project == "" {
		candidates = f.running
	}
	switch len(candidates) {
	case 0:
	case 1:
		f.root = &candidates[0]
	default:
		return f, fmt.Errorf("%d projects are running; go to the directory of one, or choose:\n%s", len(candidates), choices(candidates))
	}
	return f, nil
}

// meant returns the roots of the project that was named, or else those nearest the working directory.
func (p *place) meant(roots []standalone.Root) (best []standalone.Root) {
	here, bestRank := standalone.WorkingProject(), 1
	for _, root := range roots {
		// The manifests' directory comes before the one that a run was merely started in.
		rank := max(2*depthIn(here, root.Manifests), 2*depthIn(here, root.Project), 2*depthIn(here, root.Started)-1)
		if p.project != "" {
			rank = p.rankName(root.Project)
		}
		if rank > bestRank {
			best, bestRank = nil, rank
		}
		if rank == bestRank {
			best = append(best, root)
		}
	}
	return best
}

// rankName lets a directory's last name stand for it, unless a project has just that name.
func (p *place) rankName(project standalone.Project) int {
	parsed, _ := standalone.ParseProject(p.project) // A directory that has gone is compared as it is written.
	absolute, _ := filepath.Abs(p.project)
	switch {
	case project == "":
		return 0
	case project == cmp.Or(parsed, standalone.Project(absolute)):
		return 2
	case filepath.Base(string(project)) == p.project:
		return 1
	}
	return 0
}

// depthIn is 0 unless here is dir or under it, and greater for a nearer dir.
func depthIn(here, dir standalone.Project) int {
	if filepath.IsAbs(string(dir)) && strings.HasPrefix(string(here)+"/", strings.TrimSuffix(string(dir), "/")+"/") {
		return len(dir)
	}
	return 0
}

// choices has a line for each root, with the flag that chooses it.
func choices(roots []standalone.Root) string {
	lines := make([]string, len(roots))
	for i, root := range roots {
		lines[i] = "  " + flagFor(root)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func flagFor(root standalone.Root) string {
	if root.Project == "" {
		return "--root-dir " + standalone.Project(root.Dir).Quoted()
	}
	return "--project " + root.Project.Quoted()
}

func describeRoot(root standalone.Root) string {
	if root.Project == "" {
		return "the run in " + root.Dir
	}
	return "the project " + string(root.Project)
}

// notRunning explains a search that has found nothing, though something was meant.
func (p *place) notRunning(f found) string {
	text := fmt.Sprintf("there is no project %q", p.project)
	if len(f.meant) > 0 {
		text = describeRoot(f.meant[0]) + " is not running"
	}
	if len(f.running) > 0 {
		text += "; these are running:\n" + choices(f.running)
	}
	return text
}

// agent returns a client for the agent that is meant. That is the node's if no project runs.
func (p *place) agent(ctx context.Context) (local.Client, error) {
	node := clientOf(nodeRootDir)
	dir, err := p.root.resolve()
	if p.root.chosen() != "" {
		return clientOf(dir), err
	} else if err != nil {
		return node, nil //nolint:nilerr // A node's user needs no home directory.
	}
	f, err := p.find(dir, func(root standalone.Root) bool { return isServing(ctx, root) })
	switch {
	case err != nil:
		return node, err
	case f.root == nil && p.project != "":
		return node, errors.New(p.notRunning(f))
	case f.root == nil:
		return local.Client{RootDirs: []string{dir, nodeRootDir}}, nil
	case len(f.meant) > 0 && !slices.Contains(f.meant, *f.root):
		fmt.Fprintln(os.Stderr, termtext.Line(fmt.Sprintf("Using %s, since %s is not running.", describeRoot(*f.root), describeRoot(f.meant[0]))))
	}
	return clientOf(f.root.Dir), nil
}
