package workloads

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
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

func (s *Set) addServices(objects []*manifest.Object) {
	pods := make([]*v1.Pod, len(s.Pods))
	for i, pod := range s.Pods {
		pods[i] = pod.Pod
	}
	index, anyOnHost := NewPodIndex(pods), slices.ContainsFunc(pods, OnHost)
	for _, object := range objects {
		if service, ok := object.Value.(*v1.Service); ok {
			s.addService(object, service, index.SelectedBy(service), anyOnHost)
		}
	}
}

// addService notes each way in which a plain host name does less than the Service would.
func (s *Set) addService(object *manifest.Object, service *v1.Service, selected []*v1.Pod, anyOnHost bool) {
	s.Services = append(s.Services, service)
	if service.Spec.Type == v1.ServiceTypeExternalName {
		s.notef(object, "spec.type", "skipped: an ExternalName needs a cluster's DNS")
		return
	}
	if ip := service.Spec.ClusterIP; ip != "" && needsClusterIP(service) && !isAssignable(ip) {
		s.notef(object, "spec.clusterIP", "gets another address, since %s is not free in %s", ip, ServiceCIDR)
	}
	if len(selected) == 0 {
		s.notef(object, "spec.selector", "selects no pod, so its name does not resolve")
		return
	}
	pod := selected[0]
	if len(selected) > 1 {
		s.notef(object, "spec.selector", "selects %d workloads; its name resolves to all their pods", len(selected))
	}
	if anyOnHost {
		s.notef(object, "", "host processes cannot resolve its name; they can use the pod's address")
	}
	for i, port := range service.Spec.Ports {
		field := fmt.Sprintf("spec.ports[%d]", i)
		switch target := targetPort(port, pod); {
		case target == 0:
			s.notef(object, field+".targetPort", "pod %s has no port named %q", pod.Name, port.TargetPort.StrVal)
		case target != port.Port:
			s.notef(object, field, "ports are not mapped: connect to %s:%d, not %[1]s:%[3]d", service.Name, target, port.Port)
		}
	}
	if service.Spec.Type != v1.ServiceTypeClusterIP {
		s.notef(object, "spec.type", "a %s opens no port on this machine: use the pod's address, or a hostPort", service.Spec.Type)
	}
}

// targetPort returns 0 for a name that the pod lacks.
func targetPort(of v1.ServicePort, pod *v1.Pod) int32 {
	target := of.TargetPort
	if target.Type == intstr.Int {
		return target.IntVal
	}
	for _, c := range manifest.Containers(&pod.Spec) {
		for _, port := range c.Ports {
			if port.Name == target.StrVal && port.Protocol == of.Protocol {
				return port.ContainerPort
			}
		}
	}
	return 0
}
