package server

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/keelet/keelet/backend"
)

// serveResourceMetrics serves what metrics-server reads.
func (s *Server) serveResourceMetrics(w http.ResponseWriter, r *http.Request) error {
	stats, err := s.measure(r.Context(), backend.StatsOptions{OnlyCPUAndMemory: true})
	if errors.Is(err, backend.ErrUnsupported) {
		return err
	}
	all, failed := series{scrape: scrape{}}, 0.0
	if err != nil {
		s.config.Log.Warn("cannot serve resource metrics", "error", err)
		failed = 1
	}
	all.add("resource_scrape_error", "1 if the measurement failed, and else 0.", failed)

	all.resources("node", stats.Node.Usage)
	for _, pod := range stats.Pods {
		ofPod := all.with("namespace", pod.Ref.Namespace, "pod", pod.Ref.Name)
		ofPod.resources("pod", pod.Usage)
		for _, c := range pod.Containers {
			ofContainer := ofPod.with("container", c.Name)
			ofContainer.resources("container", c.Usage)
			ofContainer.add("container_start_time_seconds", "When the container started, in Unix time.", unixSeconds(c.StartedAt))
		}
	}
	s.expose(w, r, all.scrape)
	return nil
}

func (s series) resources(owner string, usage backend.Usage) {
	s.at = usage.Time
	if usage.CPU != nil {
		s.add(owner+"_cpu_usage_seconds_total", "CPU time used, in core-seconds.", usage.CPU.Total.Seconds())
	}
	if usage.Memory != nil {
		s.count(owner+"_memory_working_set_bytes", "Memory in use that cannot readily be reclaimed.", usage.Memory.WorkingSet)
		s.count(owner+"_swap_usage_bytes", "Swap in use.", usage.Memory.Swap)
	}
}

// serveCadvisorMetrics serves the series of cAdvisor that the usual dashboards read.
func (s *Server) serveCadvisorMetrics(w http.ResponseWriter, r *http.Request) error {
	stats, err := s.measure(r.Context(), backend.StatsOptions{})
	if err != nil {
		return err
	}
	all, node := series{scrape: scrape{}}, stats.Node
	if node.Memory != nil {
		all.count("machine_memory_bytes", "The machine's memory.", node.Memory.Limit)
	}
	if node.Cores > 0 {
		all.count("machine_cpu_cores", "The machine's logical CPUs.", node.Cores)
	}
	root := all.cgroup("/", backend.PodRef{}, backend.ContainerStats{Usage: node.Usage})
	root.usage(node.Usage)
	root.network(node.Interfaces)
	root.filesystem(node.Filesystem)
	if pods := node.AllPods; pods != nil {
		all.cgroup(cmp.Or(pods.Cgroup, "/kubepods"), backend.PodRef{}, backend.ContainerStats{Usage: *pods}).usage(*pods)
	}

	for _, pod := range stats.Pods {
		id := cmp.Or(pod.Cgroup, "/pod"+string(pod.Ref.UID))
		all.cgroup(id, pod.Ref, backend.ContainerStats{Usage: pod.Usage}).usage(pod.Usage)
		// cAdvisor gives the network to the pause container, and queries pick it by its image.
		sandbox := backend.ContainerStats{ID: "sandbox-" + string(pod.Ref.UID), Image: "pause", Usage: pod.Usage}
		all.cgroup(id, pod.Ref, sandbox).network(pod.Interfaces)
		for _, c := range pod.Containers {
			ofContainer := all.cgroup(cmp.Or(c.Cgroup, id+"/"+c.Name), pod.Ref, c)
			ofContainer.usage(c.Usage)
			ofContainer.filesystem(c.Rootfs)
			ofContainer.add("container_start_time_seconds", "When the container started, in Unix time.", unixSeconds(c.StartedAt))
			ofContainer.add("container_last_seen", "When the container was last measured, in Unix time.", unixSeconds(c.Time))
		}
	}
	s.expose(w, r, all.scrape)
	return nil
}

// cgroup adds cAdvisor's labels. Those that do not apply are empty.
func (s series) cgroup(id string, pod backend.PodRef, c backend.ContainerStats) series {
	s.at = c.Time
	name := c.ID[strings.LastIndexByte(c.ID, '/')+1:]
	return s.with("id", id, "namespace", pod.Namespace, "pod", pod.Name, "container", c.Name, "image", c.Image, "name", name)
}

func (s series) usage(usage backend.Usage) {
	if cpu := usage.CPU; cpu != nil {
		s.with("cpu", "total").add("container_cpu_usage_seconds_total", "CPU time used, in core-seconds.", cpu.Total.Seconds())
		s.add("container_cpu_user_seconds_total", "CPU time used in user mode.", cpu.User.Seconds())
		s.add("container_cpu_system_seconds_total", "CPU time used in the kernel.", cpu.System.Seconds())
		if cpu.Periods > 0 {
			s.count("container_cpu_cfs_periods_total", "Periods of the CPU limit so far.", cpu.Periods)
			s.count("container_cpu_cfs_throttled_periods_total", "Periods in which the CPU limit was reached.", cpu.ThrottledPeriods)
			s.add("container_cpu_cfs_throttled_seconds_total", "Time spent waiting on the CPU limit.", cpu.Throttled.Seconds())
		}
	}
	if memory := usage.Memory; memory != nil {
		s.count("container_memory_usage_bytes", "Memory in use, with all cache.", memory.Usage)
		s.count("container_memory_working_set_bytes", "Memory in use that cannot readily be reclaimed.", memory.WorkingSet)
		s.count("container_memory_rss", "Anonymous memory, in bytes.", memory.RSS)
		s.count("container_memory_cache", "Page cache, in bytes.", memory.Cache)
		s.count("container_memory_swap", "Swap in use, in bytes.", memory.Swap)
		s.count("container_spec_memory_limit_bytes", "The memory limit, or 0.", memory.Limit)
		for kind, faults := range map[string]uint64{"pgfault": memory.PageFaults, "pgmajfault": memory.MajorPageFaults} {
			s.with("failure_type", kind, "scope", "container").count("container_memory_failures_total", "Page faults.", faults)
		}
	}
	if usage.Processes != nil {
		s.count("container_processes", "Processes.", *usage.Processes)
	}
	for _, disk := range usage.Disks {
		ofDisk := s.with("device", disk.Device)
		ofDisk.count("container_fs_reads_total", "Reads from a device.", disk.Reads)
		ofDisk.count("container_fs_writes_total", "Writes to a device.", disk.Writes)
		ofDisk.count("container_fs_reads_bytes_total", "Bytes read from a device.", disk.ReadBytes)
		ofDisk.count("container_fs_writes_bytes_total", "Bytes written to a device.", disk.WriteBytes)
	}
}

func (s series) network(interfaces []backend.InterfaceStats) {
	for _, i := range interfaces {
		ofInterface := s.with("interface", i.Name)
		for direction, traffic := range map[string]backend.Traffic{"receive": i.Received, "transmit": i.Transmitted} {
			prefix := "container_network_" + direction
			ofInterface.count(prefix+"_bytes_total", "Bytes through an interface.", traffic.Bytes)
			ofInterface.count(prefix+"_packets_total", "Packets through an interface.", traffic.Packets)
			ofInterface.count(prefix+"_packets_dropped_total", "Packets that an interface dropped.", traffic.Dropped)
			ofInterface.count(prefix+"_errors_total", "Errors of an interface.", traffic.Errors)
		}
	}
}

func (s series) filesystem(fs *backend.FilesystemStats) {
	if fs == nil {
		return
	}
	s = s.with("device", fs.Device)
	s.count("container_fs_usage_bytes", "Bytes used on a filesystem.", fs.Used)
	if fs.Capacity > 0 {
		s.count("container_fs_limit_bytes", "The size of a filesystem.", fs.Capacity)
		s.count("container_fs_inodes_free", "Free inodes of a filesystem.", fs.InodesFree)
	}
}
