package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/serve/local"
)

const (
	nodeRootDir                = "/var/lib/kubelet"
	defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"
)

// selection holds the flags that lead to an agent, a pod and a container.
type selection struct {
	place
	namespace string
	container string
	// labels is the text of selector.
	labels string

	// These are set by connect.
	selector    labels.Selector
	agentClient local.Client
}

func (s *selection) register(cmd *cobra.Command) {
	s.registerForFinding(cmd, projectRootHelp+", else "+nodeRootDir)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return s.connect(cmd.Context()) }
	cmd.Flags().StringVarP(&s.namespace, "namespace", "n", "", "look only in this namespace")
	cmd.ValidArgsFunction = s.complete(func(pod *v1.Pod, args []string) []string {
		if len(args) > 0 && !isPodsWord(args[len(args)-1]) {
			return nil
		}
		if key := workloads.KeyOf(pod); key.Kind != kindPod && shortNames[key.Kind] != "" && len(args) == 0 {
			return []string{pod.Name, shortNames[key.Kind] + "/" + key.Name}
		}
		return []string{pod.Name}
	})
	completeFlag(cmd, "namespace", s.complete(func(pod *v1.Pod, _ []string) []string { return []string{pod.Namespace} }))
}

func (s *selection) registerContainer(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&s.container, "container", "c", "", "the container (default the one in kubectl's annotation, else the first)")
	completeFlag(cmd, "container", s.complete(func(pod *v1.Pod, args []string) []string {
		if len(args) > 0 && args[0] != pod.Name {
			return nil
		}
		return containerNames(pod)
	}))
}

// complete offers the words that the agent's pods give.
func (s *selection) complete(words func(pod *v1.Pod, args []string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if s.connect(cmd.Context()) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		pods, _ := s.pods(cmd.Context(), "") // There is nowhere to show an error.
		var all []string
		for _, pod := range pods {
			all = append(all, words(pod.Pod, args)...)
		}
		slices.Sort(all)
		all = slices.DeleteFunc(slices.Compact(all), func(word string) bool { return !strings.HasPrefix(word, prefix) })
		return all, cobra.ShellCompDirectiveNoFileComp
	}
}

func (s *selection) registerSelector(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&s.labels, "selector", "l", "", "choose by labels in place of a name, as in app=web,tier!=cache")
}

// connect finds the agent. It runs before a command, once the flags have been read.
func (s *selection) connect(ctx context.Context) (err error) {
	if s.selector, err = labels.Parse(s.labels); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	s.agentClient, err = s.agent(ctx)
	return err
}

func (s *selection) client() local.Client { return s.agentClient }

func isPodsWord(word string) bool { return kindOf(word) == kindPod }

// isGroup reports whether an argument may stand for several pods.
func (s *selection) isGroup(arg string) bool {
	_, _, hasKind := splitKind(arg)
	return hasKind || arg == "" && s.labels != ""
}

// splitArgs returns the name, which is empty with a selector, and the arguments after it.
func (s *selection) splitArgs(args []string) (name string, rest []string) {
	if s.labels != "" || len(args) == 0 {
		return "", args
	}
	return args[0], args[1:]
}

// nameOf takes NAME, pod/NAME or NAMESPACE/NAME, and notes the namespace.
func (s *selection) nameOf(arg string) string {
	prefix, name, qualified := strings.Cut(arg, "/")
	if !qualified {
		return arg
	}
	if !isPodsWord(prefix) {
		s.namespace = prefix
	}
	return name
}

func (s *selection) inNamespace(pods []local.Pod) []local.Pod {
	return slices.DeleteFunc(pods, func(p local.Pod) bool {
		return s.namespace != "" && p.Pod.Namespace != s.namespace || !s.selector.Matches(labels.Set(p.Pod.Labels))
	})
}

func (s *selection) pods(ctx context.Context, name string) ([]local.Pod, error) {
	pods, err := s.client().Pods(ctx, name)
	return s.inNamespace(pods), err
}

// pod finds one pod. Without a namespace it is the default one's, or else the only
// pod of that name. Of a workload, a Service or the selector it is the best to talk to.
func (s *selection) pod(ctx context.Context, arg string) (local.Pod, error) {
	if s.isGroup(arg) {
		pods, err := s.group(ctx, arg)
		if err != nil {
			return local.Pod{}, err
		}
		return pods[0], nil
	}
	name := s.nameOf(arg)
	pods, err := s.pods(ctx, name)
	if err == nil && len(pods) == 0 {
		pods, err = s.podsOfWorkload(ctx, name)
	}
	switch {
	case err != nil:
		return local.Pod{}, err
	case len(pods) == 0 || name == "":
		return local.Pod{}, s.notFound(ctx, name)
	}
	if i := slices.IndexFunc(pods, func(p local.Pod) bool { return p.Pod.Namespace == metav1.NamespaceDefault }); i >= 0 {
		return pods[i], nil
	}
	if first, last := pods[0].Pod.Namespace, pods[len(pods)-1].Pod.Namespace; first != last {
		return local.Pod{}, fmt.Errorf("there is a pod %q in %s and in %s: choose with -n", name, first, last)
	}
	return pods[0], nil
}

// podsOfWorkload returns the pods of `keelet run`'s workloads of a name, by namespace. In each
// the newest comes first, and those that are stopping last.
func (s *selection) podsOfWorkload(ctx context.Context, name string) ([]local.Pod, error) {
	pods, err := s.pods(ctx, "")
	pods = slices.DeleteFunc(pods, func(p local.Pod) bool { return workloads.KeyOf(p.Pod).Name != name })
	age := func(p local.Pod) int64 {
		if p.Pod.DeletionTimestamp != nil {
			return 0
		}
		return -p.Pod.CreationTimestamp.Unix()
	}
	slices.SortStableFunc(pods, func(a, b local.Pod) int {
		return cmp.Or(cmp.Compare(a.Pod.Namespace, b.Pod.Namespace), cmp.Compare(age(a), age(b)))
	})
	return pods, err
}

func (s *selection) notFound(ctx context.Context, name string) error {
	pods, _ := s.pods(ctx, "") // Only for a hint.
	var names []string
	for _, pod := range pods {
		names = append(names, pod.Pod.Name)
	}
	likely := manifest.Nearest(name, names)
	if i := slices.IndexFunc(names, func(n string) bool { return strings.HasPrefix(n, name) }); i >= 0 {
		likely = names[i]
	}
	if likely != "" {
		return fmt.Errorf("pod %q not found; did you mean %q?", name, likely)
	}
	return fmt.Errorf("pod %q not found", name)
}

// containerNames has the regular containers first.
func containerNames(pod *v1.Pod) []string {
	var names []string
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		names = append(names, c.Name)
	}
	for _, c := range pod.Spec.EphemeralContainers {
		names = append(names, c.Name)
	}
	return names
}

// target finds a container, and picks one as kubectl does if none was named.
func (s *selection) target(cmd *cobra.Command, arg string) (local.Target, error) {
	return s.targetOr(cmd, arg, nil)
}

// targetOr is target, where instead may name an init container in place of the default.
func (s *selection) targetOr(cmd *cobra.Command, arg string, instead func(pod *v1.Pod, container string) string) (local.Target, error) {
	found, err := s.pod(cmd.Context(), arg)
	if err != nil {
		return local.Target{}, err
	}
	if s.isGroup(arg) {
		cmd.PrintErrf("Using pod %s\n", found.Pod.Name)
	}
	return s.targetIn(cmd, found, instead)
}

// containerIn returns the container of -c, else the default one, and whether the user or the pod has named it.
func (s *selection) containerIn(pod *v1.Pod) (name string, isNamed bool, err error) {
	names := containerNames(pod)
	switch annotated := pod.Annotations[defaultContainerAnnotation]; {
	case slices.Contains(names, s.container):
		return s.container, true, nil
	case s.container != "" || len(names) == 0:
		return "", false, fmt.Errorf("pod %s has no container %q; it has: %s", pod.Name, s.container, strings.Join(names, ", "))
	case slices.Contains(names, annotated):
		return annotated, true, nil
	}
	return names[0], false, nil
}

// targetIn chooses a container of a pod. Instead may be nil.
func (s *selection) targetIn(cmd *cobra.Command, found local.Pod, instead func(pod *v1.Pod, container string) string) (local.Target, error) {
	pod, names := found.Pod, containerNames(found.Pod)
	container, isNamed, err := s.containerIn(pod)
	target := local.Target{Pod: pod.UID, Container: container}
	if err != nil || s.container != "" {
		return target, err
	}
	other := ""
	if instead != nil {
		other = instead(pod, target.Container)
	}
	if other != "" {
		cmd.PrintErrf("Defaulted to init container %q, since %q has not started\n", other, target.Container)
		target.Container = other
	} else if !isNamed && len(names) > 1 {
		cmd.PrintErrf("Defaulted container %q out of: %s\n", names[0], strings.Join(names, ", "))
	}
	return target, nil
}

// needsPod accepts a selector, or else a pod's name and up to some more arguments.
func (s *selection) needsPod(more int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if s.labels != "" && len(args) > 0 {
			return errNameAndSelector
		}
		if s.labels == "" && (len(args) == 0 || len(args) > 1+more) {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

var errNameAndSelector = errors.New("give either a name or a selector")
