package lifecycle

import (
	"slices"
	"time"
)

// maxRefreshRetry is the longest wait before a failed refresh is repeated. It is longer than
// that of other calls, because every pod on the node retries while the API server is down.
const maxRefreshRetry = time.Minute

// refresh is a pending update of a volume or of /etc/hosts.
type refresh struct {
	action Action
	// staleAsOf is the last call issued before the newest change. Only a later call has seen that change.
	staleAsOf CallID
}

// markStale asks for a refresh that begins after now. The change may have cured an earlier
// failure, so the refresh does not wait for its back-off.
func (p *Pod) markStale(action Action) {
	if f := p.calls.failure(action.key()); f != nil {
		f.retry.Until = 0
	}
	if c := p.calls.find(action.key()); c != nil {
		c.retryAtOnce = true
	}
	p.refreshes = slices.DeleteFunc(p.refreshes, func(r refresh) bool { return r.action == action })
	p.refreshes = append(p.refreshes, refresh{action: action, staleAsOf: p.calls.last})
}

// refreshFiles keeps the pod's files current for as long as a process could read them. Each has
// its own call, so one that hangs or fails does not delay the others.
func (p *Pod) refreshFiles() {
	if p.stopped() {
		p.refreshes = nil
		return
	}
	for _, r := range p.refreshes {
		p.ensureCall(r.action)
	}
}

func (p *Pod) handleRefreshVolume(c *call, err error) error {
	if err != nil && isPermanent(err) {
		// Only a change to the volume's sources can help, and that marks it as stale again.
		err = nil
	}
	return p.handleRefresh(c, err)
}

func (p *Pod) handleRefresh(c *call, err error) error {
	if err != nil {
		return err
	}
	p.refreshes = slices.DeleteFunc(p.refreshes, func(r refresh) bool { return r.action == c.action && r.staleAsOf < c.id })
	return nil
}
