package local

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/manifest"
)

// secretWait bounds the wait for Secrets that are not cached, since the API server
// may be down.
const secretWait = 500 * time.Millisecond

// redactor hides the values of a pod's Secrets in what the pod printed: its
// probes' output, its hooks' errors and its termination messages.
type redactor struct {
	objects podenv.Objects
	watches map[podenv.Ref]func()
}

func newRedactor(objects podenv.Objects) *redactor {
	return &redactor{objects: objects, watches: map[podenv.Ref]func(){}}
}

func (r *redactor) close() {
	for _, release := range r.watches {
		release()
	}
}

// redact replaces the pods that need it with copies.
func (r *redactor) redact(ctx context.Context, pods []Pod) {
	ctx, cancel := context.WithTimeout(ctx, secretWait)
	defer cancel()
	for i := range pods {
		pod := &pods[i]
		if r.objects == nil || !slices.ContainsFunc(pod.texts(), func(text *string) bool { return *text != "" }) {
			continue
		}
		replacer := r.replacer(ctx, pod)
		pod.Pod = pod.Pod.DeepCopy()
		pod.Why.Waits, pod.Why.Exits = slices.Clone(pod.Why.Waits), slices.Clone(pod.Why.Exits)
		for _, text := range pod.texts() {
			*text = replacer.Replace(*text)
		}
	}
}

func (r *redactor) replacer(ctx context.Context, pod *Pod) *podenv.Redactor {
	var secrets podenv.Redactor
	for _, used := range manifest.References(&pod.Pod.Spec) {
		ref := podenv.Ref{Kind: podenv.Kind(used.Kind), Namespace: pod.Pod.Namespace, Name: used.Name}
		if ref.Kind != podenv.Secret {
			continue
		}
		if r.watches[ref] == nil {
			r.watches[ref] = r.objects.Watch(ref, func() {})
		}
		secret, err := r.objects.Secret(ctx, ref.Namespace, ref.Name)
		if err == nil {
			secrets.Add(maps.Values(secret.Data))
		}
	}
	return &secrets
}

// texts returns the places that may hold what the pod printed.
func (p *Pod) texts() []*string {
	status := &p.Pod.Status
	texts := []*string{&p.Why.Cause, &status.Message}
	for i := range p.Why.Waits {
		texts = append(texts, &p.Why.Waits[i].Detail)
	}
	for i := range p.Why.Exits {
		texts = append(texts, &p.Why.Exits[i].Detail)
	}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses) {
		if c.State.Waiting != nil {
			texts = append(texts, &c.State.Waiting.Message)
		}
		if c.State.Terminated != nil {
			texts = append(texts, &c.State.Terminated.Message)
		}
		if c.LastTerminationState.Terminated != nil {
			texts = append(texts, &c.LastTerminationState.Terminated.Message)
		}
	}
	return texts
}
