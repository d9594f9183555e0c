package standalone

import (
	"context"
	"errors"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/workloads"
)

// ErrRestart is for [Config.CheckContainers] to ask for another backend. [Run] then returns it
// and leaves the pods running, for the next Run to adopt.
var ErrRestart = errors.New("the run must start again, on a backend for containers")

func isContained(pod *v1.Pod) bool { return !workloads.OnHost(pod) }

// Needs says what any of the manifests' pods asks of the host.
type Needs struct{ Processes, Containers, PodNetwork bool }

// NeedsOf reads the manifests.
func NeedsOf(manifests *files.Loader) Needs {
	return NeedsOfSet(workloads.New(manifests.Load().Objects, ThisMachine()))
}

// NeedsOfSet is NeedsOf for manifests that have been read.
func NeedsOfSet(set *workloads.Set) (needs Needs) {
	for _, p := range set.Pods {
		contained := isContained(p.Pod)
		needs = Needs{needs.Processes || !contained, needs.Containers || contained, needs.PodNetwork || contained && !p.Spec.HostNetwork}
	}
	return needs
}

// checkRuntime asks before the first pod that needs the container runtime.
func (s *session) checkRuntime(ctx context.Context, pods []*v1.Pod) error {
	if s.runtimeChecked || slices.ContainsFunc(s.recorded, isContained) || !slices.ContainsFunc(pods, isContained) {
		return nil
	}
	err := s.config.CheckContainers(ctx)
	s.runtimeChecked = err == nil
	return err
}

// warnOfLimits names, once, each pod whose limits the backend cannot enforce.
func (s *session) warnOfLimits(pods []*v1.Pod) {
	if s.config.NoLimits == "" {
		return
	}
	var names []string
	for _, pod := range pods {
		if name := s.display.Name(pod); isContained(pod) && hasLimits(pod) && !slices.Contains(s.unlimited, name) {
			names = append(names, name)
		}
	}
	if len(names) > 0 {
		s.unlimited = append(s.unlimited, names...)
		s.say("warning: " + strings.Join(names, ", ") + ": " + s.config.NoLimits)
	}
}

func hasLimits(pod *v1.Pod) bool {
	limits := func(r v1.ResourceRequirements) bool { return !r.Limits.Cpu().IsZero() || !r.Limits.Memory().IsZero() }
	return pod.Spec.Resources != nil && limits(*pod.Spec.Resources) ||
		slices.ContainsFunc(podspec.Containers(pod), func(c *v1.Container) bool { return limits(c.Resources) })
}

// say prints a message of any number of lines.
func (s *session) say(message string) {
	for line := range strings.SplitSeq(message, "\n") {
		s.display.Sayf("%s", line)
	}
}

// setPullPolicy gives every image of a pod the policy, unless that is empty.
func setPullPolicy(pod *v1.Pod, policy v1.PullPolicy) {
	if policy == "" || !isContained(pod) {
		return
	}
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].ImagePullPolicy = policy
		}
	}
	for _, v := range pod.Spec.Volumes {
		if v.Image != nil {
			v.Image.PullPolicy = policy
		}
	}
}
