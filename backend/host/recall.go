package host

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Recall implements [backend.Recaller], for as long as the container's supervisor lives.
func (b *Backend) Recall(ctx context.Context, pod *v1.Pod, key backend.ContainerKey) (backend.Given, error) {
	c, err := b.find(key)
	if err != nil {
		return backend.Given{}, err
	}
	given := backend.Given{Files: map[int][]backend.File{}}
	if given.Env, err = c.askEnvironment(ctx); err != nil {
		return backend.Given{}, err
	}
	for _, spec := range podspec.Containers(pod) {
		for i, m := range spec.VolumeMounts {
			if spec.Name != key.Name || !slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == m.Name && holdsSecrets(&v) }) {
				continue
			}
			if given.Files[i], err = volume.ReadAll(under(c.path(rootDir), m.MountPath)); err != nil {
				return backend.Given{}, retryable(err)
			}
		}
	}
	return given, nil
}

func (c *container) askEnvironment(ctx context.Context) ([]backend.EnvVar, error) {
	unknown := backend.Errorf(backend.ErrUnsupported, "no supervisor tells the environment of container %s", c.name)
	conn, err := ask(c.dir, request{Verb: verbEnvironment})
	if isGone(err) {
		return nil, unknown
	} else if err != nil {
		return nil, retryable(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.CloseWrite() // A supervisor that does not know the verb then hangs up.

	var assignments byteStrings
	if err := json.NewDecoder(conn).Decode(&assignments); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, unknown
	}
	var env []backend.EnvVar
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		env = append(env, backend.EnvVar{Name: name, Value: value})
	}
	return env, nil
}
