package podenv

import (
	"cmp"
	"context"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

const (
	maxHostname = 63
	// maxNodename is the kernel's limit.
	maxNodename = 64
)

// Sandbox describes a sandbox for [backend.Backend.RunSandbox].
func (p *Pod) Sandbox(ctx context.Context, attempt uint32) (backend.SandboxSpec, error) {
	return p.sandbox(ctx, attempt, p.warn)
}

func (p *Pod) sandbox(ctx context.Context, attempt uint32, warn func(reason, message string)) (backend.SandboxSpec, error) {
	spec, err := p.bareSandbox(ctx)
	if err != nil {
		return spec, err
	}
	spec.Key.Attempt, spec.Pod = attempt, p.withVolumeGroups(ctx, spec.Pod)
	if pod := spec.Pod; !pod.Spec.HostNetwork {
		name, fqdn := p.env.hostname(pod)
		if fqdn != "" && isSet(pod.Spec.SetHostnameAsFQDN) {
			name = fqdn
		}
		if len(name) > maxNodename {
			return spec, backend.Errorf(backend.ErrPermanent, "setHostnameAsFQDN: %s is longer than %d characters", name, maxNodename)
		}
		spec.Hostname = name
	}
	spec.DNS, err = p.dns(warn)
	return spec, err
}

// bareSandbox describes the sandbox without its hostname and DNS, which a pull does not need.
func (p *Pod) bareSandbox(ctx context.Context) (backend.SandboxSpec, error) {
	pod := p.spec.Load()
	spec := backend.SandboxSpec{Key: backend.SandboxKey{Pod: backend.RefOf(pod)}, Pod: pod, Origin: string(p.origin)}
	class := runtimeClass(pod)
	if class == "" {
		return spec, nil
	}
	// The handler is cached, because the RuntimeClass may be deleted while the pod runs.
	if p.handler.Load() == nil {
		handler, err := p.env.cfg.Objects.RuntimeHandler(ctx, class)
		if backend.ClassOf(err) == backend.ErrAbsent {
			return spec, backend.Errorf(backend.ErrRetry, "RuntimeClass %q not found", class)
		} else if err != nil {
			return spec, backend.Errorf(backend.ErrRetry, "cannot read RuntimeClass %q: %w", class, err)
		}
		p.handler.CompareAndSwap(nil, &handler)
	}
	spec.Handler = *p.handler.Load()
	return spec, nil
}

func runtimeClass(pod *v1.Pod) string { return *cmp.Or(pod.Spec.RuntimeClassName, new("")) }

// hostname returns a pod's short name and, if it has a subdomain, its full one.
func (e *Env) hostname(pod *v1.Pod) (name, fqdn string) {
	name = *cmp.Or(pod.Spec.HostnameOverride, new(cmp.Or(pod.Spec.Hostname, pod.Name)))
	if len(name) > maxHostname {
		name = strings.TrimRight(name[:maxHostname], "-.")
	}
	if pod.Spec.Subdomain == "" || pod.Spec.HostnameOverride != nil {
		return name, ""
	}
	return name, strings.Join([]string{name, pod.Spec.Subdomain, pod.Namespace, "svc", e.cfg.ClusterDomain}, ".")
}
