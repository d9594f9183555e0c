package workloads

import (
	"fmt"
	"hash/fnv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

const (
	// ServiceCIDR holds every ClusterIP.
	ServiceCIDR = "10.96.0.0/16"
	// ReservedIP is in [ServiceCIDR], and is given to no Service.
	ReservedIP = "10.96.0.10"

	servicePrefix = "10.96."
	// firstDynamicIP leaves the first addresses to Services that ask for one.
	firstDynamicIP, dynamicIPs = 256, 1<<16 - 257
	firstNodePort, nodePorts   = 30000, 2768
)

// address is what a Service has been given.
type address struct {
	ClusterIP string `json:"clusterIP,omitzero"`
	// NodePorts is by the Service's port, so TCP and UDP on one port share a node port unless they name their own.
	NodePorts map[int32]int32 `json:"nodePorts,omitzero"`
}

func serviceName(service *v1.Service) string { return service.Namespace + "/" + service.Name }

func needsClusterIP(service *v1.Service) bool {
	return service.Spec.Type != v1.ServiceTypeExternalName && service.Spec.ClusterIP != v1.ClusterIPNone
}

func needsNodePorts(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeNodePort || service.Spec.Type == v1.ServiceTypeLoadBalancer
}

// isAssignable reports whether a valid address may be a ClusterIP.
func isAssignable(ip string) bool { return strings.HasPrefix(ip, servicePrefix) && ip != ReservedIP }

// assignAddresses gives each Service what it asks for, else what it had, else a free value.
// The search starts at a hash of its name, so the next run gives it the same. The salt
// keeps the node ports of two runs apart, since they share the machine.
func assignAddresses(services []*v1.Service, earlier map[string]address, salt string) map[string]address {
	ips, ports := map[string]bool{}, map[int32]bool{}
	assigned := make(map[string]address, len(services))
	for _, service := range services {
		for _, port := range service.Spec.Ports {
			ports[port.NodePort] = true
		}
	}
	assign := func(ipOf func(*v1.Service) string, portOf func(*v1.Service, v1.ServicePort) int32) {
		for _, service := range services {
			a := assigned[serviceName(service)]
			if needsClusterIP(service) && a.ClusterIP == "" {
				if ip := ipOf(service); isAssignable(ip) && !ips[ip] {
					a.ClusterIP, ips[ip] = ip, true
				}
			}
			for _, port := range service.Spec.Ports {
				if !needsNodePorts(service) || a.NodePorts[port.Port] != 0 {
					continue
				}
				if a.NodePorts == nil {
					a.NodePorts = map[int32]int32{}
				}
				if number := portOf(service, port); number != 0 && (!ports[number] || number == port.NodePort) {
					a.NodePorts[port.Port], ports[number] = number, true
				}
			}
			assigned[serviceName(service)] = a
		}
	}
	assign(func(s *v1.Service) string { return s.Spec.ClusterIP },
		func(_ *v1.Service, port v1.ServicePort) int32 { return port.NodePort })
	assign(func(s *v1.Service) string { return earlier[serviceName(s)].ClusterIP },
		func(s *v1.Service, port v1.ServicePort) int32 { return earlier[serviceName(s)].NodePorts[port.Port] })
	assign(func(s *v1.Service) string { return firstFree(serviceName(s), dynamicIPs, ips, dynamicIP) },
		func(s *v1.Service, port v1.ServicePort) int32 {
			return firstFree(fmt.Sprint(salt, serviceName(s), port.Port), nodePorts, ports, func(i uint32) int32 { return firstNodePort + int32(i) })
		})
	return assigned
}

func dynamicIP(i uint32) string {
	i += firstDynamicIP
	return fmt.Sprintf("%s%d.%d", servicePrefix, i>>8, i&0xff)
}

// firstFree returns the zero value if all are taken.
func firstFree[T comparable](name string, count uint32, taken map[T]bool, valueAt func(uint32) T) (free T) {
	hash := fnv.New32a()
	hash.Write([]byte(name))
	for i := range count {
		if value := valueAt((hash.Sum32()%count + i) % count); !taken[value] {
			return value
		}
	}
	return free
}
