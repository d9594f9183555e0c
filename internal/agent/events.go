package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// backendEvents are [Events] that tell a backend's from the agent's own. The pod is nil for the node.
type backendEvents interface {
	BackendEvent(pod *v1.Pod, event backend.Event)
}

// flushTimeout bounds how long a pod that has gone waits for its events to be raised.
const flushTimeout = 2 * time.Second

// eventRelay raises one backend's events, with Secrets hidden.
type eventRelay struct {
	agent  *Agent
	events <-chan backend.Event
	// flushes takes channels, and closes each once the events that were waiting have been raised.
	flushes     chan chan struct{}
	ended       chan struct{}
	lastProblem string
}

// newEventRelays returns the relays by the name of their backend. It is nil if none raises events.
func (a *Agent) newEventRelays() (relays map[string]*eventRelay) {
	for name, b := range a.config.Backends {
		if source, ok := backend.As[backend.EventSource](b); ok {
			if relays == nil {
				relays = map[string]*eventRelay{}
			}
			relays[name] = &eventRelay{agent: a, events: source.Events(), flushes: make(chan chan struct{}), ended: make(chan struct{})}
		}
	}
	return relays
}

func (r *eventRelay) run(ctx context.Context) {
	defer close(r.ended)
	r.agent.awaitSources(ctx)
	for {
		select {
		case event, open := <-r.events:
			if !open {
				return
			}
			r.raise(ctx, event)
		case done := <-r.flushes:
			r.raiseWaiting(ctx)
			close(done)
		case <-ctx.Done():
			r.raiseWaiting(ctx)
			return
		}
	}
}

func (r *eventRelay) raiseWaiting(ctx context.Context) {
	for range len(r.events) {
		select {
		case event := <-r.events:
			r.raise(ctx, event)
		default:
		}
	}
}

func (r *eventRelay) raise(ctx context.Context, event backend.Event) {
	if err := r.agent.raise(ctx, event); err != nil && err.Error() != r.lastProblem {
		r.lastProblem = err.Error()
		r.agent.config.Log.Warn("An event of the backend is dropped", "error", err)
	}
}

// flush comes before a pod is forgotten. The events of its last calls would be dropped after that.
func (r *eventRelay) flush() {
	done, overdue := make(chan struct{}), time.After(flushTimeout)
	select {
	case r.flushes <- done:
	case <-r.ended:
		return
	case <-overdue:
		return
	}
	select {
	case <-done:
	case <-overdue:
	}
}

// awaitSources waits, for a while, until the pods that an earlier agent left are known. The
// backend's first events may be about them, or quote their Secrets.
func (a *Agent) awaitSources(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, _ = wait.Retry(ctx, backoff.Sequence{First: time.Millisecond, Max: 100 * time.Millisecond}, func() (bool, error) { return a.Listed(), nil })
}

func (a *Agent) raise(ctx context.Context, event backend.Event) error {
	if err := event.Validate(); err != nil {
		return err
	}
	eventType := v1.EventTypeNormal
	if event.Warning {
		eventType = v1.EventTypeWarning
	}
	own, hasOwn := a.config.Events.(backendEvents)
	if event.Pod.UID == "" {
		event.Message = a.redactForNode(ctx, event.Message)
		if hasOwn {
			own.BackendEvent(nil, event)
		} else {
			a.config.NodeEvent(eventType, event.Reason, event.Message)
		}
		return nil
	}

	a.mu.Lock()
	w := a.workers[event.Pod.UID]
	a.mu.Unlock()
	var pod *v1.Pod
	if w != nil {
		w.Read(func(p *lifecycle.Pod) { pod = p.Spec() })
	}
	if pod == nil { // Its Secrets are not known, so they could not be hidden.
		a.config.Log.Debug("An event of the backend is about a pod that is not on the node", "uid", event.Pod.UID, "reason", event.Reason)
		return nil
	}
	fieldPath, found := fieldPathOf(pod, event.Container)
	if !found {
		return fmt.Errorf("pod %s has no container %q", backend.RefOf(pod), event.Container)
	}
	event.Message = w.RedactAll(ctx, event.Message)
	if hasOwn {
		own.BackendEvent(pod, event)
	} else {
		a.config.Events.Pod(pod, fieldPath, eventType, event.Reason, event.Message)
	}
	return nil
}

// redactForNode hides the Secrets of every pod.
func (a *Agent) redactForNode(ctx context.Context, text string) string {
	for _, w := range a.allWorkers() {
		if text = w.RedactAll(ctx, text); text == podenv.Withheld {
			break
		}
	}
	return text
}

// fieldPathOf returns the field path of a container, or "" for none.
func fieldPathOf(pod *v1.Pod, container string) (_ string, found bool) {
	named := func(c v1.Container) bool { return c.Name == container }
	switch {
	case slices.ContainsFunc(pod.Spec.Containers, named):
		return "spec.containers{" + container + "}", true
	case slices.ContainsFunc(pod.Spec.InitContainers, named):
		return "spec.initContainers{" + container + "}", true
	case slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c v1.EphemeralContainer) bool { return c.Name == container }):
		return "spec.ephemeralContainers{" + container + "}", true
	}
	return "", container == ""
}
