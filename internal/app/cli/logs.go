package cli

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/termtext"
)

type logsFlags struct {
	selection
	options  backend.LogOptions
	previous bool
	tail     int64
	since    time.Duration
}

func logsCommand() *cobra.Command {
	var flags logsFlags
	cmd := &cobra.Command{
		Use:   "logs POD",
		Short: "Print a container's output",
		Args:  needsPod(1),
		RunE:  flags.logs,
	}
	flags.register(cmd)
	flags.registerContainer(cmd)
	cmd.Flags().BoolVarP(&flags.options.Follow, "follow", "f", false, "go on until the container exits")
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
	target, err := f.targetOr(cmd, args[0], blockingInitContainer)
	if err != nil {
		return err
	}
	if f.tail >= 0 {
		f.options.TailLines = &f.tail
	}
	if f.since > 0 {
		f.options.Since = time.Now().Add(-f.since)
	}
	out := cmd.OutOrStdout()
	// A file or a pipe gets the bytes as they were written.
	if _, terminal := terminalOf(out); terminal {
		colour := wantsColour(out)
		lines := termtext.Lines(func(line string) { fmt.Fprintln(cmd.OutOrStdout(), termtext.Output(line, colour)) })
		defer lines.Close()
		out = lines
	}
	return f.client().Logs(cmd.Context(), target, f.previous, f.options, logOutput{out, cmd.ErrOrStderr()})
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
