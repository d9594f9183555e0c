package cri

import (
	"context"
	"encoding/json"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

var _ backend.Recaller = (*Backend)(nil)

// Recall implements [backend.Recaller].
func (b *Backend) Recall(ctx context.Context, pod *v1.Pod, key backend.ContainerKey) (backend.Given, error) {
	o, err := b.find(ctx, containerKey(key))
	if err != nil {
		return backend.Given{}, err
	}
	reply, err := b.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: o.id, Verbose: true})
	if err != nil {
		return backend.Given{}, err
	}
	given := backend.Given{Files: map[int][]backend.File{}}
	if given.Env, err = envOf(reply.Info["info"]); err != nil {
		return backend.Given{}, err
	}
	for _, c := range podspec.Containers(pod) {
		if c.Name != key.Name {
			continue
		}
		for i := range c.VolumeMounts {
			if given.Files[i], err = b.dirs.ReadSecretMount(pod, c, i); err != nil {
				return backend.Given{}, retryable(err)
			}
		}
	}
	return given, nil
}

// envOf reads the OCI spec that containerd and CRI-O put in a verbose status.
func envOf(info string) ([]backend.EnvVar, error) {
	var dump struct {
		RuntimeSpec struct{ Process struct{ Env []string } }
		// Config is the request, which only containerd shows. It has no variable of the image's.
		Config struct{ Envs []struct{ Key string } }
	}
	if json.Unmarshal([]byte(info), &dump) != nil || dump.RuntimeSpec.Process.Env == nil {
		return nil, backend.Errorf(backend.ErrUnsupported, "the runtime does not show a container's environment")
	}
	requested := map[string]bool{}
	for _, variable := range dump.Config.Envs {
		requested[variable.Key] = true
	}
	var env []backend.EnvVar
	for _, assignment := range dump.RuntimeSpec.Process.Env {
		if name, value, _ := strings.Cut(assignment, "="); requested[name] || len(requested) == 0 {
			env = append(env, backend.EnvVar{Name: name, Value: value})
		}
	}
	return env, nil
}
