package podenv

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/podspec"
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
		case s.ClusterTrustBundle != nil && p.env.cfg.Identity != nil:
			refs = append(refs, Ref{Kind: TrustBundles})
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
	// renew is when the first of its tokens is due, or zero.
	renew time.Time
}

// project returns a volume's files, sorted, and when it must be made again.
func (p *Pod) project(ctx context.Context, content *v1.ProjectedVolumeSource) ([]backend.File, time.Time, error) {
	pr := projection{pod: p, content: content, files: map[string]backend.File{}}
	// Tokens are asked for first: the watches get ready in the meantime.
	for _, s := range content.Sources {
		if s.ServiceAccountToken != nil && p.env.cfg.Identity != nil {
			if _, err := p.token(ctx, tokenKeyOf(s.ServiceAccountToken)); err != nil {
				return nil, time.Time{}, err
			}
		}
	}
	for _, s := range content.Sources {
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
	return files, pr.renew, nil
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
		if pr.renew.IsZero() || t.renew.Before(pr.renew) {
			pr.renew = t.renew
		}
		pr.addIdentity(s.ServiceAccountToken.Path, []byte(t.value), s.ServiceAccountToken.User)
		return err
	case s.ClusterTrustBundle != nil:
		anchors, err := p.trustAnchors(ctx, s.ClusterTrustBundle)
		pr.addIdentity(s.ClusterTrustBundle.Path, anchors, s.ClusterTrustBundle.User)
		return err
	case s.PodCertificate != nil:
		return backend.Errorf(backend.ErrUnsupported, "projected.sources.podCertificate is not supported")
	}
	return nil
}

func (pr *projection) addObject(ctx context.Context, ref Ref, items []v1.KeyToPath, optional bool) error {
	data, err := pr.pod.data(ctx, ref, &optional, true)
	if err != nil {
		return err
	}
	if len(items) == 0 {
		for key, value := range data {
			pr.add(key, value, nil, nil)
		}
	}
	for _, item := range items {
		if value, ok := data[item.Key]; ok {
			pr.add(item.Path, value, item.Mode, item.User)
		} else if !optional {
			return missingKey(ref, item.Key)
		}
	}
	return nil
}

func missingKey(ref Ref, key string) error {
	return missing("couldn't find key %s in %s %s/%s", key, ref.Kind, ref.Namespace, ref.Name)
}

func (pr *projection) addDownward(items []v1.DownwardAPIVolumeFile) error {
	pod := pr.pod.spec.Load()
	for _, item := range items {
		var value string
		var err error
		switch {
		case item.FieldRef != nil:
			value, err = metadataField(pod, item.FieldRef.FieldPath)
		case item.ResourceFieldRef != nil:
			value, err = resourceField(pod, pr.pod.env.node.Load(), item.ResourceFieldRef, "")
		}
		if err != nil {
			return err
		}
		pr.add(item.Path, []byte(value), item.Mode, item.User)
	}
	return nil
}

// addIdentity adds a file that only its owner and fsGroup may read, if the pod
// makes it plain who they are.
func (pr *projection) addIdentity(name string, data []byte, user *int64) {
	pod := pr.pod.spec.Load()
	user = cmp.Or(user, pr.content.DefaultUser, soleUser(pod))
	var mode *int32
	if user != nil || pod.Spec.SecurityContext != nil && pod.Spec.SecurityContext.FSGroup != nil {
		mode = new(int32(0o600))
	}
	pr.add(name, data, mode, user)
}

func (pr *projection) add(name string, data []byte, mode *int32, user *int64) {
	mode = cmp.Or(mode, pr.content.DefaultMode, new(v1.ProjectedVolumeSourceDefaultMode))
	name = path.Clean(name)
	pr.files[name] = backend.File{Path: name, Data: data, Mode: fs.FileMode(*mode).Perm(), Owner: cmp.Or(user, pr.content.DefaultUser)}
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
