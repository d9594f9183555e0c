package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/serve/local"
)

type logsFlags struct {
	selection
	options  backend.LogOptions
	previous bool
	allPods  bool
	tail     int64
	since    time.Duration
}

func logsCommand() *cobra.Command {
	var flags logsFlags
	cmd := &cobra.Command{
		Use:   "logs [POD | KIND/NAME | -l SELECTOR]",
		Short: "Print a container's output, or with no argument the latest of the whole run",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return flags.needsPod(1)(cmd, args)
		},
		RunE: flags.logs,
	}
	flags.register(cmd)
	flags.registerContainer(cmd)
	flags.registerSelector(cmd)
	cmd.Flags().BoolVar(&flags.allPods, "all-pods", false, "print the output of every pod of a workload or a Service")
	cmd.Flags().BoolVarP(&flags.options.Follow, "follow", "f", false, "go on until the container exits, or for several pods with those that start later")
	cmd.Flags().BoolVarP(&flags.previous, "previous", "p", false, "print the output of the container's previous run")
	cmd.Flags().BoolVar(&flags.options.Timestamps, "timestamps", false, "start each line with its time")
	cmd.Flags().Int64Var(&flags.tail, "tail", -1, "print only this many of the last lines")
	cmd.Flags().DurationVar(&flags.since, "since", 0, "print only lines newer than this, such as 30s or 2h")
	return cmd
}

func (f *logsFlags) logs(cmd *cobra.Command, args []string) error {
	if len(args) == 2 { // kubectl takes the container there too.
		f.container = args[1]
	}
	if f.tail >= 0 {
		f.options.TailLines = &f.tail
	}
	if f.since > 0 {
		f.options.Since = time.Now().Add(-f.since)
	}
	arg, _ := f.splitArgs(args)
	switch {
	case len(args) == 0 && f.labels == "":
		return f.runOutput(cmd)
	case f.isGroup(arg) && (f.allPods || arg == "") && f.options.Follow && !f.previous:
		return f.followGroup(cmd, arg)
	case f.isGroup(arg) && (f.allPods || arg == ""):
		return f.groupLogs(cmd, arg)
	}
	target, err := f.targetOr(cmd, arg, blockingInitContainer)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	// A file or a pipe gets the bytes as they were written.
	if _, terminal := terminalOf(out); terminal {
		lines := printLines(out, "")
		defer lines.Close()
		out = lines
	}
	return f.client().Logs(cmd.Context(), target, f.previous, f.options, logOutput{out, cmd.ErrOrStderr()})
}

// printLines writes each line at once and after a prefix, so that several logs can share an output.
func printLines(out io.Writer, prefix string) io.WriteCloser {
	_, terminal := terminalOf(out)
	colour := wantsColour(out)
	return termtext.Lines(func(line string) {
		if terminal {
			line = termtext.Output(line, colour)
		}
		fmt.Fprintln(out, prefix+line)
	})
}

func linePrefix(pod string, target local.Target) string {
	return fmt.Sprintf("[pod/%s/%s] ", pod, target.Container)
}

// groupLogs prints one pod's log after another.
func (f *logsFlags) groupLogs(cmd *cobra.Command, arg string) error {
	pods, err := f.group(cmd.Context(), arg)
	if err != nil {
		return err
	}
	slices.SortStableFunc(pods, func(a, b local.Pod) int { return cmp.Compare(a.Pod.Name, b.Pod.Name) })
	var errs []error
	for _, pod := range pods {
		target, err := f.targetIn(cmd, pod, blockingInitContainer)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		lines := printLines(cmd.OutOrStdout(), linePrefix(pod.Pod.Name, target))
		err = f.client().Logs(cmd.Context(), target, f.previous, f.options, logOutput{lines, cmd.ErrOrStderr()})
		if err := errors.Join(err, lines.Close()); err != nil {
			errs = append(errs, fmt.Errorf("pod %s: %w", pod.Pod.Name, err))
		}
	}
	return errors.Join(errs...)
}

// runOutput prints what `keelet run` has shown, or in the background would have.
func (f *logsFlags) runOutput(cmd *cobra.Command) error {
	for _, flag := range []string{"container", "namespace", "previous", "timestamps", "tail", "since", "all-pods"} {
		if cmd.Flags().Changed(flag) {
			return fmt.Errorf("--%s needs a pod, KIND/NAME or a selector", flag)
		}
	}
	out := cmd.OutOrStdout()
	lines := termtext.Lines(func(line string) { fmt.Fprintln(out, termtext.Output(line, wantsColour(out))) })
	defer lines.Close()
	return f.client().Output(cmd.Context(), f.options.Follow, lines)
}

// logOutput is a [backend.LossWriter] that keeps its reports out of the log's bytes.
type logOutput struct {
	io.Writer
	stderr io.Writer
}

func (o logOutput) Lost(lines int64) { fmt.Fprintln(o.stderr, "keelet:", termtext.Gap(lines)) }

// blockingInitContainer returns the latest init container to have started, if the given
// container has not. Otherwise it returns "".
func blockingInitContainer(pod *v1.Pod, container string) string {
	hasStarted := func(s v1.ContainerStatus) bool { return s.ContainerID != "" }
	if slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s v1.ContainerStatus) bool {
		return s.Name == container && hasStarted(s)
	}) || isInitialized(pod) {
		return ""
	}
	for _, s := range slices.Backward(pod.Status.InitContainerStatuses) {
		if hasStarted(s) {
			return s.Name
		}
	}
	return ""
}
