package standalone

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/workloads"
)

const (
	// ClusterDomain ends the full name of every Service.
	ClusterDomain = "cluster.local"
	// addressWait is how long after a pod's arrival new containers wait for its
	// address. Many programs look a name up once, as they start.
	addressWait = 3 * time.Second
)

// names makes the names of Services resolve, through each pod's /etc/hosts.
type names struct {
	// machineIP is how a pod with a network of its own reaches one without.
	machineIP func() string

	mu        sync.Mutex
	endpoints []endpoint
	// selected holds the pods of the endpoints.
	selected map[types.UID]bool
	// addresses has a pod's IPs once they are known, or will never be.
	addresses map[types.UID][]string
	// pending has, by namespace, the selected pods whose addresses are to come.
	pending map[string]*pendingAddresses
	// readers are the pods that have been given entries, or may have been.
	readers map[types.UID]bool
}

// endpoint is a pod that a Service selects.
type endpoint struct {
	service *v1.Service
	pod     *v1.Pod
}

type pendingAddresses struct {
	pods map[types.UID]bool
	// newest is the arrival of the last of them.
	newest time.Time
	// settled is closed when there are none left, or the pods have changed.
	settled chan struct{}
}

func newNames(machineIP func() string) *names {
	return &names{machineIP: machineIP, addresses: map[types.UID][]string{}, readers: map[types.UID]bool{}}
}

// update reports whether a name may now resolve otherwise.
func (n *names) update(services []*v1.Service, pods []*v1.Pod) (changed bool) {
	var endpoints []endpoint
	index := workloads.NewPodIndex(pods)
	for _, service := range services {
		for _, pod := range index.SelectedBy(service) {
			endpoints = append(endpoints, endpoint{service, pod})
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// The pods of an earlier run may have entries of any Service.
	changed = n.selected == nil || !slices.Equal(endpoints, n.endpoints)
	for _, p := range n.pending {
		close(p.settled)
	}
	n.endpoints, n.selected, n.pending = endpoints, map[types.UID]bool{}, map[string]*pendingAddresses{}
	for _, e := range endpoints {
		n.selected[e.pod.UID] = true
		if _, known := n.addresses[e.pod.UID]; !known && !workloads.SharesHostNetwork(e.pod) {
			n.expectLocked(e.pod)
		}
	}
	return changed
}

func (n *names) expectLocked(pod *v1.Pod) {
	p := n.pending[pod.Namespace]
	if p == nil {
		p = &pendingAddresses{pods: map[types.UID]bool{}, settled: make(chan struct{})}
		n.pending[pod.Namespace] = p
	}
	p.pods[pod.UID] = true
	if pod.CreationTimestamp.After(p.newest) {
		p.newest = pod.CreationTimestamp.Time
	}
}

// observe reports whether a status changes what a name resolves to.
func (n *names) observe(pod *v1.Pod, status *v1.PodStatus) (changed bool) {
	if len(status.PodIPs) == 0 && !finished(status) {
		return false
	}
	var ips []string
	for _, ip := range status.PodIPs {
		if !finished(status) {
			ips = append(ips, ip.IP)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	changed = n.selected[pod.UID] && !workloads.SharesHostNetwork(pod) && !slices.Equal(ips, n.addresses[pod.UID])
	n.addresses[pod.UID] = ips
	if p := n.pending[pod.Namespace]; p != nil {
		delete(p.pods, pod.UID)
		if len(p.pods) == 0 {
			close(p.settled)
			delete(n.pending, pod.Namespace)
		}
	}
	return changed
}

func (n *names) forget(uid types.UID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.addresses, uid)
	delete(n.readers, uid)
}

func (n *names) addReader(uid types.UID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.readers[uid] = true
}

// copyReaders returns the pods whose /etc/hosts a change affects.
func (n *names) copyReaders() map[types.UID]bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.readers)
}

// await returns once the namespace's Services resolve, or are overdue.
func (n *names) await(ctx context.Context, namespace string) {
	for {
		n.mu.Lock()
		p := n.pending[namespace]
		n.mu.Unlock()
		if p == nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(addressWait, addressWait-time.Since(p.newest))):
			return
		case <-p.settled:
		}
	}
}

// hostsFor returns the entries for one pod's /etc/hosts.
func (n *names) hostsFor(client *v1.Pod) []v1.HostAlias {
	if workloads.OnHost(client) {
		return nil // It has no file of its own.
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.readers[client.UID] = true
	var aliases []v1.HostAlias
	for _, e := range n.endpoints {
		service, pod := e.service, e.pod
		hostnames := spellings(service.Name, service.Namespace, client)
		if pod.Spec.Hostname != "" && pod.Spec.Subdomain == service.Name {
			hostnames = append(hostnames, spellings(pod.Spec.Hostname+"."+service.Name, service.Namespace, client)...)
		}
		for _, ip := range n.addressesLocked(pod, client) {
			aliases = append(aliases, v1.HostAlias{IP: ip, Hostnames: hostnames})
		}
	}
	return aliases
}

func (n *names) addressesLocked(pod, client *v1.Pod) []string {
	switch {
	case !workloads.SharesHostNetwork(pod):
		return n.addresses[pod.UID]
	case workloads.SharesHostNetwork(client):
		return []string{hostIP}
	}
	return []string{n.machineIP()}
}

// spellings returns the forms of a name that a cluster's search path resolves.
func spellings(name, namespace string, client *v1.Pod) []string {
	qualified := name + "." + namespace
	all := []string{qualified + ".svc." + ClusterDomain, qualified + ".svc", qualified}
	if client.Namespace == namespace {
		all = append(all, name)
	}
	return all
}
