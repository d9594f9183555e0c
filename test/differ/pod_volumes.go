package differ

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// volumeTraits each add a volume and mount it.
func volumeTraits() []trait[*podDraft] {
	return []trait[*podDraft]{
		{"emptyDir", 20, func(p *podDraft, d dice) {
			source := &v1.EmptyDirVolumeSource{Medium: pick(d, v1.StorageMediumDefault, v1.StorageMediumMemory)}
			source.SizeLimit = optional(d, quantities("10Mi", "1500k", "0", "1Ei")...)
			p.mount(d, "scratch", v1.VolumeSource{EmptyDir: source}, "sub", "deep/er", "sub/", ".")
		}},
		{"configMap", 18, func(p *podDraft, d dice) {
			name, isOptional := orAbsent(d, p.settingsName())
			source := &v1.ConfigMapVolumeSource{LocalObjectReference: name, Optional: isOptional, Items: items(d, ""), DefaultMode: mode(d)}
			p.mount(d, "settings", v1.VolumeSource{ConfigMap: source}, "plain", "dir", absent)
		}},
		{"secret", 12, func(p *podDraft, d dice) {
			name, isOptional := orAbsent(d, p.secretName())
			source := &v1.SecretVolumeSource{SecretName: name.Name, Optional: isOptional, Items: items(d, ""), DefaultMode: mode(d)}
			p.mount(d, "secret", v1.VolumeSource{Secret: source}, "plain", "dir")
		}},
		{"downwardAPI", 10, func(p *podDraft, d dice) {
			source := &v1.DownwardAPIVolumeSource{Items: p.downwardFiles(d), DefaultMode: mode(d)}
			p.mount(d, "downward", v1.VolumeSource{DownwardAPI: source}, "name")
		}},
		{"projected", 12, projected},
		{"hostPath", 12, hostPath},
		{"claim", 10, claim},
		{"image volume", 4, func(p *podDraft, d dice) {
			source := &v1.ImageVolumeSource{Reference: pick(d, p.images.present...), PullPolicy: pick(d, v1.PullNever, v1.PullIfNotPresent)}
			p.mount(d, "image", v1.VolumeSource{Image: source}, "etc")
		}},
		{"unused volume", 3, func(p *podDraft, _ dice) {
			source := v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: absent}}
			p.pod.Spec.Volumes = append(p.pod.Spec.Volumes, v1.Volume{Name: "unused", VolumeSource: source})
		}},
	}
}

func quantities(texts ...string) (all []resource.Quantity) {
	for _, text := range texts {
		all = append(all, resource.MustParse(text))
	}
	return all
}

// mount adds a volume, and mounts it whole or by one of the sub-paths.
func (p *podDraft) mount(d dice, name string, source v1.VolumeSource, subPaths ...string) *v1.VolumeMount {
	p.pod.Spec.Volumes = append(p.pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
	c := p.anyIdle(d)
	m := v1.VolumeMount{Name: name, ReadOnly: d.chance(25)}
	m.MountPath = pick(d, "/mnt/"+name, "/mnt/"+name, "/mnt/"+name+"/", "mnt/"+name, "/mnt/with space/"+name, "/mnt/scratch/"+name, "/mnt/settings/dir/"+name)
	switch d.IntN(10) {
	case 0, 1:
		m.SubPath = pick(d, subPaths...)
	case 2:
		c.Env = append(c.Env, v1.EnvVar{Name: "SUB_" + name, Value: pick(d, subPaths...)})
		m.SubPathExpr = pick(d, "$(SUB_"+name+")", "$(SUB_"+name+")", "$(UNDEFINED)")
	case 3:
		m.ReadOnly = true
		m.RecursiveReadOnly = new(pick(d, v1.RecursiveReadOnlyEnabled, v1.RecursiveReadOnlyIfPossible, v1.RecursiveReadOnlyDisabled))
	case 4:
		m.MountPropagation = new(pick(d, v1.MountPropagationHostToContainer, v1.MountPropagationNone))
	}
	// The kubelet cannot mount a single file inside a ConfigMap.
	mayBeFile := m.SubPath != "" || m.SubPathExpr != "" || source.HostPath != nil && !strings.Contains(source.HostPath.Path, "/dir")
	// Nor does it see that a mount is inside one whose path is relative.
	if mayBeFile && strings.HasPrefix(m.MountPath, "/mnt/settings/dir/") || m.MountPath == "mnt/settings" {
		m.MountPath = "/mnt/" + name
	}
	// Nor can it mount anything inside a part of one.
	if mayBeFile && name == "settings" {
		m.MountPath = "/mnt/part"
	}
	c.VolumeMounts = append(c.VolumeMounts, m)
	return &c.VolumeMounts[len(c.VolumeMounts)-1]
}

func mode(d dice) *int32 { return optional[int32](d, 0o644, 0o400, 0o777, 0o640, 0) }

func items(d dice, prefix string) []v1.KeyToPath {
	if d.chance(50) {
		return nil
	}
	all := []v1.KeyToPath{
		{Key: "plain", Path: prefix + "plain", Mode: mode(d)}, {Key: "plain", Path: prefix + "dir/a/b"},
		{Key: "empty", Path: prefix + "dir/./empty"}, {Key: "1st.key-name", Path: prefix + ".dot file"},
	}
	if d.chance(15) {
		all = append(all, v1.KeyToPath{Key: absent, Path: prefix + absent})
	}
	return some(d, all...)
}

func (p *podDraft) downwardFiles(d dice) []v1.DownwardAPIVolumeFile {
	field := func(path, field string) v1.DownwardAPIVolumeFile {
		return v1.DownwardAPIVolumeFile{Path: path, FieldRef: &v1.ObjectFieldSelector{FieldPath: field}, Mode: mode(d)}
	}
	amount := resourceField(d)
	amount.ContainerName = p.anyContainer(d).Name
	return some(d, field("name", "metadata.name"), field("meta/labels", "metadata.labels"), field("meta/annotations", "metadata.annotations"),
		field("note", "metadata.annotations['note']"), field("uid", "metadata.uid"), v1.DownwardAPIVolumeFile{Path: p.amountName(amount), ResourceFieldRef: amount})
}

func projected(p *podDraft, d dice) {
	settings, settingsOptional := orAbsent(d, p.settingsName())
	secret, secretOptional := orAbsent(d, p.secretName())
	token := &v1.ServiceAccountTokenProjection{Path: "token", Audience: pick(d, "", "vault"), ExpirationSeconds: optional[int64](d, 600, 86400)}
	sources := some(d,
		v1.VolumeProjection{ConfigMap: &v1.ConfigMapProjection{LocalObjectReference: settings, Optional: settingsOptional, Items: items(d, "")}},
		v1.VolumeProjection{Secret: &v1.SecretProjection{LocalObjectReference: secret, Optional: secretOptional, Items: items(d, "secret/")}},
		v1.VolumeProjection{DownwardAPI: &v1.DownwardAPIProjection{Items: p.downwardFiles(d)}},
		v1.VolumeProjection{ServiceAccountToken: token},
		v1.VolumeProjection{ClusterTrustBundle: &v1.ClusterTrustBundleProjection{Name: new(absent), Optional: new(true), Path: "bundle"}},
	)
	p.mount(d, "projected", v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{Sources: sources, DefaultMode: mode(d)}}, "token", "plain")
}

// makeHostFiles makes what a pod's hostPath and local volumes may name.
func (p *podDraft) makeHostFiles() error {
	dir := filepath.Join(p.hostDir, p.id)
	return errors.Join(
		os.MkdirAll(filepath.Join(dir, "dir", "sub"), 0o755),
		os.MkdirAll(filepath.Join(dir, "disk", "sub"), 0o750),
		os.WriteFile(filepath.Join(dir, "file"), []byte("of the host\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "disk", "data"), []byte("kept\n"), 0o600),
		os.Symlink("dir", filepath.Join(dir, "link")),
		os.Symlink("sub", filepath.Join(dir, "dir", "inside")),
		os.Symlink("../disk", filepath.Join(dir, "dir", "outside")),
	)
}

func hostPath(p *podDraft, d dice) {
	name, kind := pick(d, "dir", "dir/", "link", "new/dir"), pick(d, v1.HostPathUnset, v1.HostPathDirectoryOrCreate, v1.HostPathDirectory)
	switch d.IntN(10) {
	case 0, 1:
		name, kind = pick(d, "file", "new", "new/file"), pick(d, v1.HostPathFile, v1.HostPathFileOrCreate)
	case 2:
		name, kind = pick(d, "file", "dir"), pick(d, v1.HostPathUnset, v1.HostPathSocket, v1.HostPathCharDev, v1.HostPathFile, v1.HostPathDirectory)
	}
	source := &v1.HostPathVolumeSource{Path: filepath.Join(p.hostDir, p.id) + "/" + name, Type: &kind}
	m := p.mount(d, "host", v1.VolumeSource{HostPath: source}, "sub", "made/here", "inside", "outside")
	if name == "new/dir" && kind == v1.HostPathUnset {
		// The kubelet cannot mount a part of what only the runtime would make.
		m.SubPath, m.SubPathExpr = "", ""
	}
}

func claim(p *podDraft, d dice) {
	size := v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Mi")}
	access := []v1.PersistentVolumeAccessMode{pick(d, v1.ReadWriteOnce, v1.ReadWriteMany, v1.ReadOnlyMany, v1.ReadWriteOncePod)}
	volume := &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: p.namespace + "-" + p.id},
		Spec:       v1.PersistentVolumeSpec{Capacity: size, AccessModes: access, ClaimRef: &v1.ObjectReference{Namespace: p.namespace, Name: p.id}},
	}
	if d.chance(30) {
		volume.Annotations = map[string]string{"pv.beta.kubernetes.io/gid": pick(d, "4242", "2000", "text")}
	}
	if path := filepath.Join(p.hostDir, p.id, "disk"); d.chance(30) {
		volume.Spec.HostPath = &v1.HostPathVolumeSource{Path: path}
	} else {
		volume.Spec.Local = &v1.LocalVolumeSource{Path: path}
		here := v1.NodeSelectorRequirement{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{pick(d, p.node, p.node, p.node, "elsewhere")}}
		volume.Spec.NodeAffinity = &v1.VolumeNodeAffinity{
			Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{here}}}},
		}
	}
	p.volumes = append(p.volumes, volume)
	p.claims = append(p.claims, &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: p.id},
		Spec:       v1.PersistentVolumeClaimSpec{VolumeName: volume.Name, AccessModes: access, Resources: v1.VolumeResourceRequirements{Requests: size}},
	})
	source := &v1.PersistentVolumeClaimVolumeSource{ClaimName: p.id, ReadOnly: d.chance(20)}
	p.mount(d, "claim", v1.VolumeSource{PersistentVolumeClaim: source}, "sub", "made/here", "data")
}
