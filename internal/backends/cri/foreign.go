package cri

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// Foreign returns a summary of the pods that a kubelet started and that are not
// among the known. It changes nothing. If every pod that has a directory is
// known, it does not even ask the runtime.
func (b *Backend) Foreign(ctx context.Context, known []types.UID) ([]backend.Pod, error) {
	names, err := b.dirs.Pods()
	if err != nil || !slices.ContainsFunc(names, func(uid types.UID) bool { return !slices.Contains(known, uid) }) {
		return nil, retryable(err)
	}
	l, err := b.list(ctx, "")
	if err != nil {
		return nil, err
	}
	l.sandboxes = slices.DeleteFunc(l.sandboxes, func(s listed[*runtimeapi.PodSandbox]) bool {
		return s.item.Annotations[annotationAgent] != "" || slices.Contains(known, s.pod)
	})
	pods := l.pods(func(o object, c containerFacts) backend.Container { return summarize(l.info, o, c) })
	return slices.DeleteFunc(pods, func(pod backend.Pod) bool { return len(pod.Sandboxes) == 0 }), nil
}

// ForeignVolumes describes the volumes of a pod that only a kubelet can set up and take down.
func (b *Backend) ForeignVolumes(pod backend.PodRef) ([]string, error) {
	if err := poddir.CheckNames(pod); err != nil {
		return nil, err
	}
	return b.dirs.ForeignVolumes(pod.UID)
}
