package kube

import (
	"context"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Object is a pointer to an API type.
type Object interface {
	runtime.Object
	metav1.Object
}

// Resource is one kind of object in the server, in one namespace or in all.
type Resource[T Object] struct {
	client                  *Client
	prefix, name, namespace string
}

const core = "/api/v1"

// Pods returns the pods of a namespace, or of all if it is empty.
func (c *Client) Pods(namespace string) Resource[*v1.Pod] {
	return Resource[*v1.Pod]{c, core, "pods", namespace}
}

// Nodes returns the nodes.
func (c *Client) Nodes() Resource[*v1.Node] { return Resource[*v1.Node]{c, core, "nodes", ""} }

// ConfigMaps returns those of all namespaces, which a node's own identity may not list.
func (c *Client) ConfigMaps() Resource[*v1.ConfigMap] {
	return Resource[*v1.ConfigMap]{c, core, "configmaps", ""}
}

// Secrets returns those of all namespaces, which a node's own identity may not list.
func (c *Client) Secrets() Resource[*v1.Secret] { return Resource[*v1.Secret]{c, core, "secrets", ""} }

// Services returns those of all namespaces.
func (c *Client) Services() Resource[*v1.Service] {
	return Resource[*v1.Service]{c, core, "services", ""}
}

// Events returns the events of a namespace.
func (c *Client) Events(namespace string) Resource[*v1.Event] {
	return Resource[*v1.Event]{c, core, "events", namespace}
}

// Leases returns the nodes' leases.
func (c *Client) Leases() Resource[*coordinationv1.Lease] {
	return Resource[*coordinationv1.Lease]{c, "/apis/coordination.k8s.io/v1", "leases", v1.NamespaceNodeLease}
}

// SigningRequests returns the requests for certificates.
func (c *Client) SigningRequests() Resource[*certificatesv1.CertificateSigningRequest] {
	return Resource[*certificatesv1.CertificateSigningRequest]{c, "/apis/certificates.k8s.io/v1", "certificatesigningrequests", ""}
}

func (c *Client) certificateRequests(namespace string) Resource[*certificatesv1.PodCertificateRequest] {
	return Resource[*certificatesv1.PodCertificateRequest]{c, "/apis/certificates.k8s.io/v1", "podcertificaterequests", namespace}
}

func (c *Client) runtimeClasses() Resource[*nodev1.RuntimeClass] {
	return Resource[*nodev1.RuntimeClass]{c, "/apis/node.k8s.io/v1", "runtimeclasses", ""}
}

// trustBundleVersions are the versions of ClusterTrustBundle, newest first. All have the same fields.
var trustBundleVersions = []string{"v1", "v1beta1", "v1alpha1"}

func (c *Client) trustBundles(version string) Resource[*certificatesv1.ClusterTrustBundle] {
	return Resource[*certificatesv1.ClusterTrustBundle]{c, "/apis/certificates.k8s.io/" + version, "clustertrustbundles", ""}
}

// ReviewToken asks who holds a bearer token.
func (c *Client) ReviewToken(ctx context.Context, spec authenticationv1.TokenReviewSpec) (authenticationv1.TokenReviewStatus, error) {
	reviews := Resource[*authenticationv1.TokenReview]{c, "/apis/authentication.k8s.io/v1", "tokenreviews", ""}
	review, err := reviews.Create(ctx, &authenticationv1.TokenReview{Spec: spec})
	if err != nil {
		return authenticationv1.TokenReviewStatus{}, err
	}
	return review.Status, nil
}

// ReviewAccess asks whether a user may do something.
func (c *Client) ReviewAccess(ctx context.Context, spec authorizationv1.SubjectAccessReviewSpec) (authorizationv1.SubjectAccessReviewStatus, error) {
	reviews := Resource[*authorizationv1.SubjectAccessReview]{c, "/apis/authorization.k8s.io/v1", "subjectaccessreviews", ""}
	review, err := reviews.Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec})
	if err != nil {
		return authorizationv1.SubjectAccessReviewStatus{}, err
	}
	return review.Status, nil
}

func (r Resource[T]) request(verb string) *rest.Request {
	// client-go would retry each request on its own; see [Client.send].
	return r.client.rest.Verb(verb).MaxRetries(0).AbsPath(r.prefix).NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.name)
}

// exchange makes a request, within a time that includes any wait for its turn.
func (r Resource[T]) exchange(ctx context.Context, access access, timeout time.Duration, req *rest.Request) (result rest.Result, _ error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := r.client.send(ctx, requestKind{r.name, access}, func(ctx context.Context) error {
		result = req.Do(ctx)
		// Unlike Get, Error decodes the Status that the server sends with a failure.
		return result.Error()
	})
	return result, err
}

// do makes a request about one object of a resource, whose answer is an A.
func do[A, T Object](ctx context.Context, r Resource[T], req *rest.Request) (none A, _ error) {
	result, err := r.exchange(ctx, single, requestTimeout, req)
	if err != nil {
		return none, err
	}
	obj, err := decode(result)
	if err != nil {
		return none, err
	}
	return as[A](obj)
}

func decode(result rest.Result) (runtime.Object, error) {
	obj, err := result.Get()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	return obj, nil
}

// as converts a decoded object and drops its managedFields, which can be most of it. A
// write without them leaves the server's as they are. A Node, which is only ever patched,
// keeps those that say who advertises its extended resources.
func as[T Object](obj runtime.Object) (T, error) {
	typed, ok := obj.(T)
	if !ok {
		return typed, fmt.Errorf("%w: it is a %T and not a %T", errUnreadable, obj, typed)
	}
	var kept []metav1.ManagedFieldsEntry
	for _, entry := range typed.GetManagedFields() {
		if _, isNode := obj.(*v1.Node); isNode && mayNameExtendedCapacity(entry) {
			kept = append(kept, entry)
		}
	}
	typed.SetManagedFields(kept)
	return typed, nil
}

func mayNameExtendedCapacity(entry metav1.ManagedFieldsEntry) bool {
	fields := entry.FieldsV1.GetRawString()
	return strings.Contains(fields, `"f:capacity"`) && strings.Contains(fields, "/")
}

// Get reads an object.
func (r Resource[T]) Get(ctx context.Context, name string) (T, error) {
	return do[T](ctx, r, r.request("GET").Name(name))
}

// Create creates an object.
func (r Resource[T]) Create(ctx context.Context, obj T) (T, error) {
	return do[T](ctx, r, r.request("POST").Body(obj.DeepCopyObject()))
}

// Submit is [Resource.Create] for an object that nothing else uses, with no use for the answer.
func (r Resource[T]) Submit(ctx context.Context, obj T) error {
	_, err := r.exchange(ctx, single, requestTimeout, r.request("POST").Body(obj))
	return err
}

// Update replaces an object.
func (r Resource[T]) Update(ctx context.Context, obj T) (T, error) {
	return do[T](ctx, r, r.request("PUT").Name(obj.GetName()).Body(obj.DeepCopyObject()))
}

// Patch applies a JSON merge patch.
func (r Resource[T]) Patch(ctx context.Context, name string, patch []byte, subresource ...string) (T, error) {
	req := r.request("PATCH").Name(name).SubResource(subresource...)
	return do[T](ctx, r, req.SetHeader("Content-Type", string(types.MergePatchType)).Body(patch))
}

// Change turns old into changed, provided that the server still holds old's UID
// and resource version. It sends only the difference, so the fields of a newer
// server, which this client cannot see, stay as they are.
func (r Resource[T]) Change(ctx context.Context, old, changed T, subresource ...string) (none T, _ error) {
	patch, err := mergePatch(old, changed)
	if err != nil {
		return none, err
	}
	return r.Patch(ctx, old.GetName(), patch, subresource...)
}

// Delete removes the object of the given UID, with no grace period.
func (r Resource[T]) Delete(ctx context.Context, name string, uid types.UID) error {
	options := &metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &uid}}
	_, err := r.exchange(ctx, single, requestTimeout, r.request("DELETE").Name(name).Body(options))
	return err
}
