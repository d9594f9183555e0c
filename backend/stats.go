package backend

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Meter is optional. It measures what pods use, when it is asked and not in a
// loop. Counters are totals; the caller derives rates from them.
type Meter interface {
	// Stats measures the machine and each pod that has a ready sandbox. A part
	// that cannot be measured is left out, and fails nothing else.
	Stats(ctx context.Context, opts StatsOptions) (Stats, error)
}

// StatsOptions selects measurements.
type StatsOptions struct {
	// OnlyCPUAndMemory lets the backend skip networks, disks and volumes.
	OnlyCPUAndMemory bool
	// OnlyNode lets it skip all but the memory, filesystems and processes of the
	// node, and the memory of AllPods. A node that evicts asks for that every ten
	// seconds, so it must be cheap.
	OnlyNode bool
	// Pods, if it is not nil, lets it skip the pods that are not listed.
	Pods []types.UID
	// Details asks for [Usage.Details] too.
	Details bool
	// OnlyLogsAndClaims lets it skip all but those files of pods, and the node's CgroupVersion.
	OnlyLogsAndClaims bool
	// Files says how old a count of a pod's files may be.
	Files FileCounts
}

// FileCounts says how old a count of files may be, since a pod decides how long one takes.
type FileCounts int

// The ages of counts.
const (
	// CachedCounts are for reports. They are as old as the backend's schedule allows,
	// and one that is not complete is left out.
	CachedCounts FileCounts = iota
	// RecentCounts are for limits. They are new, unless counting is costly. One may be
	// [FilesystemStats.Partial], and pods whose sandbox has stopped may be listed too.
	RecentCounts
	// FreshCounts are for the choice of a pod to evict. They are like RecentCounts, but
	// are begun anew whatever that costs.
	FreshCounts
)

// Stats is one round of measurements. Throughout, nil means not measured.
type Stats struct {
	Node NodeStats
	Pods []PodStats
}

// NodeStats describes the machine that the pods run on.
type NodeStats struct {
	// Usage is of the whole machine. Its Memory.Limit is the capacity.
	Usage
	BootedAt time.Time
	// Cores is the number of logical CPUs, or zero.
	Cores uint64
	// AllPods is the usage of all pods together.
	AllPods *Usage
	// Services holds what runs beside the pods, under the Summary API's names:
	// "kubelet" for the agent, "runtime" and "misc".
	Services []ContainerStats
	// CgroupVersion is 1 or 2, or zero if it is not known.
	CgroupVersion int
	// Interfaces has the default one first.
	Interfaces []InterfaceStats
	// Filesystem holds volumes and logs. ImageFilesystem holds images and
	// writable layers, and its Used counts only those.
	Filesystem, ImageFilesystem *FilesystemStats
	// ContainerFilesystem is set if writable layers are kept apart from the images.
	ContainerFilesystem *FilesystemStats
	// HugePagePool is the memory that is set aside as huge pages. It is part of
	// Memory.Limit and never of the working set, yet it is not available.
	HugePagePool uint64
	// MaxProcesses is the machine's limit, or zero.
	MaxProcesses uint64
}

// PodStats describes one pod.
type PodStats struct {
	Ref PodRef
	// Usage is of the pod as a whole. Without it the containers are summed.
	Usage
	StartedAt time.Time
	// Interfaces has the default one first.
	Interfaces []InterfaceStats
	// Containers holds the running ones.
	Containers []ContainerStats
	Volumes    []VolumeStats
	// OtherFiles is the rest of what the pod has written to the node's disk, such as
	// /etc/hosts and the logs of containers that have exited. Among [CachedCounts] it is
	// Partial if another count was left out, so that no sum passes for the whole.
	OtherFiles *FilesystemStats
}

// ContainerStats describes one running container.
type ContainerStats struct {
	Name string
	// ID and Image are as in [Container].
	ID, Image string
	Usage
	StartedAt time.Time
	// Rootfs is the writable layer.
	Rootfs, Logs *FilesystemStats
}

// VolumeStats describes one volume of a pod.
type VolumeStats struct {
	Name string
	FilesystemStats
}

// Usage is what a group of processes has used.
type Usage struct {
	// Time is when it was measured.
	Time time.Time
	// Cgroup is the group's path, if it has one.
	Cgroup    string
	CPU       *CPUStats
	Memory    *MemoryStats
	Disks     []DiskStats
	Processes *uint64
	// IOPressure is the time lost waiting for disks.
	IOPressure *Pressure
	// HugePages holds the bytes in use or reserved, by page size in bytes. They
	// are no part of Memory.
	HugePages map[int64]uint64
	Details   *GroupDetails
}

// GroupDetails holds a cgroup's settings, and the figures that only monitoring reads.
type GroupDetails struct {
	// CPUShares is on cgroup v1's scale. CPUQuota is zero without a limit.
	CPUShares           uint64
	CPUQuota, CPUPeriod time.Duration
	// These are bytes of memory. Reservation is zero if there is none.
	Reservation, Peak, Kernel, MappedFile, ActiveFile, InactiveFile uint64
	// LimitHits counts the times that memory reached its limit, and OOMKills the
	// processes that the kernel killed for want of it.
	LimitHits, OOMKills uint64
	// Processes leaves out threads and the groups below. MaxThreads is zero without a limit.
	Processes, MaxThreads uint64
}

// Pressure is the kernel's pressure stall information for one resource.
type Pressure struct {
	// Some counts the time in which at least one process waited, and Full the
	// time in which all did.
	Some, Full Stall
}

// Stall is time spent waiting for a resource.
type Stall struct {
	Total time.Duration
	// The averages are percentages of the last 10, 60 and 300 seconds.
	Avg10, Avg60, Avg300 float64
}

// CPUStats counts processor time.
type CPUStats struct {
	Total, User, System time.Duration
	// Periods is the number of quota periods so far, and zero without a limit.
	Periods, ThrottledPeriods uint64
	Throttled                 time.Duration
	Pressure                  *Pressure
}

// MemoryStats is in bytes, but for the faults.
type MemoryStats struct {
	Usage, WorkingSet, RSS, Cache, Swap uint64
	// Limit is zero if there is none.
	Limit                       uint64
	PageFaults, MajorPageFaults uint64
	// SwapLimit is nil if there is none, and zero if swap is forbidden.
	SwapLimit *uint64
	Pressure  *Pressure
}

// DiskStats counts the traffic to one block device.
type DiskStats struct {
	// Device is a path such as /dev/sda.
	Device                               string
	Reads, Writes, ReadBytes, WriteBytes uint64
}

// InterfaceStats counts the traffic of one network interface.
type InterfaceStats struct {
	Name                  string
	Received, Transmitted Traffic
}

// Traffic counts one direction of a network interface.
type Traffic struct {
	Bytes, Packets, Errors, Dropped uint64
}

// FilesystemStats describes something's share of a filesystem. Used and
// InodesUsed are its own; the rest is the filesystem's, and zero if not known.
type FilesystemStats struct {
	// Device names the filesystem, if that is known.
	Device                         string
	Used, Available, Capacity      uint64
	InodesUsed, InodesFree, Inodes uint64
	// Time is when Used and InodesUsed were counted, if that was not just now.
	Time time.Time
	// Partial says that the count is not finished, so that they are lower bounds.
	Partial bool
}
