package lifecycle

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// podIPs returns the pod's addresses, the primary one first.
func (p *Pod) podIPs() []string {
	s := p.sandboxes.current()
	sharesNodeIPs := s != nil && s.onNodeNetwork && len(p.node.IPs) > 0
	if p.spec.Spec.HostNetwork || sharesNodeIPs {
		return p.node.IPs
	}
	return p.ips
}

// setIPs takes addresses from the runtime, a record or the API server. A plugin may give
// any number, in any order and form.
func (p *Pod) setIPs(addresses []string) { p.ips = podspec.PodIPs(addresses, p.config.PreferIPv6) }

// noteIPs keeps the pod's addresses. They stay in its status after the sandbox
// has gone, until another has some.
func (p *Pod) noteIPs(s *sandbox, found backend.Sandbox) {
	if s != p.sandboxes.current() || !found.Ready {
		return
	}
	if len(found.IPs) > 0 {
		s.onNodeNetwork = false
		p.setIPs(found.IPs)
	} else if len(p.ips) == 0 {
		s.onNodeNetwork, p.ips = true, p.node.IPs
	}
}

// lacksHostIP reports whether a container would be given an empty address for its node.
func (p *Pod) lacksHostIP(c *container) bool {
	return p.config.AwaitHostIP && len(p.node.IPs) == 0 && slices.ContainsFunc(c.spec.Env, refersToHostIP)
}

func refersToHostIP(env v1.EnvVar) bool {
	if env.ValueFrom == nil || env.ValueFrom.FieldRef == nil {
		return false
	}
	path := env.ValueFrom.FieldRef.FieldPath
	return path == "status.hostIP" || path == "status.hostIPs"
}

// reportNoHostIP says once why a container waits. The Node's next change ends the wait.
func (p *Pod) reportNoHostIP(c *container) {
	p.reportObstacle(c, "CreateContainerConfigError", "host IP unknown: the Node has no internal or external address yet")
}
