package lab

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// Version is a pod as one watch event showed it.
type Version struct {
	*v1.Pod
	// At is when the event arrived.
	At time.Time
	// Gone marks the event of the pod's removal.
	Gone bool
}

// History holds every version of every pod in a namespace. Polling would miss a
// short flap.
type History struct {
	mu       sync.Mutex
	versions []Version
	changed  chan struct{}
	failure  error
}

// WatchPods records a namespace's pods from now until the context ends.
func (l *Lab) WatchPods(ctx context.Context, namespace string) (*History, error) {
	pods := l.Client.CoreV1().Pods(namespace)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: pods.Watch})
	if err != nil {
		return nil, err
	}
	h := &History{changed: make(chan struct{})}
	go func() {
		for event := range watcher.ResultChan() {
			h.add(event)
		}
	}()
	return h, nil
}

func (h *History) add(event watch.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if pod, ok := event.Object.(*v1.Pod); ok {
		h.versions = append(h.versions, Version{pod, time.Now(), event.Type == watch.Deleted})
	} else {
		h.failure = fmt.Errorf("the watch broke: %v", event.Object)
	}
	close(h.changed)
	h.changed = make(chan struct{})
}

// Versions returns all that has been seen, oldest first.
func (h *History) Versions() []Version {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.versions)
}

// Await returns the first version that matches, past or future.
func (h *History) Await(ctx context.Context, matches func(Version) bool) (Version, error) {
	for next := 0; ; {
		h.mu.Lock()
		versions, changed, failure := h.versions, h.changed, h.failure
		h.mu.Unlock()
		for ; next < len(versions); next++ {
			if matches(versions[next]) {
				return versions[next], nil
			}
		}
		if failure != nil {
			return Version{}, failure
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Version{}, context.Cause(ctx)
		}
	}
}

// Condition returns one of the pod's conditions, or the zero value.
func (v Version) Condition(kind v1.PodConditionType) v1.PodCondition {
	for _, condition := range v.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return v1.PodCondition{}
}

// Ready reports whether the pod's Ready condition is true.
func (v Version) Ready() bool { return v.Condition(v1.PodReady).Status == v1.ConditionTrue }

// Terminal reports whether the pod has succeeded or failed.
func (v Version) Terminal() bool {
	return v.Status.Phase == v1.PodSucceeded || v.Status.Phase == v1.PodFailed
}
