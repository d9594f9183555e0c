package kube

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const (
	listTimeout = time.Minute
	// A watch lasts between watchLife and twice that, so that renewals spread out.
	watchLife = 5 * time.Minute
	// A watch is fruitless if it ends sooner than shortWatch and brings nothing.
	shortWatch   = time.Second
	maxFruitless = 3
)

var errFruitless = errors.New("each watch ends at once")

// Follower takes the changes to a set of objects, one call at a time.
type Follower[T Object] struct {
	// Selector picks the objects by their fields.
	Selector fields.Selector
	// MaxRetry is the longest wait between tries.
	MaxRetry time.Duration

	// Replace gives the whole set. It comes first, and again after each failure.
	Replace     func([]T)
	Put, Delete func(T)
	// Listed gives the result of each try to list, and the refusals of a watch.
	Listed func(error)
}

// Follow lists and watches until the context ends, and retries for ever.
//
// Every list is a consistent read. So none is older than anything seen before,
// whichever server answers it and whatever that server's cache holds.
func (r Resource[T]) Follow(ctx context.Context, f Follower[T]) {
	retry := Backoff{Max: f.MaxRetry}
	for denied := false; ; {
		items, version, err := r.list(ctx, f.Selector)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			f.Replace(items)
		}
		// A list that works is no good news while the watch is refused.
		if err != nil || !denied {
			f.Listed(err)
		}
		if err == nil {
			began := time.Now()
			err = r.keepWatching(ctx, f, version)
			if time.Since(began) > f.MaxRetry {
				retry.Reset()
			}
			if denied = apierrors.IsForbidden(err); denied {
				f.Listed(err)
			}
		}
		if !r.client.Pause(ctx, retry.Next()) {
			return
		}
	}
}

func (r Resource[T]) selecting(selector fields.Selector) *rest.Request {
	req := r.request("GET")
	if !selector.Empty() {
		req.Param("fieldSelector", selector.String())
	}
	return req
}

// List reads the selected objects once.
func (r Resource[T]) List(ctx context.Context, selector fields.Selector) ([]T, error) {
	items, _, err := r.list(ctx, selector)
	return items, err
}

func (r Resource[T]) list(ctx context.Context, selector fields.Selector) (items []T, version string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	result := r.selecting(selector).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, "", err
	}
	list, err := result.Get()
	if err != nil {
		return nil, "", err
	}
	header, err := meta.ListAccessor(list)
	if err != nil {
		return nil, "", err
	}
	// Items of their own, or the last one in use would keep the whole list alive.
	err = meta.EachListItemWithAlloc(list, func(obj runtime.Object) error {
		item, err := as[T](obj)
		items = append(items, item)
		return err
	})
	return items, header.GetResourceVersion(), err
}

// keepWatching resumes each watch that ends without an error. A busy server drops
// watches that fall behind, and a list would add to its load just then.
func (r Resource[T]) keepWatching(ctx context.Context, f Follower[T], version string) error {
	for fruitless := 0; fruitless < maxFruitless; {
		began := time.Now()
		reached, err := r.watch(ctx, f, version)
		if err != nil {
			return err
		}
		if fruitless++; reached != version || time.Since(began) >= shortWatch {
			fruitless = 0
		}
		version = reached
	}
	return errFruitless
}

// watch runs one watch. Without an error, the next can go on from the version
// that it returns.
func (r Resource[T]) watch(ctx context.Context, f Follower[T], version string) (string, error) {
	life := watchLife + rand.N(watchLife)
	ctx, cancel := context.WithTimeout(ctx, life+requestTimeout)
	defer cancel()
	stream, err := r.selecting(f.Selector).MaxRetries(0).
		Param("watch", "true").Param("allowWatchBookmarks", "true").Param("resourceVersion", version).
		Param("timeoutSeconds", strconv.Itoa(int(life.Seconds()))).Watch(ctx)
	if err != nil {
		return "", err
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		if event.Type == watch.Error {
			return "", apierrors.FromObject(event.Object)
		}
		obj, err := as[T](event.Object)
		if err != nil {
			return "", err
		}
		version = obj.GetResourceVersion()
		switch event.Type {
		case watch.Added, watch.Modified:
			f.Put(obj)
		case watch.Deleted:
			f.Delete(obj)
		}
	}
	return version, ctx.Err()
}

// Named selects one object.
func Named(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }
