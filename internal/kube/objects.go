package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
)

// permissionLag is how long a 403 is retried without being reported. The server's
// authorizer may not have seen a new pod yet.
const permissionLag = time.Second

// Objects implements [podenv.Objects] and [podenv.Identity].
type Objects struct {
	client   *Client
	node     string
	services *services
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu       sync.Mutex
	watches  map[podenv.Ref]*shared
	handlers map[string]string
}

// NewObjects starts to watch Services. Call Close when done.
func NewObjects(client *Client, node string) *Objects {
	o := &Objects{client: client, node: node, services: newServices(), watches: map[podenv.Ref]*shared{}, handlers: map[string]string{}}
	o.ctx, o.cancel = context.WithCancel(context.Background())
	o.running.Go(func() { o.services.run(o.ctx, client) })
	return o
}

// Close ends every watch and waits for it.
func (o *Objects) Close() {
	o.cancel()
	o.running.Wait()
}

// Watch implements [podenv.Objects]. All subscribers to an object share one watch. An
// immutable object is not watched, but read again for each new subscriber: it may have
// been deleted and created again.
func (o *Objects) Watch(ref podenv.Ref, changed func()) (release func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.watches[ref]
	if w == nil {
		w = newShared()
		o.watches[ref] = w
	}
	if asleep := w.resume(); asleep {
		ctx, cancel := context.WithCancel(o.ctx)
		w.cancel = cancel
		o.running.Go(func() {
			defer cancel()
			o.follow(ctx, ref, w)
		})
	}
	w.subscribe(&changed)
	return sync.OnceFunc(func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if w.unsubscribe(&changed) == 0 {
			w.cancel()
			delete(o.watches, ref)
		}
	})
}

func (o *Objects) follow(ctx context.Context, ref podenv.Ref, w *shared) {
	switch ref.Kind {
	case podenv.ConfigMap:
		_ = fill(ctx, w, Resource[*v1.ConfigMap]{o.client, core, "configmaps", ref.Namespace}, Named(ref.Name), false)
	case podenv.Secret:
		_ = fill(ctx, w, Resource[*v1.Secret]{o.client, core, "secrets", ref.Namespace}, Named(ref.Name), false)
	case podenv.TrustBundles:
		o.followTrustBundles(ctx, w)
	case podenv.CertificateRequests:
		_ = fill(ctx, w, o.client.certificateRequests(""), fields.OneTermEqualSelector("spec.nodeName", o.node), false)
	}
}

// followTrustBundles uses the newest version that the server has, and looks for another
// when an upgrade takes that away.
func (o *Objects) followTrustBundles(ctx context.Context, w *shared) {
	// Each failure is passed on to the watch's readers, so the last one is not needed.
	_, _ = o.client.Retry(ctx, time.Minute, func() (done bool, unserved error) {
		for _, version := range trustBundleVersions {
			unserved = fill(ctx, w, o.client.trustBundles(version), fields.Everything(), true)
			if unserved == nil {
				return true, nil
			}
		}
		w.fail(fmt.Errorf("the API server does not serve ClusterTrustBundles: %w", unserved))
		return false, unserved
	})
}

func read[T Object](ctx context.Context, o *Objects, ref podenv.Ref) ([]T, error) {
	o.mu.Lock()
	w := o.watches[ref]
	o.mu.Unlock()
	if w == nil {
		return nil, errors.New("not being watched")
	}
	return contents[T](ctx, w)
}

func readOne[T Object](ctx context.Context, o *Objects, what string, ref podenv.Ref) (none T, _ error) {
	found, err := read[T](ctx, o, ref)
	switch {
	case err != nil:
		return none, fmt.Errorf("%s %q: %w", what, ref.Name, err)
	case len(found) == 0:
		return none, backend.Errorf(backend.ErrAbsent, "%s %q not found", what, ref.Name)
	}
	return found[0], nil
}

// ConfigMap implements [podenv.Objects].
func (o *Objects) ConfigMap(ctx context.Context, namespace, name string) (*v1.ConfigMap, error) {
	return readOne[*v1.ConfigMap](ctx, o, "configmap", podenv.Ref{Kind: podenv.ConfigMap, Namespace: namespace, Name: name})
}

// Secret implements [podenv.Objects].
func (o *Objects) Secret(ctx context.Context, namespace, name string) (*v1.Secret, error) {
	return readOne[*v1.Secret](ctx, o, "secret", podenv.Ref{Kind: podenv.Secret, Namespace: namespace, Name: name})
}

// TrustBundles implements [podenv.Identity].
func (o *Objects) TrustBundles(ctx context.Context) ([]*certificatesv1.ClusterTrustBundle, error) {
	return read[*certificatesv1.ClusterTrustBundle](ctx, o, podenv.Ref{Kind: podenv.TrustBundles})
}

// RequestCertificate implements [podenv.Identity].
func (o *Objects) RequestCertificate(ctx context.Context, request *certificatesv1.PodCertificateRequest) (string, error) {
	created, err := retryForbidden(ctx, o.client, func() (*certificatesv1.PodCertificateRequest, error) {
		return o.client.certificateRequests(request.Namespace).Create(ctx, request)
	})
	if err != nil {
		return "", err
	}
	return created.Name, nil
}

// CertificateRequest implements [podenv.Identity].
func (o *Objects) CertificateRequest(ctx context.Context, namespace, name string) (*certificatesv1.PodCertificateRequest, error) {
	all, err := read[*certificatesv1.PodCertificateRequest](ctx, o, podenv.Ref{Kind: podenv.CertificateRequests})
	for _, request := range all {
		if request.Namespace == namespace && request.Name == name {
			return request, nil
		}
	}
	return nil, cmp.Or[error](err, backend.ErrAbsent)
}

// Services implements [podenv.Objects]. The Services have only their names,
// cluster IPs and ports, and headless ones are left out.
func (o *Objects) Services(ctx context.Context, namespace string) ([]*v1.Service, error) {
	return o.services.in(ctx, namespace)
}

// Claim implements [podenv.Objects].
func (o *Objects) Claim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, *v1.PersistentVolume, error) {
	claim, err := get(ctx, Resource[*v1.PersistentVolumeClaim]{o.client, core, "persistentvolumeclaims", namespace}, name)
	if err != nil || claim.Spec.VolumeName == "" {
		return claim, nil, err
	}
	volume, err := get(ctx, Resource[*v1.PersistentVolume]{o.client, core, "persistentvolumes", ""}, claim.Spec.VolumeName)
	return claim, volume, err
}

// RuntimeHandler implements [podenv.Objects]. In an outage it gives the last
// answer, so that containers can still restart.
func (o *Objects) RuntimeHandler(ctx context.Context, class string) (string, error) {
	found, err := get(ctx, o.client.runtimeClasses(), class)
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil {
		o.handlers[class] = found.Handler
	} else if errors.Is(err, backend.ErrAbsent) {
		delete(o.handlers, class)
		return "", backend.Errorf(backend.ErrAbsent, "RuntimeClass %q not found", class)
	}
	if handler, ok := o.handlers[class]; ok {
		return handler, nil
	}
	return "", err
}

// ServiceAccount implements [podenv.Identity].
func (o *Objects) ServiceAccount(ctx context.Context, namespace, name string) (*v1.ServiceAccount, error) {
	return get(ctx, o.serviceAccounts(namespace), name)
}

func (o *Objects) serviceAccounts(namespace string) Resource[*v1.ServiceAccount] {
	return Resource[*v1.ServiceAccount]{o.client, core, "serviceaccounts", namespace}
}

// Token implements [podenv.Identity].
func (o *Objects) Token(ctx context.Context, namespace, serviceAccount string, spec authenticationv1.TokenRequestSpec) (authenticationv1.TokenRequestStatus, error) {
	answer, err := retryForbidden(ctx, o.client, func() (*authenticationv1.TokenRequest, error) {
		req := o.serviceAccounts(namespace).request("POST").Name(serviceAccount).SubResource("token")
		return do[*authenticationv1.TokenRequest](ctx, o.serviceAccounts(namespace), req.Body(&authenticationv1.TokenRequest{Spec: spec}))
	})
	if err != nil {
		return authenticationv1.TokenRequestStatus{}, err
	}
	return answer.Status, nil
}

func get[T Object](ctx context.Context, r Resource[T], name string) (T, error) {
	obj, err := retryForbidden(ctx, r.client, func() (T, error) { return r.Get(ctx, name) })
	if apierrors.IsNotFound(err) {
		err = backend.Errorf(backend.ErrAbsent, "%w", err)
	}
	return obj, err
}

// retryForbidden repeats a request that gets a 403, for up to permissionLag.
func retryForbidden[T any](ctx context.Context, c *Client, try func() (T, error)) (T, error) {
	var obj T
	began := time.Now()
	_, err := c.Retry(ctx, permissionLag/4, func() (done bool, err error) {
		obj, err = try()
		return !apierrors.IsForbidden(err) || time.Since(began) > permissionLag, err
	})
	return obj, err
}
