package providernode

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/kube"
)

var errNotListed = errors.New("the node has not listed them yet")

// Cache holds objects for a provider's listers. Until it has had a list it gives
// errors, and never says that an object is absent.
type Cache[T kube.Object] struct {
	resource string
	// fill begins the watch, and waits for the first try to list.
	fill func()

	mu      sync.RWMutex
	objects map[types.NamespacedName]T
	err     error
}

// NewPodCache returns a cache for [Config.Pods].
func NewPodCache() *Cache[*v1.Pod] {
	return &Cache[*v1.Pod]{resource: "pods", fill: func() {}, err: errNotListed}
}

// NewCache returns a cache of all objects of a resource. It watches them from its
// first use until the context ends, so a provider pays only for what it reads, in
// memory and in rights. Call wait once the context has ended.
func NewCache[T kube.Object](ctx context.Context, name string, resource kube.Resource[T]) (_ *Cache[T], wait func()) {
	c := &Cache[T]{resource: name, err: errNotListed}
	var (
		begin   sync.Once
		running sync.WaitGroup
	)
	tried, markTried := context.WithCancel(ctx)
	follower := kube.Follower[T]{
		Selector: fields.Everything(), MaxRetry: 5 * time.Second, Replace: c.replace, Put: c.put, Delete: c.delete,
		Listed: func(err error) {
			c.mu.Lock()
			c.err = err
			c.mu.Unlock()
			markTried()
		},
	}
	c.fill = func() {
		begin.Do(func() { running.Go(func() { resource.Follow(ctx, follower) }) })
		<-tried.Done()
	}
	return c, func() {
		begin.Do(markTried)
		running.Wait()
	}
}

func keyOf(obj kube.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func (c *Cache[T]) replace(all []T) {
	objects := make(map[types.NamespacedName]T, len(all))
	for _, obj := range all {
		objects[keyOf(obj)] = obj
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.objects = objects
}

// put and delete follow a replace.
func (c *Cache[T]) put(obj T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.objects[keyOf(obj)] = obj
}

func (c *Cache[T]) delete(obj T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.objects, keyOf(obj))
}

func (c *Cache[T]) read(do func()) error {
	c.fill()
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.objects == nil {
		// The cause is not wrapped, so that nobody takes it for a NotFound.
		return fmt.Errorf("cannot read %s: %s", c.resource, c.err.Error())
	}
	do()
	return nil
}

// Lister reads one namespace of a cache, or all. It gives copies, since the
// engine shares the originals.
type Lister[T kube.Object] struct {
	cache     *Cache[T]
	namespace string
}

// In returns a lister of a namespace, or of all if it is empty.
func (c *Cache[T]) In(namespace string) Lister[T] { return Lister[T]{c, namespace} }

// List returns the objects whose labels match.
func (l Lister[T]) List(selector labels.Selector) (matches []T, _ error) {
	err := l.cache.read(func() {
		for key, obj := range l.cache.objects {
			if (l.namespace == "" || key.Namespace == l.namespace) && selector.Matches(labels.Set(obj.GetLabels())) {
				matches = append(matches, obj.DeepCopyObject().(T))
			}
		}
	})
	return matches, err
}

// Get returns one object.
func (l Lister[T]) Get(name string) (obj T, _ error) {
	found := false
	if err := l.cache.read(func() { obj, found = l.cache.objects[types.NamespacedName{Namespace: l.namespace, Name: name}] }); err != nil {
		return obj, err
	}
	if !found {
		return obj, apierrors.NewNotFound(v1.Resource(l.cache.resource), name)
	}
	return obj.DeepCopyObject().(T), nil
}

// In returns a lister of another namespace.
func (l Lister[T]) In(namespace string) Lister[T] { return l.cache.In(namespace) }
