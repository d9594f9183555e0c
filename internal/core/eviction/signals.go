package eviction

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
)

// Signal names something that can run out, as the kubelet does.
type Signal string

// The signals.
const (
	MemoryAvailable Signal = "memory.available"
	// PodMemoryAvailable is what is left of the bound on all pods together. The hard
	// threshold of MemoryAvailable applies to it too.
	PodMemoryAvailable Signal = "allocatableMemory.available"
	NodeFSAvailable    Signal = "nodefs.available"
	NodeFSInodesFree   Signal = "nodefs.inodesFree"
	ImageFSAvailable   Signal = "imagefs.available"
	ImageFSInodesFree  Signal = "imagefs.inodesFree"
	PIDAvailable       Signal = "pid.available"
	// These two are about a filesystem that holds writable layers and no images. The
	// thresholds of the node's filesystem apply to it.
	ContainerFSAvailable  Signal = "containerfs.available"
	ContainerFSInodesFree Signal = "containerfs.inodesFree"
)

func (s Signal) condition() v1.NodeConditionType {
	switch s {
	case MemoryAvailable, PodMemoryAvailable:
		return v1.NodeMemoryPressure
	case PIDAvailable:
		return v1.NodePIDPressure
	case NodeFSAvailable, NodeFSInodesFree, ImageFSAvailable, ImageFSInodesFree, ContainerFSAvailable, ContainerFSInodesFree:
		return v1.NodeDiskPressure
	}
	return ""
}

func (s Signal) resource() v1.ResourceName {
	switch s {
	case MemoryAvailable, PodMemoryAvailable:
		return v1.ResourceMemory
	case PIDAvailable:
		return "pids"
	case NodeFSInodesFree, ImageFSInodesFree, ContainerFSInodesFree:
		return "inodes"
	case NodeFSAvailable, ImageFSAvailable, ContainerFSAvailable:
		return v1.ResourceEphemeralStorage
	}
	return ""
}

// filesystem returns the filesystem that a signal of the disk is about, or nil.
func (s Signal) filesystem(node *backend.NodeStats) *backend.FilesystemStats {
	switch s {
	case NodeFSAvailable, NodeFSInodesFree:
		return node.Filesystem
	case ImageFSAvailable, ImageFSInodesFree:
		return node.ImageFilesystem
	case ContainerFSAvailable, ContainerFSInodesFree:
		return node.ContainerFilesystem
	case MemoryAvailable, PodMemoryAvailable, PIDAvailable:
		// These are not about a filesystem.
	}
	return nil
}

// contents says what is kept on a filesystem.
type contents struct{ files, layers, images bool }

// contents returns what could be removed to relieve a signal of the disk.
func (s Signal) contents(node *backend.NodeStats) contents {
	fs := s.filesystem(node)
	return contents{
		files:  sameDisk(fs, node.Filesystem),
		layers: sameDisk(fs, cmp.Or(node.ContainerFilesystem, node.ImageFilesystem)),
		images: sameDisk(fs, node.ImageFilesystem),
	}
}

func sameDisk(a, b *backend.FilesystemStats) bool {
	return a == nil || b == nil || a.Device == b.Device && a.Capacity == b.Capacity
}

func (s Signal) scope() Scope {
	if s.condition() == v1.NodeDiskPressure {
		return scopeDisk
	}
	return scopeMemory
}

// read returns what is left and the capacity, which is zero if it was not measured.
func (s Signal) read(node *backend.NodeStats) (available, capacity int64) {
	count, fs := quantity.FromCounter, s.filesystem(node)
	switch {
	case s == MemoryAvailable:
		return availableMemory(node.Memory, node.HugePagePool)
	case s == PodMemoryAvailable && node.AllPods != nil:
		return availableMemory(node.AllPods.Memory, 0)
	case s == PIDAvailable && node.Processes != nil:
		return count(node.MaxProcesses) - count(*node.Processes), count(node.MaxProcesses)
	case fs == nil:
		return 0, 0
	case s.resource() == v1.ResourceEphemeralStorage:
		return count(fs.Available), count(fs.Capacity)
	}
	return count(fs.InodesFree), count(fs.Inodes)
}

// availableMemory leaves what is set aside out of the capacity too, so that a
// percentage is one of the memory that ordinary processes can have.
func availableMemory(memory *backend.MemoryStats, setAside uint64) (left, capacity int64) {
	if memory == nil || memory.Limit == 0 {
		return 0, 0
	}
	available := memory.Limit - min(memory.Limit, memory.WorkingSet+setAside)
	return quantity.FromCounter(available), quantity.FromCounter(available + memory.WorkingSet)
}

// format writes an amount of a signal's resource as the kubelet does.
func (s Signal) format(n int64) string {
	if name := s.resource(); name == v1.ResourceMemory || name == v1.ResourceEphemeralStorage {
		return formatBytes(n)
	}
	return resource.NewQuantity(n, resource.DecimalSI).String()
}

func formatBytes(n int64) string { return resource.NewQuantity(n, resource.BinarySI).String() }
