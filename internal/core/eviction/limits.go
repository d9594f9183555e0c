package eviction

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// everything is what counts against a limit, wherever it is kept.
var everything = contents{files: true, layers: true}

// diskUsage adds up what a pod has written to a filesystem.
func diskUsage(stats *backend.PodStats, pod *v1.Pod, on contents) (sum backend.FilesystemStats) {
	add := func(counts bool, fs *backend.FilesystemStats) {
		if counts && fs != nil {
			sum.Used, sum.InodesUsed = sum.Used+fs.Used, sum.InodesUsed+fs.InodesUsed
			sum.Partial = sum.Partial || fs.Partial
		}
	}
	for _, c := range stats.Containers {
		add(on.layers, c.Rootfs)
		add(on.files, c.Logs)
	}
	add(on.files, stats.OtherFiles)
	for _, used := range stats.Volumes {
		onDisk := slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
			return v.Name == used.Name && podspec.IsEphemeralStorage(&v)
		})
		add(on.files && onDisk, &used.FilesystemStats)
	}
	return sum
}

// podsWithLimits returns the pods that have a limit on their use of the disk. No other
// pod's files are walked while the node has room.
func podsWithLimits(pods []Pod) (uids []types.UID) {
	for _, pod := range pods {
		if pod.limitsApply() && hasStorageLimit(&pod.Spec.Spec) {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

func (p Pod) limitsApply() bool { return p.Spec != nil && !p.Stopping }

func hasStorageLimit(spec *v1.PodSpec) bool {
	limited := func(c v1.Container) bool {
		_, ok := c.Resources.Limits[v1.ResourceEphemeralStorage]
		return ok
	}
	return slices.ContainsFunc(spec.Containers, limited) || slices.ContainsFunc(spec.InitContainers, limited) ||
		slices.ContainsFunc(spec.Volumes, func(v v1.Volume) bool { return sizeLimit(&v) > 0 })
}

func sizeLimit(v *v1.Volume) int64 {
	if v.EmptyDir == nil || v.EmptyDir.SizeLimit == nil {
		return 0
	}
	return quantity.Value(v.EmptyDir.SizeLimit)
}

// enforceLimits evicts each pod that is over one of its own limits.
func (m *Manager) enforceLimits(stats []backend.PodStats, pods []Pod) {
	specs := make(map[types.UID]*v1.Pod, len(pods))
	for _, pod := range pods {
		if pod.limitsApply() {
			specs[pod.UID] = pod.Spec
		}
	}
	for i := range stats {
		uid := stats[i].Ref.UID
		if specs[uid] == nil {
			continue
		}
		if signal, message := overLimit(&stats[i], specs[uid]); signal != "" {
			m.emit(Evict{uid, lifecycle.Evict{Cause: lifecycle.CauseOverLimit, Signal: signal, Problem: lifecycle.Problem{Reason: "Evicted", Message: message}}})
			delete(specs, uid)
		}
	}
}

// overLimit says which of its limits a pod has exceeded, if any. A count that is not
// finished is a lower bound, so it is enough to show that.
func overLimit(stats *backend.PodStats, pod *v1.Pod) (signal, message string) {
	for _, v := range pod.Spec.Volumes {
		limit := sizeLimit(&v)
		over := func(s backend.VolumeStats) bool { return s.Name == v.Name && quantity.FromCounter(s.Used) > limit }
		if limit > 0 && slices.ContainsFunc(stats.Volumes, over) {
			return "emptydirfs.limit", fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q. ", v.Name, v.EmptyDir.SizeLimit)
		}
	}
	limit, limited := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})[v1.ResourceEphemeralStorage]
	if limited && quantity.FromCounter(diskUsage(stats, pod, everything).Used) > quantity.Value(&limit) {
		return "ephemeralpodfs.limit", fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %v. ", &limit)
	}
	// As with the kubelet, an init container that is not a sidecar is held only to the pod's limit.
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c v1.Container) bool {
		return !podspec.IsSidecar(&c)
	})
	for _, c := range slices.Concat(sidecars, pod.Spec.Containers) {
		if limit := c.Resources.Limits.StorageEphemeral(); !limit.IsZero() && containerUsage(stats, c.Name, v1.ResourceEphemeralStorage) > quantity.Value(limit) {
			return "ephemeralcontainerfs.limit", fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q. ", c.Name, limit)
		}
	}
	return "", ""
}
