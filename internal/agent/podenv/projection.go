package podenv

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// rootCA is the ConfigMap that a cluster puts into every namespace.
const rootCA = "kube-root-ca.crt"

// asProjected describes any volume that is fed from the API as a projected one.
// It returns nil for the other kinds.
func asProjected(v *v1.Volume) *v1.ProjectedVolumeSource {
	one := func(source v1.VolumeProjection, mode *int32, user *int64) *v1.ProjectedVolumeSource {
		return &v1.ProjectedVolumeSource{Sources: []v1.VolumeProjection{source}, DefaultMode: mode, DefaultUser: user}
	}
	if s := v.ConfigMap; s != nil {
		source := &v1.ConfigMapProjection{LocalObjectReference: s.LocalObjectReference, Items: s.Items, Optional: s.Optional}
		return one(v1.VolumeProjection{ConfigMap: source}, s.DefaultMode, s.DefaultUser)
	}
	if s := v.Secret; s != nil {
		source := &v1.SecretProjection{LocalObjectReference: v1.LocalObjectReference{Name: s.SecretName}, Items: s.Items, Optional: s.Optional}
		return one(v1.VolumeProjection{Secret: source}, s.DefaultMode, s.DefaultUser)
	}
	if s := v.DownwardAPI; s != nil {
		return one(v1.VolumeProjection{DownwardAPI: &v1.DownwardAPIProjection{Items: s.Items}}, s.DefaultMode, s.DefaultUser)
	}
	return v.Projected
}

func (p *Pod) refsOf(content *v1.ProjectedVolumeSource) []Ref {
	var refs []Ref
	for _, s := range content.Sources {
		switch {
		case s.ConfigMap != nil:
			refs = append(refs, p.ref(ConfigMap, s.ConfigMap.Name))
		case s.Secret != nil:
			refs = append(refs, p.ref(Secret, s.Secret.Name))
		case s.ClusterTrustBundle != nil && p.env.cfg.Identity != nil && !p.env.cfg.NoTrustBundles:
			refs = append(refs, Ref{Kind: TrustBundles})
		case s.PodCertificate != nil && p.env.cfg.Identity != nil:
			refs = append(refs, Ref{Kind: CertificateRequests})
		}
	}
	return refs
}

// showsPod reports whether a volume shows a part of the pod that can change.
func showsPod(v *volume) bool {
	return slices.ContainsFunc(v.content.Sources, func(s v1.VolumeProjection) bool {
		return s.DownwardAPI != nil && slices.ContainsFunc(s.DownwardAPI.Items, func(item v1.DownwardAPIVolumeFile) bool {
			return item.FieldRef == nil || item.FieldRef.FieldPath != "metadata.namespace"
		})
	})
}

// projection gathers the files of one volume. Of two with one path, the later wins.
type projection struct {
	pod     *Pod
	content *v1.ProjectedVolumeSource
	files   map[string]backend.File
	// renew is when the first of its tokens and certificates is due, or zero.
	renew time.Time
	// certificates are the volume's.
	certificates map[*v1.PodCertificateProjection]*certificate
	// objects and values hold what has been read, so that all files of an object come
	// from one version of it, and many files of one key share its bytes.
	objects map[Ref]content
	values  map[valueKey][]byte
	// fileCost is what a file or a directory costs beside its content.
	fileCost int
	cost     *account
}

// valueKey names a key of an object, or without an object a field of the pod.
type valueKey struct {
	object Ref
	key    string
}

// project returns a volume's files, sorted, and when it must be made again.
func (v *volume) project(ctx context.Context, cost *account) ([]backend.File, time.Time, error) {
	p := v.pod
	pr := projection{
		pod: p, content: v.content, certificates: v.certificates, files: map[string]backend.File{},
		objects: map[Ref]content{}, values: map[valueKey][]byte{}, fileCost: memoryFileCost, cost: cost,
	}
	if v.spec.ConfigMap != nil {
		pr.fileCost = diskFileCost
	}
	// Tokens are asked for first: the watches get ready in the meantime.
	for _, s := range v.content.Sources {
		if s.ServiceAccountToken != nil && p.env.cfg.Identity != nil {
			if _, err := p.token(ctx, tokenKeyOf(s.ServiceAccountToken)); err != nil {
				return nil, time.Time{}, err
			}
		}
	}
	for _, s := range v.content.Sources {
		if err := pr.addSource(ctx, s); err != nil {
			return nil, time.Time{}, err
		}
	}
	files := slices.SortedFunc(maps.Values(pr.files), func(a, b backend.File) int { return cmp.Compare(a.Path, b.Path) })
	for _, file := range files {
		// Names that begin with two dots belong to the atomic writer.
		if !fs.ValidPath(file.Path) || file.Path == "." || strings.HasPrefix(file.Path, "..") {
			return nil, time.Time{}, backend.Errorf(backend.ErrPermanent, "%q is not a path within the volume", file.Path)
		}
	}
	if v.spec.ConfigMap == nil {
		if err := pr.chargeSubPaths(v.spec.Name); err != nil {
			return nil, time.Time{}, err
		}
	}
	return files, pr.renew, nil
}

// chargeSubPaths counts the copy that each sub-path of a volume in memory gets.
func (pr *projection) chargeSubPaths(volume string) error {
	sizes := map[string]int{}
	for name, file := range pr.files {
		size := pr.costOf(name, file.Data)
		for ; name != "."; name = path.Dir(name) {
			sizes[name] += size
		}
	}
	largest := 0
	for _, size := range sizes {
		largest = max(largest, size)
	}
	for _, m := range pr.pod.subPaths[volume] {
		size, known := sizes[path.Clean(m.SubPath)]
		if !known { // An expression, or a name of the volume's own such as ..data.
			size = largest
		}
		if err := pr.cost.charge(size); err != nil {
			return fmt.Errorf("the copy for the subPath at %s: %w", m.MountPath, err)
		}
	}
	return nil
}

func (pr *projection) renewBy(due time.Time) {
	if pr.renew.IsZero() || due.Before(pr.renew) {
		pr.renew = due
	}
}

func (pr *projection) costOf(name string, data []byte) int {
	return len(data) + pr.fileCost*(1+strings.Count(name, "/"))
}

func (pr *projection) addSource(ctx context.Context, s v1.VolumeProjection) error {
	p := pr.pod
	inCluster := p.env.cfg.Identity != nil
	switch {
	case s.ConfigMap != nil:
		optional := isSet(s.ConfigMap.Optional) || !inCluster && s.ConfigMap.Name == rootCA
		return pr.addObject(ctx, p.ref(ConfigMap, s.ConfigMap.Name), s.ConfigMap.Items, optional)
	case s.Secret != nil:
		return pr.addObject(ctx, p.ref(Secret, s.Secret.Name), s.Secret.Items, isSet(s.Secret.Optional))
	case s.DownwardAPI != nil:
		return pr.addDownward(s.DownwardAPI.Items)
	case !inCluster:
		return nil
	case s.ServiceAccountToken != nil:
		t, err := p.token(ctx, tokenKeyOf(s.ServiceAccountToken))
		pr.renewBy(t.renew)
		return cmp.Or(err, pr.addIdentity(s.ServiceAccountToken.Path, []byte(t.value), s.ServiceAccountToken.User))
	case s.ClusterTrustBundle != nil && p.env.cfg.NoTrustBundles:
		return backend.Errorf(backend.ErrUnsupported, "clusterTrustBundle: the feature gate ClusterTrustBundleProjection is off")
	case s.ClusterTrustBundle != nil:
		anchors, err := p.trustAnchors(ctx, s.ClusterTrustBundle)
		return cmp.Or(err, pr.addIdentity(s.ClusterTrustBundle.Path, anchors, s.ClusterTrustBundle.User))
	case s.PodCertificate != nil:
		return pr.addCertificate(ctx, s.PodCertificate)
	}
	return nil
}

func (pr *projection) addObject(ctx context.Context, ref Ref, items []v1.KeyToPath, optional bool) error {
	data := pr.objects[ref]
	if !data.exists {
		var err error
		if data, err = pr.pod.data(ctx, ref, &optional, true); err != nil {
			return err
		}
		pr.objects[ref] = data
	}
	if len(items) == 0 {
		for key := range data.sizes() {
			items = append(items, v1.KeyToPath{Key: key, Path: key})
		}
	}
	for _, item := range items {
		value, found := data.binary[item.Key]
		if text, isText := data.texts[item.Key]; isText && !found {
			value, found = pr.bytesOf(valueKey{ref, item.Key}, text), true
		}
		if found {
			if err := pr.add(item.Path, value, item.Mode, item.User); err != nil {
				return err
			}
		} else if !optional {
			return missingKey(ref, item.Key)
		}
	}
	return nil
}

func (pr *projection) bytesOf(key valueKey, text string) []byte {
	if pr.values[key] == nil {
		pr.values[key] = []byte(text)
	}
	return pr.values[key]
}

func missingKey(ref Ref, key string) error {
	return missing("couldn't find key %s in %s %s/%s", key, ref.Kind, ref.Namespace, ref.Name)
}

func (pr *projection) addDownward(items []v1.DownwardAPIVolumeFile) error {
	pod := pr.pod.spec.Load()
	for _, item := range items {
		value, err := pr.downwardValue(pod, item)
		if err != nil {
			return err
		}
		if err := pr.add(item.Path, value, item.Mode, item.User); err != nil {
			return err
		}
	}
	return nil
}

func (pr *projection) downwardValue(pod *v1.Pod, item v1.DownwardAPIVolumeFile) ([]byte, error) {
	switch {
	case item.FieldRef != nil:
		key := valueKey{key: item.FieldRef.FieldPath}
		if value, ok := pr.values[key]; ok {
			return value, nil
		}
		value, err := pr.pod.metadataField(pod, key.key)
		return pr.bytesOf(key, value), err
	case item.ResourceFieldRef != nil:
		value, err := resourceField(pod, pr.pod.env.node.Load(), item.ResourceFieldRef, "")
		return []byte(value), err
	}
	return nil, nil
}

// addIdentity adds a file that only its owner and fsGroup may read, if the pod
// makes it plain who they are.
func (pr *projection) addIdentity(name string, data []byte, user *int64) error {
	pod := pr.pod.spec.Load()
	user = cmp.Or(user, pr.content.DefaultUser, soleUser(pod))
	var mode *int32
	if user != nil || pod.Spec.SecurityContext != nil && pod.Spec.SecurityContext.FSGroup != nil {
		mode = new(int32(0o600))
	}
	return pr.add(name, data, mode, user)
}

func (pr *projection) add(name string, data []byte, mode *int32, user *int64) error {
	mode = cmp.Or(mode, pr.content.DefaultMode, new(v1.ProjectedVolumeSourceDefaultMode))
	name = path.Clean(name)
	pr.files[name] = backend.File{Path: name, Data: data, Mode: fs.FileMode(*mode).Perm(), Owner: cmp.Or(user, pr.content.DefaultUser)}
	return pr.cost.charge(pr.costOf(name, data))
}

// soleUser returns the user that every container runs as, if the spec names one.
func soleUser(pod *v1.Pod) *int64 {
	var sole *int64
	for _, c := range podspec.Containers(pod) {
		var user *int64
		if pod.Spec.SecurityContext != nil {
			user = pod.Spec.SecurityContext.RunAsUser
		}
		if c.SecurityContext != nil {
			user = cmp.Or(c.SecurityContext.RunAsUser, user)
		}
		if user == nil || sole != nil && *sole != *user {
			return nil
		}
		sole = user
	}
	return sole
}
