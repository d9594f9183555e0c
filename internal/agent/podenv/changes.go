package podenv

import (
	"context"
	"errors"

	"github.com/keelet/keelet/backend"
)

// objectChanged is called when an object that the pod watches has changed.
func (p *Pod) objectChanged(ref Ref) {
	p.markVolumesStale(func(v *volume) bool { return v.reads(ref) })
	p.mu.Lock()
	p.changes++
	retry := p.retryOnChange && p.ctx.Err() == nil
	p.retryOnChange = false
	p.mu.Unlock()
	if retry {
		p.listener.Retry()
	}
}

func (p *Pod) changeCount() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.changes
}

// armRetry makes the next change to a watched object call [Listener.Retry]. If one has
// changed since the given count it does nothing, and the caller should retry now.
func (p *Pod) armRetry(since uint64) (armed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.changes != since {
		return false
	}
	p.retryOnChange = true
	return true
}

// readObjects runs a function that reads watched objects, so that no change to them is missed
// if it fails. A change during the call repeats it, and a later one calls [Listener.Retry].
func readObjects[T any](ctx context.Context, p *Pod, read func() (T, error)) (T, error) {
	for {
		before := p.changeCount()
		result, err := read()
		if ctx.Err() != nil || !errors.Is(err, backend.ErrRetry) {
			return result, err
		}
		if armed := p.armRetry(before); armed {
			return result, err
		}
	}
}
