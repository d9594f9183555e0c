package podenv

import (
	"context"
	"errors"
	"time"

	"github.com/keelet/keelet/backend"
)

// RefreshVolume brings a volume up to date, after [Listener.VolumeStale]. It fails with
// [backend.ErrPermanent] if only a change to one of the volume's sources can help, and the
// listener is told of that change.
func (p *Pod) RefreshVolume(ctx context.Context, name string) error {
	v, err := p.volume(name)
	if err != nil {
		return err
	}
	first, err := v.sync(ctx)
	if first {
		p.listener.Retry()
	}
	if errors.As(err, new(missingError)) {
		return &backend.Error{Class: backend.ErrPermanent, Err: err}
	}
	return err
}

// markVolumesStale reports the affected volumes that follow their sources.
func (p *Pod) markVolumesStale(affected func(*volume) bool) {
	for _, v := range p.volumes {
		if v.content != nil && v.wanted.Load() && affected(v) {
			v.markStale()
		}
	}
}

func (v *volume) markStale() {
	if v.pod.ctx.Err() == nil {
		v.pod.listener.VolumeStale(v.spec.Name)
	}
}

// markStaleAt replaces any time that was set before. The caller holds the volume's lock.
func (v *volume) markStaleAt(at time.Time) {
	v.stopRenewal()
	v.renewal = time.AfterFunc(time.Until(at), v.markStale)
}

func (v *volume) stopRenewal() {
	if v.renewal != nil {
		v.renewal.Stop()
	}
}
