package worker

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// timedOperation is a stretch of time in which a pod has calls in flight for one operation. It is
// what one sync of a pod is to the kubelet.
type timedOperation struct {
	// operation is empty while the pod is idle.
	operation string
	began     time.Time
}

// timeOperation reports the stretch of work that has just ended, if one has.
func (w *Worker) timeOperation() {
	operation := w.operation()
	if operation == w.timed.operation || w.config.Worked == nil {
		return
	}
	now := time.Now()
	if w.timed.operation != "" {
		w.config.Worked(w.timed.operation, now.Sub(w.timed.began))
	}
	w.timed = timedOperation{operation, now}
}

// operation says in the kubelet's words what the calls in flight are for.
func (w *Worker) operation() string {
	busy, resizing := false, false
	for _, call := range w.calls {
		switch call.action.(type) { //nolint:gochecksumtype // Any other action counts as work.
		case lifecycle.Probe, lifecycle.Save, lifecycle.RefreshVolume, lifecycle.RefreshHosts:
			// An idle pod makes these too.
		case lifecycle.Resize:
			busy, resizing = true, true
		default:
			busy = true
		}
	}
	if !busy {
		return ""
	}
	switch state, status := w.pod.State(), w.pod.Status(); {
	case state > lifecycle.StateStopping:
		return "terminated"
	case state == lifecycle.StateStopping:
		return "kill"
	case resizing:
		return "update"
	case status == nil || status.Phase == v1.PodPending:
		return "create"
	}
	return "sync"
}
