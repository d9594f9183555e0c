package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/reporter"
	"github.com/keelet/keelet/internal/core/nodereport"
)

// followReports passes on the backend's reports, if it is a [backend.NodeReporter].
func (u *Updater) followReports(ctx context.Context, group *sync.WaitGroup) {
	source, ok := optionalInterface[backend.NodeReporter](u.cfg.Backend)
	if !ok {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reports.Await()
	warn := func(message string) {
		u.cfg.Log.Warn("the Node may not be as the backend wants it", "node", u.cfg.Name, "cause", message)
	}
	group.Go(func() { reporter.Follow(ctx, reporter.Config{Reporter: source, Take: u.takeReport, Problem: warn}) })
}

func (u *Updater) takeReport(fields nodereport.Fields) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.reports.Report(fields) {
		u.noteReportsChangedLocked()
	}
}

// noteReportsChangedLocked tells admission before the server, so that no pod which the scheduler
// sends for a larger capacity is rejected for the old one.
func (u *Updater) noteReportsChangedLocked() {
	u.reporter.Wake()
	if u.stored != nil {
		u.notifyLocked(u.stored, false)
	} else if u.told != nil && !u.deleted {
		u.notifyLocked(u.told, false)
	}
}

// withFieldsLocked lays a backend's fields over a Node, in place.
func (u *Updater) withFieldsLocked(node *v1.Node, fields nodereport.Fields) *v1.Node {
	if fields.Affects(node) {
		fields.Apply(node, u.self.Node(), time.Now())
	}
	return node
}

// writeWithReport is write, with as much of the backend's report as the server takes. It
// returns a refusal only if the report is not its cause.
func (u *Updater) writeWithReport(ctx context.Context, last *exchange, overdue bool) (wrote bool, err error) {
	for more := true; more; {
		var wroteNow bool
		wroteNow, more, err = u.tryReport(ctx, last, overdue && !wrote)
		wrote = wrote || wroteNow
	}
	return wrote && err == nil, err
}

// tryReport makes one try, and reports whether another is due at once.
func (u *Updater) tryReport(ctx context.Context, last *exchange, overdue bool) (wrote, more bool, err error) {
	u.mu.Lock()
	stored := u.stored
	if !u.listed || stored == nil && u.reports.Awaiting() {
		u.mu.Unlock()
		return false, false, nil
	}
	if id := u.reports.Review(stored, time.Now()); id != "" {
		u.announceRefusal(fmt.Sprintf("providerID %q", id), fmt.Errorf("the Node has %q, which can never change", stored.Spec.ProviderID))
	}
	next := u.reports.Next(stored)
	if !next.Equal(u.sending) {
		u.sending, *last = next, exchange{}
	}
	u.mu.Unlock()

	if id := next.ProviderID(); id != "" && stored != nil {
		err = u.writeProviderID(ctx, stored, id)
	}
	if err == nil {
		wrote, err = u.write(ctx, last, overdue)
	}

	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case err == nil:
		more = u.reports.Accepted()
	case isAboutContent(err):
		var culprit *nodereport.Field
		if culprit, more = u.reports.Refused(next, stored, time.Now()); culprit != nil {
			u.announceRefusal(culprit.String(), err)
			u.noteReportsChangedLocked()
		}
	}
	return wrote, more, err
}

// writeProviderID is a write of its own, because one of the status cannot change the spec.
func (u *Updater) writeProviderID(ctx context.Context, stored *v1.Node, id string) error {
	want := stored.DeepCopy()
	want.Spec.ProviderID = id
	answer, err := u.cfg.Client.Nodes().Change(ctx, stored, want)
	if err == nil {
		u.observe(answer)
	}
	return err
}

// isAboutContent reports whether a write that had other content might have succeeded.
func isAboutContent(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}

func (u *Updater) announceRefusal(field string, cause error) {
	u.cfg.Log.Warn("a part of the backend's report of the Node is refused, and left out", "node", u.cfg.Name, "part", field, "error", cause)
	u.cfg.Events.Node(v1.EventTypeWarning, "NodeReportRefused", fmt.Sprintf("The backend's %s is refused: %v", field, cause))
}
