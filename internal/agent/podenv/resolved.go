package podenv

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Resolved returns a copy of the pod in which each container's env and envFrom
// have become plain values, by name. It is for a runtime that takes whole pods.
// Only that runtime knows the pod's addresses and files, so variables that show them
// stay as they are. They come first, because the other variables may refer to them.
func (p *Pod) Resolved(ctx context.Context, hostIPs []string) (*v1.Pod, error) {
	return readObjects(ctx, p, func() (*v1.Pod, error) { return p.resolved(ctx, hostIPs) })
}

func (p *Pod) resolved(ctx context.Context, hostIPs []string) (*v1.Pod, error) {
	pod := p.spec.Load().DeepCopy()
	total := &allowance{limit: podEnvLimit}
	for _, c := range podspec.Containers(pod) {
		env := map[string]v1.EnvVar{}
		known := *c
		known.Env = nil
		for _, variable := range c.Env {
			if knownOnlyOnceRunning(variable.ValueFrom) {
				env[variable.Name] = variable
			} else {
				delete(env, variable.Name)
				known.Env = append(known.Env, variable)
			}
		}
		request := ContainerRequest{Name: c.Name, HostIPs: hostIPs}
		values, err := (&environment{pod: p, spec: pod, request: request, cost: &account{own: containerEnvLimit, shared: total}}).variables(ctx, &known)
		if err != nil {
			return nil, err
		}
		c.Env, c.EnvFrom = nil, nil
		for _, name := range slices.Sorted(maps.Keys(env)) {
			c.Env = append(c.Env, env[name])
		}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if _, left := env[name]; !left {
				c.Env = append(c.Env, v1.EnvVar{Name: name, Value: values[name]})
			}
		}
	}
	return pod, nil
}

func knownOnlyOnceRunning(from *v1.EnvVarSource) bool {
	if from != nil && from.FieldRef != nil {
		return from.FieldRef.FieldPath == "status.podIP" || from.FieldRef.FieldPath == "status.podIPs"
	}
	return from != nil && from.FileKeyRef != nil
}
