package differ

import (
	"encoding/json"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// laterTraits decide where a pod comes from, and what is done to it once it has settled.
func laterTraits() []trait[*podDraft] {
	return []trait[*podDraft]{
		{"resize", 30, resize},
		{"debug", 5, func(p *podDraft, d dice) {
			c := container("debug", idle)
			c.Env = []v1.EnvVar{{Name: "A", Value: "$(KUBERNETES_PORT)"}}
			target := p.anyIdle(d)
			debug := v1.EphemeralContainer{EphemeralContainerCommon: v1.EphemeralContainerCommon(c), TargetContainerName: pick(d, "", target.Name)}
			if !isIdle(target) {
				// How the start fails depends on the moment at which its target exits.
				debug.TargetContainerName = ""
			}
			text, _ := json.Marshal(debug) // An API type always marshals.
			p.change = &change{"ephemeralcontainers", fmt.Sprintf(`{"spec":{"ephemeralContainers":[%s]}}`, text)}
		}},
		{"new image", 3, func(p *podDraft, d dice) {
			if isIdle(&p.pod.Spec.Containers[0]) {
				p.change = &change{Patch: fmt.Sprintf(`{"spec":{"containers":[{"name":"app","image":%q}]}}`, pick(d, p.images.present...))}
			}
			// These images cannot be pulled, and the kubelet tries only once for a container that need not restart.
			if c := p.pod.Spec.Containers[0]; c.ImagePullPolicy == v1.PullAlways && (p.pod.Spec.RestartPolicy != "" || c.RestartPolicy != nil) {
				p.change = nil
			}
		}},
		{"delete", 25, func(p *podDraft, d dice) {
			p.deletion = &metav1.DeleteOptions{GracePeriodSeconds: optional[int64](d, 10, 600)}
		}},
		{"static", 12, func(p *podDraft, _ dice) {
			spec := &p.pod.Spec
			refers := p.configMap != nil || len(p.secrets) > 0 || len(p.claims) > 0 || spec.RuntimeClassName != nil ||
				slices.ContainsFunc(spec.Volumes, func(v v1.Volume) bool { return v.Secret != nil || v.CSI != nil })
			// The kubelet gives a static pod no default request, so its class may not be its mirror's, whose status it then cannot write.
			lacksRequest := spec.Resources != nil && !spec.Resources.Limits.Memory().IsZero() && spec.Resources.Requests.Memory().IsZero()
			// The node's name follows the pod's, and would be cut short in a long one.
			if !refers && !lacksRequest && len(p.pod.Name) < 40 {
				p.static, p.change, spec.NodeName = true, nil, ""
			}
		}},
	}
}

// resize changes an amount that the first container already has, so that the pod keeps its class.
func resize(p *podDraft, d dice) {
	c := &p.pod.Spec.Containers[0]
	name := pick(d, v1.ResourceCPU, v1.ResourceMemory)
	request, limit := c.Resources.Requests[name], c.Resources.Limits[name]
	// The kubelet never completes the resize of a pod that asks for a fraction of a byte.
	fractional := slices.ContainsFunc(p.containers(), func(c *v1.Container) bool { return c.Resources.Requests.Memory().MilliValue()%1000 != 0 })
	// Its resize takes away the CPU weight that a container has from its pod's limit.
	inheritsWeight := p.pod.Spec.Resources != nil && !p.pod.Spec.Resources.Limits.Cpu().IsZero() && c.Resources.Requests.Cpu().IsZero()
	if !isIdle(c) || request.IsZero() || request.Equal(limit) || fractional || inheritsWeight {
		return
	}
	c.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: name, RestartPolicy: v1.NotRequired}}
	// The lab's pause process reaps no orphan, and on cgroup v1 a zombie keeps its container's quota in force.
	if p.pod.Spec.RestartPolicy != v1.RestartPolicyNever && d.chance(30) && !ptr.Deref(p.pod.Spec.ShareProcessNamespace, false) {
		c.ResizePolicy[0].RestartPolicy = v1.RestartContainer
	}
	field, amount := "requests", map[v1.ResourceName]string{v1.ResourceCPU: "20m", v1.ResourceMemory: "60Mi"}[name]
	if !limit.IsZero() && d.chance(50) {
		field, amount = "limits", map[v1.ResourceName]string{v1.ResourceCPU: "700m", v1.ResourceMemory: "90Mi"}[name]
	}
	p.change = &change{"resize", fmt.Sprintf(`{"spec":{"containers":[{"name":"app","resources":{%q:{%q:%q}}}]}}`, field, name, amount)}
}
