package kube

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"

	"github.com/keelet/keelet/internal/base/wait"
)

const (
	listTimeout = time.Minute
	// A watch lasts between watchLife and twice that, so that renewals spread out.
	watchLife = 5 * time.Minute
	// A watch counts as failed if it ends sooner than shortWatch and brings no event.
	shortWatch   = time.Second
	maxFruitless = 3
)

var errEmptyWatch = errors.New("each watch ends at once")

// Follower takes the changes to a set of objects, one call at a time.
type Follower[T Object] struct {
	// Selector picks the objects by their fields.
	Selector fields.Selector
	// MaxRetry is the longest wait between tries, unless the server itself fails.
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
	// A list is expensive for the server, so it is retried slowly when the server itself is failing.
	quick, slow := Backoff{Max: f.MaxRetry}, Backoff{Max: maxFollowWait}
	for watchRefused := false; ; {
		items, version, err := r.list(ctx, f.Selector)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			f.Replace(items)
		}
		// A list that works is not reported as a recovery while the watch is still refused.
		if err != nil || !watchRefused {
			f.Listed(err)
		}
		serverFails := isServerError(err)
		if err == nil {
			began := time.Now()
			err = r.keepWatching(ctx, f, version)
			if ctx.Err() != nil {
				return
			}
			if time.Since(began) > f.MaxRetry {
				quick.Reset()
			}
			if time.Since(began) > maxFollowWait {
				slow.Reset()
			}
			watchRefused = Refused(err) && !isOutdated(err)
			if watchRefused {
				f.Listed(err)
			}
			serverFails = watchRefused || isOutdated(err) || errors.Is(err, errEmptyWatch)
		}
		retry := &quick
		if serverFails {
			retry = &slow
		}
		if !r.client.Pause(ctx, retry.Next()) {
			return
		}
	}
}

func isServerError(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Code >= http.StatusInternalServerError
}

// isOutdated reports whether a watch asked for a version that the server does not have.
func isOutdated(err error) bool {
	return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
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
	result, err := r.exchange(ctx, listing, listTimeout, r.selecting(selector))
	if err != nil {
		return nil, "", err
	}
	list, err := decode(result)
	if err != nil {
		return nil, "", err
	}
	header, err := meta.ListAccessor(list)
	if err != nil {
		return nil, "", err
	}
	// Each item is allocated separately, or the last one in use would keep the whole list in memory.
	err = meta.EachListItemWithAlloc(list, func(obj runtime.Object) error {
		item, err := as[T](obj)
		items = append(items, item)
		return err
	})
	return items, header.GetResourceVersion(), err
}

// keepWatching resumes each watch that ends without an error, or with a 429. A busy
// server drops watches that fall behind, and a list would add to its load just then.
func (r Resource[T]) keepWatching(ctx context.Context, f Follower[T], version string) error {
	overloaded := Backoff{Max: maxFollowWait}
	for fruitless := 0; fruitless < maxFruitless; {
		began := time.Now()
		reached, err := r.watch(ctx, f, version)
		if apierrors.IsTooManyRequests(err) {
			seconds, _ := apierrors.SuggestsClientDelay(err)
			asked := min(time.Duration(seconds)*time.Second, maxRetryAfter)
			if !wait.For(ctx, max(jittered(asked), firstOverloadWait+overloaded.Next())) {
				return ctx.Err()
			}
			version = reached
			continue
		}
		if err != nil {
			return err
		}
		overloaded.Reset()
		if fruitless++; reached != version || time.Since(began) >= shortWatch {
			fruitless = 0
		}
		version = reached
	}
	return errEmptyWatch
}

// watch runs one watch. Without an error or with a 429, the next can go on from the
// version that it returns.
func (r Resource[T]) watch(ctx context.Context, f Follower[T], version string) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	life := watchLife + rand.N(watchLife)
	req := r.selecting(f.Selector).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", version).Param("timeoutSeconds", strconv.Itoa(int(life.Seconds())))
	var (
		stream *restwatch.Decoder
		// overdue is for a server that never ends the watch.
		overdue *time.Timer
	)
	err := r.client.send(ctx, requestKind{r.name, watching}, func(ctx context.Context) (err error) {
		overdue = time.AfterFunc(life+requestTimeout, cancel)
		if stream, err = openStream(ctx, req); err != nil {
			overdue.Stop()
		}
		return err
	})
	if isEndOfStream(err) {
		return version, nil
	} else if err != nil {
		return version, err
	}
	defer overdue.Stop()
	defer stream.Close()
	for {
		change, object, err := stream.Decode()
		switch {
		case ctx.Err() != nil || isEndOfStream(err):
			return version, ctx.Err()
		case err != nil:
			return version, err
		case change == watch.Error:
			return version, apierrors.FromObject(object)
		}
		obj, err := as[T](object)
		if err != nil {
			return "", err
		}
		version = obj.GetResourceVersion()
		switch change {
		case watch.Added, watch.Modified:
			f.Put(obj)
		case watch.Deleted:
			f.Delete(obj)
		}
	}
}

// Named selects one object.
func Named(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }
