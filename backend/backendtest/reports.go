package backendtest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keelet/keelet/backend"
)

func nodeReporter(h *harness) {
	first := h.reports()
	h.restart()
	// A Node cannot follow a change of its provider ID.
	var id string
	for _, report := range slices.Concat(first, h.reports()) {
		err := report.Validate()
		h.require(err == nil, "ReportNode gave an invalid report: %v", err)
		h.require(id == "" || report.ProviderID == "" || report.ProviderID == id, "ReportNode gave the provider ID %q, and later %q", id, report.ProviderID)
		id = cmp.Or(id, report.ProviderID)
	}
}

// reports returns the first report, and those made during the life of a pod.
func (h *harness) reports() []backend.NodeReport {
	reporter := need[backend.NodeReporter](h)
	ctx, cancel := context.WithCancel(h.ctx)
	defer cancel()
	var mu sync.Mutex
	var reports []backend.NodeReport
	first := make(chan struct{})
	var failure error
	returned := make(chan struct{})
	h.background.Go(func() {
		defer close(returned)
		failure = reporter.ReportNode(ctx, func(report backend.NodeReport) error {
			mu.Lock()
			defer mu.Unlock()
			if reports = append(reports, copyReport(report)); len(reports) == 1 {
				close(first)
			}
			return report.Validate()
		})
	})
	select {
	case <-first:
	case <-returned:
		h.succeeds("ReportNode", failure)
	case <-h.ctx.Done():
		h.require(false, "ReportNode made no report")
	}
	p, _ := h.running(Program{})
	p.stop(-time.Second)

	cancel()
	select {
	case <-returned:
	case <-time.After(h.cfg.Patience / 4):
		h.require(false, "ReportNode did not return when its context ended")
	}
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(reports)
}

// copyReport lets a backend reuse what it has passed.
func copyReport(r backend.NodeReport) backend.NodeReport {
	r.Labels, r.Annotations, r.Capacity, r.Allocatable = maps.Clone(r.Labels), maps.Clone(r.Annotations), r.Capacity.DeepCopy(), r.Allocatable.DeepCopy()
	r.Addresses, r.Conditions = slices.Clone(r.Addresses), slices.Clone(r.Conditions)
	return r
}

func eventSource(h *harness) {
	source := need[backend.EventSource](h)
	events := source.Events()
	h.require(events != nil && source.Events() == events, "Events gave no channel, or another at its second call")

	// Nothing reads the channel meanwhile, as when the node is not running.
	p, _ := h.running(Program{})
	p.stop(-time.Second)
	for range len(events) {
		event := <-events
		err := event.Validate()
		h.require(err == nil, "the backend raised the event %+v: %v", event, err)
		h.require(event.Pod.UID != p.spec.UID || event.Container == "" || event.Container == containerName,
			"an event names the container %q, which its pod lacks", event.Container)
	}
}
