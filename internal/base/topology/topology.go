// Package topology describes how a machine's CPUs and memory are laid out.
package topology

import v1 "k8s.io/api/core/v1"

// Machine has its CPUs and NUMA nodes in the order of their IDs.
type Machine struct {
	CPUs  []CPU
	Nodes []Node
}

// CPU is one hardware thread. A core is named by its lowest CPU, and Cache names the last-level one.
type CPU struct{ ID, Core, Cache, Socket, Node int }

// Node is a NUMA node.
type Node struct {
	ID int
	// Memory has the bytes of each size of huge page, and under "memory" the total, which includes them.
	Memory map[v1.ResourceName]uint64
	// Distances are by the ID of the other node.
	Distances map[int]int
}
