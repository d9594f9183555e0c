package cri

import (
	"context"
	"os"
	"path"
	"time"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/diskusage"
)

// VolumeObserver is told of the work on volumes. No method may block.
type VolumeObserver interface {
	VolumeSet(spec backend.VolumeSpec, took time.Duration, err error)
	VolumesReleased(pod types.UID, took time.Duration, err error)
}

func (m *machine) cgroupVersion() int {
	if m.cgroups.Unified() {
		return 2
	}
	return 1
}

// addHost adds the machine's stalls, and the services that run beside the pods.
func (m *measurement) addHost(stats *backend.NodeStats) {
	stats.CgroupVersion = m.machine.cgroupVersion()
	cpu, memory, io := m.machine.cgroups.Pressure("/")
	stats.IOPressure = io
	if stats.CPU != nil {
		stats.CPU.Pressure = cpu
	}
	if stats.Memory != nil {
		stats.Memory.Pressure = memory
	}
	own, _ := m.machine.cgroups.GroupOf(os.Getpid()) // Without it the agent is left out.
	for _, service := range []struct {
		name, group string
		started     time.Time
	}{{"kubelet", own, processStart}, {"runtime", m.opts.RuntimeCgroups, stats.BootedAt}, {"misc", m.opts.SystemCgroups, stats.BootedAt}} {
		if service.group == "" {
			continue
		}
		if usage := m.usage(path.Join("/", service.group)); usage.CPU != nil || usage.Memory != nil {
			stats.Services = append(stats.Services, backend.ContainerStats{Name: service.name, Usage: usage, StartedAt: service.started})
		}
	}
}

var processStart = time.Now()

// logsAndClaims measures no cgroup, walks no volume and asks about no single container.
func (m *measurement) logsAndClaims(ctx context.Context, l listing) backend.Stats {
	var (
		sets   []diskusage.Set
		stores []func(*backend.FilesystemStats)
	)
	pods := map[types.UID]*backend.PodStats{}
	for _, s := range l.sandboxes {
		if s.item.State != runtimeapi.PodSandboxState_SANDBOX_READY || pods[s.pod] != nil {
			continue
		}
		pod := &backend.PodStats{Ref: s.ref, StartedAt: timeOf(s.item.CreatedAt)}
		pods[s.pod] = pod
		if m.opts.VolumeStatsPeriod < 0 {
			continue
		}
		for name, dir := range m.dirs.LocalVolumes(s.pod) {
			sets = append(sets, diskusage.Set{Pod: s.pod, Name: dir, Kind: diskusage.WholeFilesystem, Paths: []string{dir}})
			stores = append(stores, func(fs *backend.FilesystemStats) {
				pod.Volumes = append(pod.Volumes, backend.VolumeStats{Name: name, FilesystemStats: *fs})
			})
		}
	}
	for _, c := range l.containers {
		if pod := pods[c.pod]; pod != nil && c.item.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
			sets = append(sets, diskusage.Set{Pod: c.pod, Name: "logs/" + c.name, Paths: []string{m.logs.ContainerDir(pod.Ref, c.name)}})
			stores = append(stores, func(fs *backend.FilesystemStats) {
				pod.Containers = append(pod.Containers, backend.ContainerStats{Name: c.name, Logs: fs})
			})
		}
	}
	for i, count := range m.counts.Read(ctx, m.lifetime, sets, backend.CachedCounts) {
		if count.Stats != nil {
			stores[i](count.Stats)
		}
	}
	stats := backend.Stats{Node: backend.NodeStats{CgroupVersion: m.machine.cgroupVersion()}}
	for _, pod := range pods {
		stats.Pods = append(stats.Pods, *pod)
	}
	return stats
}
