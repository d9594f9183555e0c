package server

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

func (s *Server) serveSummary(w http.ResponseWriter, r *http.Request) error {
	opts := backend.StatsOptions{OnlyCPUAndMemory: isSet(r.URL.Query(), "only_cpu_and_memory")}
	stats, err := s.measure(r.Context(), opts)
	if err != nil {
		return err
	}
	m := summarizer{rates: &s.rates, now: metav1.Now(), specs: map[backend.PodRef]*v1.Pod{}}
	for _, pod := range s.config.Pods.Pods() {
		m.specs[backend.RefOf(pod.Pod)] = pod.Pod
	}
	return writeJSON(w, m.summary(s.config.NodeName, stats))
}

// summarizer turns one round of measurements into the Summary API's types.
type summarizer struct {
	rates *cpuRates
	now   metav1.Time
	specs map[backend.PodRef]*v1.Pod
}

func (m summarizer) summary(nodeName string, stats backend.Stats) statsapi.Summary {
	defer m.rates.round()()
	summary := statsapi.Summary{Node: m.node(nodeName, stats.Node), Pods: []statsapi.PodStats{}}
	for _, pod := range stats.Pods {
		summary.Pods = append(summary.Pods, m.pod(pod, stats.Node.Filesystem))
	}
	return summary
}

func (m summarizer) node(name string, node backend.NodeStats) statsapi.NodeStats {
	out := statsapi.NodeStats{
		NodeName: name, StartTime: metav1.NewTime(node.BootedAt),
		CPU: m.cpu("node", node.BootedAt, node.Usage), Memory: memoryOf(node.Usage), Swap: swapOf(node.Usage), IO: ioOf(node.Usage),
		Network: m.network(node.Interfaces), Fs: m.filesystem(node.Filesystem),
	}
	if images := m.filesystem(node.ImageFilesystem); images != nil {
		out.Runtime = &statsapi.RuntimeStats{ImageFs: images, ContainerFs: cmp.Or(m.filesystem(node.ContainerFilesystem), images)}
	}
	if out.Memory != nil && out.Memory.AvailableBytes != nil {
		*out.Memory.AvailableBytes -= min(*out.Memory.AvailableBytes, node.HugePagePool)
	}
	if node.MaxProcesses > 0 && node.Processes != nil {
		out.Rlimit = &statsapi.RlimitStats{Time: m.now, MaxPID: new(int64(node.MaxProcesses)), NumOfRunningProcesses: new(int64(*node.Processes))}
	}
	if node.AllPods != nil {
		all := backend.ContainerStats{Name: statsapi.SystemContainerPods, ID: "pods", Usage: *node.AllPods, StartedAt: node.BootedAt}
		out.SystemContainers = append(out.SystemContainers, m.container(all))
	}
	for _, service := range node.Services {
		service.ID = "service/" + service.Name
		out.SystemContainers = append(out.SystemContainers, m.container(service))
	}
	return out
}

func (m summarizer) pod(pod backend.PodStats, nodeFS *backend.FilesystemStats) statsapi.PodStats {
	out := statsapi.PodStats{
		PodRef:    statsapi.PodReference{Name: pod.Ref.Name, Namespace: pod.Ref.Namespace, UID: string(pod.Ref.UID)},
		StartTime: metav1.NewTime(pod.StartedAt), Containers: []statsapi.ContainerStats{},
		CPU: m.cpu(string(pod.Ref.UID), pod.StartedAt, pod.Usage), Memory: memoryOf(pod.Usage), Swap: swapOf(pod.Usage), IO: ioOf(pod.Usage),
		Network: m.network(pod.Interfaces),
	}
	if pod.Processes != nil {
		out.ProcessStats = &statsapi.ProcessStats{ProcessCount: pod.Processes}
	}
	ephemeral := []*backend.FilesystemStats{pod.OtherFiles}
	for _, c := range pod.Containers {
		out.Containers = append(out.Containers, m.container(c))
		ephemeral = append(ephemeral, c.Rootfs, c.Logs)
	}
	for _, measured := range pod.Volumes {
		entry := statsapi.VolumeStats{Name: measured.Name, FsStats: *m.filesystem(&measured.FilesystemStats)}
		if spec := m.specs[pod.Ref]; spec != nil {
			if i := slices.IndexFunc(spec.Spec.Volumes, func(v v1.Volume) bool { return v.Name == measured.Name }); i >= 0 {
				volume := spec.Spec.Volumes[i]
				if claim := podspec.ClaimName(spec, &volume); claim != "" {
					entry.PVCRef = &statsapi.PVCReference{Name: claim, Namespace: spec.Namespace}
				} else if podspec.IsEphemeralStorage(&volume) {
					ephemeral = append(ephemeral, &measured.FilesystemStats)
				}
			}
		}
		out.VolumeStats = append(out.VolumeStats, entry)
	}
	// A partial count is left out, since it would be read as the total.
	if nodeFS != nil && (pod.OtherFiles == nil || !pod.OtherFiles.Partial) {
		share := *nodeFS
		share.Used, share.InodesUsed = 0, 0
		for _, part := range ephemeral {
			if part != nil {
				share.Used += part.Used
				share.InodesUsed += part.InodesUsed
			}
		}
		out.EphemeralStorage = m.filesystem(&share)
	}
	return out
}

func (m summarizer) container(c backend.ContainerStats) statsapi.ContainerStats {
	return statsapi.ContainerStats{
		Name: c.Name, StartTime: metav1.NewTime(c.StartedAt),
		CPU: m.cpu(c.ID, c.StartedAt, c.Usage), Memory: memoryOf(c.Usage), Swap: swapOf(c.Usage), IO: ioOf(c.Usage),
		Rootfs: m.filesystem(c.Rootfs), Logs: m.filesystem(c.Logs),
	}
}

func (m summarizer) cpu(id string, started time.Time, usage backend.Usage) *statsapi.CPUStats {
	if usage.CPU == nil {
		return nil
	}
	return &statsapi.CPUStats{
		Time: metav1.NewTime(usage.Time), PSI: stallsOf(usage.CPU.Pressure),
		UsageNanoCores: m.rates.nanoCores(id, started, usage), UsageCoreNanoSeconds: new(uint64(usage.CPU.Total)),
	}
}

func memoryOf(usage backend.Usage) *statsapi.MemoryStats {
	m := usage.Memory
	if m == nil {
		return nil
	}
	out := &statsapi.MemoryStats{
		Time: metav1.NewTime(usage.Time), UsageBytes: &m.Usage, WorkingSetBytes: &m.WorkingSet, RSSBytes: &m.RSS,
		PageFaults: &m.PageFaults, MajorPageFaults: &m.MajorPageFaults, PSI: stallsOf(m.Pressure),
	}
	if m.Limit > 0 {
		out.AvailableBytes = new(m.Limit - min(m.Limit, m.WorkingSet))
	}
	return out
}

func swapOf(usage backend.Usage) *statsapi.SwapStats {
	if usage.Memory == nil {
		return nil
	}
	out := &statsapi.SwapStats{Time: metav1.NewTime(usage.Time), SwapUsageBytes: &usage.Memory.Swap}
	if limit := usage.Memory.SwapLimit; limit != nil {
		out.SwapAvailableBytes = new(*limit - min(*limit, usage.Memory.Swap))
	}
	return out
}

func ioOf(usage backend.Usage) *statsapi.IOStats {
	if usage.IOPressure == nil {
		return nil
	}
	return &statsapi.IOStats{Time: metav1.NewTime(usage.Time), PSI: stallsOf(usage.IOPressure)}
}

func stallsOf(p *backend.Pressure) *statsapi.PSIStats {
	if p == nil {
		return nil
	}
	// The kubelet passes on the kernel's microseconds, whatever the API's comment says.
	data := func(s backend.Stall) statsapi.PSIData {
		return statsapi.PSIData{Total: uint64(s.Total.Microseconds()), Avg10: s.Avg10, Avg60: s.Avg60, Avg300: s.Avg300}
	}
	return &statsapi.PSIStats{Some: data(p.Some), Full: data(p.Full)}
}

func (m summarizer) network(interfaces []backend.InterfaceStats) *statsapi.NetworkStats {
	if len(interfaces) == 0 {
		return nil
	}
	out := &statsapi.NetworkStats{Time: m.now}
	for _, i := range interfaces {
		out.Interfaces = append(out.Interfaces, statsapi.InterfaceStats{
			Name: i.Name, RxBytes: &i.Received.Bytes, RxErrors: &i.Received.Errors, TxBytes: &i.Transmitted.Bytes, TxErrors: &i.Transmitted.Errors,
		})
	}
	out.InterfaceStats = out.Interfaces[0]
	return out
}

func (m summarizer) filesystem(fs *backend.FilesystemStats) *statsapi.FsStats {
	if fs == nil {
		return nil
	}
	out := &statsapi.FsStats{Time: m.now, UsedBytes: &fs.Used, InodesUsed: &fs.InodesUsed}
	if !fs.Time.IsZero() {
		out.Time = metav1.NewTime(fs.Time)
	}
	if fs.Capacity > 0 {
		out.CapacityBytes, out.AvailableBytes, out.Inodes, out.InodesFree = &fs.Capacity, &fs.Available, &fs.Inodes, &fs.InodesFree
	}
	return out
}
