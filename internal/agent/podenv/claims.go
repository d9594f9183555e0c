package podenv

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// readClaim returns the volume's claim and PersistentVolume, if the pod may use them. Both are nil if it has no claim.
func (v *volume) readClaim(ctx context.Context, pod *v1.Pod) (*v1.PersistentVolumeClaim, *v1.PersistentVolume, error) {
	p, name := v.pod, podspec.ClaimName(pod, &v.spec)
	if name == "" {
		return nil, nil, nil
	}
	claim, pv, err := p.env.cfg.Objects.Claim(ctx, pod.Namespace, name)
	if err != nil {
		return nil, nil, readError(p.ref("PersistentVolumeClaim", name), err, nil)
	}
	if pv == nil {
		return nil, nil, backend.Errorf(backend.ErrRetry, "persistentvolumeclaim %q is not bound", name)
	}
	if !p.origin.Traits().TrustsClaims {
		if err := p.checkBinding(pod, &v.spec, claim, pv); err != nil {
			return nil, nil, err
		}
	}
	return claim, pv, checkVolumeMode(pod, v.spec.Name, isBlock(pv))
}

func isBlock(pv *v1.PersistentVolume) bool {
	return pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == v1.PersistentVolumeBlock
}

func (v *volume) claimedReadOnly() bool {
	return v.spec.PersistentVolumeClaim != nil && v.spec.PersistentVolumeClaim.ReadOnly
}

// asHostPath replaces a claim that has no driver with the host path behind it.
func (v *volume) asHostPath(spec *backend.VolumeSpec, pv *v1.PersistentVolume) (placement, error) {
	placed := placement{readOnly: v.claimedReadOnly(), group: groupOf(pv), external: backend.ExternalVolume{Name: pv.Name}}
	var path *v1.HostPathVolumeSource
	switch {
	case pv.Spec.HostPath == nil && pv.Spec.Local == nil:
		return placed, backend.Errorf(backend.ErrUnsupported, "persistentvolume %q is of type %s, which this node cannot mount", pv.Name, typeOf(pv))
	case pv.Spec.HostPath != nil:
		path = pv.Spec.HostPath
	case len(pv.Spec.MountOptions) > 0:
		return placed, backend.Errorf(backend.ErrUnsupported, "persistentvolume %q: mountOptions are not supported", pv.Name)
	case isBlock(pv):
		path = &v1.HostPathVolumeSource{Path: pv.Spec.Local.Path, Type: new(v1.HostPathBlockDev)}
	default:
		path = &v1.HostPathVolumeSource{Path: pv.Spec.Local.Path, Type: new(v1.HostPathDirectory)}
		spec.Local, placed.external.Unwritable = !placed.readOnly, placed.readOnly
	}
	spec.Volume = &v1.Volume{Name: v.spec.Name, VolumeSource: v1.VolumeSource{HostPath: path}}
	spec.PersistentVolume = pv.Name
	return placed, nil
}

// checkVolumeMode refuses a device where files are expected, and the reverse.
func checkVolumeMode(pod *v1.Pod, name string, block bool) error {
	for _, c := range podspec.Containers(pod) {
		if block && slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == name }) {
			return backend.Errorf(backend.ErrPermanent, "volume %s has volumeMode Block, but is specified in volumeMounts", name)
		}
		if !block && slices.ContainsFunc(c.VolumeDevices, func(d v1.VolumeDevice) bool { return d.Name == name }) {
			return backend.Errorf(backend.ErrPermanent, "volume %s has volumeMode Filesystem, but is specified in volumeDevices", name)
		}
	}
	return nil
}

// groupAnnotation names a group that the pods which use a PersistentVolume are put in.
const groupAnnotation = "pv.beta.kubernetes.io/gid"

// groupOf ignores an annotation that is not a valid group ID, because cut to 32 bits it could be 0.
func groupOf(pv *v1.PersistentVolume) *int64 {
	group, err := strconv.ParseInt(pv.Annotations[groupAnnotation], 10, 64)
	if err != nil || group < 0 || group >= math.MaxUint32 {
		return nil
	}
	return &group
}

// withVolumeGroups returns the pod with the groups that its PersistentVolumes ask for.
func (p *Pod) withVolumeGroups(ctx context.Context, pod *v1.Pod) *v1.Pod {
	security := *cmp.Or(pod.Spec.SecurityContext, &v1.PodSecurityContext{})
	groups := slices.Clone(security.SupplementalGroups)
	for i := range pod.Spec.Volumes {
		if group := p.volumeGroup(ctx, pod, &pod.Spec.Volumes[i]); group != nil && !slices.Contains(groups, *group) {
			groups = append(groups, *group)
		}
	}
	if len(groups) == len(security.SupplementalGroups) {
		return pod
	}
	changed := *pod
	security.SupplementalGroups, changed.Spec.SecurityContext = groups, &security
	return &changed
}

func (p *Pod) volumeGroup(ctx context.Context, pod *v1.Pod, v *v1.Volume) *int64 {
	if podspec.ClaimName(pod, v) == "" || !podspec.Uses(pod, v.Name) {
		return nil
	}
	if placed := p.volumes[v.Name].placed.Load(); placed != nil {
		return placed.group
	}
	// A sandbox does not wait for the volumes. If the claim cannot be read the
	// mount says so, and no container starts.
	_, pv, err := p.volumes[v.Name].readClaim(ctx, pod)
	if err != nil {
		return nil
	}
	return groupOf(pv)
}

// checkBinding makes sure that the volume is this pod's to use, and is here. A
// claim can name any volume; only the volume's own reference to it counts.
func (p *Pod) checkBinding(pod *v1.Pod, v *v1.Volume, claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) error {
	switch {
	case claim.Status.Phase != v1.ClaimBound || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID:
		return backend.Errorf(backend.ErrRetry, "persistentvolumeclaim %q is not bound to persistentvolume %q", claim.Name, pv.Name)
	case v.Ephemeral != nil && !metav1.IsControlledBy(claim, pod):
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
