package ledger

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/lifecycle"
	"github.com/keelet/keelet/internal/podspec"
)

// diskUsage adds up a pod's writable layers, and its logs and volumes on the node's disk.
func diskUsage(stats *backend.PodStats, pod *v1.Pod, layers, files bool) (sum backend.FilesystemStats) {
	add := func(counts bool, fs *backend.FilesystemStats) {
		if counts && fs != nil {
			sum.Used, sum.InodesUsed = sum.Used+fs.Used, sum.InodesUsed+fs.InodesUsed
		}
	}
	for _, c := range stats.Containers {
		add(layers, c.Rootfs)
		add(files, c.Logs)
	}
	for _, used := range stats.Volumes {
		onDisk := slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
			return v.Name == used.Name && podspec.IsEphemeralStorage(&v)
		})
		add(files && onDisk, &used.FilesystemStats)
	}
	return sum
}

// limitedPods returns the pods that have a limit on their use of the disk. No other
// pod's files are walked while the node has room.
func (l *Ledger) limitedPods() (uids []types.UID) {
	for _, e := range l.entries {
		if e.claim != holding || e.granted == nil || e.critical() {
			continue
		}
		spec := &e.granted.Spec
		limited := func(c v1.Container) bool { return !c.Resources.Limits.StorageEphemeral().IsZero() }
		if slices.ContainsFunc(spec.Containers, limited) || slices.ContainsFunc(spec.InitContainers, limited) ||
			slices.ContainsFunc(spec.Volumes, func(v v1.Volume) bool { return sizeLimit(&v) > 0 }) {
			uids = append(uids, e.id.UID)
		}
	}
	return uids
}

func sizeLimit(v *v1.Volume) int64 {
	if v.EmptyDir == nil || v.EmptyDir.SizeLimit == nil {
		return 0
	}
	return v.EmptyDir.SizeLimit.Value()
}

func (l *Ledger) enforceLimits(pods []backend.PodStats) {
	for i := range pods {
		e := l.byUID[pods[i].Ref.UID]
		if e == nil || e.claim != holding || e.granted == nil || e.critical() {
			continue
		}
		if message := overLimit(&pods[i], e.granted); message != "" {
			l.evict(e, lifecycle.CauseOverLimit, 0, "Evicted", message)
		}
	}
}

// overLimit says which of its limits a pod has passed, if any.
func overLimit(stats *backend.PodStats, pod *v1.Pod) string {
	for _, v := range pod.Spec.Volumes {
		limit := sizeLimit(&v)
		if limit > 0 && slices.ContainsFunc(stats.Volumes, func(s backend.VolumeStats) bool { return s.Name == v.Name && int64(s.Used) > limit }) {
			return fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q.", v.Name, v.EmptyDir.SizeLimit)
		}
	}
	limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	if limit := limits.StorageEphemeral(); !limit.IsZero() && int64(diskUsage(stats, pod, true, true).Used) > limit.Value() {
		return fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %v.", limit)
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		own := backend.PodStats{Containers: slices.DeleteFunc(slices.Clone(stats.Containers), func(s backend.ContainerStats) bool { return s.Name != c.Name })}
		if limit := c.Resources.Limits.StorageEphemeral(); !limit.IsZero() && int64(diskUsage(&own, pod, true, true).Used) > limit.Value() {
			return fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q.", c.Name, limit)
		}
	}
	return ""
}
