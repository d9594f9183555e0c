package cri

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/sys/cgroup"
)

// podRequests includes the pod's overhead.
func podRequests(pod *v1.Pod) v1.ResourceList {
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
}

// podLevel returns the resources of the pod as a whole, which may be none.
func podLevel(pod *v1.Pod) v1.ResourceRequirements {
	return ptr.Deref(pod.Spec.Resources, v1.ResourceRequirements{})
}

// podLimits returns the bounds of a pod's cgroup, overhead included.
func (b *Backend) podLimits(pod *v1.Pod) cgroup.Limits {
	requests, sums := podRequests(pod), resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	limits := cgroup.Limits{
		Shares:    cgroup.Shares(quantity.Milli(requests.Cpu())),
		Pids:      max(b.opts.PodPidsLimit, 0),
		HugePages: quantity.HugePages(requests),
		Requests:  cgroup.Requests{MilliCPU: quantity.Milli(requests.Cpu()), Memory: quantity.Value(requests.Memory())},
	}
	if backend.QOSClass(pod) == v1.PodQOSBestEffort {
		limits.Shares = cgroup.Shares(0)
		return limits
	}
	if isBounded(pod, v1.ResourceCPU) {
		limits.Quota, limits.Period = b.cpuQuota(sums.Cpu())
	}
	if isBounded(pod, v1.ResourceMemory) {
		limits.Memory = quantity.Value(sums.Memory())
	}
	b.addMemoryQoS(&limits, pod)
	return limits
}

// isBounded reports whether the pod, or else each of its containers, has a limit.
func isBounded(pod *v1.Pod, name v1.ResourceName) bool {
	unbounded := func(c v1.Container) bool { return amount(c.Resources.Limits, name).IsZero() }
	if !amount(podLevel(pod).Limits, name).IsZero() {
		return true
	}
	return !slices.ContainsFunc(pod.Spec.InitContainers, unbounded) && !slices.ContainsFunc(pod.Spec.Containers, unbounded)
}

func amount(list v1.ResourceList, name v1.ResourceName) *resource.Quantity {
	return list.Name(name, resource.DecimalSI)
}

// maxMilliCPU is a limit that no machine can reach, and whose quota the kernel and
// systemd still accept.
const maxMilliCPU = 1_000_000_000

func (b *Backend) cpuQuota(limit *resource.Quantity) (quota, period int64) {
	if b.opts.NoCPUQuota {
		return 0, 0
	}
	period = b.opts.CPUQuotaPeriod.Microseconds()
	return cgroup.Quota(min(quantity.Milli(limit), maxMilliCPU), period), period
}

// linuxResources converts CPU and memory. A CPU limit stands in for a missing request.
func (b *Backend) linuxResources(requests v1.ResourceList, cpuLimit, memoryLimit *resource.Quantity) *runtimeapi.LinuxContainerResources {
	weight := cpuLimit
	if request, ok := requests[v1.ResourceCPU]; ok {
		weight = &request
	}
	resources := &runtimeapi.LinuxContainerResources{CpuShares: cgroup.Shares(quantity.Milli(weight)), MemoryLimitInBytes: quantity.Value(memoryLimit)}
	resources.CpuQuota, resources.CpuPeriod = b.cpuQuota(cpuLimit)
	if b.machine.cgroups.Unified() {
		resources.Unified = map[string]string{}
		if !b.opts.SingleProcessOOMKill {
			resources.Unified["memory.oom.group"] = "1"
		}
	}
	return resources
}

// sandboxResources is for runtimes that size a virtual machine by it.
func (b *Backend) sandboxResources(pod *v1.Pod, pinned []string) (resources, overhead *runtimeapi.LinuxContainerResources) {
	options := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
	limits := resourcehelper.PodLimits(pod, options)
	resources = b.linuxResources(resourcehelper.PodRequests(pod, options), limits.Cpu(), limits.Memory())
	if len(pinned) > 0 {
		liftQuota(resources)
	}
	if extra := pod.Spec.Overhead; extra != nil {
		return resources, b.linuxResources(extra, extra.Cpu(), extra.Memory())
	}
	return resources, &runtimeapi.LinuxContainerResources{}
}

// liftQuota is for containers with CPUs of their own, which a quota would throttle for nothing.
func liftQuota(resources *runtimeapi.LinuxContainerResources) {
	if resources.CpuPeriod != 0 {
		resources.CpuQuota = -1
	}
}

// pinnedPodLimits is podLimits for a pod in which some containers may have CPUs of their own.
func (b *Backend) pinnedPodLimits(pod *v1.Pod, pinned []string) cgroup.Limits {
	limits := b.podLimits(pod)
	if len(pinned) > 0 {
		limits.Quota = 0
	}
	return limits
}

func (b *Backend) containerResources(pod *v1.Pod, c *v1.Container, pinned []string) *runtimeapi.LinuxContainerResources {
	limit := func(name v1.ResourceName) *resource.Quantity {
		if own := amount(c.Resources.Limits, name); !own.IsZero() {
			return own
		}
		return amount(podLevel(pod).Limits, name)
	}
	resources := b.linuxResources(c.Resources.Requests, limit(v1.ResourceCPU), limit(v1.ResourceMemory))
	resources.OomScoreAdj = b.oomScore(pod, c)
	if slices.Contains(pinned, c.Name) {
		liftQuota(resources)
	}

	// Each size is named, since one that is not has no limit.
	own, inherited := quantity.HugePages(c.Resources.Limits), quantity.HugePages(podLevel(pod).Limits)
	for _, size := range b.machine.hugePageSizes {
		bytes, ok := own[size]
		if !ok {
			bytes = inherited[size]
		}
		resources.HugepageLimits = append(resources.HugepageLimits, &runtimeapi.HugepageLimit{PageSize: cgroup.PageSizeName(size), Limit: uint64(bytes)})
	}

	if b.machine.cgroups.Unified() {
		b.addMemoryFiles(resources.Unified, pod, c)
	} else if b.machine.limitsSwap {
		resources.MemorySwapLimitInBytes = resources.MemoryLimitInBytes // That is, no swap.
	}
	return resources
}

// oomScore orders containers for the kernel's OOM killer: first those that asked
// for nothing, then by how little of the machine they asked for.
func (b *Backend) oomScore(pod *v1.Pod, c *v1.Container) int64 {
	const spared, first = -997, 1000
	switch class := backend.QOSClass(pod); {
	case class == v1.PodQOSGuaranteed, pod.Spec.PriorityClassName == "system-node-critical":
		return spared
	case class == v1.PodQOSBestEffort:
		return first
	}
	request := quantity.Value(c.Resources.Requests.Memory())
	isSidecar := func(init v1.Container) bool {
		return init.Name == c.Name && podspec.IsSidecar(&init)
	}
	// A sidecar does not go before all that it serves.
	if slices.ContainsFunc(pod.Spec.InitContainers, isSidecar) && len(pod.Spec.Containers) > 0 {
		smallest := slices.MinFunc(pod.Spec.Containers, func(a, b v1.Container) int {
			return a.Resources.Requests.Memory().Cmp(*b.Resources.Requests.Memory())
		})
		request = max(request, quantity.Value(smallest.Resources.Requests.Memory()))
	}
	// What the pod asks for beyond its containers is shared out evenly.
	requested := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
	if spare := quantity.Value(amount(podLevel(pod).Requests, v1.ResourceMemory)) - quantity.Value(requested.Memory()); spare > 0 {
		request = quantity.Add(request, spare/int64(len(pod.Spec.InitContainers)+len(pod.Spec.Containers)))
	}
	capacity := max(b.machine.memory, 1)
	return min(max(first-first*min(request, capacity)/capacity, first+spared), first-1)
}
