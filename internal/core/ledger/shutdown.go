package ledger

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// ShutdownStage gives a grace period to the pods of a priority and above, up to the next stage.
type ShutdownStage struct {
	Priority int32
	Grace    time.Duration
}

// stageOf returns the stage of a shutdown in which a pod is ended.
func (l *Ledger) stageOf(e *entry) int {
	stages := l.config.Protection.Shutdown
	above := slices.IndexFunc(stages, func(s ShutdownStage) bool { return s.Priority > e.priority() })
	if above < 0 {
		return len(stages) - 1
	}
	return max(above-1, 0)
}

// Shutdown ends the pods of one of [Protection]'s stages, and admits no more.
func (l *Ledger) Shutdown(stage int) []Order {
	l.shuttingDown = true
	for _, e := range l.entries {
		if e.usesResources() && l.stageOf(e) == stage {
			e.suspended = e.id.Origin.IsStatic()
			l.evict(e, lifecycle.Evict{
				Cause: lifecycle.CauseShutdown, MaxGrace: l.config.Protection.Shutdown[stage].Grace,
				Problem: lifecycle.Problem{Reason: "Terminated", Message: "Pod was terminated in response to imminent node shutdown."},
			})
		}
	}
	return l.admitAndFlush()
}

// Stopped reports whether no pod of a stage is left running.
func (l *Ledger) Stopped(stage int) bool {
	return !slices.ContainsFunc(l.entries, func(e *entry) bool { return e.usesResources() && l.stageOf(e) == stage })
}

// PodsOf returns the pods of a stage.
func (l *Ledger) PodsOf(stage int) (pods []types.UID) {
	for _, e := range l.entries {
		if l.stageOf(e) == stage {
			pods = append(pods, e.id.UID)
		}
	}
	return pods
}

// CancelShutdown admits pods again, and starts the static pods anew.
func (l *Ledger) CancelShutdown() []Order {
	l.shuttingDown = false
	for _, e := range l.entries {
		if e.suspended && e.confirmed && !e.gone {
			l.put(e.id.Origin, e.wanted)
		}
	}
	return l.admitAndFlush()
}

// refuseDuringShutdown rejects a pod that arrives during a shutdown. No controller would
// replace a static pod, so that only waits.
func (l *Ledger) refuseDuringShutdown(e *entry) {
	const message = "the node is shutting down"
	if e.id.Origin == podspec.SourceAPI {
		l.reject(e, lifecycle.Problem{Reason: "NodeShutdown", Message: message})
	} else {
		l.postpone(e, lifecycle.Problem{Message: message})
	}
}
