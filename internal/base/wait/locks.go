package wait

import (
	"context"
	"sync"
)

// Locks has a lock for each key. The zero value has no key locked.
type Locks[K comparable] struct {
	mu     sync.Mutex
	locked map[K]chan struct{}
}

// Lock waits for a key. It fails only if the context ends.
func (l *Locks[K]) Lock(ctx context.Context, k K) (unlock func(), err error) {
	for ctx.Err() == nil {
		l.mu.Lock()
		released, taken := l.locked[k]
		if !taken {
			if l.locked == nil {
				l.locked = map[K]chan struct{}{}
			}
			released = make(chan struct{})
			l.locked[k] = released
		}
		l.mu.Unlock()
		if !taken {
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.locked, k)
				close(released)
			}, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// Await waits for those who now hold the matching keys.
func (l *Locks[K]) Await(ctx context.Context, matches func(K) bool) error {
	var pending []chan struct{}
	l.mu.Lock()
	for k, released := range l.locked {
		if matches(k) {
			pending = append(pending, released)
		}
	}
	l.mu.Unlock()
	for _, released := range pending {
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
