package standalone

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/standalone/plan"
)

const (
	clusterDomain = "cluster.local"
	// addressWait is how long after a pod's arrival new containers wait for its
	// address. Many programs look a name up once, as they start.
	addressWait = 3 * time.Second
)

// names makes the names of Services resolve, through each pod's /etc/hosts.
type names struct {
	// machineIP is how a pod with a network of its own reaches one without.
	machineIP func() string

	mu       sync.Mutex
	services []*v1.Service
	pods     []*v1.Pod
	// addresses has a pod's IPs once they are known, or will never be.
	addresses map[types.UID][]string
	// learnt is closed and replaced when addresses changes.
	learnt chan struct{}
}

func newNames(machineIP func() string) *names {
	return &names{machineIP: machineIP, addresses: map[types.UID][]string{}, learnt: make(chan struct{})}
}

func (n *names) update(services []*v1.Service, pods []*v1.Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.services, n.pods = services, pods
}

// observe reports whether there is any name that the status may bear on.
func (n *names) observe(uid types.UID, status *v1.PodStatus) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(status.PodIPs) > 0 || finished(status) {
		n.addresses[uid] = nil
		for _, ip := range status.PodIPs {
			if !finished(status) {
				n.addresses[uid] = append(n.addresses[uid], ip.IP)
			}
		}
		close(n.learnt)
		n.learnt = make(chan struct{})
	}
	return len(n.services) > 0
}

func (n *names) forget(uid types.UID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.addresses, uid)
}

func sharesHostNetwork(pod *v1.Pod) bool { return pod.Spec.HostNetwork || plan.OnHost(pod) }

// await returns once the namespace's Services resolve, or are overdue.
func (n *names) await(ctx context.Context, namespace string) {
	for {
		wait, learnt := n.awaited(namespace)
		if wait <= 0 {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			return
		case <-learnt:
		}
	}
}

func (n *names) awaited(namespace string) (wait time.Duration, learnt <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, pod := range n.pods {
		_, known := n.addresses[pod.UID]
		selected := slices.ContainsFunc(n.services, func(s *v1.Service) bool { return plan.Selects(s, pod) })
		if selected && !known && !sharesHostNetwork(pod) && pod.Namespace == namespace {
			wait = max(wait, min(addressWait, addressWait-time.Since(pod.CreationTimestamp.Time)))
		}
	}
	return wait, n.learnt
}

// hostsFor returns the entries for one pod's /etc/hosts.
func (n *names) hostsFor(client *v1.Pod) []v1.HostAlias {
	n.mu.Lock()
	defer n.mu.Unlock()
	var aliases []v1.HostAlias
	for _, service := range n.services {
		for _, pod := range n.pods {
			if !plan.Selects(service, pod) {
				continue
			}
			hostnames := spellings(service.Name, service.Namespace, client)
			if pod.Spec.Hostname != "" && pod.Spec.Subdomain == service.Name {
				hostnames = append(hostnames, spellings(pod.Spec.Hostname+"."+service.Name, service.Namespace, client)...)
			}
			for _, ip := range n.addressesLocked(pod, client) {
				aliases = append(aliases, v1.HostAlias{IP: ip, Hostnames: hostnames})
			}
		}
	}
	return aliases
}

func (n *names) addressesLocked(pod, client *v1.Pod) []string {
	switch {
	case !sharesHostNetwork(pod):
		return n.addresses[pod.UID]
	case sharesHostNetwork(client):
		return []string{hostIP}
	}
	return []string{n.machineIP()}
}

// spellings returns the forms of a name that a cluster's search path resolves.
func spellings(name, namespace string, client *v1.Pod) []string {
	qualified := name + "." + namespace
	all := []string{qualified + ".svc." + clusterDomain, qualified + ".svc", qualified}
	if client.Namespace == namespace {
		all = append(all, name)
	}
	return all
}
