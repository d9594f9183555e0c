package services

import (
	"fmt"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/workloads"
)

// Publication is a port of the host that the user wants to lead to a Service.
type Publication struct {
	// Text is as it was typed.
	Text string
	Host Address
	// Service is NAMESPACE/NAME, and Port the name or number of one of its ports.
	Service, Port string
}

func (p Publication) fits(s workloads.Service, port workloads.ServicePort) bool {
	return p.Service == Name(s.Namespace, s.Name) && port.Protocol != v1.ProtocolSCTP && (p.Port == port.Name || p.Port == strconv.Itoa(int(port.Port)))
}

// check says why the Service that it names cannot be published so.
func (p Publication) check(s workloads.Service) error {
	if s.ExternalName != "" {
		return fmt.Errorf("the Service is only a name for %s", s.ExternalName)
	}
	ports := []string{}
	for _, port := range s.Ports {
		if p.fits(s, port) {
			return nil
		}
		ports = append(ports, strings.TrimSpace(fmt.Sprintf("%s %d/%s", port.Name, port.Port, port.Protocol)))
	}
	return fmt.Errorf("the Service has no TCP or UDP port %s among [%s]", p.Port, strings.Join(ports, ", "))
}
