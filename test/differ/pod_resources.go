package differ

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// resourceTraits vary requests and limits. A pod asks for a small part of the node or
// for more than all of it, so that admission does not depend on the order of the pods.
func resourceTraits() []trait[*podDraft] {
	return []trait[*podDraft]{
		{"cpu", 25, func(p *podDraft, d dice) {
			for _, c := range some(d, p.containers()...) {
				setResource(&c.Resources, v1.ResourceCPU, pick(d, "0", "1m", "10m", "0.0155"), pick(d, "", "500m", "1", "1500m", "64"))
			}
		}},
		{"memory", 25, func(p *podDraft, d dice) {
			for _, c := range some(d, p.containers()...) {
				setResource(&c.Resources, v1.ResourceMemory, pick(d, "0", "1", "30M", "48Mi", "33554432500m"), pick(d, "", "64Mi", "100000001", "1Ti", "2E"))
			}
		}},
		{"guaranteed", 6, func(p *podDraft, _ dice) {
			share := fmt.Sprint(120/len(p.containers()), "m")
			for _, c := range p.containers() {
				setResource(&c.Resources, v1.ResourceCPU, share, share)
				setResource(&c.Resources, v1.ResourceMemory, "64Mi", "64Mi")
			}
		}},
		{"storage", 8, func(p *podDraft, d dice) {
			setResource(&p.anyContainer(d).Resources, v1.ResourceEphemeralStorage, pick(d, "0", "1Mi"), pick(d, "", "50Mi", "2E"))
		}},
		{"pod resources", 8, func(p *podDraft, d dice) {
			p.pod.Spec.Resources = &v1.ResourceRequirements{}
			for _, name := range some(d, v1.ResourceCPU, v1.ResourceMemory) {
				if name == v1.ResourceCPU {
					setResource(p.pod.Spec.Resources, name, "120m", pick(d, "", "120m", "64"))
				} else {
					setResource(p.pod.Spec.Resources, name, pick(d, "", "256Mi"), pick(d, "256Mi", "1Ti"))
				}
			}
		}},
		{"extended resource", 5, func(p *podDraft, d dice) {
			amount := pick(d, "1", "1", "0")
			setResource(&p.anyContainer(d).Resources, "example.com/licence", amount, amount)
		}},
		{"too much", 3, func(p *podDraft, d dice) {
			c := p.anyContainer(d)
			setResource(&c.Resources, pick(d, v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage), "1P", "1P")
		}},
	}
}

// setResource sets a request and a limit. An empty text leaves one out.
func setResource(r *v1.ResourceRequirements, name v1.ResourceName, request, limit string) {
	set := func(list *v1.ResourceList, text string) {
		if *list == nil {
			*list = v1.ResourceList{}
		}
		delete(*list, name)
		if text != "" {
			(*list)[name] = resource.MustParse(text)
		}
	}
	set(&r.Requests, request)
	set(&r.Limits, limit)
}
