package kube

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
)

// maxObjectRetry can be long, since the end of an outage cuts every wait short.
const maxObjectRetry = 5 * time.Second

// shared holds what one watch has shown, for all its subscribers.
type shared struct {
	cancel context.CancelFunc
	// answered is closed once there is something to tell, if only an error.
	answered chan struct{}
	answer   func()

	mu          sync.Mutex
	objects     map[string]Object // nil until the first list
	err         error
	subscribers map[*func()]struct{}
}

func newShared(cancel context.CancelFunc) *shared {
	w := &shared{cancel: cancel, answered: make(chan struct{}), subscribers: map[*func()]struct{}{}}
	w.answer = sync.OnceFunc(func() { close(w.answered) })
	return w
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
	subscribers := slices.Collect(maps.Keys(w.subscribers))
	w.mu.Unlock()
	w.answer()
	for _, changed := range subscribers {
		(*changed)()
	}
}

func (w *shared) fail(err error) {
	w.mu.Lock()
	w.err = err
	w.mu.Unlock()
	w.answer()
}

// fill keeps w current until the context ends.
func fill[T Object](ctx context.Context, w *shared, r Resource[T], selector fields.Selector) {
	began := time.Now()
	r.Follow(ctx, Follower[T]{
		Selector: selector,
		MaxRetry: maxObjectRetry,
		Replace: func(all []T) {
			w.update(func() {
				w.objects = make(map[string]Object, len(all))
				for _, obj := range all {
					w.objects[obj.GetName()] = obj
				}
			})
		},
		Put:    func(obj T) { w.update(func() { w.objects[obj.GetName()] = obj }) },
		Delete: func(obj T) { w.update(func() { delete(w.objects, obj.GetName()) }) },
		Listed: func(err error) {
			if err != nil && (!apierrors.IsForbidden(err) || time.Since(began) > permissionLag) {
				w.fail(err)
			}
		},
	})
	w.fail(ctx.Err())
}

// contents returns the last known objects, by name. It fails only if there has
// never been a list.
func contents[T Object](ctx context.Context, w *shared) (all []T, _ error) {
	if err := await(ctx, w.answered); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.objects == nil {
		return nil, w.err
	}
	for _, name := range slices.Sorted(maps.Keys(w.objects)) {
		all = append(all, w.objects[name].(T))
	}
	return all, nil
}

// await prefers a closed channel to an ended context.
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
