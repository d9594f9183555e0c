package lifecycle

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// resizeStatus is what the status says of a change of resources.
type resizeStatus struct {
	// pending is why the node has not granted the new resources, if it has not.
	pending Problem
	// generation is that of the spec which asked for the resize in progress.
	generation int64
}

func sameList(a, b v1.ResourceList) bool {
	return maps.EqualFunc(a, b, func(x, y resource.Quantity) bool { return x.Cmp(y) == 0 })
}

func sameResources(a, b *v1.ResourceRequirements) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	return sameList(a.Requests, b.Requests) && sameList(a.Limits, b.Limits)
}

// SameResources reports whether two specs of a pod ask for the same resources.
func SameResources(a, b *v1.Pod) bool {
	same := func(x, y v1.Container) bool { return sameResources(&x.Resources, &y.Resources) }
	return sameResources(a.Spec.Resources, b.Spec.Resources) &&
		slices.EqualFunc(a.Spec.InitContainers, b.Spec.InitContainers, same) &&
		slices.EqualFunc(a.Spec.Containers, b.Spec.Containers, same)
}

func (p *Pod) noteResize(old *v1.Pod, pending Problem) {
	if pending.Reason != "" && pending != p.resize.pending {
		p.warn(nil, "Resize"+pending.Reason, "%s", pending.Message)
	}
	p.resize.pending = pending
	switch {
	case len(old.Spec.Containers) == 0:
		p.Resources = p.spec.Spec.Resources
	case !SameResources(old, p.spec):
		p.Resizing, p.resize.generation = true, p.spec.Generation
		p.emitNormal(nil, "ResizeStarted", "Pod resize started")
		p.requestSave()
		p.retryNow()
	}
}

// noteNewResources marks the runs that could have been made from the old spec or the new one:
// an adopted run whose resources are not known, and any run that is found later.
func (p *Pod) noteNewResources(c *container) {
	r := c.newest()
	if r != nil && r.Resources == nil {
		r.ResourcesUncertain = true
	}
	if r == nil || !r.present() || p.state == StateInspecting {
		c.ResourcesChanged = true
	}
}

// needsResize reports whether a run may have other resources than its spec. An adopted run
// whose resources are not known is taken to have the right ones.
func (p *Pod) needsResize(c *container, r *run) bool {
	if !r.present() || c.role == roleNotInSpec || r.Resources == nil {
		return false
	}
	if r.ResourcesUncertain || !sameResources(r.Resources, &c.spec.Resources) {
		return true
	}
	return p.resourceDiffers(c, r, v1.ResourceCPU) || p.resourceDiffers(c, r, v1.ResourceMemory)
}

// resourceDiffers reports whether a run has another request or limit of one resource than its
// spec. A container with no limit of its own has the pod's.
func (p *Pod) resourceDiffers(c *container, r *run, name v1.ResourceName) bool {
	has, wants := r.Resources, &c.spec.Resources
	if !has.Requests[name].Equal(wants.Requests[name]) || !has.Limits[name].Equal(wants.Limits[name]) {
		return true
	}
	_, own := wants.Limits[name]
	return !own && !limitOf(cmp.Or(r.PodResources, p.Resources), name).Equal(limitOf(p.spec.Spec.Resources, name))
}

func limitOf(resources *v1.ResourceRequirements, name v1.ResourceName) resource.Quantity {
	if resources == nil {
		return resource.Quantity{}
	}
	return resources.Limits[name]
}

func (p *Pod) resizeNeedsRestart(c *container, r *run) bool {
	return p.needsResize(c, r) && slices.ContainsFunc(c.spec.ResizePolicy, func(policy v1.ContainerResizePolicy) bool {
		return policy.RestartPolicy == v1.RestartContainer && p.resourceDiffers(c, r, policy.ResourceName)
	})
}

// applyResources resizes the pod and the containers that allow it. Those that must
// restart for it stop first, since the pod cannot shrink below them, and start after.
func (p *Pod) applyResources() {
	var inPlace []RunID
	for c, r := range p.runs {
		if r.present() && c.role != roleNotInSpec {
			r.Resources, r.PodResources = cmp.Or(r.Resources, &c.spec.Resources), cmp.Or(r.PodResources, p.Resources)
		}
		if r.present() && r.Stop.Cause == CauseResize {
			p.keepCall(Resize{}.key())
			return
		}
		if p.needsResize(c, r) && !r.stopRequested() {
			inPlace = append(inPlace, c.id(r))
		}
	}
	needed := p.Resizing || len(inPlace) > 0
	if !needed || p.sandboxes.current() == nil {
		return
	}
	if issued := p.ensureCall(Resize{Pod: p.spec, Containers: inPlace, Grant: p.Grant}); !issued {
		return
	}
	// A resize that fails may have taken effect all the same, and the spec may be changed back.
	for _, id := range inPlace {
		_, r := p.findRun(id)
		r.ResourcesUncertain = true
	}
}

// resizeBlocksCreate reports whether new containers wait for the pod to grow. They do not
// wait for a resize that fails, nor for another container that is slow to stop.
func (p *Pod) resizeBlocksCreate() bool {
	return p.calls.busy(verbResize) && p.calls.failure(Resize{}.key()) == nil
}

func (p *Pod) handleResize(a Resize, err error) error {
	if err != nil {
		p.warn(nil, "ResizeError", "Pod resize failed: %v", err)
		p.requestInspection()
		return err
	}
	specs := slices.Concat(a.Pod.Spec.InitContainers, a.Pod.Spec.Containers)
	for _, id := range a.Containers {
		_, r := p.findRun(id)
		if r == nil {
			continue
		}
		r.PodResources, r.ResourcesUncertain = a.Pod.Spec.Resources, false
		if i := slices.IndexFunc(specs, func(c v1.Container) bool { return c.Name == id.Name }); i >= 0 {
			r.Resources = new(specs[i].Resources)
		}
	}
	p.Resources, p.Resizing = a.Pod.Spec.Resources, !SameResources(a.Pod, p.spec)
	if !p.Resizing {
		p.emitNormal(nil, "ResizeCompleted", "Pod resize completed")
	}
	p.requestSave()
	return nil
}

// setPodResources gives the resources of the pod as a whole: those granted, and those
// in force.
func (p *Pod) setPodResources(s *v1.PodStatus) {
	if !p.Admitted {
		return
	}
	s.AllocatedResources = resourcehelper.PodRequests(p.spec, resourcehelper.PodResourcesOptions{})
	if p.Resources != nil {
		s.Resources = p.Resources
		return
	}
	limits := resourcehelper.PodLimits(p.spec, resourcehelper.PodResourcesOptions{})
	maps.DeleteFunc(limits, func(name v1.ResourceName, _ resource.Quantity) bool {
		return slices.ContainsFunc(p.containers, func(c *container) bool {
			_, limited := c.spec.Resources.Limits[name]
			return !limited && c.startsInOrder()
		})
	})
	s.Resources = &v1.ResourceRequirements{Requests: s.AllocatedResources, Limits: limits}
}
