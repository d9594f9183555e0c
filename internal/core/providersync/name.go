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
	// has, and that holds the name until the provider has let go of it.
	current, leaving *tenant
	flight           *flight
	owed             []Effect
}

// flight is the call in flight.
type flight struct {
	Call
	of *tenant
	// These are the tenant's counts when the call began.
	version, heard int
	cancelled      bool
}

// New returns a Name that has no pod.
func New(notifies bool) *Name { return &Name{notifies: notifies} }

// Idle reports whether the Name can be dropped, after a call to Next.
func (n *Name) Idle() bool { return n.current == nil && n.leaving == nil && n.flight == nil }

// See gives each version of the pod in the API server.
func (n *Name) See(pod *v1.Pod) {
	if n.current != nil && n.current.pod.UID != pod.UID {
		n.Gone()
	}
	if n.current == nil {
		n.current = newTenant(pod)
	} else if t := n.current; changed(t.pod, pod) {
		t.pod, t.retry, t.lookups = pod, pace{}, pace{}
		t.version++
	} else {
		t.pod = pod
	}
}

// Gone says that the API server has no pod of this name.
func (n *Name) Gone() {
	t := n.current
	if t == nil {
		return
	}
	n.current, n.owed = nil, append(n.owed, Forget{t.pod.UID})
	// A pod that still waited for the name has never reached the provider.
	if n.leaving == nil {
		t.gone, t.retry = true, pace{}
		n.leaving = t
	}
}

// Listed gives a pod that the provider lists, once the API server's are known.
func (n *Name) Listed(pod *v1.Pod) {
	// The list may be old. Whoever has the name finds out for itself.
	if n.Idle() {
		n.leaving = orphan(pod, unsure)
	}
}

// Reported gives a pod that the provider has notified.
func (n *Name) Reported(now time.Time, pod *v1.Pod) {
	t := n.holder()
	switch {
	case t == nil:
	case pod.UID == "" || pod.UID != t.pod.UID:
		// It may be late news of an earlier pod. A lookup is about the present one.
		if !precedes(pod, t.pod) {
			t.check = Poll
			t.lookups.hurry(now)
		}
	default:
		t.heard++
		t.evict = t.evict || pod.DeletionTimestamp != nil
		t.accept(now, &pod.Status)
	}
}

// Nudge says that a call which failed is worth repeating at once.
func (n *Name) Nudge() {
	if t := n.current; t != nil {
		t.retry, t.nudged = pace{}, n.flight != nil
	}
}

func (n *Name) holder() *tenant {
	if n.leaving != nil {
		return n.leaving
	}
	return n.current
}

// Next returns the effects that are owed, and when to call it again: the zero
// time if only an input can change anything.
func (n *Name) Next(now time.Time) (effects []Effect, wake time.Time) {
	if t := n.leaving; t != nil && n.flight == nil && t.released(n.current != nil) {
		n.leaving = nil
	}
	if t := n.current; t != nil {
		if n.leaving != nil {
			t.waitForName(now)
		}
		if t.dirty {
			t.dirty = false
			n.owed = append(n.owed, Publish{t.pod, t.status, t.stopped})
		}
	}
	switch f, t := n.flight, n.holder(); {
	case f != nil && !f.cancelled && f.overtaken():
		f.cancelled = true
		n.owed = append(n.owed, Cancel{})
	case f == nil && t != nil:
		var verb Verb
		if verb, wake = t.next(now, n.notifies); verb != "" {
			n.flight = &flight{Call: t.begin(verb), of: t, version: t.version, heard: t.heard}
			n.owed = append(n.owed, n.flight.Call)
		}
	}
	effects, n.owed = n.owed, nil
	return effects, wake
}

// overtaken reports whether a deletion, or a shorter one, has come since the call began.
func (f *flight) overtaken() bool {
	return f.Verb != Evict && f.of.ending() && !sameDeletion(f.Pod, f.of.pod) ||
		f.of.gone && (f.Verb == Create || f.Verb == Update)
}

// Done gives the result of the call in flight.
func (n *Name) Done(now time.Time, result Result) {
	f := n.flight
	n.flight = nil
	t := f.of
	switch {
	case f.Verb != Look && f.Verb != Poll:
		t.changeDone(now, f.Verb, f.version, result)
		if f.cancelled || t.nudged {
			t.retry = pace{}
		}
	case f.Verb == Look && result.Outcome == OK && !t.is(result.Pod):
		// Somebody else has the name, so this pod is not there.
		t.missing(now)
		t.owned = false
		n.leaving = orphan(result.Pod, present)
	default:
		t.lookupDone(now, f.Verb, result, t.heard != f.heard, n.notifies)
	}
	t.nudged = false
}

// changed reports whether the provider must hear of the step between two versions.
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
