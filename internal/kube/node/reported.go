package node

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These annotations hold what was last written for a provider, so that what it drops can
// be told from what others have added. They are virtual-kubelet's, so either library can
// take over the other's Node.
const (
	lastMetaAnnotation   = "virtual-kubelet.io/last-applied-object-meta"
	lastStatusAnnotation = "virtual-kubelet.io/last-applied-node-status"
)

// Refresh has the facts read again at once.
func (u *Updater) Refresh() { u.gatherer.Wake() }

// applyReported returns a copy of a Node with what its provider reports. The agent adds
// only the port, and that the provider is down.
func (f *facts) applyReported(stored *v1.Node, port int32, now time.Time) *v1.Node {
	node, last, reported := stored.DeepCopy(), lastApplied(stored), f.Reported.DeepCopy()
	delete(reported.Annotations, lastMetaAnnotation)
	delete(reported.Annotations, lastStatusAnnotation)
	to, from := &node.Status, &reported.Status
	if cause := f.whyNotReady(stored); cause != "" {
		putCondition(from, v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionFalse, Reason: "KubeletNotReady", Message: cause}, now)
	}
	if from.Allocatable == nil {
		from.Allocatable = from.Capacity // The API server's default.
	}

	node.Labels = merged(node.Labels, last.Labels, reported.Labels)
	node.Annotations = merged(node.Annotations, last.Annotations, reported.Annotations)
	to.Capacity = merged(to.Capacity, last.Status.Capacity, from.Capacity)
	to.Allocatable = merged(to.Allocatable, last.Status.Allocatable, from.Allocatable)
	to.Addresses = replaced(to.Addresses, last.Status.Addresses, from.Addresses)
	to.Images = replaced(to.Images, last.Status.Images, from.Images)
	to.RuntimeHandlers = replaced(to.RuntimeHandlers, last.Status.RuntimeHandlers, from.RuntimeHandlers)
	to.DeclaredFeatures = replaced(to.DeclaredFeatures, last.Status.DeclaredFeatures, from.DeclaredFeatures)
	to.VolumesInUse = replaced(to.VolumesInUse, last.Status.VolumesInUse, from.VolumesInUse)
	to.Phase, to.NodeInfo, to.Features = from.Phase, from.NodeInfo, from.Features
	to.DaemonEndpoints.KubeletEndpoint.Port = cmp.Or(from.DaemonEndpoints.KubeletEndpoint.Port, port)
	mergeConditions(node, last, reported, now)
	recordApplied(node, reported)
	return node
}

// merged returns a map with the reported entries, and without those that were last
// applied and are no longer reported.
func merged[M ~map[K]V, K comparable, V any](stored, last, reported M) M {
	result := M{}
	for key, value := range stored {
		if _, ours := last[key]; !ours {
			result[key] = value
		}
	}
	maps.Copy(result, reported)
	return result
}

// replaced leaves a list to others unless the provider has, or had, entries for it.
func replaced[E any](stored, last, reported []E) []E {
	if len(last)+len(reported) == 0 {
		return stored
	}
	return reported
}

func mergeConditions(node, last, reported *v1.Node, now time.Time) {
	node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return condition(last, c.Type).Type != "" && condition(reported, c.Type).Type == ""
	})
	for _, c := range reported.Status.Conditions {
		// A controller may fill in a condition that the provider leaves blank, such as
		// NetworkUnavailable. If it were blanked again, the two would overwrite each other for ever.
		leftToOthers := c.Type != v1.NodeReady && c.Status == "" && condition(last, c.Type).Status == ""
		if !leftToOthers || condition(node, c.Type).Type == "" {
			putCondition(&node.Status, c, now)
		}
	}
}

// lastApplied reads a damaged annotation as an empty one, which removes nothing.
func lastApplied(stored *v1.Node) *v1.Node {
	var last v1.Node
	if json.Unmarshal([]byte(stored.Annotations[lastMetaAnnotation]), &last.ObjectMeta) != nil ||
		json.Unmarshal([]byte(stored.Annotations[lastStatusAnnotation]), &last.Status) != nil {
		return &v1.Node{}
	}
	return &last
}

func recordApplied(node, reported *v1.Node) {
	// Many providers stamp each report with the time, which alone is not worth a write.
	status := reported.Status.DeepCopy()
	for i, c := range status.Conditions {
		status.Conditions[i] = v1.NodeCondition{Type: c.Type, Status: c.Status}
	}
	// These types always encode.
	metaText, _ := json.Marshal(metav1.ObjectMeta{Name: node.Name, Labels: reported.Labels, Annotations: reported.Annotations})
	statusText, _ := json.Marshal(status)
	node.Annotations[lastMetaAnnotation], node.Annotations[lastStatusAnnotation] = string(metaText), string(statusText)
}
