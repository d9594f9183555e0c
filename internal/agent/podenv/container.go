package podenv

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// ContainerRequest says which run of a container is to be described.
type ContainerRequest struct {
	Name string
	// Attempt is the container's, and Sandbox that of its sandbox.
	Attempt, Sandbox uint32
	// IPs are the pod's and HostIPs the node's, the primary one first.
	IPs, HostIPs []string
	Image        backend.Image
	Target       *backend.ContainerKey
	// DeviceEnv comes from device plugins. Its command and sub-paths may refer to it, and its own variables win.
	DeviceEnv []backend.EnvVar
}

// Container describes a container for [backend.Backend.CreateContainer]. Its
// errors have the reason CreateContainerConfigError.
func (p *Pod) Container(ctx context.Context, request ContainerRequest) (backend.ContainerSpec, error) {
	spec, err := readObjects(ctx, p, func() (backend.ContainerSpec, error) { return p.container(ctx, request) })
	if err != nil {
		// Nothing was created, so the outcome is never unknown.
		class := backend.ClassOf(err)
		if class != backend.ErrPermanent && class != backend.ErrUnsupported {
			class = backend.ErrRetry
		}
		return backend.ContainerSpec{}, &backend.Error{Class: class, Reason: "CreateContainerConfigError", Err: err}
	}
	p.secrets.noteDescribed(request.Name, request.Attempt)
	return spec, nil
}

func (p *Pod) container(ctx context.Context, request ContainerRequest) (spec backend.ContainerSpec, err error) {
	pod := p.spec.Load()
	c, err := findContainer(pod, request.Name)
	if err != nil {
		return spec, err
	}
	if err := checkNonRoot(pod, c, request.Image); err != nil {
		return spec, err
	}
	if pod.Spec.HostNetwork && len(request.IPs) == 0 {
		request.IPs = request.HostIPs
	}
	// Mount has done this, except for what only a new ephemeral container uses.
	if err := p.place(ctx, volumesOf(c)); err != nil {
		return spec, err
	}
	spec = backend.ContainerSpec{
		Key:      backend.ContainerKey{Pod: backend.RefOf(pod), Name: c.Name, Attempt: request.Attempt},
		Image:    request.Image,
		Hash:     backend.Hash(c),
		Target:   request.Target,
		Volumes:  map[string]*v1.Volume{},
		External: map[string]backend.ExternalVolume{},
	}
	if spec.Sandbox, err = p.sandbox(ctx, request.Sandbox, func(string, string) {}); err != nil {
		return spec, err
	}
	cost := p.openAccount(c.Name)
	defer func() { p.closeAccount(c.Name, cost, err == nil) }()
	variables, err := (&environment{pod: p, spec: pod, request: request, cost: cost}).variables(ctx, c)
	if err != nil {
		return spec, err
	}
	for _, v := range request.DeviceEnv {
		if _, own := variables[v.Name]; !own {
			variables[v.Name] = v.Value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		spec.Env = append(spec.Env, backend.EnvVar{Name: name, Value: variables[name]})
	}
	for _, name := range volumesOf(c) {
		placed := p.volumes[name].placed.Load()
		if placed == nil {
			return spec, backend.Errorf(backend.ErrRetry, "the image of volume %q is not mounted", name)
		}
		spec.Volumes[name] = placed.volume
		if placed.external.Name != "" {
			spec.External[name] = placed.external
		}
		if v := p.volumes[name]; v.request.Load() != nil {
			if _, err := v.awaitDriver(ctx); err != nil {
				return spec, v.describe(err)
			}
		}
	}
	if spec.Container, err = p.expandContainer(*c, variables, cost); err != nil {
		return spec, err
	}
	if await := p.env.cfg.AwaitHosts; await != nil {
		await(ctx, pod.Namespace)
	}
	if !slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return path.Join("/", m.MountPath) == "/etc/hosts" }) {
		spec.Hosts, err = p.hosts(request.IPs)
	}
	return spec, err
}

func (p *Pod) expandContainer(c v1.Container, variables map[string]string, cost *account) (_ *v1.Container, err error) {
	if c.Command, err = expandAll(c.Command, variables, cost); err != nil {
		return nil, fmt.Errorf("command: %w", err)
	}
	if c.Args, err = expandAll(c.Args, variables, cost); err != nil {
		return nil, fmt.Errorf("args: %w", err)
	}
	c.VolumeMounts = slices.Clone(c.VolumeMounts)
	for i := range c.VolumeMounts {
		mount := &c.VolumeMounts[i]
		mount.ReadOnly = mount.ReadOnly || p.volumes[mount.Name].placed.Load().readOnly
		if err := expandSubPath(mount, variables, cost); err != nil {
			return nil, err
		}
	}
	return &c, nil
}

// expandSubPath never quotes its result, which may come from a Secret.
func expandSubPath(mount *v1.VolumeMount, variables map[string]string, cost *account) error {
	if mount.SubPathExpr != "" {
		var unset []string
		expanded, err := expand(mount.SubPathExpr, func(name string) (string, bool) {
			if variables[name] == "" {
				unset = append(unset, name)
			}
			return variables[name], true
		}, cost)
		if err != nil {
			return fmt.Errorf("subPathExpr of volume %q: %w", mount.Name, err)
		}
		if len(expanded) > maxPath {
			return backend.Errorf(backend.ErrRetry, "subPathExpr of volume %q: the path is longer than the limit of %d bytes", mount.Name, maxPath)
		}
		mount.SubPath, mount.SubPathExpr = expanded, ""
		if unset != nil {
			return backend.Errorf(backend.ErrRetry, "subPathExpr of volume %q: missing value for %s", mount.Name, strings.Join(unset, ", "))
		}
	}
	if path.IsAbs(mount.SubPath) || slices.Contains(strings.Split(mount.SubPath, "/"), "..") {
		return backend.Errorf(backend.ErrRetry, "the subPath of volume %q must be relative and must not contain '..'", mount.Name)
	}
	return nil
}
