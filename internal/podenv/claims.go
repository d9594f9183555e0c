package podenv

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/podspec"
	"github.com/keelet/keelet/internal/source"
)

// resolveClaim replaces a claim with the host path behind it.
func (p *Pod) resolveClaim(ctx context.Context, spec *backend.VolumeSpec) (readOnly bool, err error) {
	pod := spec.Pod
	name := podspec.ClaimName(pod, spec.Volume)
	if claimed := spec.Volume.PersistentVolumeClaim; claimed != nil {
		readOnly = claimed.ReadOnly
	}
	claim, pv, err := p.env.cfg.Objects.Claim(ctx, pod.Namespace, name)
	if err != nil {
		return false, readError(p.ref("PersistentVolumeClaim", name), err, nil)
	}
	if pv == nil {
		return false, backend.Errorf(backend.ErrRetry, "persistentvolumeclaim %q is not bound", name)
	}
	// Manifests have no controllers to bind claims, and no tenants to keep apart.
	if p.origin != source.Run {
		if err := p.checkBinding(spec, claim, pv); err != nil {
			return false, err
		}
	}
	var path *v1.HostPathVolumeSource
	switch block := pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == v1.PersistentVolumeBlock; {
	case pv.Spec.HostPath != nil:
		path = pv.Spec.HostPath
	case pv.Spec.Local == nil:
		return false, backend.Errorf(backend.ErrUnsupported,
			"persistentvolume %q is of type %s; only local and hostPath are supported", pv.Name, typeOf(pv))
	case len(pv.Spec.MountOptions) > 0:
		return false, backend.Errorf(backend.ErrUnsupported, "persistentvolume %q: mountOptions are not supported", pv.Name)
	case block:
		path = &v1.HostPathVolumeSource{Path: pv.Spec.Local.Path, Type: new(v1.HostPathBlockDev)}
	default:
		path = &v1.HostPathVolumeSource{Path: pv.Spec.Local.Path, Type: new(v1.HostPathDirectory)}
		spec.Local = !readOnly
	}
	spec.Volume = &v1.Volume{Name: spec.Volume.Name, VolumeSource: v1.VolumeSource{HostPath: path}}
	return readOnly, nil
}

// checkBinding makes sure that the volume is this pod's to use, and is here. A
// claim can name any volume; only the volume's own reference to it counts.
func (p *Pod) checkBinding(spec *backend.VolumeSpec, claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) error {
	switch {
	case claim.Status.Phase != v1.ClaimBound || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID:
		return backend.Errorf(backend.ErrRetry, "persistentvolumeclaim %q is not bound to persistentvolume %q", claim.Name, pv.Name)
	case spec.Volume.Ephemeral != nil && !metav1.IsControlledBy(claim, spec.Pod):
		return backend.Errorf(backend.ErrRetry, "persistentvolumeclaim %q was not created for this pod", claim.Name)
	case pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil:
		return nil
	}
	if here, _ := nodeaffinity.NewLazyErrorNodeSelector(pv.Spec.NodeAffinity.Required).Match(p.env.node.Load()); !here {
		return backend.Errorf(backend.ErrRetry, "the nodeAffinity of persistentvolume %q does not match this node", pv.Name)
	}
	return nil
}

// typeOf returns the name of the field that holds a volume's source.
func typeOf(pv *v1.PersistentVolume) string {
	var fields map[string]json.RawMessage
	text, _ := json.Marshal(pv.Spec.PersistentVolumeSource) // API types always encode.
	_ = json.Unmarshal(text, &fields)
	return strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
}
