package ledger

import (
	"slices"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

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
		if e.holds() && l.stageOf(e) == stage {
			e.suspended = e.id.Origin.IsStatic()
			l.evict(e, lifecycle.Evict{
				Cause: lifecycle.CauseShutdown, MaxGrace: l.config.Protection.Shutdown[stage].Grace,
				Problem: lifecycle.Problem{Reason: "Terminated", Message: "Pod was terminated in response to imminent node shutdown."},
			})
		}
	}
	return l.settle()
}

// Stopped reports whether no pod of a stage is left running.
func (l *Ledger) Stopped(stage int) bool {
	return !slices.ContainsFunc(l.entries, func(e *entry) bool { return e.holds() && l.stageOf(e) == stage })
}

// CancelShutdown admits pods again, and starts the static pods anew.
func (l *Ledger) CancelShutdown() []Order {
	l.shuttingDown = false
	for _, e := range l.entries {
		if e.suspended && e.confirmed && !e.gone {
			l.put(e.id.Origin, e.wanted)
		}
	}
	return l.settle()
}

// turnAway answers a pod that comes during a shutdown. Nothing replaces a static pod,
// so it only waits.
func (l *Ledger) turnAway(e *entry) {
	const message = "the node is shutting down"
	if e.id.Origin == podspec.SourceAPI {
		l.reject(e, lifecycle.Problem{Reason: "NodeShutdown", Message: message})
	} else {
		l.hold(e, lifecycle.Problem{Message: message})
	}
}
