package workloads

import (
	"crypto/sha256"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// createPod gives a pod its identity. The caller adds the result to a list.
func (c *Controller) createPod(spec *v1.Pod, of revision) *pod {
	c.uids++
	sum := sha256.Sum256(fmt.Append(nil, c.config.Seed, c.uids))
	spec.UID = types.UID(fmt.Sprintf("%s8%.3s-%x", uidPrefix(of.Hash, spec.Name), fmt.Sprintf("%x", sum[:2]), sum[2:8]))
	spec.CreationTimestamp, spec.Spec.NodeName = metav1.NewTime(c.now), c.config.Node
	p := &pod{Pod: spec, Revision: of, sent: spec}
	c.track(p)
	return p
}

func (c *Controller) track(p *pod) {
	c.byUID[p.Pod.UID] = p
	c.names[nameOf(p.Pod)]++
	c.selections, c.out.Save = nil, true
}

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// generateName returns a name that no pod has, and advances the serial past it.
func (c *Controller) generateName(namespace, base string, of revision, serial *int) string {
	for {
		name := generatedName(base, of, *serial)
		*serial++
		if c.names[types.NamespacedName{Namespace: namespace, Name: name}] == 0 {
			return name
		}
	}
}

// deletePod makes a pod terminating.
func (c *Controller) deletePod(p *pod) {
	if !p.Deleted {
		p.Deleted, c.out.Save = true, true
	}
}

// signalDeletion tells a deleted pod to stop, once it has drained.
func (c *Controller) signalDeletion(p *pod) {
	if !p.isTerminating() {
		return
	}
	grace := *p.Pod.Spec.TerminationGracePeriodSeconds
	if c.killing {
		grace = 0
	}
	if given := p.sent.DeletionGracePeriodSeconds; given != nil && *given <= grace {
		return
	}
	if c.now.Before(p.stopAt) && !c.record.Stopping {
		c.wakeAt(p.stopAt)
		return
	}
	p.sent = p.sent.DeepCopy()
	p.sent.DeletionTimestamp, p.sent.DeletionGracePeriodSeconds = new(metav1.NewTime(c.now)), &grace
}

// dropDeleted lets go of a workload's deleted pods that have ended.
func (c *Controller) dropDeleted(w *workload) {
	w.Pods = c.dropPods(w.Pods, func(p *pod) bool { return p.Deleted && p.hasEnded() })
}

// dropPods forgets the pods that pass a test, and returns the others.
func (c *Controller) dropPods(pods []*pod, drop func(*pod) bool) []*pod {
	kept := pods[:0]
	for _, p := range pods {
		if !drop(p) {
			kept = append(kept, p)
			continue
		}
		delete(c.byUID, p.Pod.UID)
		if c.names[nameOf(p.Pod)]--; c.names[nameOf(p.Pod)] == 0 {
			delete(c.names, nameOf(p.Pod))
		}
		c.selections, c.out.Save = nil, true
	}
	clear(pods[len(kept):])
	return kept
}
