package standalone

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/keelet/keelet/internal/core/workloads"
)

// stateLog writes each change of a workload's condition or a Service's targets to the verbose log.
type stateLog struct {
	log *slog.Logger
	// logged has what was last written of each object.
	logged map[string]string
}

func (l *stateLog) write(ctx context.Context, state workloads.State) {
	if !l.log.Enabled(ctx, slog.LevelDebug) {
		return
	}
	current := map[string]string{}
	note := func(object, text string) {
		if current[object] = text; l.logged[object] != text {
			l.log.DebugContext(ctx, "State changed", "object", object, "state", text)
		}
	}
	for _, w := range state.Workloads {
		counts := fmt.Sprintf("%d of %d available", w.Available, w.Wanted)
		if w.Job != nil {
			counts = fmt.Sprintf("%d succeeded, %d failed", w.Job.Succeeded, w.Job.Failed)
		}
		note(w.Kind+" "+w.Namespace+"/"+w.Name, strings.TrimSpace(string(w.Condition)+" "+w.Reason)+", "+counts)
	}
	for _, s := range state.Services {
		var targets []string
		for i, port := range s.Ports {
			for _, e := range s.Targets(i) {
				targets = append(targets, fmt.Sprintf("%d=%s:%d", port.Port, e.IP, e.Ports[i]))
			}
		}
		note("Service "+s.Namespace+"/"+s.Name, fmt.Sprint("targets ", targets))
	}
	l.logged = current
}
