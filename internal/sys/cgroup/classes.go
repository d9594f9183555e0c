package cgroup

import (
	"context"
	"reflect"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/quantity"
)

// Requests is what one pod, or a whole class, asks for.
type Requests struct{ MilliCPU, Memory int64 }

func (r Requests) plus(other Requests) Requests {
	return Requests{quantity.Add(r.MilliCPU, other.MilliCPU), quantity.Add(r.Memory, other.Memory)}
}

type podRequests struct {
	Requests
	class v1.PodQOSClass
	// estimated is set for a pod of an earlier agent, until [Tree.Adopt].
	estimated bool
}

// estimateRequests reads what the groups show of the pods that are already there.
// A weight is coarser than a request, and a memory request may not show at all.
func (t *Tree) estimateRequests() (map[types.UID]podRequests, error) {
	pods := map[types.UID]podRequests{}
	for _, class := range []v1.PodQOSClass{v1.PodQOSGuaranteed, v1.PodQOSBurstable} {
		uids, err := t.podsOf(class)
		if err != nil {
			return nil, err
		}
		for _, uid := range uids {
			limits := t.fs.Limits(t.Pod(uid, class))
			requests := Requests{MilliCPU: (limits.Shares*1000 + 1023) / 1024, Memory: limits.MemoryLow}
			if class == v1.PodQOSGuaranteed {
				requests.Memory = limits.Memory
			}
			pods[uid] = podRequests{requests, class, true}
		}
	}
	return pods, nil
}

// HasEstimates reports whether [Tree.Adopt] could tell the tree anything new.
func (t *Tree) HasEstimates() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, pod := range t.pods {
		if pod.estimated {
			return true
		}
	}
	return false
}

// Adopt gives the true requests of a pod whose group an earlier agent made. Its
// class follows at the next [Tree.Prepare].
func (t *Tree) Adopt(uid types.UID, requests Requests) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if pod := t.pods[uid]; pod.estimated {
		t.pods[uid] = podRequests{Requests: requests, class: pod.class}
	}
}

// classLimitsLocked derives the limits of the top group and the classes from their pods.
func (t *Tree) classLimitsLocked() map[v1.PodQOSClass]Limits {
	sums := map[v1.PodQOSClass]Requests{}
	for _, pod := range t.pods {
		sums[pod.class] = sums[pod.class].plus(pod.Requests)
	}
	guaranteed, burstable := sums[v1.PodQOSGuaranteed], sums[v1.PodQOSBurstable]

	top, middle, lowest := t.config.Limits, Limits{Shares: Shares(burstable.MilliCPU)}, Limits{Shares: minShares}
	if t.config.ProtectRequests {
		// The kernel protects a group only as far as its ancestors are protected.
		top.MemoryMin, top.MemoryLow = guaranteed.plus(burstable).Memory, burstable.Memory
		middle.MemoryLow = burstable.Memory
	}
	if t.config.ReserveFrom > 0 {
		const least = 1 << 20 // Zero would be no limit.
		reserve := func(r Requests) int64 { return min(r.Memory, t.config.ReserveFrom) * t.config.ReservePercent / 100 }
		middle.Memory = max(t.config.ReserveFrom-reserve(guaranteed), least)
		lowest.Memory = max(middle.Memory-reserve(burstable), least)
	}
	return map[v1.PodQOSClass]Limits{v1.PodQOSGuaranteed: top, v1.PodQOSBurstable: middle, v1.PodQOSBestEffort: lowest}
}

// limitClassesLocked writes those limits of the classes that have changed.
func (t *Tree) limitClassesLocked(ctx context.Context) error {
	wanted := t.classLimitsLocked()
	for _, class := range classes {
		group, limits := t.group(class), wanted[class]
		// Huge pages are bounded pod by pod.
		limits.HugePages = t.hugePages(nil, noMemoryLimit)
		if reflect.DeepEqual(limits, t.applied[class]) && t.fs.Exists(group) {
			continue
		}
		delete(t.applied, class)
		err := t.set(ctx, group, limits, resetOthers)
		if err != nil && limits.Memory > 0 {
			// Version 1 refuses a limit below what is in use. Stop the growth, and try again later.
			if memory := t.fs.Memory(group); memory != nil && memory.Usage > uint64(limits.Memory) {
				limits.Memory = int64(memory.Usage)
				err = t.set(ctx, group, limits, resetOthers)
			}
		}
		if err != nil {
			return err
		}
		t.applied[class] = limits
	}
	return nil
}
