package workloads

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/manifest"
)

// Needs is the evidence that an application wants more than its pods and Services. Each
// entry is a clause that names an object.
type Needs struct {
	APIServer, Devices []string
}

// extensionKinds change what an API server does, so an application that brings one works through it.
var extensionKinds = []string{"CustomResourceDefinition", "APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}

// Needs goes by what the manifests declare. It cannot see a program's own calls.
func (s *Set) Needs() (needs Needs) {
	kinds := map[string]int{}
	for key := range s.Objects {
		kinds[key.Kind]++
	}
	for _, kind := range extensionKinds {
		if kinds[kind] > 0 {
			needs.APIServer = append(needs.APIServer, "the manifests have a "+kind)
		}
	}
	// Charts make a service account whether or not it is used, but bind roles only if it is.
	grantsRoles := kinds["RoleBinding"]+kinds["ClusterRoleBinding"] > 0
	for _, pod := range s.Pods {
		written := writtenSpec(pod.From)
		if account := written.ServiceAccountName; grantsRoles && account != "" && ptr.Deref(written.AutomountServiceAccountToken, true) {
			needs.APIServer = append(needs.APIServer, fmt.Sprintf("%s has the service account %s, and the manifests bind roles", pod.From.Key, account))
		} else if slices.ContainsFunc(written.Volumes, asksForToken) {
			needs.APIServer = append(needs.APIServer, fmt.Sprintf("%s mounts a service account's token", pod.From.Key))
		}
		if devices := devicesOf(written); len(devices) > 0 {
			needs.Devices = append(needs.Devices, fmt.Sprintf("%s asks for %s", pod.From.Key, strings.Join(devices, ", ")))
		}
	}
	return needs
}

// writtenSpec still has what [Set.detach] takes from a template.
func writtenSpec(object *manifest.Object) *v1.PodSpec {
	if pod, ok := object.Value.(*v1.Pod); ok {
		return &pod.Spec
	}
	return &manifest.Template(object.Value).Spec
}

// asksForToken leaves out the volume that a cluster adds to every pod, which a saved pod has.
func asksForToken(volume v1.Volume) bool {
	return volume.Projected != nil && !strings.HasPrefix(volume.Name, "kube-api-access-") &&
		slices.ContainsFunc(volume.Projected.Sources, func(p v1.VolumeProjection) bool { return p.ServiceAccountToken != nil })
}

func devicesOf(spec *v1.PodSpec) []string {
	devices := map[string]bool{}
	for _, c := range manifest.Containers(spec) {
		for name, amount := range c.Resources.Limits {
			if strings.Contains(string(name), "/") && !amount.IsZero() {
				devices[string(name)] = true
			}
		}
		for _, device := range c.VolumeDevices {
			devices["the block volume "+device.Name] = true
		}
	}
	for _, claim := range spec.ResourceClaims {
		devices["the resource claim "+claim.Name] = true
	}
	for _, volume := range spec.Volumes {
		if path := volume.HostPath; path != nil && strings.HasPrefix(path.Path+"/", "/dev/") && !strings.HasPrefix(path.Path+"/", "/dev/shm/") {
			devices[path.Path] = true
		}
	}
	return slices.Sorted(maps.Keys(devices))
}
