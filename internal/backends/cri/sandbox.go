package cri

import (
	"context"
	"errors"
	"fmt"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// RunSandbox implements [backend.Backend].
func (b *Backend) RunSandbox(ctx context.Context, spec backend.SandboxSpec) (backend.Sandbox, error) {
	if err := poddir.CheckNames(spec.Key.Pod); err != nil {
		return backend.Sandbox{}, err
	}
	k := sandboxKey(spec.Key)
	return exclusively(ctx, b, k, sandboxLinger, func(ctx context.Context) (backend.Sandbox, error) {
		return ensure(ctx, b, k, func() (backend.Sandbox, error) { return b.runSandbox(ctx, spec) }, b.sandboxStatus)
	})
}

func (b *Backend) runSandbox(ctx context.Context, spec backend.SandboxSpec) (backend.Sandbox, error) {
	config, err := b.prepareSandbox(ctx, spec)
	if err != nil {
		return backend.Sandbox{}, retryable(err)
	}
	reply, err := b.runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config, RuntimeHandler: spec.Handler})
	if hasClass(err, backend.ErrAbsent) { // Something of the runtime's own, such as its sandbox image.
		err = withClass(backend.ErrRetry, err)
	}
	if err != nil {
		return backend.Sandbox{}, err
	}
	o := object{key: sandboxKey(spec.Key), id: reply.PodSandboxId, ref: spec.Key.Pod}
	b.index.put(o)
	sandbox, err := b.sandboxStatus(ctx, o)
	return sandbox, withClass(backend.ErrUnknown, err)
}

// prepareSandbox makes what must be there before a sandbox is, and returns its
// configuration.
func (b *Backend) prepareSandbox(ctx context.Context, spec backend.SandboxSpec) (*runtimeapi.PodSandboxConfig, error) {
	p, err := b.discover(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.checkSandbox(ctx, spec); err != nil {
		return nil, err
	}
	pod := spec.Pod
	if err := errors.Join(b.dirs.Create(pod.UID), b.logs.CreatePodDir(spec.Key.Pod)); err != nil {
		return nil, err
	}
	users, err := b.userNamespace(pod)
	if err != nil {
		return nil, err
	}
	if p.cgroups != nil {
		if err := p.cgroups.SetPod(ctx, pod.UID, backend.QOSClass(pod), b.pinnedPodLimits(pod, spec.Pinned)); err != nil {
			return nil, fmt.Errorf("setting up the pod's cgroup: %w", err)
		}
	}
	return b.sandboxConfig(p, spec, users), nil
}

// checkSandbox fails unless the runtime can run the pod as it is specified.
func (b *Backend) checkSandbox(ctx context.Context, spec backend.SandboxSpec) error {
	pod := spec.Pod
	if err := b.checkSysctls(pod); err != nil {
		return err
	}
	if b.opts.Standalone && b.opts.Embedded == nil {
		if err := b.CheckAlone(ctx); err != nil {
			return err
		}
	}
	if !pod.Spec.HostNetwork {
		// Asked without a network, containerd makes a sandbox that it cannot remove.
		health, err := b.healthWhere(ctx, func(h *runtimeapi.StatusResponse) bool { return b.networkProblem(h) == "" })
		if err != nil {
			return err
		}
		if problem := b.networkProblem(health); problem != "" {
			return backend.Errorf(backend.ErrRetry, "network is not ready: %s", problem).WithReason(reasonNetworkNotReady)
		}
	}
	if groupsPolicy(pod) == runtimeapi.SupplementalGroupsPolicy_Strict {
		err := b.require(ctx, "spec.securityContext.supplementalGroupsPolicy", "the policy Strict",
			func(h *runtimeapi.StatusResponse) bool { return h.Features.GetSupplementalGroupsPolicy() })
		if err != nil {
			return err
		}
	}
	if !hasOwnUsers(pod) {
		return nil
	}
	return b.require(ctx, "spec.hostUsers", "user namespaces for this pod", func(h *runtimeapi.StatusResponse) bool {
		if pod.Spec.HostNetwork && !h.Features.GetUserNamespacesHostNetwork() {
			return false
		}
		return handlerFeatures(h, spec.Handler).GetUserNamespaces()
	})
}

func (b *Backend) sandboxConfig(p *runtimeInfo, spec backend.SandboxSpec, users *runtimeapi.UserNamespace) *runtimeapi.PodSandboxConfig {
	pod, ref := spec.Pod, spec.Key.Pod
	config := &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: ref.Name, Namespace: ref.Namespace, Uid: string(ref.UID), Attempt: spec.Key.Attempt},
		Hostname:     spec.Hostname,
		LogDirectory: b.logs.PodDir(ref),
		DnsConfig:    &runtimeapi.DNSConfig{Servers: spec.DNS.Servers, Searches: spec.DNS.Searches, Options: spec.DNS.Options},
		Labels:       b.labels(ref, pod.Labels),
		Annotations:  sandboxAnnotations(spec),
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			SecurityContext: b.sandboxSecurity(pod, users),
			Sysctls:         b.sysctlsOf(pod),
		},
	}
	config.Linux.Resources, config.Linux.Overhead = b.sandboxResources(pod, spec.Pinned)
	if p.cgroups != nil {
		config.Linux.CgroupParent = p.cgroups.Pod(ref.UID, backend.QOSClass(pod))
	}
	for _, c := range pod.Spec.Containers {
		for _, port := range c.Ports {
			config.PortMappings = append(config.PortMappings, &runtimeapi.PortMapping{
				Protocol:      runtimeapi.Protocol(runtimeapi.Protocol_value[string(port.Protocol)]),
				ContainerPort: port.ContainerPort,
				HostPort:      port.HostPort,
				HostIp:        port.HostIP,
			})
		}
	}
	return config
}

// StopSandbox implements [backend.Backend].
func (b *Backend) StopSandbox(ctx context.Context, key backend.SandboxKey) error {
	return b.stopOrRemove(ctx, sandboxKey(key), func(ctx context.Context, o object) error {
		_, err := b.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: o.id})
		return err
	})
}

// RemoveSandbox implements [backend.Backend].
func (b *Backend) RemoveSandbox(ctx context.Context, key backend.SandboxKey) error {
	return b.stopOrRemove(ctx, sandboxKey(key), func(ctx context.Context, sandbox object) error {
		var containers []object
		for _, o := range b.index.ofPod(sandbox.pod) {
			if !o.isSandbox() && o.sandbox == sandbox.attempt {
				containers = append(containers, o)
				b.index.forget(o.key)
			}
		}
		b.index.forget(sandbox.key)
		_, err := b.runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox.id})
		if err != nil && !hasClass(err, backend.ErrAbsent) {
			return err
		}
		for _, c := range containers {
			b.rotator.Drop(c.id)
			if err := b.removeContainerFiles(c.containerKey()); err != nil {
				return err
			}
		}
		return nil
	})
}

// stopOrRemove stops or removes an object, if it exists. A removal forgets the object
// first, so that the event which it causes is not reported as a change.
func (b *Backend) stopOrRemove(ctx context.Context, k key, call func(context.Context, object) error) error {
	return exclusivelyDo(ctx, b, k, func(ctx context.Context) error {
		o, err := b.find(ctx, k)
		if hasClass(err, backend.ErrAbsent) {
			return nil
		} else if err != nil {
			return err
		}
		return stopOrRemoveResult(b.retryWhileInProgress(ctx, func() error { return call(ctx, o) }))
	})
}
