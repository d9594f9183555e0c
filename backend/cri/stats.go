package cri

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
)

// measurePatience keeps one huge directory or one stuck shim from costing a whole round.
const measurePatience = 3 * time.Second

// Stats implements [backend.Meter]. CPU and memory come straight from the cgroups,
// which know more than the runtime tells, and answer at once. The runtime is
// asked about writable layers, and about containers whose cgroup is not found.
func (b *Backend) Stats(ctx context.Context, opts backend.StatsOptions) (backend.Stats, error) {
	p, err := b.meet(ctx)
	if err != nil {
		return backend.Stats{}, err
	}
	l, err := b.list(ctx, "")
	if err != nil {
		return backend.Stats{}, err
	}
	m := &metering{Backend: b, peer: p, full: !opts.OnlyCPUAndMemory}
	stats := backend.Stats{Node: m.node(ctx)}
	running := map[key][]listed[*runtimeapi.Container]{}
	for _, c := range l.containers {
		if c.item.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
			sandbox := key{pod: c.pod, attempt: c.sandbox}
			running[sandbox] = append(running[sandbox], c)
		}
	}
	measured := map[types.UID]bool{}
	slices.SortFunc(l.sandboxes, func(a, b listed[*runtimeapi.PodSandbox]) int { return int(b.attempt) - int(a.attempt) })
	for _, s := range l.sandboxes {
		if s.item.State == runtimeapi.PodSandboxState_SANDBOX_READY && !measured[s.pod] {
			measured[s.pod] = true
			stats.Pods = append(stats.Pods, m.pod(ctx, s, running[s.key]))
		}
	}
	if ctx.Err() != nil {
		return backend.Stats{}, abandoned(ctx)
	}
	return stats, nil
}

// metering is one round of measurements.
type metering struct {
	*Backend
	peer *peer
	// full adds networks, disks and volumes.
	full bool
	// imageFS is where writable layers are, if that is known.
	imageFS *backend.FilesystemStats
	// reported holds the runtime's own figures by ID, once it has been asked.
	reported map[string]*runtimeapi.ContainerStats
}

func (m *metering) pod(ctx context.Context, sandbox listed[*runtimeapi.PodSandbox], containers []listed[*runtimeapi.Container]) backend.PodStats {
	stats := backend.PodStats{Ref: sandbox.ref, StartedAt: timeOf(sandbox.item.CreatedAt)}
	var leaves []string
	if m.peer.cgroups != nil {
		if group, ok := m.peer.cgroups.Find(sandbox.pod); ok {
			stats.Usage = m.usage(group)
			leaves, _ = m.machine.cgroups.Children(group) // Without them the runtime is asked.
		}
	}
	for _, c := range containers {
		if container, ok := m.container(ctx, c.object, leaves); ok {
			stats.Containers = append(stats.Containers, container)
		}
	}
	if !m.full {
		return stats
	}
	// CRI-O's sandbox may have no process, but any of the pod's sees its network.
	ids := []string{sandbox.id}
	for _, c := range containers {
		ids = append(ids, c.id)
	}
	for _, id := range ids {
		if leaf, ok := leafOf(leaves, id); ok && stats.Interfaces == nil {
			if pids := m.machine.cgroups.Processes(leaf); len(pids) > 0 {
				stats.Interfaces = m.machine.interfaces(strconv.Itoa(pids[0]))
			}
		}
	}
	stats.Volumes = m.volumes(ctx, sandbox.pod)
	return stats
}

func (m *metering) container(ctx context.Context, o object, leaves []string) (backend.ContainerStats, bool) {
	status, err := m.containerStatus(ctx, o)
	if err != nil || status.State != backend.Running {
		return backend.ContainerStats{}, false
	}
	stats := backend.ContainerStats{Name: o.name, ID: status.ID, Image: status.Image, StartedAt: status.StartedAt}
	if leaf, ok := leafOf(leaves, o.id); ok {
		stats.Usage = m.usage(leaf)
	} else {
		stats.Usage = reportedUsage(m.report(ctx, o.id))
	}
	if !m.full {
		return stats, true
	}
	if layer := m.report(ctx, o.id).GetWritableLayer(); layer != nil {
		rootfs := ptr.Deref(m.imageFS, backend.FilesystemStats{})
		rootfs.Used, rootfs.InodesUsed = layer.UsedBytes.GetValue(), layer.InodesUsed.GetValue()
		stats.Rootfs = &rootfs
	}
	stats.Logs = measureDir(ctx, filepath.Dir(m.logFile(o.ref, o.key)))
	return stats, true
}

func (m *metering) usage(group string) backend.Usage {
	usage := m.machine.cgroups.Usage(group)
	if m.full {
		usage.Disks = m.machine.disks(group)
	}
	return usage
}

func (m *metering) report(ctx context.Context, id string) *runtimeapi.ContainerStats {
	if m.reported == nil {
		m.reported = map[string]*runtimeapi.ContainerStats{}
		ctx, cancel := context.WithTimeout(ctx, measurePatience)
		defer cancel()
		reply, err := m.runtime.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})
		if err != nil {
			m.opts.Log.Debug("the runtime gave no container stats", "error", err)
		}
		for _, stats := range reply.GetStats() {
			m.reported[stats.Attributes.GetId()] = stats
		}
	}
	return m.reported[id]
}

func reportedUsage(report *runtimeapi.ContainerStats) backend.Usage {
	var usage backend.Usage
	if cpu := report.GetCpu(); cpu != nil {
		usage.Time = timeOf(cpu.Timestamp)
		usage.CPU = &backend.CPUStats{Total: time.Duration(cpu.UsageCoreNanoSeconds.GetValue())}
	}
	if memory := report.GetMemory(); memory != nil {
		usage.Memory = &backend.MemoryStats{
			Usage:           memory.UsageBytes.GetValue(),
			WorkingSet:      memory.WorkingSetBytes.GetValue(),
			RSS:             memory.RssBytes.GetValue(),
			Swap:            report.Swap.GetSwapUsageBytes().GetValue(),
			PageFaults:      memory.PageFaults.GetValue(),
			MajorPageFaults: memory.MajorPageFaults.GetValue(),
		}
		if available := memory.AvailableBytes.GetValue(); available > 0 {
			usage.Memory.Limit = usage.Memory.WorkingSet + available
		}
	}
	return usage
}

// volumes measures those that live in the pod's directory.
func (m *metering) volumes(ctx context.Context, uid types.UID) []backend.VolumeStats {
	var all []backend.VolumeStats
	plugins, _ := subdirectories(m.podDir(uid, volumesDir)) // What cannot be read is left out.
	for _, plugin := range plugins {
		names, _ := subdirectories(m.podDir(uid, volumesDir, plugin))
		for _, name := range names {
			if stats := measureDir(ctx, m.podDir(uid, volumesDir, plugin, name)); stats != nil {
				all = append(all, backend.VolumeStats{Name: name, FilesystemStats: *stats})
			}
		}
	}
	return all
}

func (m *metering) node(ctx context.Context) backend.NodeStats {
	stats := m.machine.stats()
	if tree := m.peer.cgroups; tree != nil && m.machine.cgroups.Exists(tree.Top()) {
		stats.AllPods = new(m.usage(tree.Top()))
	}
	if !m.full {
		return stats
	}
	stats.Disks = m.machine.disks("/")
	stats.Interfaces = m.machine.interfaces("self")
	stats.Filesystem = m.machine.filesystem(m.opts.RootDir)
	reply, _ := m.images.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{}) // Then it is not measured.
	if filesystems := reply.GetImageFilesystems(); len(filesystems) > 0 {
		used, dir := filesystems[0], filesystems[0].FsId.GetMountpoint()
		if m.imageFS = m.machine.filesystem(dir); m.imageFS != nil {
			m.imageFS.Used, m.imageFS.InodesUsed = used.UsedBytes.GetValue(), used.InodesUsed.GetValue()
		}
	}
	stats.ImageFilesystem = m.imageFS
	return stats
}
