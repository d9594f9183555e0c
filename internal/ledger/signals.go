package ledger

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func (s Signal) condition() v1.NodeConditionType {
	switch s {
	case MemoryAvailable, PodMemoryAvailable:
		return v1.NodeMemoryPressure
	case PIDAvailable:
		return v1.NodePIDPressure
	default:
		return v1.NodeDiskPressure
	}
}

func (s Signal) resource() v1.ResourceName {
	switch s {
	case MemoryAvailable, PodMemoryAvailable:
		return v1.ResourceMemory
	case PIDAvailable:
		return "pids"
	case NodeFSInodesFree, ImageFSInodesFree:
		return "inodes"
	default:
		return v1.ResourceEphemeralStorage
	}
}

func (s Signal) onImageFS() bool { return s == ImageFSAvailable || s == ImageFSInodesFree }

func (s Signal) scope() Scope {
	if s.condition() == v1.NodeDiskPressure {
		return scopeDisk
	}
	return scopeMemory
}

// read returns what is left and the capacity, which is zero if it was not measured.
func (s Signal) read(node *backend.NodeStats) (left, capacity int64) {
	memory, fs := node.Memory, node.Filesystem
	if s.onImageFS() {
		fs = node.ImageFilesystem
	}
	switch s {
	case PodMemoryAvailable:
		memory = cmp.Or(node.AllPods, &backend.Usage{}).Memory
		fallthrough
	case MemoryAvailable:
		if memory != nil {
			return int64(memory.Limit) - int64(memory.WorkingSet), int64(memory.Limit)
		}
	case PIDAvailable:
		if node.Processes != nil {
			return int64(node.MaxProcesses) - int64(*node.Processes), int64(node.MaxProcesses)
		}
	case NodeFSAvailable, ImageFSAvailable:
		if fs != nil {
			return int64(fs.Available), int64(fs.Capacity)
		}
	case NodeFSInodesFree, ImageFSInodesFree:
		if fs != nil {
			return int64(fs.InodesFree), int64(fs.Inodes)
		}
	}
	return 0, 0
}
