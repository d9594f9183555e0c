package server

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/base/wait"
)

// A session whose container has ended may still deliver its last output and the exit
// code. It is closed after drainTicks ticks in a row in which it has had nothing to send.
const (
	drainTicks = 20
	drainTick  = 250 * time.Millisecond
)

// subject is what a session is connected to.
type subject struct {
	pod  types.UID
	runs func(agent.Pod) bool
}

func containerSubject(key backend.ContainerKey) subject {
	return subject{key.Pod.UID, func(pod agent.Pod) bool { return containerRuns(pod, key) }}
}

func sandboxSubject(key backend.SandboxKey) subject {
	return subject{key.Pod.UID, func(pod agent.Pod) bool {
		current, err := pod.Sandbox()
		return err == nil && current == key
	}}
}

// containerRuns reports whether a run has not ended. It does not ask for the state
// Running: during a postStart hook a container runs, though its status says it waits.
func containerRuns(pod agent.Pod, key backend.ContainerKey) bool {
	if current, err := pod.Container(key.Name, false); err != nil || current != key {
		return false
	}
	if previous, err := pod.Container(key.Name, true); err == nil && previous == key {
		return false
	}
	return slices.ContainsFunc(containerStatuses(pod), func(c v1.ContainerStatus) bool {
		return c.Name == key.Name && c.State.Terminated == nil
	})
}

// serveSession is [upgraded] for a session that must not outlast its subject. Runtimes
// leave some open for ever, such as an attach without output or an idle port-forward.
func (s *Server) serveSession(w http.ResponseWriter, r *http.Request, of subject, serve http.HandlerFunc) {
	var watching sync.WaitGroup
	defer watching.Wait()
	h := newHijacker(w, r)
	defer h.cancel()
	watching.Go(func() {
		defer h.cancel()
		s.awaitEnd(h.ctx, of)
		for left := drainTicks; left > 0 && h.ctx.Err() == nil; {
			before := h.written.Load()
			wait.For(h.ctx, s.config.drainTick)
			// A client's pings are always answered, so a few bytes do not count as progress.
			if h.writing.Load() == 0 && h.written.Load()-before < 1024 {
				left--
			} else {
				left = drainTicks
			}
		}
	})
	serve(h, r.WithContext(h.ctx))
}

// awaitEnd returns when the subject or the context has ended.
func (s *Server) awaitEnd(ctx context.Context, of subject) {
	changes := s.config.Pods.Changes(ctx)
	for ctx.Err() == nil {
		if pod, ok := s.config.Pods.FindUID(of.pod); !ok || !of.runs(pod) {
			return
		}
		select {
		case <-ctx.Done():
		case <-changes:
			wait.For(ctx, s.config.drainTick) // On a busy node changes never pause.
		}
	}
}
