package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/internal/base/podspec"
)

func isHugePages(name v1.ResourceName) bool {
	return strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
}

func isContainerResource(name string) []string {
	if podspec.IsExtended(v1.ResourceName(name)) && strings.HasPrefix(name, v1.DefaultResourceRequestsPrefix) {
		return []string{`must not start with "requests."`}
	}
	if strings.Contains(name, "/") || isHugePages(v1.ResourceName(name)) {
		return content.IsLabelKey(name)
	}
	standard := []string{"cpu", "memory", "ephemeral-storage"}
	if !slices.Contains(standard, name) {
		return []string{fmt.Sprintf("must be %s, hugepages-SIZE or DOMAIN/NAME%s", strings.Join(standard, ", "), suggestion(name, standard))}
	}
	return nil
}

func isPodResource(name string) []string {
	if !resourcehelper.IsSupportedPodLevelResource(v1.ResourceName(name)) {
		return []string{"a whole pod can have only cpu, memory and hugepages-SIZE" + suggestion(name, []string{"cpu", "memory"})}
	}
	return content.IsLabelKey(name)
}

// resources checks defaulted requirements, in which every limit has a request.
func (c *checker) resources(at path, r *v1.ResourceRequirements, isName rule) {
	names := slices.Sorted(maps.Keys(r.Requests))
	for _, name := range names {
		c.resource(at, r, name, isName)
	}
	hasCPUOrMemory := slices.Contains(names, v1.ResourceCPU) || slices.Contains(names, v1.ResourceMemory)
	if slices.ContainsFunc(names, isHugePages) && !hasCPUOrMemory {
		c.errorf(at, "huge pages need a request or a limit of cpu or memory too")
	}
}

func (c *checker) resource(at path, r *v1.ResourceRequirements, name v1.ResourceName, isName rule) {
	request, requestAt := r.Requests[name], at.field("requests").key(string(name))
	limit, limited := r.Limits[name]
	limitAt := at.field("limits").key(string(name))
	if c.unread[limitAt] {
		return
	}
	written := requestAt
	if limited {
		written = limitAt
	}
	exclusive := podspec.IsExtended(name) || isHugePages(name)
	switch {
	case len(isName(string(name))) > 0:
		c.required(written, string(name), isName)
	case limit.Sign() < 0:
		c.errorf(limitAt, "must not be negative")
	case request.Sign() < 0:
		c.errorf(requestAt, "must not be negative")
	case limited && request.Cmp(limit) > 0:
		c.errorf(requestAt, "%s is more than the limit of %s", &request, &limit)
	case exclusive && (!limited || request.Cmp(limit) != 0):
		c.errorf(requestAt, "needs an equal limit, since this resource cannot be overcommitted")
	case podspec.IsExtended(name) && request.MilliValue()%1000 != 0:
		c.errorf(written, "must be a whole number")
	case isHugePages(name) && !isWholePages(name, request):
		c.errorf(written, "must be a whole number of pages, of a size such as hugepages-2Mi")
	}
}

func isWholePages(name v1.ResourceName, amount resource.Quantity) bool {
	text := strings.TrimPrefix(string(name), v1.ResourceHugePagesPrefix)
	if vastQuantity.MatchString(text) {
		return false
	}
	size, err := resource.ParseQuantity(text)
	return err == nil && size.Value() > 0 && amount.Value()%size.Value() == 0
}

// podResources checks the pod-level resources, and that the containers fit within them.
func (c *checker) podResources(at path, spec *v1.PodSpec) {
	own, ownAt := spec.Resources, at.field("resources")
	c.resources(ownAt, own, isPodResource)
	sums := resourcehelper.AggregateContainerRequests(&v1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(own.Requests)) {
		if request, sum := own.Requests[name], sums[name]; request.Sign() >= 0 && request.Cmp(sum) < 0 {
			c.errorf(ownAt.field("requests").key(string(name)), "%s is less than the %s that the containers request", &request, &sum)
		}
	}
	for i, container := range spec.Containers {
		for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
			limit := container.Resources.Limits[name]
			if podLimit, limited := own.Limits[name]; limited && limit.Cmp(podLimit) > 0 {
				c.errorf(at.field("containers").index(i).field("resources.limits").key(string(name)), "%s is more than the pod's limit of %s", &limit, &podLimit)
			}
		}
	}
}

func (c *checker) resizePolicy(at path, policies []v1.ContainerResizePolicy, podPolicy v1.RestartPolicy) {
	seen := map[string]path{}
	for i, policy := range policies {
		at := at.index(i)
		c.required(at.field("resourceName"), string(policy.ResourceName), among(v1.ResourceCPU, v1.ResourceMemory))
		c.unique(at.field("resourceName"), string(policy.ResourceName), seen)
		c.required(at.field("restartPolicy"), string(policy.RestartPolicy), among(v1.NotRequired, v1.RestartContainer))
		if policy.RestartPolicy == v1.RestartContainer && podPolicy == v1.RestartPolicyNever {
			c.errorf(at.field("restartPolicy"), "must be NotRequired in a pod whose restartPolicy is Never")
		}
	}
}
