package podenv

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// envRefs lists the objects that a container's variables come from.
func (p *Pod) envRefs(c *v1.Container) []Ref {
	var refs []Ref
	for _, from := range c.EnvFrom {
		if ref, _, ok := p.wholeRef(from); ok {
			refs = append(refs, ref)
		}
	}
	for _, variable := range c.Env {
		if ref, _, _, ok := p.keyRef(variable.ValueFrom); ok {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (p *Pod) wholeRef(from v1.EnvFromSource) (ref Ref, optional *bool, ok bool) {
	if s := from.ConfigMapRef; s != nil {
		return p.ref(ConfigMap, s.Name), s.Optional, true
	}
	if s := from.SecretRef; s != nil {
		return p.ref(Secret, s.Name), s.Optional, true
	}
	return Ref{}, nil, false
}

func (p *Pod) keyRef(from *v1.EnvVarSource) (ref Ref, key string, optional *bool, ok bool) {
	if from == nil {
		return Ref{}, "", nil, false
	}
	if s := from.ConfigMapKeyRef; s != nil {
		return p.ref(ConfigMap, s.Name), s.Key, s.Optional, true
	}
	if s := from.SecretKeyRef; s != nil {
		return p.ref(Secret, s.Name), s.Key, s.Optional, true
	}
	return Ref{}, "", nil, false
}

// environment builds one container's variables.
type environment struct {
	pod     *Pod
	spec    *v1.Pod
	request ContainerRequest
	// objects holds what has been read, so that two keys of one object, such as a
	// user and a password, come from the same version.
	objects map[Ref]content
	file    envFile
	cost    *account
}

// variables returns the services' variables, overlaid by envFrom and then env.
func (e *environment) variables(ctx context.Context, c *v1.Container) (map[string]string, error) {
	e.objects = map[Ref]content{}
	variables, err := e.pod.serviceVariables(ctx)
	if err != nil {
		return nil, err
	}
	for _, from := range c.EnvFrom {
		ref, optional, ok := e.pod.wholeRef(from)
		if !ok {
			continue
		}
		data, err := e.read(ctx, ref, optional)
		if err != nil {
			return nil, err
		}
		for key, size := range data.sizes() {
			if err := e.cost.charge(len(from.Prefix) + len(key) + size + wordCost); err != nil {
				return nil, fmt.Errorf("envFrom %s %q: %w", ref.Kind, ref.Name, err)
			}
			variables[from.Prefix+key], _ = data.text(key)
		}
	}
	for _, variable := range c.Env {
		value, found, err := e.valueOf(ctx, variable, variables)
		if err != nil {
			return nil, err
		}
		if found {
			variables[variable.Name] = value
		}
	}
	for name, value := range variables {
		// The runtime would refuse it too, and quote the value.
		if strings.ContainsRune(value, 0) {
			return nil, backend.Errorf(backend.ErrRetry, "variable %q holds a NUL byte", name)
		}
	}
	return variables, nil
}

func (e *environment) valueOf(ctx context.Context, variable v1.EnvVar, earlier map[string]string) (value string, found bool, err error) {
	if variable.Value != "" || variable.ValueFrom == nil {
		found = true
		value, err = expand(variable.Value, lookupIn(earlier), e.cost)
	} else {
		if value, found, err = e.valueFrom(ctx, variable.ValueFrom); err != nil {
			return "", false, err
		}
		err = e.cost.charge(len(value))
	}
	if err != nil {
		return "", false, fmt.Errorf("variable %q: %w", variable.Name, err)
	}
	return value, found, nil
}

func (e *environment) read(ctx context.Context, ref Ref, optional *bool) (content, error) {
	if data, ok := e.objects[ref]; ok {
		return data, nil
	}
	data, err := e.pod.data(ctx, ref, optional, false)
	if data.exists {
		e.objects[ref] = data
	}
	return data, err
}

func (e *environment) valueFrom(ctx context.Context, from *v1.EnvVarSource) (value string, found bool, err error) {
	if ref, key, optional, ok := e.pod.keyRef(from); ok {
		data, err := e.read(ctx, ref, optional)
		text, found := data.text(key)
		if err == nil && !found && !isSet(optional) {
			err = missingKey(ref, key)
		}
		return text, found, err
	}
	switch {
	case from.FieldRef != nil:
		value, err = e.pod.envField(e.spec, from.FieldRef.FieldPath, e.request.IPs, e.request.HostIPs)
	case from.ResourceFieldRef != nil:
		value, err = resourceField(e.spec, e.pod.env.node.Load(), from.ResourceFieldRef, e.request.Name)
	case from.FileKeyRef != nil && !e.pod.env.cfg.NoEnvFiles:
		return e.fileVariable(ctx, from.FileKeyRef)
	}
	return value, true, err
}
