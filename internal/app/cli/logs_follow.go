package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/serve/local"
)

// follower prints every run of the containers of a group of pods, as they start.
type follower struct {
	*logsFlags
	cmd *cobra.Command
	// of is the workload or the Service, or zero for the selector's pods.
	of manifest.Key

	runs    map[local.Target]*followedRuns
	reading sync.WaitGroup
}

// followedRuns is how far a container's runs have been taken up.
type followedRuns struct {
	next int32
	// printed is closed once the output of those before next has been.
	printed chan struct{}
}

// followGroup goes on until the agent stops, or the pods have ended and no other is to come.
func (f *logsFlags) followGroup(cmd *cobra.Command, arg string) (err error) {
	g := &follower{logsFlags: f, cmd: cmd, runs: map[local.Target]*followedRuns{}}
	if kind, name, ok := splitKind(arg); ok {
		if g.of, _, err = f.owner(cmd.Context(), kind, name); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	application, _ := f.client().Application(ctx) // A node has no workloads, here or below.
	applications, lists, ended := make(chan local.Application), make(chan []local.Pod), make(chan error, 1)
	go func() { _ = f.client().WatchApplication(ctx, sendTo(ctx, applications)) }()
	go func() { ended <- f.client().Watch(ctx, "", sendTo(ctx, lists)) }()

	var pods []local.Pod
	for listed := false; ; {
		isFirst := false
		select {
		case application = <-applications:
		case pods = <-lists:
			pods, isFirst, listed = f.inNamespace(pods), !listed, true
		case err := <-ended:
			g.reading.Wait()
			return err
		}
		members := g.members(pods, application)
		if isFirst && len(members) == 0 {
			cmd.PrintErrln("There is no such pod now; waiting for one")
		}
		for _, pod := range members {
			if err := g.takeUp(pod, isFirst); err != nil {
				return err
			}
		}
		if len(members) > 0 && !slices.ContainsFunc(members, func(p local.Pod) bool { return !isLastOfItsKind(p, application) }) {
			return g.finish(ctx, application)
		}
	}
}

// finish lists the pods once more, since a Job's end may be known before its last pod is.
func (g *follower) finish(ctx context.Context, application local.Application) error {
	defer g.reading.Wait()
	pods, _ := g.pods(ctx, "") // The run may have ended with the Job.
	var errs []error
	for _, pod := range g.members(pods, application) {
		errs = append(errs, g.takeUp(pod, false))
	}
	return errors.Join(errs...)
}

func sendTo[T any](ctx context.Context, values chan<- T) func(T) error {
	return func(value T) error {
		select {
		case values <- value:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (g *follower) members(pods []local.Pod, application local.Application) []local.Pod {
	if g.of == (manifest.Key{}) {
		return pods
	}
	endpoints := podsByOwner(application)[g.of]
	return slices.DeleteFunc(slices.Clone(pods), func(p local.Pod) bool {
		return workloads.KeyOf(p.Pod) != g.of && !slices.Contains(endpoints, p.Pod.UID)
	})
}

// isLastOfItsKind reports whether a pod has ended, and its workload will make no other.
func isLastOfItsKind(pod local.Pod, application local.Application) bool {
	if !podspec.Terminal(pod.Pod.Status.Phase) {
		return false
	}
	return pod.Origin != podspec.SourceRun || slices.ContainsFunc(application.Workloads, func(w workloads.Status) bool {
		runsOnce := w.Kind == kindPod || w.Kind == "Job"
		return w.Key == workloads.KeyOf(pod.Pod) && runsOnce && (w.Condition == workloads.Complete || w.Condition == workloads.Failed)
	})
}

// takeUp begins to print the runs that are new. Those from before the command are left out, but
// for the latest, to which --tail and --since apply.
func (g *follower) takeUp(pod local.Pod, isFirst bool) error {
	container, _, err := g.containerIn(pod.Pod)
	if err != nil && isFirst {
		return err
	}
	if g.container == "" {
		container = cmp.Or(blockingInitContainer(pod.Pod, container), container)
	}
	statuses := slices.Concat(pod.Pod.Status.InitContainerStatuses, pod.Pod.Status.ContainerStatuses, pod.Pod.Status.EphemeralContainerStatuses)
	i := slices.IndexFunc(statuses, func(s v1.ContainerStatus) bool {
		return s.Name == container && (s.State.Running != nil || s.State.Terminated != nil || s.LastTerminationState.Terminated != nil)
	})
	if i < 0 {
		return nil
	}
	target, latest, options := local.Target{Pod: pod.Pod.UID, Container: container}, statuses[i].RestartCount, backend.LogOptions{Follow: true, Timestamps: g.options.Timestamps}
	if g.runs[target] == nil {
		g.runs[target] = &followedRuns{next: max(0, latest-1), printed: make(chan struct{})}
		close(g.runs[target].printed)
	}
	runs := g.runs[target]
	if isFirst {
		runs.next, options = latest, g.options
	}
	for ; runs.next <= latest; runs.next++ {
		attempt, earlier, printed := uint32(runs.next), runs.printed, make(chan struct{})
		runs.printed = printed
		g.reading.Go(func() {
			defer close(printed)
			<-earlier
			g.print(pod.Pod.Name, target, attempt, options)
		})
	}
	return nil
}

// print reports an error at once, since the command may go on for days.
func (g *follower) print(pod string, target local.Target, attempt uint32, options backend.LogOptions) {
	lines := printLines(g.cmd.OutOrStdout(), linePrefix(pod, target))
	defer lines.Close()
	if err := g.client().LogsOfRun(g.cmd.Context(), target, attempt, options, logOutput{lines, g.cmd.ErrOrStderr()}); err != nil {
		g.cmd.PrintErrln(termtext.Line(fmt.Sprintf("keelet: pod %s: %v", pod, err)))
	}
}
