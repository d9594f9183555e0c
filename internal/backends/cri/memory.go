package cri

import (
	"errors"
	"math"
	"os"
	"strconv"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/sys/cgroup"
)

// MemoryOptions says how pods share memory beyond their limits. All but
// ReservePercent need cgroup v2, and do nothing on v1.
type MemoryOptions struct {
	// Unreserved is the machine's memory less what is reserved for its daemons, in
	// bytes. Default all of it.
	Unreserved int64
	// Allocatable is the Node's allocatable memory in bytes, and bounds each volume
	// that is kept in memory. Default: no bound but that on all pods.
	Allocatable int64
	// LimitedSwap gives a container of a Burstable pod the share of swap that its
	// request is of the machine's memory.
	LimitedSwap bool
	// NoQoS turns off the next two, and lifts a throttle in a resize (the kubelet's
	// MemoryQoS gate).
	NoQoS bool
	// ThrottlingFactor, if it is set, throttles a container once it has used this
	// part of what lies between its request and its limit.
	ThrottlingFactor float64
	// ProtectRequests keeps the kernel from reclaiming what a Guaranteed pod asked
	// for, and has it reclaim what a Burstable pod asked for last.
	ProtectRequests bool
	// ReservePercent, if it is set, keeps so much of what a QoS class requests from
	// the classes below it.
	ReservePercent *int64
}

func (o MemoryOptions) check() error {
	switch percent := ptr.Deref(o.ReservePercent, 0); {
	case !(o.ThrottlingFactor >= 0 && o.ThrottlingFactor <= 1):
		return errors.New("the memory throttling factor is not between 0 and 1")
	case percent < 0 || percent > 100:
		return errors.New("the percentage of memory to reserve for a QoS class is not between 0 and 100")
	}
	return nil
}

func (b *Backend) hasMemoryQoS() bool { return b.machine.cgroups.Unified() && !b.opts.Memory.NoQoS }

func (b *Backend) unreservedMemory() int64 {
	if b.opts.Memory.Unreserved > 0 {
		return b.opts.Memory.Unreserved
	}
	return b.machine.memory
}

// Swaps implements [backend.Swapper].
func (b *Backend) Swaps(pod *v1.Pod, c *v1.Container) bool {
	if !b.opts.Memory.LimitedSwap || !b.machine.limitsSwap || !b.machine.cgroups.Unified() {
		return false
	}
	const criticalPriority = 2_000_000_000
	source, named := pod.Annotations[annotationSource]
	isStatic := named && source != "api"
	critical := isStatic || ptr.Deref(pod.Spec.Priority, 0) >= criticalPriority
	return !critical && backend.QOSClass(pod) == v1.PodQOSBurstable && !c.Resources.Requests.Memory().Equal(*c.Resources.Limits.Memory())
}

// swapLimit returns the bytes of swap that a container may use.
func (b *Backend) swapLimit(pod *v1.Pod, c *v1.Container) int64 {
	request := quantity.Value(c.Resources.Requests.Memory())
	if !b.Swaps(pod, c) || request == 0 || request > b.machine.memory {
		return 0
	}
	return int64(float64(request) / float64(b.machine.memory) * float64(b.machine.swap))
}

// addMemoryFiles adds a container's swap limit, protection and throttle on cgroup v2.
func (b *Backend) addMemoryFiles(files map[string]string, pod *v1.Pod, c *v1.Container) {
	set := func(file string, bytes int64) { files[file] = strconv.FormatInt(bytes, 10) }
	if b.machine.limitsSwap {
		set("memory.swap.max", b.swapLimit(pod, c))
	}
	if !b.hasMemoryQoS() {
		files["memory.high"] = "max"
		return
	}
	request, limit := quantity.Value(c.Resources.Requests.Memory()), quantity.Value(c.Resources.Limits.Memory())
	switch hard, soft := b.protection(pod, request); {
	case hard > 0:
		set("memory.min", hard)
	case soft > 0:
		set("memory.low", soft)
	default:
		set("memory.min", 0)
		set("memory.low", 0)
	}
	if limit == 0 {
		if !amount(podLevel(pod).Limits, v1.ResourceMemory).IsZero() {
			return // The pod is throttled as a whole.
		}
		limit = b.unreservedMemory()
	}
	if high := b.throttleAt(request, limit); high > 0 {
		set("memory.high", high)
	}
}

// addMemoryQoS adds the protection and the throttle of a pod's cgroup.
func (b *Backend) addMemoryQoS(limits *cgroup.Limits, pod *v1.Pod) {
	if !b.hasMemoryQoS() {
		return
	}
	limits.MemoryMin, limits.MemoryLow = b.protection(pod, limits.Requests.Memory)
	if b.opts.Memory.ThrottlingFactor > 0 && resourcehelper.IsPodLevelResourcesSet(pod) {
		limits.MemoryHigh = b.throttleAt(limits.Requests.Memory, limits.Memory)
		if limits.MemoryHigh == 0 {
			limits.MemoryHigh = cgroup.Unbounded // It may have had a throttle before a resize.
		}
	}
}

// protection returns memory.min and memory.low for a request.
func (b *Backend) protection(pod *v1.Pod, request int64) (hard, soft int64) {
	switch {
	case !b.opts.Memory.ProtectRequests:
		return 0, 0
	case backend.QOSClass(pod) == v1.PodQOSGuaranteed:
		return request, 0
	}
	return 0, request
}

// throttleAt returns memory.high in whole pages, or zero if there is to be none.
func (b *Backend) throttleAt(request, limit int64) int64 {
	high := float64(request) + (float64(limit)-float64(request))*b.opts.Memory.ThrottlingFactor
	if high >= math.MaxInt64 {
		return 0
	}
	page := int64(os.Getpagesize())
	if bytes := int64(high) / page * page; bytes > request {
		return bytes
	}
	return 0
}
