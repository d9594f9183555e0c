package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/serve/local"
)

const (
	// agentPoll is how often an agent is tried that is starting or ending.
	agentPoll = 20 * time.Millisecond
	// silentAgentWait bounds the wait for an agent that has its directory, and does not answer.
	silentAgentWait = time.Minute
)

func downCommand() *cobra.Command {
	flags := runFlags{down: true}
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop a project's pods, and wait until they have gone",
		Long: `Stop a project's pods, and wait until they have gone. Its claims keep their data.

It ends a run in the background or in another terminal, and removes the pods that
a killed run has left. It succeeds if the project is not running.`,
		Args: cobra.NoArgs,
		RunE: flags.bringDown,
	}
	flags.registerForFinding(cmd, projectRootHelp)
	cmd.Flags().BoolVar(&flags.force, "force", false, "kill the pods at once, with no grace period")
	cmd.Flags().StringVar(&flags.containers.endpoint, "container-runtime-endpoint", "", "the socket of containerd or CRI-O, if a killed run was given one")
	return cmd
}

func (f *runFlags) bringDown(cmd *cobra.Command, _ []string) error {
	dir, err := f.root.resolve()
	if err != nil {
		return err
	}
	isRunning := func(root standalone.Root) bool { return isServing(cmd.Context(), root) || standalone.HasRun(root.Dir) }
	root := standalone.Root{Dir: dir}
	if f.root.chosen() == "" {
		found, err := f.find(dir, isRunning)
		switch {
		case len(found.meant) == 0 && f.project != "":
			return errors.New(f.notRunning(found))
		// A second `down` in one project's directory must not end another project.
		case len(found.meant) > 0 && !slices.ContainsFunc(found.running, func(r standalone.Root) bool { return slices.Contains(found.meant, r) }):
			for line := range strings.SplitSeq(f.notRunning(found), "\n") {
				cmd.PrintErrln(termtext.Line(line))
			}
			return nil
		case err != nil:
			return err
		case found.root != nil:
			root = *found.root
		}
	}
	if !isRunning(root) {
		cmd.PrintErrln("Nothing is running.")
		return nil
	}
	if err := endAgent(cmd.Context(), root.Dir, f.force); err != nil {
		return err
	}
	if standalone.HasRun(root.Dir) {
		if err := f.runOnce(cmd, standalone.Root{Dir: root.Dir}, "", &files.Loader{}); err != nil {
			return err
		}
	}
	fmt.Fprintln(cmd.OutOrStdout(), termtext.Line(describeRoot(root)), "is down")
	return nil
}

// endAgent returns once no agent has a directory. One may be starting, or closing its backend.
func endAgent(ctx context.Context, dir string, force bool) error {
	client := clientOf(dir)
	for deadline := time.Now().Add(silentAgentWait); ; {
		if client.Answers(ctx) {
			if err := client.Stop(ctx, force); err != nil && client.Answers(ctx) {
				return err
			}
			deadline = time.Now().Add(silentAgentWait)
		}
		root, err := local.Lock(dir)
		if err == nil {
			return root.Close()
		}
		if _, inUse := errors.AsType[*local.InUseError](err); !inUse || time.Now().After(deadline) || !wait.For(ctx, agentPoll) {
			return err
		}
	}
}
