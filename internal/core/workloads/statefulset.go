package workloads

import (
	"cmp"
	"slices"
)

// ordinals is a StatefulSet's pods by their place.
type ordinals struct {
	// wanted has an entry for each replica, which is nil if the pod is missing. It may be terminating.
	wanted []*pod
	// surplus are the other pods, highest first.
	surplus []*pod
}

func (w *workload) ordinals() ordinals {
	o := ordinals{wanted: make([]*pod, w.spec.Replicas)}
	for _, p := range w.Pods {
		switch i := indexOf(p.Pod) - w.spec.strategy.firstOrdinal; {
		case i < 0 || i >= w.spec.Replicas:
			o.surplus = append(o.surplus, p)
		case o.wanted[i] == nil || o.wanted[i].Deleted:
			o.wanted[i] = p
		}
	}
	slices.SortFunc(o.surplus, func(a, b *pod) int { return cmp.Compare(indexOf(b.Pod), indexOf(a.Pod)) })
	return o
}

// updatable returns the replicas from the partition on, highest first.
func (w *workload) updatable(o ordinals) []*pod {
	pods := filter(o.wanted[min(w.spec.strategy.partition, w.spec.Replicas):], func(p *pod) bool { return p != nil && !p.Deleted })
	slices.Reverse(pods)
	return pods
}

func (c *Controller) reconcileStatefulSet(w *workload) {
	if slices.ContainsFunc(w.Pods, (*pod).isAwaited) {
		return
	}
	if w.Stable.Hash == "" {
		w.Stable, c.out.Save = w.Revision, true
	}
	c.deleteFailed(w)
	c.deleteUnreadyOutdated(w)
	c.dropDeleted(w)
	o := w.ordinals()
	if allAvailable := c.createOrdinals(w, o); !allAvailable && w.spec.strategy.ordered {
		return
	}
	for _, p := range o.surplus {
		if !p.Deleted {
			c.deleteReplica(w, p)
		}
		if w.spec.strategy.ordered && !p.hasEnded() {
			return
		}
	}
	c.updateOrdinals(w, o)
}

// deleteUnreadyOutdated lets an edit repair pods that never become ready. Under OrderedReady it
// takes one at a time, and only while the rollout waits for nothing else: a member may be
// unready just because its peer is being replaced.
func (c *Controller) deleteUnreadyOutdated(w *workload) {
	pods, isAvailable := w.updatable(w.ordinals()), c.availableIn(w)
	stuck := filter(pods, func(p *pod) bool { return w.isOutdated(p) && !p.isReady() })
	if w.spec.strategy.ordered {
		starting := slices.ContainsFunc(pods, func(p *pod) bool { return w.isUpdated(p) && !isAvailable(p) })
		if starting || slices.ContainsFunc(w.Pods, (*pod).isTerminating) {
			return
		}
	}
	for _, p := range stuck {
		c.deleteReplica(w, p)
		if w.spec.strategy.ordered && !p.hasEnded() {
			return
		}
	}
}

// createOrdinals makes the missing pods that may start now, and reports whether all are available.
func (c *Controller) createOrdinals(w *workload, o ordinals) bool {
	allAvailable, isAvailable := true, c.availableIn(w)
	for i := range w.spec.Replicas {
		if o.wanted[i] == nil {
			of := w.Revision
			if i < w.spec.strategy.partition && w.Templates[w.Stable.Hash] != nil {
				of = w.Stable
			}
			o.wanted[i] = c.createPod(ordinalPod(w.Templates[of.Hash], of.Hash, w.spec.strategy.firstOrdinal+i), of)
			w.Pods = append(w.Pods, o.wanted[i])
		}
		allAvailable = allAvailable && isAvailable(o.wanted[i])
		if !allAvailable && w.spec.strategy.ordered {
			break
		}
	}
	return allAvailable
}

// updateOrdinals deletes outdated pods from the highest down, as far as maxUnavailable allows.
func (c *Controller) updateOrdinals(w *workload, o ordinals) {
	isAvailable := c.availableIn(w)
	available := count(o.wanted, isAvailable)
	budget := w.spec.strategy.unavailable - (w.spec.Replicas - available)
	for _, p := range filter(w.updatable(o), w.isOutdated) {
		if budget > 0 && isAvailable(p) {
			c.deleteReplica(w, p)
			budget--
		}
	}
	isComplete := available == w.spec.Replicas && !slices.ContainsFunc(w.Pods, func(p *pod) bool { return p.Revision != w.Revision })
	if isComplete && w.Stable != w.Revision {
		w.Stable, c.out.Save = w.Revision, true
	}
}
