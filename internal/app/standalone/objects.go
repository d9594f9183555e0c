package standalone

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// objects serves the manifests' objects where a node would ask the API server.
type objects struct {
	claims *runClaims
	// loaded is closed by the first update.
	loaded chan struct{}

	mu      sync.Mutex
	current map[manifest.Key]*manifest.Object
	// complete is false while an object may be missing because of a broken file.
	complete bool
	watchers map[*watcher]struct{}
}

type watcher struct {
	key     manifest.Key
	changed func()
}

func newObjects(claims *runClaims) *objects {
	return &objects{claims: claims, loaded: make(chan struct{}), watchers: map[*watcher]struct{}{}}
}

func (o *objects) update(current map[manifest.Key]*manifest.Object, complete bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.current == nil {
		close(o.loaded)
	}
	for w := range o.watchers {
		if current[w.key] != o.current[w.key] || current[w.key] == nil && complete != o.complete {
			w.changed()
		}
	}
	o.current, o.complete = current, complete
}

// all returns the last update's map, which is never modified.
func (o *objects) all() map[manifest.Key]*manifest.Object {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.current
}

func (o *objects) Watch(ref podenv.Ref, changed func()) func() {
	w := &watcher{manifest.Key{Kind: string(ref.Kind), Namespace: ref.Namespace, Name: ref.Name}, changed}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watchers[w] = struct{}{}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.watchers, w)
	}
}

func (o *objects) get(ctx context.Context, kind, namespace, name string) (metav1.Object, error) {
	select {
	case <-o.loaded:
	case <-ctx.Done():
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch object := o.current[manifest.Key{Kind: kind, Namespace: namespace, Name: name}]; {
	case object != nil:
		return object.Value, nil
	case workloads.ClusterProvided(kind, name):
		return &v1.ConfigMap{Data: map[string]string{"ca.crt": ""}}, nil
	case !o.complete:
		return nil, backend.Errorf(backend.ErrRetry, "it is in no manifest that could be read")
	}
	return nil, backend.Errorf(backend.ErrAbsent, "it is not in the manifests")
}

func (o *objects) ConfigMap(ctx context.Context, namespace, name string) (*v1.ConfigMap, error) {
	object, err := o.get(ctx, "ConfigMap", namespace, name)
	configMap, _ := object.(*v1.ConfigMap)
	return configMap, err
}

func (o *objects) Secret(ctx context.Context, namespace, name string) (*v1.Secret, error) {
	object, err := o.get(ctx, "Secret", namespace, name)
	secret, _ := object.(*v1.Secret)
	return secret, err
}

// Services returns none, since none has the cluster IP that a variable would
// hold.
func (*objects) Services(context.Context, string) ([]*v1.Service, error) { return nil, nil }

func (o *objects) Claim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, *v1.PersistentVolume, error) {
	select {
	case <-o.loaded:
	case <-ctx.Done():
	}
	volume, err := o.claims.volumeOf(namespace, name)
	if err != nil {
		return nil, nil, backend.Errorf(backend.ErrRetry, "%w", err)
	}
	return &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, volume, nil
}

// RuntimeHandler takes a class's name for its handler's.
func (o *objects) RuntimeHandler(_ context.Context, class string) (string, error) {
	if class == workloads.HostClass {
		return "", nil
	}
	return class, nil
}
