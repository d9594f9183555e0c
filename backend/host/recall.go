package host

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/sys/supervisor"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Recall implements [backend.Recaller], for as long as the container's supervisor lives.
func (b *Backend) Recall(ctx context.Context, pod *v1.Pod, key backend.ContainerKey) (backend.Given, error) {
	c, err := b.find(key)
	if err != nil {
		return backend.Given{}, err
	}
	env, err := supervisor.Environment(ctx, c.dir)
	if errors.Is(err, supervisor.ErrGone) {
		return backend.Given{}, backend.Errorf(backend.ErrUnsupported, "no supervisor tells the environment of container %s", c.name)
	}
	if err != nil {
		return backend.Given{}, err
	}
	given := backend.Given{Env: env, Files: map[int][]backend.File{}}
	for _, spec := range podspec.Containers(pod) {
		if spec.Name != key.Name {
			continue
		}
		for i, m := range spec.VolumeMounts {
			if !slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == m.Name && holdsSecrets(&v) }) {
				continue
			}
			if given.Files[i], err = volume.ReadAll(under(c.path(rootDir), m.MountPath)); err != nil {
				return backend.Given{}, retryable(err)
			}
		}
	}
	return given, nil
}
