package workloads

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/manifest"
)

// ConfigEdit says how a change of a ConfigMap's or a Secret's data reaches the running pods.
type ConfigEdit struct {
	Key manifest.Key
	// Updated are the pods whose files change in place.
	Updated []*v1.Pod
	// Stale are the containers that keep an old value until they start again.
	Stale []StaleContainer
}

// StaleContainer has an old value in a variable, or in a file that is mounted by a subPath.
type StaleContainer struct {
	Pod       *v1.Pod
	Container string
}

// ConfigEdits compares the set with an earlier one, for the pods that go on running. An object
// that is new counts only if a pod has run without it.
func (s *Set) ConfigEdits(earlier *Set, pods []*v1.Pod, statusOf func(*v1.Pod) *v1.PodStatus, state State) (edits []ConfigEdit) {
	staying := map[types.UID]bool{}
	for _, w := range state.Workloads {
		for _, p := range w.Pods {
			// An outdated pod is replaced only while its workload is in progress.
			staying[p.UID] = !p.Terminating && !p.Finished && (p.Updated || w.Condition != Progressing)
		}
	}
	for key, object := range s.Objects {
		if earlier.Objects[key] == object {
			continue
		}
		changed := changedKeys(dataOf(earlier.Objects[key]), dataOf(object))
		if len(changed) == 0 {
			continue
		}
		edit := ConfigEdit{Key: key}
		for _, pod := range pods {
			if status := statusOf(pod); staying[pod.UID] && pod.Namespace == key.Namespace && status != nil {
				edit.addPod(pod, status, changed)
			}
		}
		if earlier.Objects[key] != nil || len(edit.Updated)+len(edit.Stale) > 0 {
			edits = append(edits, edit)
		}
	}
	slices.SortFunc(edits, func(a, b ConfigEdit) int { return cmp.Compare(a.Key.String(), b.Key.String()) })
	return edits
}

func dataOf(object *manifest.Object) map[string][]byte {
	if object == nil {
		return nil
	}
	data := map[string][]byte{}
	switch value := object.Value.(type) {
	case *v1.Secret:
		return value.Data
	case *v1.ConfigMap:
		maps.Copy(data, value.BinaryData)
		for key, text := range value.Data {
			data[key] = []byte(text)
		}
	}
	return data
}

func changedKeys(before, after map[string][]byte) map[string]bool {
	changed := map[string]bool{}
	for key := range before {
		changed[key] = true
	}
	for key, value := range after {
		if old, had := before[key]; had && bytes.Equal(old, value) {
			delete(changed, key)
		} else {
			changed[key] = true
		}
	}
	return changed
}

func (e *ConfigEdit) addPod(pod *v1.Pod, status *v1.PodStatus, changed map[string]bool) {
	reads := func(spec *v1.PodSpec, changed map[string]bool) bool {
		return slices.ContainsFunc(manifest.References(spec), func(ref manifest.Reference) bool {
			return ref.Kind == e.Key.Kind && ref.Name == e.Key.Name &&
				(len(ref.Keys) == 0 && len(changed) > 0 || slices.ContainsFunc(ref.Keys, func(key string) bool { return changed[key] }))
		})
	}
	updated := false
	for _, c := range manifest.Containers(&pod.Spec) {
		if !slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses), func(s v1.ContainerStatus) bool {
			// An init container that has finished may have passed the value on.
			return s.Name == c.Name && (s.State.Running != nil || s.State.Terminated != nil)
		}) {
			continue
		}
		stale := reads(&v1.PodSpec{Containers: []v1.Container{*c}}, changed)
		for _, mount := range c.VolumeMounts {
			i := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })
			if i < 0 || !reads(&v1.PodSpec{Volumes: pod.Spec.Volumes[i : i+1]}, changed) {
				continue
			}
			switch {
			case isRunOnce(pod, c):
				stale = true
			case mount.SubPath == "" && mount.SubPathExpr == "":
				updated = true
			default:
				stale = stale || subPathMayChange(&pod.Spec.Volumes[i], mount.SubPath, changed)
			}
		}
		if stale {
			e.Stale = append(e.Stale, StaleContainer{pod, c.Name})
		}
	}
	if updated {
		e.Updated = append(e.Updated, pod)
	}
}

// isRunOnce reports whether a container is an init container, and no sidecar.
func isRunOnce(pod *v1.Pod, c *v1.Container) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(init v1.Container) bool {
		return init.Name == c.Name && (init.RestartPolicy == nil || *init.RestartPolicy != v1.ContainerRestartPolicyAlways)
	})
}

// subPathMayChange is exact for a subPath that names a key's own file.
func subPathMayChange(volume *v1.Volume, subPath string, changed map[string]bool) bool {
	byKey := volume.ConfigMap != nil && len(volume.ConfigMap.Items) == 0 || volume.Secret != nil && len(volume.Secret.Items) == 0
	return !byKey || subPath == "" || strings.Contains(subPath, "/") || changed[subPath]
}

// ObjectsInUse returns a set's objects, and those earlier ConfigMaps and Secrets that only an older
// template names. kustomize renames one at each edit, and a cluster keeps the old one, without which
// no container of the old pods could start again.
func (c *Controller) ObjectsInUse(set *Set, earlier map[manifest.Key]*manifest.Object) map[manifest.Key]*manifest.Object {
	dropped := func(template *v1.Pod) (keys []manifest.Key) {
		for _, ref := range manifest.References(&template.Spec) {
			if key := (manifest.Key{Kind: ref.Kind, Namespace: template.Namespace, Name: ref.Name}); earlier[key] != nil && set.Objects[key] == nil {
				keys = append(keys, key)
			}
		}
		return keys
	}
	objects := maps.Clone(set.Objects)
	for _, w := range c.record.Workloads {
		for _, template := range w.Templates {
			for _, key := range dropped(template) {
				objects[key] = earlier[key]
			}
		}
	}
	if len(objects) > len(set.Objects) {
		for _, w := range set.Workloads {
			for _, key := range dropped(w.Template) {
				delete(objects, key)
			}
		}
	}
	return objects
}
