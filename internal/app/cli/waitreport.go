package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/serve/local"
)

// timeoutStatus is that of timeout(1).
const timeoutStatus = 124

type timeoutError struct{ error }

func (timeoutError) ExitCode() int { return timeoutStatus }

// reportDetached says how a run in the background stands, and fails unless that is what was waited for.
func (f *runFlags) reportDetached(cmd *cobra.Command, client local.Client, root standalone.Root, application local.Application, timedOut bool) error {
	out := cmd.OutOrStdout()
	for _, service := range application.Services {
		if urls := application.URLsOf(service); len(urls) > 0 {
			fmt.Fprintln(out, termtext.Line(serviceKey(service).String()+": "+strings.Join(urls, " ")))
		}
	}
	still := fmt.Sprintf("it is running in the background, until `keelet down %s`", flagFor(root))
	unready := slices.DeleteFunc(slices.Clone(application.Workloads), func(w workloads.Status) bool { return w.Condition.Settled() })
	switch failures := application.Failures(); {
	case !f.wait:
		fmt.Fprintln(out, termtext.Line(describeRoot(root)+" has started; "+still))
		return nil
	case len(failures) > 0:
		explainWorkloads(cmd, client, failures)
		return fmt.Errorf("%s\n%s", listWorkloads(failures, "has failed"), still)
	case timedOut:
		explainWorkloads(cmd, client, unready)
		what := fmt.Sprintf("--timeout: %s is not ready after %v", describeRoot(root), f.timeout)
		return timeoutError{errors.New(strings.Join(slices.DeleteFunc([]string{what, listWorkloads(unready, "is not ready"), still}, isEmpty), "\n"))}
	case len(application.Workloads) == 0:
		return fmt.Errorf("there is no workload to wait for\n%s", still)
	}
	fmt.Fprintln(out, termtext.Line(describeRoot(root)+" is ready; "+still))
	return nil
}

func isEmpty(text string) bool { return text == "" }

func listWorkloads(all []workloads.Status, state string) string {
	lines := make([]string, len(all))
	for i, w := range all {
		lines[i] = strings.Join(slices.DeleteFunc([]string{fmt.Sprint(w.Key, " ", state), w.Reason, w.Message}, isEmpty), ": ")
	}
	return strings.Join(lines, "\n")
}

// explainWorkloads gives the gist of `keelet why` for one pod of each, since a CI job's log is all that it leaves.
func explainWorkloads(cmd *cobra.Command, client local.Client, all []workloads.Status) {
	pods, _ := client.Pods(cmd.Context(), "") // The error that follows names the workloads all the same.
	for _, w := range all {
		for _, status := range slices.Backward(w.Pods) {
			i := slices.IndexFunc(pods, func(p local.Pod) bool { return p.Pod.UID == status.UID })
			if i < 0 || status.Ready {
				continue
			}
			pod := pods[i]
			pod.Why.Timeline = nil
			cmd.PrintErr("\n", explain(pod, func(exit lifecycle.Exit) string {
				// A run whose log has gone is explained without it.
				output, _ := client.LastOutput(cmd.Context(), local.Target{Pod: pod.Pod.UID, Container: exit.Container}, exit.Attempt)
				return output
			}, time.Now()))
			break
		}
	}
}
