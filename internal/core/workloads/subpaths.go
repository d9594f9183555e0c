package workloads

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/manifest"
)

// UnsetSubPaths names each variable of a subPathExpr that its container lacks. Such a container never starts.
func (s *Set) UnsetSubPaths() (problems manifest.Problems) {
	for _, pod := range s.Pods {
		for i := range pod.Spec.InitContainers {
			problems = append(problems, s.unsetSubPaths(pod, &pod.Spec.InitContainers[i], fmt.Sprintf("initContainers[%d]", i))...)
		}
		for i := range pod.Spec.Containers {
			problems = append(problems, s.unsetSubPaths(pod, &pod.Spec.Containers[i], fmt.Sprintf("containers[%d]", i))...)
		}
	}
	return problems
}

func (s *Set) unsetSubPaths(pod Pod, c *v1.Container, field string) (problems manifest.Problems) {
	// As with any missing key, the pod waits for an edit of the ConfigMap or Secret.
	severity := manifest.Error
	if len(c.EnvFrom) > 0 {
		severity = manifest.Warning
	}
	for i, mount := range c.VolumeMounts {
		for _, name := range podspec.VariablesIn(mount.SubPathExpr) {
			if !s.maySet(pod, c, name) {
				at := pod.specField(fmt.Sprintf("%s.volumeMounts[%d].subPathExpr", field, i))
				problems = append(problems, pod.From.Problemf(severity, at, "the container has no value for the variable %q, so it cannot start", name))
			}
		}
	}
	return problems
}

// maySet reports whether a container's variable may have a value. The last definition counts.
func (s *Set) maySet(pod Pod, c *v1.Container, name string) bool {
	for _, v := range slices.Backward(c.Env) {
		if v.Name == name {
			return v.Value != "" || v.ValueFrom != nil
		}
	}
	mayBeOfAService := strings.Contains(name, "_SERVICE_") || strings.Contains(name, "_PORT")
	return mayBeOfAService || slices.ContainsFunc(c.EnvFrom, func(from v1.EnvFromSource) bool {
		source := manifest.Key{Namespace: pod.Namespace}
		if from.ConfigMapRef != nil {
			source.Kind, source.Name = "ConfigMap", from.ConfigMapRef.Name
		} else if from.SecretRef != nil {
			source.Kind, source.Name = "Secret", from.SecretRef.Name
		}
		key, hasPrefix := strings.CutPrefix(name, from.Prefix)
		return hasPrefix && s.Objects[source] != nil && hasKey(s.Objects[source].Value, key)
	})
}

// Warningf returns a warning about a field of the pod's spec.
func (p Pod) Warningf(field, format string, args ...any) manifest.Problem {
	return p.From.Problemf(manifest.Warning, p.specField(field), format, args...)
}
