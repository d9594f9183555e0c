package services

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/workloads"
)

// firstUnprivilegedPort holds for root too, so that manifests open the same ports for everyone.
const firstUnprivilegedPort = 1024

// Loopback returns where a port opens unless the user names an address.
func Loopback(port uint16) Address { return Address{"127.0.0.1", port} }

// listeners returns them by Service. A port that is published opens only there. Any other opens
// its node port, and a LoadBalancer's also its own number unless another Service has that.
func (p *Planner) listeners(all []workloads.Service) map[string][]Listener {
	owners := map[int32]string{}
	for _, s := range all {
		for _, port := range s.Ports {
			if port.NodePort != 0 {
				owners[port.NodePort] = ""
			}
		}
	}
	for _, publication := range p.Publications {
		owners[int32(publication.Host.Port)] = ""
	}
	listeners := map[string][]Listener{}
	for _, s := range all {
		name := Name(s.Namespace, s.Name)
		for _, port := range s.Ports {
			frontend, ok := p.frontendOf(s, port)
			if !ok {
				continue
			}
			var hosts []Address
			for _, publication := range p.Publications {
				if publication.fits(s, port) {
					hosts = append(hosts, publication.Host)
				}
			}
			if len(hosts) == 0 && port.NodePort != 0 {
				if owner, taken := owners[port.Port]; s.Type == v1.ServiceTypeLoadBalancer && port.Port >= firstUnprivilegedPort && (!taken || owner == name) {
					owners[port.Port], hosts = name, append(hosts, Loopback(uint16(port.Port)))
				}
				hosts = append(hosts, Loopback(uint16(port.NodePort)))
			}
			for _, host := range hosts {
				listeners[name] = append(listeners[name], Listener{protocolOf(port), host, frontend, schemeOf(port) + "://" + host.String()})
			}
		}
	}
	return listeners
}

// schemeOf guesses from a port's name, or else its number.
func schemeOf(port workloads.ServicePort) string {
	words := strings.Split(port.Name, "-")
	switch {
	case port.Protocol != v1.ProtocolTCP:
	case slices.Contains(words, "https"):
		return "https"
	case slices.Contains(words, "http"), slices.Contains(words, "web"):
		return "http"
	case port.Port == 443, port.Port == 8443:
		return "https"
	case slices.Contains([]int32{80, 3000, 5000, 8000, 8080}, port.Port):
		return "http"
	}
	return protocolOf(port)
}
