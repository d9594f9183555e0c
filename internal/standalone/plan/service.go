package plan

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/internal/manifest"
)

// Selects reports whether a Service stands for a pod.
func Selects(service *v1.Service, pod *v1.Pod) bool {
	return service.Namespace == pod.Namespace && len(service.Spec.Selector) > 0 &&
		labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
}

// addService notes where a plain name falls short of a Service.
func (p *Plan) addService(object *manifest.Object, service *v1.Service) {
	if service.Spec.Type == v1.ServiceTypeExternalName {
		p.notef(object, "spec.type", "skipped: an ExternalName needs a cluster's DNS")
		return
	}
	p.Services = append(p.Services, service)
	selected := slices.DeleteFunc(slices.Clone(p.Pods), func(pod Pod) bool { return !Selects(service, pod.Pod) })
	if len(selected) == 0 {
		p.notef(object, "spec.selector", "selects no pod, so its name does not resolve")
		return
	}
	pod := selected[0]
	if len(selected) > 1 {
		p.notef(object, "spec.selector", "selects %d pods; its name resolves to all their addresses", len(selected))
	}
	if slices.ContainsFunc(p.Pods, func(pod Pod) bool { return OnHost(pod.Pod) }) {
		p.notef(object, "", "host processes cannot resolve its name; they can use the pod's address")
	}
	for i, port := range service.Spec.Ports {
		field := fmt.Sprintf("spec.ports[%d]", i)
		switch target := targetPort(port.TargetPort, pod.Pod); {
		case target == 0:
			p.notef(object, field+".targetPort", "pod %s has no port named %q", pod.Name, port.TargetPort.StrVal)
		case target != port.Port:
			p.notef(object, field, "ports are not mapped: connect to %s:%d, not %[1]s:%[3]d", service.Name, target, port.Port)
		}
	}
	if service.Spec.Type != v1.ServiceTypeClusterIP {
		p.notef(object, "spec.type", "a %s opens no port on this machine: use the pod's address, or a hostPort", service.Spec.Type)
	}
}

// targetPort returns 0 for a name that the pod lacks.
func targetPort(target intstr.IntOrString, pod *v1.Pod) int32 {
	if target.Type == intstr.Int {
		return target.IntVal
	}
	for _, c := range manifest.Containers(&pod.Spec) {
		for _, port := range c.Ports {
			if port.Name == target.StrVal {
				return port.ContainerPort
			}
		}
	}
	return 0
}
