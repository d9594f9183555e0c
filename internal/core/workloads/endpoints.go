package workloads

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Service is a Service as a data plane needs it. It is never modified.
type Service struct {
	Namespace, Name string
	Type            v1.ServiceType
	// ClusterIP is in [ServiceCIDR]. It is empty if the Service is headless or an ExternalName.
	ClusterIP    string
	Headless     bool
	ExternalName string
	Ports        []ServicePort
	// Affinity is how long a client stays with its endpoint, or 0 without session affinity.
	Affinity time.Duration
	// Endpoints are the selected pods that have an address and have not finished, by name.
	Endpoints []Endpoint
}

// ServicePort is one port of a [Service].
type ServicePort struct {
	Name     string
	Protocol v1.Protocol
	// NodePort is 0 unless the Service is a NodePort or a LoadBalancer.
	Port, NodePort int32
}

// Endpoint is a pod behind a [Service].
type Endpoint struct {
	Pod string
	UID types.UID
	// IP is the pod's. With HostNetwork it is the machine's loopback address.
	IP          string
	HostNetwork bool
	// Hostname is set if the pod has one, and its subdomain is the Service.
	Hostname string
	// Ports has the target of each of the Service's ports, or 0 if the pod lacks the named port.
	Ports []int32
	// Serving is the pod's readiness. Ready is Serving and not Terminating, or else
	// the Service's publishNotReadyAddresses. DNS answers with the Ready endpoints.
	Ready, Serving, Terminating bool
}

// Targets returns the endpoints that get new connections to s.Ports[port]: the ready
// ones, or if there is none, those that are terminating and still serve.
func (s Service) Targets(port int) []Endpoint {
	var ready, terminating []Endpoint
	for _, e := range s.Endpoints {
		if e.Ports[port] == 0 {
			continue
		}
		if e.Ready {
			ready = append(ready, e)
		} else if e.Serving && e.Terminating {
			terminating = append(terminating, e)
		}
	}
	if len(ready) > 0 {
		return ready
	}
	return terminating
}

// Equal reports whether a data plane would do the same for both.
func (s Service) Equal(o Service) bool {
	return s.Namespace == o.Namespace && s.Name == o.Name && s.Type == o.Type && s.ClusterIP == o.ClusterIP &&
		s.Headless == o.Headless && s.ExternalName == o.ExternalName && s.Affinity == o.Affinity &&
		slices.Equal(s.Ports, o.Ports) && slices.EqualFunc(s.Endpoints, o.Endpoints, Endpoint.equal)
}

func (e Endpoint) equal(o Endpoint) bool {
	return e.UID == o.UID && e.IP == o.IP && e.Hostname == o.Hostname && slices.Equal(e.Ports, o.Ports) &&
		e.Ready == o.Ready && e.Serving == o.Serving && e.Terminating == o.Terminating
}

// selection is a Service with the pods that it selects.
type selection struct {
	service *v1.Service
	pods    []selectedPod
	// described is as of the pods' states that are noted in pods.
	described Service
}

type selectedPod struct {
	pod     *pod
	status  *v1.PodStatus
	deleted bool
}

// describeServices works out again only the Services whose pods have changed.
func (c *Controller) describeServices() []Service {
	if c.selections == nil {
		c.selectPods()
	}
	var services []Service
	for i := range c.selections {
		s := &c.selections[i]
		if slices.ContainsFunc(s.pods, func(p selectedPod) bool { return p.status != p.pod.status || p.deleted != p.pod.Deleted }) {
			s.updateEndpoints()
		}
		services = append(services, s.described)
	}
	return services
}

func (c *Controller) selectPods() {
	if len(c.services) == 0 {
		return
	}
	index := NewPodIndex(c.out.Pods)
	for _, service := range c.services {
		s := selection{service: service, described: describeService(service, c.record.Addresses[serviceName(service)])}
		for _, pod := range index.SelectedBy(service) {
			s.pods = append(s.pods, selectedPod{pod: c.byUID[pod.UID]})
		}
		c.selections = append(c.selections, s)
	}
}

func (s *selection) updateEndpoints() {
	var endpoints []Endpoint
	for i, selected := range s.pods {
		p := selected.pod
		s.pods[i] = selectedPod{p, p.status, p.Deleted}
		if e, ok := endpointOf(s.service, p.sent, p.status, p.Deleted); ok {
			endpoints, p.isEndpoint = append(endpoints, e), true
		}
	}
	slices.SortFunc(endpoints, compareEndpoints)
	s.described.Endpoints = endpoints
}

// describeService returns a Service without its endpoints.
func describeService(service *v1.Service, assigned address) Service {
	s := Service{
		Namespace: service.Namespace, Name: service.Name, Type: service.Spec.Type,
		ClusterIP: assigned.ClusterIP, Headless: service.Spec.ClusterIP == v1.ClusterIPNone,
	}
	if s.Type == v1.ServiceTypeExternalName {
		s.ExternalName, s.Headless = service.Spec.ExternalName, false
	}
	for _, port := range service.Spec.Ports {
		nodePort := assigned.NodePorts[port.Port]
		if nodePort != 0 {
			nodePort = cmp.Or(port.NodePort, nodePort)
		}
		s.Ports = append(s.Ports, ServicePort{port.Name, port.Protocol, port.Port, nodePort})
	}
	if service.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		config := ptr.Deref(ptr.Deref(service.Spec.SessionAffinityConfig, v1.SessionAffinityConfig{}).ClientIP, v1.ClientIPConfig{})
		s.Affinity = time.Duration(ptr.Deref(config.TimeoutSeconds, v1.DefaultClientIPServiceAffinitySeconds)) * time.Second
	}
	return s
}

// endpointOf returns false for a pod that has no address, or has given it up.
func endpointOf(service *v1.Service, pod *v1.Pod, status *v1.PodStatus, terminating bool) (Endpoint, bool) {
	if status == nil || status.PodIP == "" || podspec.Terminal(status.Phase) {
		return Endpoint{}, false
	}
	e := Endpoint{
		Pod: pod.Name, UID: pod.UID, IP: status.PodIP, HostNetwork: SharesHostNetwork(pod),
		Serving: readyCondition(status).Status == v1.ConditionTrue, Terminating: terminating,
	}
	e.Ready = service.Spec.PublishNotReadyAddresses || e.Serving && !terminating
	if pod.Spec.Subdomain == service.Name {
		e.Hostname = pod.Spec.Hostname
	}
	for _, port := range service.Spec.Ports {
		e.Ports = append(e.Ports, targetPort(port, pod))
	}
	return e, true
}

func compareEndpoints(a, b Endpoint) int {
	return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.UID, b.UID))
}

// readyCondition returns the zero condition if the status has none, or is nil.
func readyCondition(status *v1.PodStatus) v1.PodCondition {
	if status != nil {
		for _, condition := range status.Conditions {
			if condition.Type == v1.PodReady {
				return condition
			}
		}
	}
	return v1.PodCondition{}
}

// DescribeServices returns the Services as a new run with a [Config.Salt] would have them, before any pod starts.
func (s *Set) DescribeServices(salt string) (described []Service) {
	addresses := assignAddresses(s.Services, nil, salt)
	for _, service := range s.Services {
		described = append(described, describeService(service, addresses[serviceName(service)]))
	}
	return described
}
