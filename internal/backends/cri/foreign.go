package cri

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// Foreign returns, in outline, the pods that a kubelet started and that are not
// among the known. It changes nothing. If every pod that has a directory is
// known, it does not even ask the runtime.
func (b *Backend) Foreign(ctx context.Context, known []types.UID) ([]backend.Pod, error) {
	names, err := b.podDirs()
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
	pods := l.pods(func(o object, c containerFacts) backend.Container { return outline(l.peer, o, c) })
	return slices.DeleteFunc(pods, func(pod backend.Pod) bool { return len(pod.Sandboxes) == 0 }), nil
}

// ForeignVolumes names the volumes in a pod's directory that only a kubelet can
// set up and take down. Unlike the pod's spec, it tells what is behind a claim.
func (b *Backend) ForeignVolumes(pod backend.PodRef) ([]string, error) {
	if err := checkNames(pod); err != nil {
		return nil, err
	}
	ours := []string{pluginEmptyDir, pluginLocal, pluginConfigMap, pluginSecret, pluginProjected, pluginDownwardAPI}
	var found []string
	for _, parent := range []string{volumesDir, "volumeDevices"} {
		plugins, err := subdirectories(b.podDir(pod.UID, parent))
		if err != nil {
			return nil, err
		}
		for _, plugin := range slices.DeleteFunc(plugins, func(name string) bool { return slices.Contains(ours, name) }) {
			volumes, err := readDir(b.podDir(pod.UID, parent, plugin))
			if err != nil {
				return nil, err
			}
			for _, v := range volumes {
				found = append(found, fmt.Sprintf("volume %s: %s volumes are not supported", v.Name(), strings.TrimPrefix(plugin, "kubernetes.io~")))
			}
		}
	}
	local, err := subdirectories(b.podDir(pod.UID, volumesDir, pluginLocal))
	for _, name := range local {
		// A kubelet mounts a local device here first, and a local directory never.
		if exists(filepath.Join(b.opts.RootDir, "plugins/kubernetes.io/local-volume/mounts", name)) {
			found = append(found, fmt.Sprintf("volume %s: local devices that must be mounted are not supported", name))
		}
	}
	return found, err
}
