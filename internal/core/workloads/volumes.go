package workloads

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/manifest"
)

func (s *Set) addVolume(object *manifest.Object, volume *v1.PersistentVolume) {
	if volume.Spec.HostPath == nil && volume.Spec.Local == nil {
		s.notef(object, "", "skipped: only a hostPath or local volume can back a claim here")
		return
	}
	s.volumes = append(s.volumes, object)
}

// Claims returns the claims that are declared or come from a StatefulSet. Only they can be bound.
func (s *Set) Claims() []*v1.PersistentVolumeClaim {
	claims, declared := slices.Clone(s.claims), map[types.NamespacedName]bool{}
	for _, claim := range claims {
		declared[claimName(claim)] = true
	}
	for _, w := range s.Workloads {
		set, ok := w.From.Value.(*appsv1.StatefulSet)
		if !ok {
			continue
		}
		for _, pod := range w.fixedNames() {
			for _, claim := range set.Spec.VolumeClaimTemplates {
				claim.Namespace, claim.Name = set.Namespace, claim.Name+"-"+pod
				if !declared[claimName(&claim)] {
					claims = append(claims, &claim)
				}
			}
		}
	}
	return claims
}

func claimName(claim *v1.PersistentVolumeClaim) types.NamespacedName {
	return types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
}

// Bindings has the PersistentVolume behind each claim that has one.
type Bindings map[types.NamespacedName]*v1.PersistentVolume

// Bind gives claims the volumes of the manifests. A claim keeps the volume that it had earlier, by
// name, and one that is a directory already stays so: either holds its data.
func (s *Set) Bind(earlier map[types.NamespacedName]string, isDirectory map[types.NamespacedName]bool) (Bindings, manifest.Problems) {
	free := slices.Clone(s.volumes)
	slices.SortFunc(free, func(a, b *manifest.Object) int {
		return cmp.Or(volumeOf(a).Spec.Capacity.Storage().Cmp(*volumeOf(b).Spec.Capacity.Storage()), cmp.Compare(a.Name, b.Name))
	})
	claims, bindings, settled := s.Claims(), Bindings{}, map[types.NamespacedName]bool{}
	var problems manifest.Problems
	hadIt := func(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
		return earlier[claimName(claim)] == volume.Name && mayBind(claim, volume)
	}
	// A claim may be absent for a while, as when a StatefulSet is scaled down, and its data is not another's.
	users := map[string]types.NamespacedName{}
	for claim, volume := range earlier {
		users[volume] = claim
	}
	isNewAndSatisfies := func(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
		_, isUsed := users[volume.Name]
		return !isUsed && satisfies(claim, volume)
	}
	for _, fits := range []func(*v1.PersistentVolumeClaim, *v1.PersistentVolume) bool{isReservedFor, hadIt, isNewAndSatisfies} {
		for _, claim := range claims {
			name := claimName(claim)
			if settled[name] {
				continue
			}
			i := slices.IndexFunc(free, func(o *manifest.Object) bool { return fits(claim, volumeOf(o)) })
			if i < 0 {
				continue
			}
			if isDirectory[name] {
				problems = append(problems, free[i].Problemf(manifest.Warning, "",
					"not used, because claim %s has a directory from before; to use the volume, move the data there and run `keelet claims rm %[1]s`", name))
			} else {
				bindings[name] = volumeOf(free[i])
			}
			settled[name], free = true, slices.Delete(free, i, i+1)
		}
	}
	for _, claim := range claims {
		if name := claimName(claim); earlier[name] != "" && !settled[name] && !isDirectory[name] {
			problems = append(problems, manifest.Problem{Severity: manifest.Warning, Object: "PersistentVolumeClaim " + name.String(),
				Cause: "its volume " + earlier[name] + " is no longer there for it, so it gets an empty directory; the volume's data stays where it is"})
		}
	}
	for _, object := range free {
		if user, isUsed := users[object.Name]; isUsed {
			problems = append(problems, object.Problemf(manifest.Note, "", "has the data of claim %s, so another claim binds to it only by volumeName", user))
		} else {
			problems = append(problems, object.Problemf(manifest.Note, "", "no claim binds to it"))
		}
	}
	return bindings, problems
}

func volumeOf(object *manifest.Object) *v1.PersistentVolume {
	return object.Value.(*v1.PersistentVolume)
}

// mayBind reports whether neither names another.
func mayBind(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	ref := volume.Spec.ClaimRef
	return cmp.Or(claim.Spec.VolumeName, volume.Name) == volume.Name &&
		(ref == nil || ref.Name == claim.Name && cmp.Or(ref.Namespace, claim.Namespace) == claim.Namespace)
}

func isReservedFor(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	return mayBind(claim, volume) && (claim.Spec.VolumeName != "" || volume.Spec.ClaimRef != nil)
}

// satisfies reports whether a volume has all that a claim asks for.
func satisfies(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	want, have := &claim.Spec, &volume.Spec
	if want.Selector != nil {
		if selector, err := metav1.LabelSelectorAsSelector(want.Selector); err != nil || !selector.Matches(labels.Set(volume.Labels)) {
			return false
		}
	}
	lacksMode := func(mode v1.PersistentVolumeAccessMode) bool { return !slices.Contains(have.AccessModes, mode) }
	return mayBind(claim, volume) && ptr.Deref(want.StorageClassName, "") == have.StorageClassName &&
		ptr.Deref(want.VolumeMode, v1.PersistentVolumeFilesystem) == ptr.Deref(have.VolumeMode, v1.PersistentVolumeFilesystem) &&
		have.Capacity.Storage().Cmp(*want.Resources.Requests.Storage()) >= 0 && !slices.ContainsFunc(want.AccessModes, lacksMode)
}
