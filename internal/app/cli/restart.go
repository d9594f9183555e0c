package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/serve/local"
)

type restartFlags struct {
	selection
	recreate bool
}

func restartCommand() *cobra.Command {
	var flags restartFlags
	cmd := &cobra.Command{
		Use:   "restart (POD | KIND/NAME | -l SELECTOR)",
		Short: "Restart a container or a workload, or run a Job again",
		Long: `Restart a container or a workload, or run a Job again.

For a pod, a container restarts now, whatever its back-off. A running one is
stopped gracefully first, and one whose restart policy does not let it run again
is refused. A workload's pods are replaced by a rollout. A Job starts anew, and a
CronJob makes a Job now. A selector stands for the workloads of its pods.`,
		Example: "  keelet restart web-0 -c app\n  keelet restart deploy/web\n  keelet restart job/migrate",
		Args:    flags.needsPod(0),
		RunE:    flags.restart,
	}
	flags.register(cmd)
	flags.registerContainer(cmd)
	flags.registerSelector(cmd)
	cmd.Flags().BoolVar(&flags.recreate, "recreate", false, "replace a Pod of the manifests with a new one, so that its init containers run again")
	cmd.MarkFlagsMutuallyExclusive("container", "recreate")
	return cmd
}

func (f *restartFlags) restart(cmd *cobra.Command, args []string) error {
	arg, _ := f.splitArgs(args)
	kind, name, isGroup := splitKind(arg)
	switch {
	case f.recreate && !isGroup && arg != "":
		kind, name = kindPod, f.nameOf(arg)
		fallthrough
	case isGroup && kind != kindService && f.container == "":
		key, _, err := f.owner(cmd.Context(), kind, name)
		if err != nil {
			return err
		}
		return f.restartWorkload(cmd, key)
	case isGroup || arg == "":
		return f.restartGroup(cmd, arg)
	}
	target, err := f.target(cmd, arg)
	if err != nil {
		return err
	}
	return f.restartContainer(cmd, target, "")
}

// restartGroup restarts the pods' workloads, or one container of each pod.
func (f *restartFlags) restartGroup(cmd *cobra.Command, arg string) error {
	pods, err := f.group(cmd.Context(), arg)
	if err != nil {
		return err
	}
	var errs []error
	var done []manifest.Key
	for _, pod := range pods {
		switch key := workloads.KeyOf(pod.Pod); {
		case pod.Pod.DeletionTimestamp != nil:
		case f.container != "" || pod.Origin != podspec.SourceRun:
			target, err := f.targetIn(cmd, pod, nil)
			if err == nil {
				err = f.restartContainer(cmd, target, " of "+pod.Pod.Name)
			}
			errs = append(errs, err)
		case !slices.Contains(done, key):
			done, errs = append(done, key), append(errs, f.restartWorkload(cmd, key))
		}
	}
	return errors.Join(errs...)
}

func (f *restartFlags) restartContainer(cmd *cobra.Command, target local.Target, whose string) error {
	if err := f.client().Restart(cmd.Context(), target); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "container %s%s is restarting\n", target.Container, whose)
	return nil
}

func (f *restartFlags) restartWorkload(cmd *cobra.Command, key manifest.Key) error {
	act, done := f.client().RestartWorkload, "is restarting"
	if key.Kind == "Job" || key.Kind == "CronJob" {
		act, done = f.client().RunAgain, "is running again"
	}
	if err := act(cmd.Context(), key); err != nil {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), slashed(key), done)
	return nil
}
