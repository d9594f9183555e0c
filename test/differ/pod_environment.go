package differ

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// environmentTraits vary a container's variables.
func environmentTraits() []trait[*podDraft] {
	return []trait[*podDraft]{
		{"envFrom", 15, envFrom},
		{"keyRef", 15, keyRef},
		{"fieldRef", 20, func(p *podDraft, d dice) {
			c := p.anyIdle(d)
			for i, path := range some(d,
				"metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels['app']", "metadata.annotations['note']",
				"metadata.annotations['kubernetes.io/config.source']", "spec.nodeName", "spec.serviceAccountName",
				"status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs") {
				c.Env = append(c.Env, v1.EnvVar{Name: fmt.Sprint("FIELD", i), ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: path}}})
			}
		}},
		{"resourceFieldRef", 15, func(p *podDraft, d dice) {
			c := p.anyIdle(d)
			for i := range 3 {
				selector := resourceField(d)
				selector.ContainerName = pick(d, "", p.anyContainer(d).Name)
				c.Env = append(c.Env, v1.EnvVar{Name: fmt.Sprint(p.amountName(selector), i), ValueFrom: &v1.EnvVarSource{ResourceFieldRef: selector}})
			}
		}},
		{"fileKeyRef", 4, fileKeyRef},
		{"env", 35, func(p *podDraft, d dice) {
			c := p.anyContainer(d)
			for range 1 + d.IntN(5) {
				c.Env = append(c.Env, v1.EnvVar{
					Name:  pick(d, "A", "A", "B", "plain", "1 odd.name-", "HOSTNAME", "KUBERNETES_PORT", "HOME", "FROM_IMAGE"),
					Value: pick(d, "", "text", "$(A)", "$(B)-$(plain)", "$$(A)", "$$$(A)", "$(A", "$(FIELD0)", "$(KUBERNETES_SERVICE_HOST)", "$(FROM_IMAGE)", "a=b\né"),
				})
			}
		}},
		{"no service links", 15, func(p *podDraft, _ dice) { p.pod.Spec.EnableServiceLinks = new(false) }},
	}
}

// orAbsent at times names an object that does not exist, which is then usually optional.
func orAbsent(d dice, name v1.LocalObjectReference) (v1.LocalObjectReference, *bool) {
	if d.chance(15) {
		return v1.LocalObjectReference{Name: absent}, new(d.chance(75))
	}
	return name, optional(d, true, false)
}

func envFrom(p *podDraft, d dice) {
	c := p.anyIdle(d)
	for range 1 + d.IntN(2) {
		source := v1.EnvFromSource{Prefix: pick(d, "", "", "P_", "9 ")}
		if d.chance(50) {
			name, isOptional := orAbsent(d, p.settingsName())
			source.ConfigMapRef = &v1.ConfigMapEnvSource{LocalObjectReference: name, Optional: isOptional}
		} else {
			name, isOptional := orAbsent(d, p.secretName())
			source.SecretRef = &v1.SecretEnvSource{LocalObjectReference: name, Optional: isOptional}
		}
		c.EnvFrom = append(c.EnvFrom, source)
	}
}

func keyRef(p *podDraft, d dice) {
	c, source := p.anyIdle(d), &v1.EnvVarSource{}
	key := pick(d, "plain", "plain", "empty", "1st.key-name", "refers", "binary", absent)
	if d.chance(50) {
		name, isOptional := orAbsent(d, p.settingsName())
		source.ConfigMapKeyRef = &v1.ConfigMapKeySelector{LocalObjectReference: name, Key: key, Optional: isOptional}
	} else {
		name, isOptional := orAbsent(d, p.secretName())
		source.SecretKeyRef = &v1.SecretKeySelector{LocalObjectReference: name, Key: key, Optional: isOptional}
	}
	c.Env = append(c.Env, v1.EnvVar{Name: pick(d, "A", "plain"), ValueFrom: source})
}

func resourceField(d dice) *v1.ResourceFieldSelector {
	name, divisor := pick(d, "memory", "memory", "ephemeral-storage", "hugepages-2Mi"), pick(d, "1", "1k", "1Mi", "1G")
	if d.chance(40) {
		name, divisor = "cpu", pick(d, "1", "1m")
	}
	return &v1.ResourceFieldSelector{Resource: pick(d, "limits.", "requests.") + name, Divisor: resource.MustParse(divisor)}
}

// amountName names a variable or a file that shows a resource. Limits, and those of
// an init container, have names of their own, so that they can be excused alone.
func (p *podDraft) amountName(selector *v1.ResourceFieldSelector) string {
	ofInit := slices.ContainsFunc(p.pod.Spec.InitContainers, func(c v1.Container) bool { return c.Name == selector.ContainerName })
	switch {
	case !strings.HasPrefix(selector.Resource, "limits."):
		return "AMOUNT"
	case ofInit:
		return "INIT_LIMIT"
	}
	return "LIMIT"
}

// fileKeyRef has an init container write the file that a variable comes from.
func fileKeyRef(p *podDraft, d dice) {
	text := pick(d, "KEY='value'\n", "# note\n\nOTHER='1'\nKEY='two\nlines' # why\n", "KEY='first'\nKEY='second'", "KEY=bare\n", "OTHER='1'\n", "  KEY=''\r\n")
	writer := container("writer", `printf %s "$TEXT" >/env/file`)
	writer.Env = []v1.EnvVar{{Name: "TEXT", Value: text}}
	writer.VolumeMounts = []v1.VolumeMount{{Name: "env", MountPath: "/env"}}
	spec := &p.pod.Spec
	spec.InitContainers = append([]v1.Container{writer}, spec.InitContainers...)
	spec.Volumes = append(spec.Volumes, v1.Volume{Name: "env", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}})
	selector := &v1.FileKeySelector{VolumeName: "env", Path: "file", Key: "KEY", Optional: optional(d, true, false)}
	if d.chance(15) {
		// The kubelet needs the file even if it is optional.
		selector.Path, selector.Optional = absent, nil
	}
	spec.Containers[0].Env = append(spec.Containers[0].Env, v1.EnvVar{Name: "FROM_FILE", ValueFrom: &v1.EnvVarSource{FileKeyRef: selector}})
}
