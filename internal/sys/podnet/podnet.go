// Package podnet connects a pod's network namespace to a network. It has the contract, and
// the network of a cluster node, which CNI plugins make.
package podnet

import (
	"context"
	"net/netip"

	"github.com/keelet/keelet/backend"
)

// Interface is the name of a pod's network interface.
const Interface = "eth0"

// Network gives pods their addresses. It is safe for concurrent use, but not with one ID.
type Network interface {
	// Ready says why a pod with a network of its own cannot start. It is cheap.
	Ready() error
	// Attach connects a pod, brings up its loopback, and returns its addresses, the primary one
	// first. Whatever its result, Detach must follow.
	Attach(context.Context, Pod) ([]netip.Addr, error)
	// Detach undoes Attach. It is safe to repeat, after an Attach that failed or was cut off,
	// and after a reboot.
	Detach(context.Context, Pod) error
}

// Pod is what a [Network] needs to know of a sandbox. It can be kept as JSON.
type Pod struct {
	// ID is the sandbox's, and has only letters, digits, dots, dashes and underscores.
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
	// NetNS is the path of a pinned network namespace. For Detach it may be empty, or gone.
	NetNS string        `json:"netns,omitzero"`
	Ports []PortMapping `json:"ports,omitzero"`
	// Annotations are the pod's, among which are its limits on bandwidth.
	Annotations map[string]string `json:"annotations,omitzero"`
	// DNS and Cgroup, which is the pod's, are only for CNI plugins that ask for them.
	DNS    backend.DNS `json:"dns,omitzero"`
	Cgroup string      `json:"cgroup,omitzero"`
}
