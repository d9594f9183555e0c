package providernode

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/providersync"
	"github.com/keelet/keelet/internal/core/statussync"
)

const maxMessage = 1024

// preparation returns a copy of a pod for the provider to keep.
type preparation func(context.Context) (*v1.Pod, error)

func (p *pods) prepareLocked(key types.NamespacedName, call providersync.Call) preparation {
	if p.RawEnv || call.Verb != providersync.Create && call.Verb != providersync.Update {
		return func(context.Context) (*v1.Pod, error) { return call.Pod.DeepCopy(), nil }
	}
	env, hostIPs := p.envs[call.Pod.UID], p.hostIPs
	if env == nil {
		env = p.env.Open(call.Pod, podspec.SourceAPI, nil, podenv.Listener{Retry: func() { p.update(key, (*providersync.Name).RetryNow) }})
		p.envs[call.Pod.UID] = env
	}
	env.Update(call.Pod)
	return func(ctx context.Context) (*v1.Pod, error) { return env.Resolved(ctx, hostIPs) }
}

func (p *pods) perform(ctx context.Context, call providersync.Call, prepare preparation) (result providersync.Result) {
	change := func(method func(context.Context, *v1.Pod) error) error {
		pod, err := prepare(ctx)
		if err != nil {
			return errors.New(err.Error()) // It is not wrapped, so that its class is not taken for the provider's answer.
		}
		// Other writers' conditions are hidden, so that the provider cannot report stale copies of them.
		pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return !statussync.AgentOwnsCondition(c.Type) })
		pod.Status.Reason, pod.Status.Message = "", ""
		return Recovered(p.log, func() error { return method(ctx, pod) })
	}
	var err error
	switch pod := call.Pod; call.Verb {
	case providersync.Create:
		err = change(p.Provider.CreatePod)
	case providersync.Update:
		err = change(p.Provider.UpdatePod)
	case providersync.Delete:
		err = change(p.Provider.DeletePod)
	case providersync.Get:
		err = Recovered(p.log, func() (err error) {
			result.Pod, err = p.Provider.GetPod(ctx, pod.Namespace, pod.Name)
			return err
		})
		result.Pod = result.Pod.DeepCopy()
		if result.Pod == nil && err == nil {
			result.Outcome = providersync.NotFound
		}
	case providersync.Poll:
		err = Recovered(p.log, func() (err error) {
			result.Status, err = p.Provider.GetPodStatus(ctx, pod.Namespace, pod.Name)
			return err
		})
		result.Status = result.Status.DeepCopy()
		if result.Status == nil && err == nil {
			result.Outcome = providersync.NotFound
		}
	case providersync.Evict:
		if err = p.Client.Pods(pod.Namespace).Delete(ctx, pod.Name, pod.UID); apierrors.IsConflict(err) {
			err = nil // The name has passed to another pod.
		}
	}
	if err != nil {
		text := err.Error()
		return providersync.Result{Outcome: outcomeOf(err), Message: strings.ToValidUTF8(text[:min(len(text), maxMessage)], "\uFFFD")}
	}
	return result
}

// outcomeOf knows the errors of virtual-kubelet's errdefs by their methods.
func outcomeOf(err error) providersync.Outcome {
	for ; err != nil; err = cause(err) {
		if e, ok := err.(interface{ NotFound() bool }); ok && e.NotFound() {
			return providersync.NotFound
		}
		if e, ok := err.(interface{ InvalidInput() bool }); ok && e.InvalidInput() {
			return providersync.Invalid
		}
		// A provider that is backed by another cluster passes on that cluster's errors.
		if e, ok := err.(apierrors.APIStatus); ok && apierrors.IsNotFound(err) && e.Status().Details != nil && strings.HasPrefix(strings.ToLower(e.Status().Details.Kind), "pod") {
			return providersync.NotFound
		}
	}
	return providersync.Failed
}

func cause(err error) error {
	if e, ok := err.(interface{ Cause() error }); ok {
		return e.Cause()
	}
	return errors.Unwrap(err)
}

// Recovered turns a panic into an error.
func Recovered(log *slog.Logger, call func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("the provider panicked: %v", v)
			log.Error(err.Error(), "stack", string(debug.Stack()))
		}
	}()
	return call()
}

// noteLocked logs a result, and records the events that virtual-kubelet would.
func (p *pods) noteLocked(n *name, call providersync.Call, result providersync.Result) {
	action, changes := map[providersync.Verb]string{providersync.Create: "Create", providersync.Update: "Update", providersync.Delete: "Delete"}[call.Verb]
	if result.Outcome == providersync.OK && changes {
		n.lastError = ""
		p.api.Events.Pod(call.Pod, "", v1.EventTypeNormal, "Provider"+action+"Success", string(call.Verb)+" succeeded")
	}
	onlyMissing := result.Outcome == providersync.NotFound && call.Verb != providersync.Create
	if result.Outcome == providersync.OK || onlyMissing {
		return
	}
	if changes {
		p.api.Events.Pod(call.Pod, "", v1.EventTypeWarning, "Provider"+action+"Failed", result.Message)
	}
	if result.Message != n.lastError {
		n.lastError = result.Message
		p.log.Warn("a call for a provider's pod failed", "call", call.Verb, "pod", keyOf(call.Pod).String(), "error", result.Message)
	}
}
