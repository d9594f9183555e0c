package server

import (
	"cmp"
	"net/http"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
)

// serveCadvisorMetrics serves the series of cAdvisor that the usual dashboards read.
func (s *Server) serveCadvisorMetrics(w http.ResponseWriter, r *http.Request) error {
	stats, err := s.measure(r.Context(), backend.StatsOptions{Details: true})
	if err != nil {
		return err
	}
	all, node := series{scrape: scrape{}}, stats.Node
	all.add("container_scrape_error", "Always 0: a failed measurement is an HTTP error.", 0)
	system := &s.config.System
	all.with("boot_id", system.BootID, "machine_id", system.MachineID, "system_uuid", system.SystemUUID).machine(node)
	root := all.cgroup("/", backend.PodRef{}, backend.ContainerStats{Usage: node.Usage})
	root.usage(node.Usage)
	root.network(node.Interfaces)
	root.filesystem(node.Filesystem)
	if pods := node.AllPods; pods != nil {
		all.cgroup(cmp.Or(pods.Cgroup, "/kubepods"), backend.PodRef{}, backend.ContainerStats{Usage: *pods}).usage(*pods)
	}
	// Services may share a cgroup, or be in the root one.
	seen := map[string]bool{"/": true, "": true}
	for _, service := range node.Services {
		if !seen[service.Cgroup] {
			seen[service.Cgroup] = true
			all.cgroup(service.Cgroup, backend.PodRef{}, backend.ContainerStats{Usage: service.Usage}).usage(service.Usage)
		}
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

func (s series) machine(node backend.NodeStats) {
	if node.Memory != nil {
		s.count("machine_memory_bytes", "The machine's memory.", node.Memory.Limit)
		s.count("machine_swap_bytes", "The machine's swap.", ptr.Deref(node.Memory.SwapLimit, 0))
	}
	if node.Cores > 0 {
		s.count("machine_cpu_cores", "The machine's logical CPUs.", node.Cores)
	}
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
		s.pressure("cpu", cpu.Pressure)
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
		s.count("container_spec_memory_swap_limit_bytes", "The swap limit, or 0.", ptr.Deref(memory.SwapLimit, 0))
		s.pressure("memory", memory.Pressure)
		for kind, faults := range map[string]uint64{"pgfault": memory.PageFaults, "pgmajfault": memory.MajorPageFaults} {
			for _, scope := range []string{"container", "hierarchy"} {
				s.with("failure_type", kind, "scope", scope).count("container_memory_failures_total", "Page faults.", faults)
			}
		}
	}
	s.pressure("io", usage.IOPressure)
	if usage.Processes != nil {
		s.count("container_threads", "Threads.", *usage.Processes)
	}
	if usage.Details != nil {
		s.details(usage.Details)
	} else if usage.Processes != nil {
		s.count("container_processes", processesHelp, *usage.Processes)
	}
	for _, disk := range usage.Disks {
		ofDisk := s.with("device", disk.Device)
		ofDisk.count("container_fs_reads_total", "Reads from a device.", disk.Reads)
		ofDisk.count("container_fs_writes_total", "Writes to a device.", disk.Writes)
		ofDisk.count("container_fs_reads_bytes_total", "Bytes read from a device.", disk.ReadBytes)
		ofDisk.count("container_fs_writes_bytes_total", "Bytes written to a device.", disk.WriteBytes)
	}
}

const processesHelp = "Processes."

func (s series) details(d *backend.GroupDetails) {
	s.count("container_spec_cpu_shares", "The CPU weight, at 1024 for each CPU requested.", d.CPUShares)
	s.add("container_spec_cpu_period", "The period of the CPU limit, in microseconds.", float64(d.CPUPeriod.Microseconds()))
	if d.CPUQuota > 0 {
		s.add("container_spec_cpu_quota", "The CPU time allowed in each period, in microseconds.", float64(d.CPUQuota.Microseconds()))
	}
	s.count("container_spec_memory_reservation_limit_bytes", "Memory that is protected from reclaim, or 0.", d.Reservation)
	s.count("container_memory_max_usage_bytes", "The most memory that has been in use.", d.Peak)
	s.count("container_memory_kernel_usage", "The kernel's memory, in bytes.", d.Kernel)
	s.count("container_memory_mapped_file", "Mapped files, in bytes.", d.MappedFile)
	s.count("container_memory_total_active_file_bytes", "Page cache that was used recently.", d.ActiveFile)
	s.count("container_memory_total_inactive_file_bytes", "Page cache that was not used recently.", d.InactiveFile)
	s.count("container_memory_failcnt", "Times that memory reached its limit.", d.LimitHits)
	s.count("container_oom_events_total", "Processes that were killed for want of memory.", d.OOMKills)
	s.count("container_processes", processesHelp, d.Processes)
	s.count("container_threads_max", "The limit on threads, or 0.", d.MaxThreads)
}

func (s series) pressure(resource string, p *backend.Pressure) {
	if p != nil {
		s.add("container_pressure_"+resource+"_waiting_seconds_total", "Time in which some process waited for the resource.", p.Some.Total.Seconds())
		s.add("container_pressure_"+resource+"_stalled_seconds_total", "Time in which all processes waited for the resource.", p.Full.Total.Seconds())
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
		s.count("container_fs_inodes_total", "All inodes of a filesystem.", fs.Inodes)
	}
}
