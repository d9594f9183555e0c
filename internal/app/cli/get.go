package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/serve/local"
)

type getFlags struct {
	selection
	output        string
	watch         bool
	allNamespaces bool
	noHeaders     bool
}

var outputFormats = []string{"wide", "json", "yaml", "name"}

func getCommand() *cobra.Command {
	var flags getFlags
	cmd := &cobra.Command{
		Use:     "get [POD | KIND[,KIND...] | KIND/NAME]",
		Short:   "List the pods, workloads and Services of the agent on this machine",
		Example: "  keelet get\n  keelet get pods -l app=web\n  keelet get deploy,svc\n  keelet get job/migrate -w",
		Args:    cobra.MaximumNArgs(2),
		RunE:    flags.get,
	}
	flags.register(cmd)
	flags.registerSelector(cmd)
	cmd.Flags().StringVarP(&flags.output, "output", "o", "", "wide, json, yaml or name")
	cmd.Flags().BoolVarP(&flags.watch, "watch", "w", false, "go on to print each change")
	cmd.Flags().BoolVarP(&flags.allNamespaces, "all-namespaces", "A", false, "always show the namespace column")
	cmd.Flags().BoolVar(&flags.noHeaders, "no-headers", false, "leave out the table's first line")
	fixedCompletions(cmd, "output", outputFormats...)
	return cmd
}

func (f *getFlags) get(cmd *cobra.Command, args []string) error {
	if f.output != "" && !slices.Contains(outputFormats, f.output) {
		return fmt.Errorf("unknown output format %q: use wide, json, yaml or name", f.output)
	}
	// A pod may be called like a kind.
	if len(args) == 1 && f.labels == "" && kindsOf(args[0]) != nil && f.hasPod(cmd.Context(), args[0]) {
		args = []string{kindPod, args[0]}
	}
	kinds, args := f.splitKinds(args)
	switch {
	case len(args) > 1 || len(args) == 1 && len(kinds) > 1:
		return fmt.Errorf("usage: %s", cmd.UseLine())
	case len(args) == 1 && f.labels != "":
		return errNameAndSelector
	case len(kinds) > 1 || kinds[0] != kindPod:
		return f.getKinds(cmd, kinds, strings.Join(args, ""))
	}
	p := &podPrinter{getFlags: f, out: cmd.OutOrStdout(), list: len(args) == 0 && !f.watch}
	name := ""
	if len(args) == 1 {
		pod, err := f.pod(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if !f.watch {
			return p.print([]local.Pod{pod})
		}
		name, f.namespace = pod.Pod.Name, pod.Pod.Namespace
	}
	if f.watch {
		return f.client().Watch(cmd.Context(), name, func(pods []local.Pod) error { return p.print(p.changed(f.inNamespace(pods))) })
	}
	pods, err := f.pods(cmd.Context(), "")
	if err != nil {
		return err
	}
	if len(pods) == 0 && !f.encoded() {
		cmd.PrintErrln("No pods.")
	}
	return p.print(pods)
}

func (f *getFlags) hasPod(ctx context.Context, name string) bool {
	pods, _ := f.pods(ctx, "") // The listing that follows fails in the same way.
	return slices.ContainsFunc(pods, func(p local.Pod) bool { return p.Pod.Name == name })
}

// splitKinds returns the kinds that are asked for, and the names. Output for programs has only pods
// unless other kinds are named.
func (f *getFlags) splitKinds(args []string) (kinds, names []string) {
	if len(args) == 0 {
		if f.watch || f.noHeaders || f.output != "" && f.output != "wide" {
			return []string{kindPod}, nil
		}
		return kindsOf("all"), nil
	}
	if kind, name, ok := splitKind(args[0]); ok && name != "" {
		return []string{kind}, append([]string{name}, args[1:]...)
	}
	if kinds := kindsOf(args[0]); kinds != nil {
		return kinds, args[1:]
	}
	return []string{kindPod}, args
}

func (f *getFlags) encoded() bool { return f.output == "json" || f.output == "yaml" }

// podPrinter prints pods, in a watch more than once.
type podPrinter struct {
	*getFlags
	out io.Writer
	// list wraps encoded pods in a List.
	list  bool
	table table
	begun bool
	last  map[types.UID]local.Pod
}

// changed returns the pods whose printed form differs from the last one.
func (p *podPrinter) changed(pods []local.Pod) []local.Pod {
	last := p.last
	p.last = map[types.UID]local.Pod{}
	now := time.Now()
	return slices.DeleteFunc(pods, func(pod local.Pod) bool {
		p.last[pod.Pod.UID] = pod
		switch before, known := last[pod.Pod.UID]; {
		case !known:
			return false
		case p.encoded():
			return equality.Semantic.DeepEqual(before.Pod, pod.Pod)
		default:
			return slices.Equal(p.row(before, now), p.row(pod, now))
		}
	})
}

func (p *podPrinter) print(pods []local.Pod) error {
	if p.encoded() {
		return p.encodeAll(pods)
	}
	if len(pods) == 0 {
		return nil
	}
	var rows [][]string
	if !p.begun {
		p.begun = true
		p.allNamespaces = p.allNamespaces || p.namespace == "" &&
			slices.ContainsFunc(pods, func(pod local.Pod) bool { return pod.Pod.Namespace != metav1.NamespaceDefault })
		if !p.noHeaders && p.output != "name" {
			rows = append(rows, p.columns("NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "AGE", "IP", "SOURCE", "RUNTIME CLASS"))
		}
	}
	for _, pod := range pods {
		rows = append(rows, p.row(pod, time.Now()))
	}
	return p.table.print(p.out, rows)
}

// columns picks from a full row.
func (p *podPrinter) columns(cells ...string) []string {
	if p.output != "wide" {
		cells = cells[:6]
	}
	if !p.allNamespaces {
		cells = cells[1:]
	}
	return cells
}

func (p *podPrinter) row(of local.Pod, now time.Time) []string {
	pod := of.Pod
	if p.output == "name" {
		return []string{"pod/" + pod.Name}
	}
	var ready, total int
	var restarts int32
	var lastExit time.Time
	for i, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if i < len(pod.Status.ContainerStatuses) || isSidecar(pod, c.Name) {
			total++
			if c.Ready {
				ready++
			}
		}
		restarts += c.RestartCount
		if last := c.LastTerminationState.Terminated; last != nil && last.FinishedAt.After(lastExit) {
			lastExit = last.FinishedAt.Time
		}
	}
	restarted := strconv.Itoa(int(restarts))
	if restarts > 0 && !lastExit.IsZero() {
		restarted += " (" + duration.HumanDuration(now.Sub(lastExit)) + " ago)"
	}
	age := "<unknown>"
	if !pod.CreationTimestamp.IsZero() {
		age = duration.HumanDuration(now.Sub(pod.CreationTimestamp.Time))
	}
	return p.columns(pod.Namespace, pod.Name, fmt.Sprintf("%d/%d", ready, max(total, len(pod.Spec.Containers))), statusWord(of), restarted, age,
		cmp.Or(pod.Status.PodIP, "<none>"), string(of.Origin), ptr.Deref(pod.Spec.RuntimeClassName, "<none>"))
}

func isSidecar(pod *v1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c v1.Container) bool {
		return c.Name == name && ptr.Deref(c.RestartPolicy, "") == v1.ContainerRestartPolicyAlways
	})
}

func isInitialized(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodInitialized && c.Status == v1.ConditionTrue })
}

// statusWord sums a pod up in the words that kubectl uses.
func statusWord(of local.Pod) string {
	pod, status := of.Pod, &of.Pod.Status
	over := podspec.Terminal(status.Phase)
	switch {
	case !over && (pod.DeletionTimestamp != nil || of.Gone):
		return "Terminating"
	case status.Reason != "":
		return status.Reason
	case status.Phase == v1.PodSucceeded:
		return "Completed"
	}
	initialized := isInitialized(pod)
	for i, c := range status.InitContainerStatuses {
		done := c.State.Terminated != nil && c.State.Terminated.ExitCode == 0 || isSidecar(pod, c.Name) && ptr.Deref(c.Started, false)
		if !initialized && !done {
			return "Init:" + cmp.Or(whyNotRunning(c), fmt.Sprintf("%d/%d", i, len(status.InitContainerStatuses)))
		}
	}
	for _, c := range status.ContainerStatuses {
		if word := whyNotRunning(c); word != "" {
			return word
		}
	}
	return cmp.Or(string(status.Phase), string(v1.PodPending))
}

// whyNotRunning says why a container is not running, unless it is done or waits for its turn.
func whyNotRunning(c v1.ContainerStatus) string {
	switch state := c.State; {
	case state.Waiting != nil && state.Waiting.Reason != "PodInitializing":
		return state.Waiting.Reason
	case state.Terminated != nil && state.Terminated.ExitCode != 0:
		return cmp.Or(state.Terminated.Reason, fmt.Sprintf("ExitCode:%d", state.Terminated.ExitCode))
	}
	return ""
}

func (p *podPrinter) encodeAll(pods []local.Pod) error {
	list := v1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: []v1.Pod{}}
	for _, pod := range pods {
		item := *pod.Pod
		item.APIVersion, item.Kind, item.ManagedFields = "v1", "Pod", nil
		list.Items = append(list.Items, item)
	}
	if p.list {
		return p.encode(list)
	}
	for _, item := range list.Items {
		if err := p.encode(item); err != nil {
			return err
		}
	}
	return nil
}

func (p *podPrinter) encode(object any) error {
	text, err := json.MarshalIndent(object, "", "    ")
	if err != nil {
		return err
	}
	if p.output == "json" {
		text = append(termtext.JSON(text), '\n')
	} else {
		if text, err = termtext.YAML(text); err != nil {
			return err
		}
		if p.begun {
			text = append([]byte("---\n"), text...)
		}
	}
	p.begun = true
	_, err = p.out.Write(text)
	return err
}
