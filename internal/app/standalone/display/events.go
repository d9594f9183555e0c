package display

import (
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// BackendEvent shows an event that a backend has raised, since no status says the same. The pod
// is nil for the node.
func (d *Display) BackendEvent(pod *v1.Pod, event backend.Event) {
	s, text := faint, join(event.Reason, event.Message)
	if event.Warning {
		s = caution
	}
	if pod == nil {
		d.own.do(func() { d.console.notice(label{"node", faint}, s, text) })
		return
	}
	view := d.view(pod)
	view.queue.do(func() {
		who := view.label
		if c := view.containers[event.Container]; c != nil {
			who = c.label
		}
		d.console.notice(who, s, text)
	})
}
