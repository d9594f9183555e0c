package backend

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// Assigner is optional. It says that a backend honours [ContainerSpec.Assigned] and
// [SandboxSpec.Pinned]. Without it both are empty, and a node runs no plugin or resource manager.
type Assigner interface {
	// SetCPUs moves a running container to other CPUs, given as a list such as "0-1,4". It fails
	// with [ErrAbsent] if the container is gone.
	SetCPUs(ctx context.Context, key ContainerKey, cpus string) error
	// ResizePinned is [Resizer.Resize] for a pod in which the pinned containers have CPUs of their own.
	ResizePinned(ctx context.Context, pod *v1.Pod, containers []ContainerKey, pinned []string) error
}

// Assigned is what the node has set aside for a container.
type Assigned struct {
	// CPUs and MemoryNodes are lists such as "0-1,4". An empty one allows all.
	CPUs, MemoryNodes string
	// The rest comes from device plugins and DRA drivers.
	Devices     []Device
	Mounts      []Mount
	Annotations map[string]string
	CDIDevices  []string
}

// Device is a device file of the host's, for a container.
type Device struct {
	HostPath, ContainerPath string
	// Permissions has some of the letters r, w and m, as in a device cgroup.
	Permissions string
}

// Mount is a file or directory of the host's, for a container.
type Mount struct {
	HostPath, ContainerPath string
	ReadOnly                bool
}
