package delegate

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

	"github.com/keelet/keelet/internal/delegate/custody"
	"github.com/keelet/keelet/internal/podspec"
	"github.com/keelet/keelet/internal/status/plan"
)

const maxMessage = 1024

// preparation returns a copy of a pod for the provider to keep.
type preparation func(context.Context) (*v1.Pod, error)

func (p *pods) prepareLocked(key types.NamespacedName, call custody.Call) preparation {
	if p.RawEnv || call.Verb != custody.Create && call.Verb != custody.Update {
		return func(context.Context) (*v1.Pod, error) { return call.Pod.DeepCopy(), nil }
	}
	env, hostIPs := p.envs[call.Pod.UID], p.hostIPs
	if env == nil {
		env = p.env.Open(call.Pod, podspec.SourceAPI, nil, func() { p.tell(key, (*custody.Name).Nudge) })
		p.envs[call.Pod.UID] = env
	}
	env.Update(call.Pod)
	return func(ctx context.Context) (*v1.Pod, error) { return env.Resolved(ctx, hostIPs) }
}

func (p *pods) perform(ctx context.Context, call custody.Call, prepare preparation) (result custody.Result) {
	change := func(method func(context.Context, *v1.Pod) error) error {
		pod, err := prepare(ctx)
		if err != nil {
			return errors.New(err.Error()) // No class of it is the provider's.
		}
		// What the provider is not shown, it cannot echo.
		pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return !plan.NodesCondition(c.Type) })
		pod.Status.Reason, pod.Status.Message = "", ""
		return Recovered(p.log, func() error { return method(ctx, pod) })
	}
	var err error
	switch pod := call.Pod; call.Verb {
	case custody.Create:
		err = change(p.Provider.CreatePod)
	case custody.Update:
		err = change(p.Provider.UpdatePod)
	case custody.Delete:
		err = change(p.Provider.DeletePod)
	case custody.Look:
		err = Recovered(p.log, func() (err error) {
			result.Pod, err = p.Provider.GetPod(ctx, pod.Namespace, pod.Name)
			return err
		})
		if result.Pod = result.Pod.DeepCopy(); result.Pod == nil && err == nil {
			result.Outcome = custody.NotFound
		}
	case custody.Poll:
		err = Recovered(p.log, func() (err error) {
			result.Status, err = p.Provider.GetPodStatus(ctx, pod.Namespace, pod.Name)
			return err
		})
		if result.Status = result.Status.DeepCopy(); result.Status == nil && err == nil {
			result.Outcome = custody.NotFound
		}
	case custody.Evict:
		if err = p.Client.Pods(pod.Namespace).Delete(ctx, pod.Name, pod.UID); apierrors.IsConflict(err) {
			err = nil // The name has passed to another pod.
		}
	}
	if err != nil {
		text := err.Error()
		return custody.Result{Outcome: outcomeOf(err), Message: strings.ToValidUTF8(text[:min(len(text), maxMessage)], "\uFFFD")}
	}
	return result
}

// outcomeOf knows the errors of virtual-kubelet's errdefs by their methods.
func outcomeOf(err error) custody.Outcome {
	for ; err != nil; err = cause(err) {
		if e, ok := err.(interface{ NotFound() bool }); ok && e.NotFound() {
			return custody.NotFound
		}
		if e, ok := err.(interface{ InvalidInput() bool }); ok && e.InvalidInput() {
			return custody.Invalid
		}
		// Providers that sit on another cluster pass its errors on.
		if e, ok := err.(apierrors.APIStatus); ok && apierrors.IsNotFound(err) && e.Status().Details != nil && strings.HasPrefix(strings.ToLower(e.Status().Details.Kind), "pod") {
			return custody.NotFound
		}
	}
	return custody.Failed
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
func (p *pods) noteLocked(n *name, call custody.Call, result custody.Result) {
	action, changes := map[custody.Verb]string{custody.Create: "Create", custody.Update: "Update", custody.Delete: "Delete"}[call.Verb]
	switch {
	case result.Outcome == custody.OK && changes:
		n.lastError = ""
		p.joined.Events.Pod(call.Pod, "", v1.EventTypeNormal, "Provider"+action+"Success", string(call.Verb)+" succeeded")
	case result.Outcome == custody.OK, result.Outcome == custody.NotFound && call.Verb != custody.Create:
	default:
		if changes {
			p.joined.Events.Pod(call.Pod, "", v1.EventTypeWarning, "Provider"+action+"Failed", result.Message)
		}
		if result.Message != n.lastError {
			n.lastError = result.Message
			p.log.Warn("a call for a provider's pod failed", "call", call.Verb, "pod", keyOf(call.Pod).String(), "error", result.Message)
		}
	}
}
