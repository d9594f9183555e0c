package manifest

import (
	"iter"

	v1 "k8s.io/api/core/v1"
)

// Containers yields the init containers and then the regular ones, each with its
// field's path within the spec.
func Containers(spec *v1.PodSpec) iter.Seq2[string, *v1.Container] {
	return func(yield func(string, *v1.Container) bool) {
		for i := range spec.InitContainers {
			if !yield(string(path("initContainers").index(i)), &spec.InitContainers[i]) {
				return
			}
		}
		for i := range spec.Containers {
			if !yield(string(path("containers").index(i)), &spec.Containers[i]) {
				return
			}
		}
	}
}

// Reference is a pod's use of a ConfigMap or a Secret.
type Reference struct {
	Kind, Name string
	// Keys are those that must exist. None means the whole object.
	Keys     []string
	Optional bool
	// Field is the path within the spec.
	Field string
}

// References returns the ConfigMaps and Secrets that feed a pod's environment
// and volumes.
func References(spec *v1.PodSpec) []Reference {
	var refs []Reference
	add := func(kind, name string, optional *bool, at path, items ...v1.KeyToPath) {
		ref := Reference{Kind: kind, Name: name, Optional: optional != nil && *optional, Field: string(at)}
		for _, item := range items {
			ref.Keys = append(ref.Keys, item.Key)
		}
		refs = append(refs, ref)
	}
	for field, c := range Containers(spec) {
		for i, from := range c.EnvFrom {
			at := path(field).field("envFrom").index(i)
			if r := from.ConfigMapRef; r != nil {
				add("ConfigMap", r.Name, r.Optional, at.field("configMapRef.name"))
			}
			if r := from.SecretRef; r != nil {
				add("Secret", r.Name, r.Optional, at.field("secretRef.name"))
			}
		}
		for i, env := range c.Env {
			if env.ValueFrom == nil {
				continue
			}
			at := path(field).field("env").index(i).field("valueFrom")
			if r := env.ValueFrom.ConfigMapKeyRef; r != nil {
				add("ConfigMap", r.Name, r.Optional, at.field("configMapKeyRef.name"), v1.KeyToPath{Key: r.Key})
			}
			if r := env.ValueFrom.SecretKeyRef; r != nil {
				add("Secret", r.Name, r.Optional, at.field("secretKeyRef.name"), v1.KeyToPath{Key: r.Key})
			}
		}
	}
	for i, volume := range spec.Volumes {
		at := path("volumes").index(i)
		if r := volume.ConfigMap; r != nil {
			add("ConfigMap", r.Name, r.Optional, at.field("configMap.name"), r.Items...)
		}
		if r := volume.Secret; r != nil {
			add("Secret", r.SecretName, r.Optional, at.field("secret.secretName"), r.Items...)
		}
		if volume.Projected == nil {
			continue
		}
		for j, source := range volume.Projected.Sources {
			at := at.field("projected.sources").index(j)
			if r := source.ConfigMap; r != nil {
				add("ConfigMap", r.Name, r.Optional, at.field("configMap.name"), r.Items...)
			}
			if r := source.Secret; r != nil {
				add("Secret", r.Name, r.Optional, at.field("secret.name"), r.Items...)
			}
		}
	}
	return refs
}
