package podenv

import (
	"context"

	"github.com/keelet/keelet/backend"
)

// maxUnmeasured bounds the objects that a pod prefetches, and also those that it fetches
// at once. Their size is not known until they arrive, so the limit on bytes cannot stop them.
const maxUnmeasured = 32

// watched is an object that stays cached until Close.
type watched struct {
	release func()
	// size is what it had when it was last read.
	size int64
}

// prefetch begins to watch objects that will be read, as far as that is safe. That always
// includes the kinds that are watched as a whole. It fails only after Close.
func (p *Pod) prefetch(refs ...Ref) error {
	p.watchMu.Lock()
	defer p.watchMu.Unlock()
	if p.ctx.Err() != nil {
		return errClosed
	}
	for _, ref := range refs {
		if p.watches[ref] == nil && (len(p.watches) < maxUnmeasured || ref.Name == "") {
			p.watchLocked(ref)
		}
	}
	return nil
}

func (p *Pod) watchLocked(ref Ref) {
	p.watches[ref] = &watched{release: p.env.cfg.Objects.Watch(ref, func() { p.objectChanged(ref) })}
}

func (p *Pod) isWatched(ref Ref) bool {
	p.watchMu.Lock()
	defer p.watchMu.Unlock()
	return p.watches[ref] != nil
}

// watch begins to watch an object, unless the pod has reached a limit.
func (p *Pod) watch(ref Ref) error {
	p.watchMu.Lock()
	defer p.watchMu.Unlock()
	if p.ctx.Err() != nil {
		return errClosed
	}
	if p.watches[ref] != nil {
		return nil
	}
	if len(p.watches) >= maxObjects {
		return backend.Errorf(backend.ErrRetry, "over the limit of %d ConfigMaps and Secrets for a pod", maxObjects)
	}
	if p.watchedBytes > podObjectsLimit.bytes {
		return podObjectsLimit.exceeded()
	}
	p.watchLocked(ref)
	return nil
}

// readWatched reads an object, which is watched from then on.
func readWatched[T interface{ Size() int }](ctx context.Context, p *Pod, ref Ref, read func(ctx context.Context, namespace, name string) (T, error)) (none T, _ error) {
	if !p.isWatched(ref) {
		// With an ended context a read gives what is cached, and waits for nothing.
		select {
		case p.firstReads <- struct{}{}:
			defer func() { <-p.firstReads }()
		case <-ctx.Done():
			if len(p.firstReads) == maxUnmeasured {
				return none, ctx.Err()
			}
		}
	}
	if err := p.watch(ref); err != nil {
		return none, err
	}
	object, err := read(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return none, err
	}
	size := int64(object.Size())
	p.watchMu.Lock()
	defer p.watchMu.Unlock()
	if w := p.watches[ref]; w != nil {
		p.watchedBytes += size - w.size
		w.size = size
	}
	return object, nil
}
