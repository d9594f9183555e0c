package agent

import (
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// sourceSink is the [source.Sink] of one source.
type sourceSink struct {
	agent *Agent
	kind  podspec.Source
}

func (s sourceSink) Replace(pods []*v1.Pod) {
	s.agent.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Replace(s.kind, pods) })
}

func (s sourceSink) Put(pod *v1.Pod) {
	s.agent.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Put(s.kind, pod) })
}

func (s sourceSink) Gone(uid types.UID) {
	s.agent.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Gone(s.kind, uid) })
}

func (s sourceSink) Known() []*v1.Pod {
	s.agent.mu.Lock()
	defer s.agent.mu.Unlock()
	return s.agent.ledger.Known(s.kind)
}

// runtimeSink is the [pleg.Sink] of one backend.
type runtimeSink struct {
	agent *Agent
	name  string
}

func (r runtimeSink) Listed(pods []backend.Pod, took time.Duration) {
	r.agent.config.Metrics.Relisted(took)
	r.agent.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Listed(r.name, pods) })
}

func (r runtimeSink) Changed(change backend.Change) {
	r.agent.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Changed(r.name, change) })
}

func (r runtimeSink) Recovered() {
	r.agent.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Recovered(r.name) })
}

// podReporter is the [worker.Reporter] of one pod.
type podReporter struct {
	agent   *Agent
	id      lifecycle.Identity
	log     *slog.Logger
	metrics *podMetrics
	phase   v1.PodPhase
}

func (o *podReporter) Notice(notice lifecycle.Notice) {
	o.log.Debug("Pod is " + string(notice))
	if relay := o.agent.relays[o.id.Backend]; relay != nil && notice == lifecycle.Forgotten {
		relay.flush()
	}
	o.agent.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Notice(o.id.UID, notice) })
	o.agent.changes.signal()
}

// annotatedEvents are [Events] that have a place for annotations.
type annotatedEvents interface {
	AnnotatedPod(pod *v1.Pod, fieldPath, eventType, reason, message string, annotations map[string]string)
}

func (o *podReporter) Event(pod *v1.Pod, e lifecycle.Event) {
	o.log.Debug("Pod event", "field", e.FieldPath, "reason", e.Reason, "message", e.Message)
	if events, ok := o.agent.config.Events.(annotatedEvents); ok {
		events.AnnotatedPod(pod, e.FieldPath, e.Type, e.Reason, e.Message, e.Annotations)
	} else {
		o.agent.config.Events.Pod(pod, e.FieldPath, e.Type, e.Reason, e.Message)
	}
	o.agent.changes.signal()
}

func (o *podReporter) Show(view worker.View) {
	o.metrics.show(view.Spec, view.Status)
	if view.Publishable {
		o.agent.config.Publisher.Publish(view.Spec, o.id.Origin, view.Status, view.Deletable)
	}
	o.agent.changes.signal()
	if view.Status == nil || view.Status.Phase == o.phase {
		return
	}
	o.phase = view.Status.Phase
	o.log.Info("Pod phase", "phase", o.phase)
}

func (o *podReporter) Called(action lifecycle.Action, result lifecycle.Result, took time.Duration) {
	o.metrics.called(action, result, took)
	switch a := action.(type) { //nolint:gochecksumtype // Other actions are only logged.
	case lifecycle.Probe:
		o.agent.config.Metrics.Probed(a.Key(o.id.Ref()), a.Kind, result.Probe, result.Err, took)
		return
	case lifecycle.Start:
		o.agent.plegs[o.id.Backend].Hurry()
	}
	o.log.Debug("Call ended", "action", lifecycle.Describe(action), "took", took, "error", result.Err)
}
