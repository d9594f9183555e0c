package cri

import (
	"encoding/json"
	"maps"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

// Those under keelet.io aside, these are the kubelet's.
const (
	labelOwner         = "keelet.io/owner"
	labelPodName       = "io.kubernetes.pod.name"
	labelPodNamespace  = "io.kubernetes.pod.namespace"
	labelPodUID        = "io.kubernetes.pod.uid"
	labelContainerName = "io.kubernetes.container.name"

	annotationAgent         = "keelet.io/agent"
	annotationSource        = "kubernetes.io/config.source"
	annotationSeen          = "kubernetes.io/config.seen"
	annotationHash          = "io.kubernetes.container.hash"
	annotationRestartCount  = "io.kubernetes.container.restartCount"
	annotationMessagePath   = "io.kubernetes.container.terminationMessagePath"
	annotationMessagePolicy = "io.kubernetes.container.terminationMessagePolicy"
	annotationPreStop       = "io.kubernetes.container.preStopHandler"
	annotationPorts         = "io.kubernetes.container.ports"
	annotationGrace         = "io.kubernetes.pod.terminationGracePeriod"
	annotationDeletionGrace = "io.kubernetes.pod.deletionGracePeriod"
)

// labels returns the given labels with a pod's identity, which they cannot forge.
func (b *Backend) labels(pod backend.PodRef, others map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, others)
	labels[labelPodName], labels[labelPodNamespace], labels[labelPodUID] = pod.Name, pod.Namespace, string(pod.UID)
	delete(labels, labelOwner)
	if b.opts.Standalone {
		labels[labelOwner] = b.opts.Owner
	}
	return labels
}

// owns reports whether the labels are those of an object of this backend.
func (b *Backend) owns(labels map[string]string) bool {
	return labels[labelPodUID] != "" && labels[labelOwner] == b.opts.Owner
}

func refOf(labels map[string]string) backend.PodRef {
	return backend.PodRef{UID: types.UID(labels[labelPodUID]), Namespace: labels[labelPodNamespace], Name: labels[labelPodName]}
}

func sandboxAnnotations(spec backend.SandboxSpec) map[string]string {
	annotations := map[string]string{annotationSeen: time.Now().Format(time.RFC3339Nano)}
	maps.Copy(annotations, spec.Pod.Annotations)
	annotations[annotationSource], annotations[annotationAgent] = spec.Origin, "keelet"
	return annotations
}

func containerAnnotations(spec backend.ContainerSpec) map[string]string {
	pod, c := spec.Sandbox.Pod, spec.Container
	annotations := map[string]string{
		annotationHash:          spec.Hash,
		annotationRestartCount:  strconv.FormatUint(uint64(spec.Key.Attempt), 10),
		annotationMessagePath:   c.TerminationMessagePath,
		annotationMessagePolicy: string(c.TerminationMessagePolicy),
	}
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		annotations[annotationGrace] = strconv.FormatInt(*grace, 10)
	}
	if grace := pod.DeletionGracePeriodSeconds; grace != nil {
		annotations[annotationDeletionGrace] = strconv.FormatInt(*grace, 10)
	}
	if c.Lifecycle != nil && c.Lifecycle.PreStop != nil {
		annotations[annotationPreStop] = encode(c.Lifecycle.PreStop)
	}
	if len(c.Ports) > 0 {
		annotations[annotationPorts] = encode(c.Ports)
	}
	return annotations
}

// encode returns the JSON of an API type, which always has one.
func encode[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}
