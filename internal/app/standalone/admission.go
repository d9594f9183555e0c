package standalone

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Checks hold each backend's objections to a spec. They need no runtime.
type Checks struct {
	Host, Containers func(*v1.Pod) error
}

// Refusals returns why a run would reject the pods of a set, or could never start them.
func (c Checks) Refusals(set *workloads.Set) manifest.Problems {
	pods := make([]*v1.Pod, len(set.Pods))
	for i, p := range set.Pods {
		pods[i] = p.DeepCopy()
		pods[i].UID = uuid.NewUUID()
	}
	refused := c.refuse(describeNode(os.TempDir()), pods)
	var problems manifest.Problems
	for i, p := range set.Pods {
		problems = append(problems, p.Refusals(refused[pods[i].UID])...)
	}
	return problems
}

// refuse gives the agent's admission errors for pods that come oldest first. A ledger
// compares each pod with every other, so only those that may compete share one.
func (c Checks) refuse(node *v1.Node, pods []*v1.Pod) map[types.UID]error {
	portUses := map[int32]int{}
	for _, pod := range pods {
		for _, port := range hostPortNumbers(pod) {
			portUses[port]++
		}
	}
	node = withoutLimits(node)
	refused := map[types.UID]error{}
	var competing []*v1.Pod
	for _, pod := range pods {
		if requestsHugePages(pod) || slices.ContainsFunc(hostPortNumbers(pod), func(port int32) bool { return portUses[port] > 1 }) {
			competing = append(competing, pod)
		} else {
			maps.Copy(refused, c.refuseTogether(node, pod))
		}
	}
	maps.Copy(refused, c.refuseTogether(node, competing...))
	return refused
}

func hostPortNumbers(pod *v1.Pod) (numbers []int32) {
	for _, c := range podspec.Containers(pod) {
		for _, port := range c.Ports {
			if port.HostPort > 0 {
				numbers = append(numbers, port.HostPort)
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// requestsHugePages looks for the one resource that an unlimited node still limits.
func requestsHugePages(pod *v1.Pod) bool {
	for name := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		if strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
			return true
		}
	}
	return false
}

// refuseTogether runs the pods through a ledger of its own.
func (c Checks) refuseTogether(node *v1.Node, pods ...*v1.Pod) map[types.UID]error {
	traits := ledger.Backend{Admit: c.check}
	l, _ := ledger.New(ledger.Config{Sources: []podspec.Source{podspec.SourceRun}, Backends: map[string]ledger.Backend{"": traits}}, nil)
	refused := map[types.UID]error{}
	for _, order := range slices.Concat(l.SetNode(node), l.Listed("", nil), l.Replace(podspec.SourceRun, pods)) {
		tell, _ := order.(ledger.Tell)
		switch decision := tell.Input.(type) { //nolint:gochecksumtype // Only the results of admission matter.
		case lifecycle.Rejected:
			refused[tell.UID] = errors.New(decision.Message)
		case lifecycle.AdmissionPending:
			if decision.Reason != "" { // Without one, it only waits for its turn.
				refused[tell.UID] = errors.New(decision.Message)
			}
		}
	}
	return refused
}

// check adds to a backend's objections those that would come at a mount or a start.
func (c Checks) check(pod *v1.Pod) error {
	var errs []error
	if workloads.OnHost(pod) {
		errs = append(errs, c.Host(pod))
	} else {
		errs = append(errs, c.Containers(pod), podenv.CheckImages(pod))
	}
	for i, v := range pod.Spec.Volumes {
		if v.HostPath == nil {
			continue
		}
		// Without a type it looks only at the spelling, and creates nothing.
		if err := volume.PrepareHostPath(&v1.HostPathVolumeSource{Path: v.HostPath.Path}); err != nil && podspec.Uses(pod, v.Name) {
			errs = append(errs, fmt.Errorf("spec.volumes[%d].hostPath.path: %w", i, err))
		}
	}
	return errors.Join(errs...)
}
