// Package probe runs one try of a probe, or one lifecycle hook. When to try, and
// what a run of results means, is for package lifecycle to say.
//
// A result says whether the container is healthy. A failure that says nothing about the
// container, such as a runtime that is down or a caller that gives up, is an error instead.
package probe

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/version"
)

const (
	maxOutput = 10 << 10
	// Servers tell probes and hooks from users by the User-Agent.
	probeAgent = "kube-probe/" + version.KubernetesMinor
	hookAgent  = "kube-lifecycle/" + version.KubernetesMinor
)

// Target is a running container.
type Target struct {
	Backend backend.Backend
	Key     backend.ContainerKey
	// Container is as in the pod's spec.
	Container *v1.Container
	// IP is the pod's primary address.
	IP string
}

// Run tries a probe once. An error means that there is no result.
func Run(ctx context.Context, target Target, kind backend.ProbeKind, probe *v1.Probe) (result backend.ProbeResult, err error) {
	timeout := time.Duration(max(probe.TimeoutSeconds, 1)) * time.Second
	if prober, ok := backend.As[backend.Prober](target.Backend); ok {
		result, err = prober.Probe(ctx, target.Key, kind, probe)
	} else if probe.Exec != nil {
		result, err = target.exec(ctx, probe.Exec.Command, timeout)
	} else {
		result, err = target.overNetwork(ctx, probe, timeout)
	}
	if ended := contextErr(ctx); err == nil && !result.Passed && ended != nil {
		err = backend.Errorf(backend.ErrRetry, "probe: %w", ended)
	}
	if err != nil {
		return backend.ProbeResult{}, err
	}
	result.Output = bounded(result.Output)
	return result, nil
}

// contextErr is ctx.Err, but does not wait for the context's timer: a dial reads the
// deadline itself, and may fail first.
func contextErr(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

func (t Target) overNetwork(ctx context.Context, probe *v1.Probe, timeout time.Duration) (backend.ProbeResult, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case probe.HTTPGet != nil:
		return t.httpGet(ctx, probe.HTTPGet)
	case probe.TCPSocket != nil:
		return t.connect(ctx, probe.TCPSocket)
	case probe.GRPC != nil:
		return t.healthCheck(ctx, probe.GRPC)
	}
	return backend.ProbeResult{}, backend.Errorf(backend.ErrPermanent, "the probe has no handler")
}

// Hook runs an exec or HTTP hook until it ends or the context does. A hook that
// ran and failed, or that can never run, gives [backend.ErrPermanent]. What a failed
// command printed is returned apart from the error, which goes into the pod's status.
func Hook(ctx context.Context, target Target, kind backend.HookKind, hook *v1.LifecycleHandler) (output string, err error) {
	if prober, ok := backend.As[backend.Prober](target.Backend); ok {
		return "", prober.Hook(ctx, target.Key, kind, hook)
	}
	switch {
	case hook.Exec != nil:
		ended, err := target.command(ctx, hook.Exec.Command, 0)
		if err != nil || ended.Code == 0 && !ended.TimedOut {
			return "", err
		}
		return bounded(string(ended.Output)), backend.Errorf(backend.ErrPermanent, "command %q exited with %d", hook.Exec.Command, ended.Code)
	case hook.HTTPGet != nil:
		return "", target.httpHook(ctx, hook.HTTPGet)
	}
	return "", backend.Errorf(backend.ErrPermanent, "the hook is neither exec nor httpGet")
}

// expand knows only the variables whose values are written in the spec.
func (t Target) expand(argv []string) ([]string, error) {
	variables := map[string]string{}
	for _, variable := range t.Container.Env {
		variables[variable.Name] = variable.Value
	}
	return podenv.ExpandAll(argv, variables)
}

func (t Target) exec(ctx context.Context, argv []string, timeout time.Duration) (backend.ProbeResult, error) {
	argv, err := t.expand(argv)
	if err != nil {
		return backend.ProbeResult{}, fmt.Errorf("the probe's command: %w", err)
	}
	ended, err := t.command(ctx, argv, timeout)
	if ended.TimedOut {
		result := failure("command timed out: %q timed out after %v", strings.Join(argv, " "), timeout)
		result.Stalled = ended.Stalled
		return result, err
	}
	return backend.ProbeResult{Passed: ended.Code == 0, Output: string(ended.Output)}, err
}

func (t Target) command(ctx context.Context, argv []string, timeout time.Duration) (backend.CommandResult, error) {
	commander, ok := backend.As[backend.Commander](t.Backend)
	if !ok {
		return backend.CommandResult{}, backend.Errorf(backend.ErrUnsupported, "this pod's backend cannot run commands")
	}
	result, err := commander.Command(ctx, t.Key, argv, timeout)
	// A runtime passes on many megabytes. Cutting them here avoids copying or keeping them.
	result.Output = result.Output[:min(len(result.Output), maxOutput)]
	return result, err
}

// address resolves a host, which defaults to the pod, and a port or its name.
func (t Target) address(host string, port intstr.IntOrString) (string, error) {
	if host == "" {
		host = t.IP
	}
	// An empty host would reach the node itself.
	if host == "" {
		return "", backend.Errorf(backend.ErrRetry, "the pod has no address")
	}
	number := port.IntValue()
	for _, named := range t.Container.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			number = int(named.ContainerPort)
			break
		}
	}
	if number < 1 || number > 65535 {
		return "", backend.Errorf(backend.ErrPermanent, "container %q has no port %q", t.Container.Name, port.String())
	}
	return net.JoinHostPort(host, strconv.Itoa(number)), nil
}

func failure(format string, args ...any) backend.ProbeResult {
	return backend.ProbeResult{Output: fmt.Sprintf(format, args...)}
}

// bounded makes output fit for an event, which must be valid UTF-8.
func bounded(output string) string {
	return strings.ToValidUTF8(output[:min(len(output), maxOutput)], "?")
}
