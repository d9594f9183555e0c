package providersync

import (
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
)

// Name holds what is known of one namespace and name. It is not safe for
// concurrent use.
type Name struct {
	// notifies is set if the provider reports changes, and need not be polled.
	notifies bool
	// current is the pod that the API server has. leaving is one that it no longer
	// has, and that keeps the name until the provider has removed it.
	current, leaving *podState
	inFlight         *activeCall
	pending          []Effect
}

// activeCall is the call in flight.
type activeCall struct {
	call Call
	of   *podState
	// These are the pod's counts when the call began.
	version, notifications int
	cancelled              bool
}

// New returns a Name that has no pod.
func New(notifies bool) *Name { return &Name{notifies: notifies} }

// Idle reports whether the Name can be dropped, after a call to Next.
func (n *Name) Idle() bool { return n.current == nil && n.leaving == nil && n.inFlight == nil }

// Observe gives each version of the pod in the API server.
func (n *Name) Observe(pod *v1.Pod) {
	if n.current != nil && n.current.pod.UID != pod.UID {
		n.Gone()
	}
	if n.current == nil {
		n.current = newPodState(pod)
	} else if p := n.current; changed(p.pod, pod) {
		p.pod, p.retry, p.lookups = pod, retryTimer{}, retryTimer{}
		p.version++
	} else {
		p.pod = pod
	}
}

// Gone says that the API server has no pod of this name.
func (n *Name) Gone() {
	p := n.current
	if p == nil {
		return
	}
	n.current, n.pending = nil, append(n.pending, Forget{p.pod.UID})
	// A pod that still waited for the name has never reached the provider.
	if n.leaving == nil {
		p.gone, p.retry = true, retryTimer{}
		n.leaving = p
	}
}

// Listed gives a pod that the provider lists, once the API server's are known.
func (n *Name) Listed(pod *v1.Pod) {
	// The list may be stale, so it is ignored for a name that is in use: that pod makes its own lookups.
	if n.Idle() {
		n.leaving = orphan(pod, unknown)
	}
}

// Reported gives a pod from one of the provider's notifications.
func (n *Name) Reported(now time.Time, pod *v1.Pod) {
	p := n.holder()
	if p == nil {
		return
	}
	if pod.UID == "" || pod.UID != p.pod.UID {
		// It may be a late notification about an earlier pod, so the provider is asked about this one.
		if !precedes(pod, p.pod) {
			p.check = Poll
			p.lookups.expedite(now)
		}
		return
	}
	p.notifications++
	p.evict = p.evict || pod.DeletionTimestamp != nil
	p.accept(now, &pod.Status)
}

// RetryNow says that a call which failed is worth repeating at once.
func (n *Name) RetryNow() {
	if p := n.current; p != nil {
		p.retry, p.retryAsked = retryTimer{}, n.inFlight != nil
	}
}

// holder returns the pod that the provider may have under the name, or nil.
func (n *Name) holder() *podState {
	if n.leaving != nil {
		return n.leaving
	}
	return n.current
}

// Next returns the pending effects, and when to call it again. That is the zero
// time if only an input can change anything.
func (n *Name) Next(now time.Time) (effects []Effect, wake time.Time) {
	if p := n.leaving; p != nil && n.inFlight == nil && p.released(n.current != nil) {
		n.leaving = nil
	}
	if p := n.current; p != nil {
		if n.leaving != nil {
			p.waitForName(now)
		}
		if p.dirty {
			p.dirty = false
			n.pending = append(n.pending, Publish{p.pod, p.status, p.stopped})
		}
	}
	switch f, p := n.inFlight, n.holder(); {
	case f != nil && !f.cancelled && f.overtaken():
		f.cancelled = true
		n.pending = append(n.pending, Cancel{})
	case f == nil && p != nil:
		var verb Verb
		verb, wake = p.next(now, n.notifies)
		if verb != "" {
			n.inFlight = &activeCall{call: p.begin(verb), of: p, version: p.version, notifications: p.notifications}
			n.pending = append(n.pending, n.inFlight.call)
		}
	}
	effects, n.pending = n.pending, nil
	return effects, wake
}

// overtaken reports whether the pod has been deleted, or its grace period shortened, since the call began.
func (f *activeCall) overtaken() bool {
	if f.of.gone && (f.call.Verb == Create || f.call.Verb == Update) {
		return true
	}
	return f.call.Verb != Evict && f.of.ending() && !sameDeletion(f.call.Pod, f.of.pod)
}

// Done gives the result of the call in flight.
func (n *Name) Done(now time.Time, result Result) {
	f := n.inFlight
	n.inFlight = nil
	p := f.of
	switch {
	case f.call.Verb != Get && f.call.Verb != Poll:
		p.changeDone(now, f.call.Verb, f.version, result)
		if f.cancelled || p.retryAsked {
			p.retry = retryTimer{}
		}
	case f.call.Verb == Get && result.Outcome == OK && !p.is(result.Pod):
		// Another pod has the name, so this one is not there.
		p.markMissing(now)
		p.owned = false
		n.leaving = orphan(result.Pod, present)
	default:
		p.lookupDone(now, f.call.Verb, result, p.notifications != f.notifications, n.notifies)
	}
	p.retryAsked = false
}

// changed reports whether the provider must be told of the change between two versions.
func changed(old, pod *v1.Pod) bool {
	return !sameDeletion(old, pod) || !sameMetadata(old, pod) || !equality.Semantic.DeepEqual(&old.Spec, &pod.Spec)
}

func sameMetadata(a, b *v1.Pod) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}

func sameDeletion(a, b *v1.Pod) bool {
	return a.DeletionTimestamp.Equal(b.DeletionTimestamp) && ptr.Equal(a.DeletionGracePeriodSeconds, b.DeletionGracePeriodSeconds)
}

// drifted compares a provider's copy with the pod, as far as a pod can be edited.
// The rest of the spec differs anyway: its env has been resolved.
func drifted(theirs, pod *v1.Pod) bool {
	editable := func(pod *v1.Pod) (spec v1.PodSpec) {
		spec.ActiveDeadlineSeconds, spec.Tolerations = pod.Spec.ActiveDeadlineSeconds, pod.Spec.Tolerations
		for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for _, c := range list {
				spec.Containers = append(spec.Containers, v1.Container{Image: c.Image, Resources: c.Resources})
			}
		}
		spec.EphemeralContainers = make([]v1.EphemeralContainer, len(pod.Spec.EphemeralContainers))
		return spec
	}
	return !sameMetadata(theirs, pod) || !equality.Semantic.DeepEqual(editable(theirs), editable(pod))
}

// precedes reports whether a provider's pod is an earlier one of the same name. A
// provider that makes up UIDs of its own does so after the pod was created.
func precedes(theirs, pod *v1.Pod) bool {
	created := theirs.CreationTimestamp
	return theirs.UID != "" && theirs.UID != pod.UID && !created.IsZero() && !created.After(pod.CreationTimestamp.Time)
}
