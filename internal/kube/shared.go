package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
)

// maxObjectRetry can be long, since the end of an outage cuts every wait short.
const maxObjectRetry = 5 * time.Second

// shared holds what one watch has shown, for all its subscribers.
type shared struct {
	// cancel ends the watch. It is guarded by the lock of [Objects].
	cancel context.CancelFunc

	mu sync.Mutex
	// answered is closed once there is a result, even if that is an error.
	answered chan struct{}
	objects  map[string]Object // nil until the first list
	err      error
	// idle is set while nothing is watched, because the object is immutable.
	idle        bool
	subscribers map[*func()]struct{}
}

func newShared() *shared {
	return &shared{idle: true, subscribers: map[*func()]struct{}{}}
}

// resume reports whether a watch must be begun, and if so makes reads wait for it.
func (w *shared) resume() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.idle {
		return false
	}
	w.idle, w.answered = false, make(chan struct{})
	return true
}

func (w *shared) answerLocked() {
	select {
	case <-w.answered:
	default:
		close(w.answered)
	}
}

func (w *shared) subscribe(changed *func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.subscribers[changed] = struct{}{}
}

func (w *shared) unsubscribe(changed *func()) (left int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.subscribers, changed)
	return len(w.subscribers)
}

// update changes the objects and tells the subscribers.
func (w *shared) update(change func()) {
	w.mu.Lock()
	change()
	w.answerLocked()
	subscribers := slices.Collect(maps.Keys(w.subscribers))
	w.mu.Unlock()
	for _, changed := range subscribers {
		(*changed)()
	}
}

func (w *shared) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = err
	w.answerLocked()
}

// fill keeps w current until the context ends, or it holds an immutable object. With
// stopIfUnserved it also stops if the server has no such resource, and reports that.
func fill[T Object](ctx context.Context, w *shared, r Resource[T], selector fields.Selector, stopIfUnserved bool) (unserved error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	began, idle := time.Now(), false
	// Once w is idle the next watch may be updating it, so this one must not.
	update := func(change func()) {
		if !idle {
			w.update(change)
		}
	}
	put := func(obj T) {
		w.objects[keyOf(obj)] = obj
		if isImmutable(obj) {
			w.idle, idle = true, true
			stop()
		}
	}
	r.Follow(ctx, Follower[T]{
		Selector: selector,
		MaxRetry: maxObjectRetry,
		Replace: func(all []T) {
			update(func() {
				w.objects = make(map[string]Object, len(all))
				for _, obj := range all {
					put(obj)
				}
			})
		},
		Put:    func(obj T) { update(func() { put(obj) }) },
		Delete: func(obj T) { update(func() { delete(w.objects, keyOf(obj)) }) },
		Listed: func(err error) {
			if err == nil || idle {
				return
			}
			switch {
			case stopIfUnserved && apierrors.IsNotFound(err):
				unserved = err
				stop()
			case !apierrors.IsForbidden(err) || time.Since(began) > permissionLag:
				w.fail(err)
			}
		},
	})
	if !idle && unserved == nil {
		w.fail(ctx.Err())
	}
	return unserved
}

func keyOf(obj Object) string { return obj.GetNamespace() + "/" + obj.GetName() }

func isImmutable(obj Object) bool {
	switch obj := obj.(type) {
	case *v1.ConfigMap:
		return obj.Immutable != nil && *obj.Immutable
	case *v1.Secret:
		return obj.Immutable != nil && *obj.Immutable
	}
	return false
}

// contents returns the last known objects, by name. It fails only if there has
// never been a list.
func contents[T Object](ctx context.Context, w *shared) (all []T, _ error) {
	w.mu.Lock()
	answered := w.answered
	w.mu.Unlock()
	err := await(ctx, answered)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.objects == nil {
		return nil, cmp.Or(err, w.err)
	}
	for _, name := range slices.Sorted(maps.Keys(w.objects)) {
		all = append(all, w.objects[name].(T))
	}
	return all, nil
}

// await waits for done. If the context has ended too, done wins.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return ctx.Err()
	}
}
