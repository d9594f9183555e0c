package podnet

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// PortMapping is a port of the host that leads to a pod.
type PortMapping struct {
	// Protocol is TCP if it is empty.
	Protocol v1.Protocol `json:"protocol,omitzero"`
	// HostIP may be empty, for the network's default.
	HostIP        string `json:"hostIP,omitzero"`
	HostPort      int32  `json:"hostPort"`
	ContainerPort int32  `json:"containerPort"`
}

// HostPorts returns the host ports of a pod's containers, each once. As in the kubelet, sidecars get none.
func HostPorts(pod *v1.Pod) []PortMapping {
	var ports []PortMapping
	for _, c := range pod.Spec.Containers {
		for _, p := range c.Ports {
			port := PortMapping{cmp.Or(p.Protocol, v1.ProtocolTCP), p.HostIP, p.HostPort, p.ContainerPort}
			if p.HostPort > 0 && !slices.Contains(ports, port) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
