package workloads

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/internal/manifest"
)

// PodIndex finds the pods of a Service without looking at every pod.
type PodIndex map[podLabel][]*v1.Pod

type podLabel struct{ namespace, key, value string }

// NewPodIndex indexes pods by their labels.
func NewPodIndex(pods []*v1.Pod) PodIndex {
	index := PodIndex{}
	for _, pod := range pods {
		for key, value := range pod.Labels {
			label := podLabel{pod.Namespace, key, value}
			index[label] = append(index[label], pod)
		}
	}
	return index
}

// SelectedBy returns the pods that a Service stands for, in the order in which they were given.
func (index PodIndex) SelectedBy(service *v1.Service) []*v1.Pod {
	if service.Spec.Type == v1.ServiceTypeExternalName {
		return nil
	}
	var fewest []*v1.Pod
	for key, value := range service.Spec.Selector {
		pods := index[podLabel{service.Namespace, key, value}]
		if len(pods) == 0 {
			return nil
		}
		if fewest == nil || len(pods) < len(fewest) {
			fewest = pods
		}
	}
	selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
	return slices.DeleteFunc(slices.Clone(fewest), func(pod *v1.Pod) bool { return !selector.Matches(labels.Set(pod.Labels)) })
}

func (s *Set) addServices(objects []*manifest.Object, machine Machine) {
	pods := make([]*v1.Pod, len(s.Pods))
	for i, pod := range s.Pods {
		pods[i] = pod.Pod
	}
	index, anyOnHost := NewPodIndex(pods), slices.ContainsFunc(pods, OnHost)
	// Host processes alone get no data plane.
	hasDataPlane := machine.HasDataPlane && slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return !OnHost(pod) })
	var apart []*v1.Service // These are out of reach of the host's network.
	for _, object := range objects {
		service, ok := object.Value.(*v1.Service)
		if !ok {
			continue
		}
		s.Services = append(s.Services, service)
		selected := index.SelectedBy(service)
		if hasDataPlane && slices.ContainsFunc(selected, func(pod *v1.Pod) bool { return !SharesHostNetwork(pod) }) {
			apart = append(apart, service)
		} else if anyOnHost && len(selected) > 0 {
			s.notef(object, "", "host processes cannot resolve its name; they can use a port that is open on this machine")
		}
		s.noteService(object, service, selected)
		if hasDataPlane {
			s.noteDataPlane(object, service, selected)
		} else {
			s.noteHostsFile(object, service, selected)
		}
	}
	for _, pod := range s.Pods {
		if len(apart) > 0 && SharesHostNetwork(pod.Pod) {
			s.warnOfHostNetwork(pod, apart)
		}
	}
}

// warnOfHostNetwork names the Services that a pod would reach in a cluster, and cannot here.
func (s *Set) warnOfHostNetwork(pod Pod, services []*v1.Service) {
	field, first := "hostNetwork", services[0]
	if OnHost(pod.Pod) {
		field = "runtimeClassName"
	}
	name := strings.TrimPrefix(serviceName(first), metav1.NamespaceDefault+"/")
	which, flag := "the Service "+name, "--publish"
	if len(services) > 1 {
		which += fmt.Sprintf(", or %d more,", len(services)-1)
	}
	if len(first.Spec.Ports) > 0 {
		port := first.Spec.Ports[0].Port
		hostPort := port
		if port < 1024 { // It would need root.
			hostPort += 8000
		}
		flag += fmt.Sprintf(" %d:%s:%d", hostPort, name, port)
	}
	s.Problems = append(s.Problems, pod.From.Problemf(manifest.Warning, pod.specField(field),
		"on the host's network it cannot reach %s by name or ClusterIP; open a port, as with %s, and connect to 127.0.0.1", which, flag))
}

// noteService notes what holds on every backend.
func (s *Set) noteService(object *manifest.Object, service *v1.Service, selected []*v1.Pod) {
	if ip := service.Spec.ClusterIP; ip != "" && needsClusterIP(service) && !isAssignable(ip) {
		s.notef(object, "spec.clusterIP", "gets another address, since %s is not free in %s", ip, ServiceCIDR)
	}
	if len(selected) == 0 {
		return
	}
	for i, port := range service.Spec.Ports {
		if targetPort(port, selected[0]) == 0 {
			s.notef(object, fmt.Sprintf("spec.ports[%d].targetPort", i), "pod %s has no port named %q", selected[0].Name, port.TargetPort.StrVal)
		}
	}
}

// noteDataPlane notes each way in which the data plane does less than a cluster's.
func (s *Set) noteDataPlane(object *manifest.Object, service *v1.Service, selected []*v1.Pod) {
	if service.Spec.Type == v1.ServiceTypeExternalName {
		return
	}
	if len(selected) == 0 {
		s.notef(object, "spec.selector", "selects no pod, so nothing answers for it")
	}
	if slices.ContainsFunc(selected, SharesHostNetwork) {
		s.notef(object, "spec.selector", "selects a pod on the host's network, which it reaches only if that listens on more than 127.0.0.1")
	}
	if len(service.Spec.ExternalIPs) > 0 {
		s.notef(object, "spec.externalIPs", "has no effect: use --publish")
	}
	for i, port := range service.Spec.Ports {
		if port.Protocol == v1.ProtocolSCTP {
			s.notef(object, fmt.Sprintf("spec.ports[%d].protocol", i), "skipped: only TCP and UDP are passed on")
		}
	}
}

// noteHostsFile notes each way in which a plain host name does less than the Service would.
func (s *Set) noteHostsFile(object *manifest.Object, service *v1.Service, selected []*v1.Pod) {
	const cure = "containers on the backend oci"
	if service.Spec.Type == v1.ServiceTypeExternalName {
		s.notef(object, "spec.type", "skipped: an ExternalName needs %s", cure)
		return
	}
	if len(selected) == 0 {
		s.notef(object, "spec.selector", "selects no pod, so its name does not resolve")
		return
	}
	if len(selected) > 1 {
		s.notef(object, "spec.selector", "selects %d workloads; its name resolves to all their pods", len(selected))
	}
	for i, port := range service.Spec.Ports {
		if target := targetPort(port, selected[0]); target != 0 && target != port.Port && needsClusterIP(service) {
			s.notef(object, fmt.Sprintf("spec.ports[%d]", i), "ports are mapped only for %s: connect to %s:%d, not %[2]s:%[4]d", cure, service.Name, target, port.Port)
		}
	}
	if service.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		s.notef(object, "spec.sessionAffinity", "has an effect only for %s", cure)
	}
	if needsNodePorts(service) {
		s.notef(object, "spec.type", "a %s opens a port only for %s: use the pod's address, or a hostPort", service.Spec.Type, cure)
	}
}

// targetPort returns 0 for a name that the pod lacks.
func targetPort(of v1.ServicePort, pod *v1.Pod) int32 {
	target := of.TargetPort
	if target.Type == intstr.Int {
		return target.IntVal
	}
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if isRunOnce(pod, &c) {
			continue
		}
		for _, port := range c.Ports {
			if port.Name == target.StrVal && port.Protocol == of.Protocol {
				return port.ContainerPort
			}
		}
	}
	return 0
}
