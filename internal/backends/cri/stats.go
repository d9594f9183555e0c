package cri

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// statsTimeout keeps one stuck shim from holding up all measurements.
const statsTimeout = 3 * time.Second

// Stats implements [backend.Meter]. CPU and memory come straight from the cgroups,
// which know more than the runtime tells, and answer at once. The runtime is
// asked about writable layers, and about containers whose cgroup is not found.
func (b *Backend) Stats(ctx context.Context, opts backend.StatsOptions) (backend.Stats, error) {
	p, err := b.discover(ctx)
	if err != nil {
		return backend.Stats{}, err
	}
	m := &measurement{Backend: b, info: p, full: !opts.OnlyCPUAndMemory, selective: opts.Pods != nil, age: opts.Files, details: opts.Details}
	if opts.OnlyNode {
		return backend.Stats{Node: m.evictionStats(ctx)}, nil
	}
	l, err := b.list(ctx, "")
	if err != nil {
		return backend.Stats{}, err
	}
	if opts.OnlyLogsAndClaims {
		return m.logsAndClaims(ctx, l), nil
	}
	stats := backend.Stats{Node: m.node(ctx)}
	running := map[key][]listed[*runtimeapi.Container]{}
	runningIDs, names := map[string]bool{}, map[types.UID][]string{}
	for _, c := range l.containers {
		if !slices.Contains(names[c.pod], c.name) {
			names[c.pod] = append(names[c.pod], c.name)
		}
		if c.item.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
			runningIDs[c.id] = true
			sandbox := key{pod: c.pod, attempt: c.sandbox}
			running[sandbox] = append(running[sandbox], c)
		}
	}
	b.madeMounts.keepOnly(runningIDs)
	var files []podFiles
	measured := map[types.UID]bool{}
	slices.SortFunc(l.sandboxes, func(a, b listed[*runtimeapi.PodSandbox]) int { return int(b.attempt) - int(a.attempt) })
	for _, s := range l.sandboxes {
		wanted := opts.Pods == nil || slices.Contains(opts.Pods, s.pod)
		// A pod that has lost its sandbox keeps its volumes.
		alive := s.item.State == runtimeapi.PodSandboxState_SANDBOX_READY || opts.Files != backend.CachedCounts
		if wanted && alive && !measured[s.pod] {
			measured[s.pod] = true
			pod, found := m.pod(ctx, s, running[s.key])
			found.names = names[s.pod]
			stats.Pods, files = append(stats.Pods, pod), append(files, found)
		}
	}
	if m.full {
		m.addFiles(ctx, stats.Pods, files)
	}
	if ctx.Err() != nil {
		return backend.Stats{}, contextError(ctx)
	}
	return stats, nil
}

// measurement is the state of one call of Stats.
type measurement struct {
	*Backend
	info *runtimeInfo
	// full adds networks, disks and volumes.
	full bool
	// details adds the settings and lesser figures of cgroups.
	details bool
	// selective is set if only some pods are measured.
	selective bool
	age       backend.FileCounts
	// layerFS is where writable layers are, if that is known.
	layerFS *backend.FilesystemStats
	// layersUsage is what the runtime says that all of them take.
	layersUsage *runtimeapi.FilesystemUsage
	// reported holds the runtime's own figures by ID, once it has been asked.
	reported map[string]*runtimeapi.ContainerStats
}

func (m *measurement) pod(ctx context.Context, sandbox listed[*runtimeapi.PodSandbox], containers []listed[*runtimeapi.Container]) (backend.PodStats, podFiles) {
	stats := backend.PodStats{Ref: sandbox.ref, StartedAt: timeOf(sandbox.item.CreatedAt)}
	var leaves []string
	if m.info.cgroups != nil {
		if group, ok := m.info.cgroups.Find(sandbox.pod); ok {
			stats.Usage = m.usage(group)
			leaves, _ = m.machine.cgroups.Children(group) // Without them the runtime is asked.
		}
	}
	files := podFiles{sandbox: sandbox.object, leaves: leaves}
	for _, c := range containers {
		if container, ok := m.container(ctx, c.object, leaves); ok {
			stats.Containers = append(stats.Containers, container)
			files.running = append(files.running, c.object)
		}
	}
	if !m.full {
		return stats, files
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
	return stats, files
}

func (m *measurement) container(ctx context.Context, o object, leaves []string) (backend.ContainerStats, bool) {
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
	return stats, true
}

func (m *measurement) usage(group string) backend.Usage {
	usage := m.machine.cgroups.Usage(group)
	if m.full {
		usage.Disks = m.machine.disks(group)
	}
	if m.details {
		usage.Details = m.machine.cgroups.Details(group)
	}
	return usage
}

// report returns the runtime's figures for a container. For each container that
// it is asked about, the runtime asks a shim.
func (m *measurement) report(ctx context.Context, id string) *runtimeapi.ContainerStats {
	_, askedForThis := m.reported[id]
	askedForAll := m.reported != nil && !m.selective
	if askedForThis || askedForAll {
		return m.reported[id]
	}
	request := &runtimeapi.ListContainerStatsRequest{}
	if m.selective {
		request.Filter = &runtimeapi.ContainerStatsFilter{Id: id}
	}
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	reply, err := m.runtime.ListContainerStats(ctx, request)
	if err != nil {
		m.opts.Log.Debug("the runtime gave no container stats", "error", err)
	}
	m.reported = map[string]*runtimeapi.ContainerStats{id: nil}
	for _, stats := range reply.GetStats() {
		m.reported[stats.Attributes.GetId()] = stats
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

// evictionStats measures the node's eviction signals. Once it has learnt
// where the images are it makes no call, so it works while the runtime is down.
func (m *measurement) evictionStats(ctx context.Context) backend.NodeStats {
	stats := m.machine.evictionStats()
	if tree := m.info.cgroups; tree != nil {
		if memory := m.machine.cgroups.Memory(tree.Top()); memory != nil {
			stats.AllPods = &backend.Usage{Time: stats.Time, Cgroup: tree.Top(), Memory: memory}
		}
	}
	if m.imageDir.Load() == nil {
		m.imageUsage(ctx)
	}
	stats.Filesystem = m.machine.filesystem(m.opts.RootDir)
	if dir := m.imageDir.Load(); dir != nil {
		stats.ImageFilesystem = m.machine.filesystem(*dir)
	}
	if dir := m.layersDir.Load(); dir != nil {
		stats.ContainerFilesystem = m.machine.filesystem(*dir)
	}
	return stats
}

// imageUsage asks how much room images take, and notes where they and the layers are.
func (m *measurement) imageUsage(ctx context.Context) *runtimeapi.FilesystemUsage {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	reply, err := m.images.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})
	if err != nil || len(reply.ImageFilesystems) == 0 {
		return nil
	}
	images := reply.ImageFilesystems[0].FsId.GetMountpoint()
	if len(reply.ContainerFilesystems) > 0 {
		layers := reply.ContainerFilesystems[0]
		m.layersUsage = layers
		if layers.FsId.GetMountpoint() != images {
			m.layersDir.Store(new(layers.FsId.GetMountpoint()))
		}
	}
	m.imageDir.Store(&images)
	return reply.ImageFilesystems[0]
}

func (m *measurement) node(ctx context.Context) backend.NodeStats {
	stats := m.evictionStats(ctx)
	m.machine.addActivity(&stats)
	m.addHost(&stats)
	if stats.AllPods != nil {
		stats.AllPods = new(m.usage(stats.AllPods.Cgroup))
	}
	if !m.full {
		stats.Filesystem, stats.ImageFilesystem, stats.ContainerFilesystem = nil, nil, nil
		return stats
	}
	stats.Disks = m.machine.disks("/")
	stats.Interfaces = m.machine.interfaces("self")
	if fs := stats.ImageFilesystem; fs != nil {
		used := m.imageUsage(ctx)
		fs.Used, fs.InodesUsed = used.GetUsedBytes().GetValue(), used.GetInodesUsed().GetValue()
	}
	if fs := stats.ContainerFilesystem; fs != nil {
		fs.Used, fs.InodesUsed = m.layersUsage.GetUsedBytes().GetValue(), m.layersUsage.GetInodesUsed().GetValue()
	}
	m.layerFS = cmp.Or(stats.ContainerFilesystem, stats.ImageFilesystem)
	return stats
}
