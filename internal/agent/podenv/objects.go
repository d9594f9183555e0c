package podenv

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// Objects gives access to what pods refer to. Its methods are called
// concurrently, and nobody modifies what they return.
//
// An error of class [backend.ErrAbsent] says that the object is known not to
// exist. Every other error says that nothing is known, and so never empties an
// optional volume. A method returns a cached answer even if its context has ended.
type Objects interface {
	// Watch keeps an object cached until release is called, and does not wait.
	// It calls changed whenever a read would give a new answer: the object
	// appeared, changed or went, or can be read again after an error. Changed
	// neither blocks nor calls back, and may be called when nothing has changed.
	Watch(ref Ref, changed func()) (release func())

	// ConfigMap and Secret are called only for an object that is being watched.
	// They wait for the first attempt to read it. In an outage they give the
	// last known answer.
	ConfigMap(ctx context.Context, namespace, name string) (*v1.ConfigMap, error)
	Secret(ctx context.Context, namespace, name string) (*v1.Secret, error)

	// Services returns a namespace's Services. It waits for the first list.
	Services(ctx context.Context, namespace string) ([]*v1.Service, error)

	// Claim returns a claim and the volume that it names, which is nil if it
	// names none.
	Claim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, *v1.PersistentVolume, error)

	// RuntimeHandler returns the handler of a RuntimeClass.
	RuntimeHandler(ctx context.Context, class string) (string, error)
}

// Ref names an object that can be watched.
type Ref struct {
	Kind            Kind
	Namespace, Name string
}

// Kind is the kind of a [Ref].
type Kind string

// The kinds of object that can be watched.
const (
	ConfigMap Kind = "ConfigMap"
	Secret    Kind = "Secret"
	// TrustBundles stands for all ClusterTrustBundles at once, so its Ref has no
	// namespace or name. It is watched only where there is an [Identity].
	TrustBundles Kind = "ClusterTrustBundle"
	// CertificateRequests stands for all of the node's PodCertificateRequests, in the same way.
	CertificateRequests Kind = "PodCertificateRequest"
)

// Identity is what only a cluster can give a pod. Errors are as for [Objects].
type Identity interface {
	// Token makes one TokenRequest. Caching and renewal are the caller's.
	Token(ctx context.Context, namespace, serviceAccount string, spec authenticationv1.TokenRequestSpec) (authenticationv1.TokenRequestStatus, error)
	// ServiceAccount reads a service account, for image credential providers.
	ServiceAccount(ctx context.Context, namespace, name string) (*v1.ServiceAccount, error)
	// TrustBundles lists all ClusterTrustBundles. It is called only while they
	// are being watched, and waits for the first attempt to list them.
	TrustBundles(ctx context.Context) ([]*certificatesv1.ClusterTrustBundle, error)
	// RequestCertificate creates a request, and returns its name.
	RequestCertificate(ctx context.Context, request *certificatesv1.PodCertificateRequest) (string, error)
	// CertificateRequest is called only while those are being watched, and gives what the watch has seen.
	CertificateRequest(ctx context.Context, namespace, name string) (*certificatesv1.PodCertificateRequest, error)
}

// Events takes the events of pods. It never blocks.
type Events interface {
	Pod(pod *v1.Pod, fieldPath, eventType, reason, message string)
}

// noObjects serves a node that has no API server.
type noObjects struct{}

var errNoAPIServer = backend.Errorf(backend.ErrUnsupported, "this node has no API server")

func (noObjects) Watch(Ref, func()) func() { return func() {} }

func (noObjects) ConfigMap(context.Context, string, string) (*v1.ConfigMap, error) {
	return nil, errNoAPIServer
}

func (noObjects) Secret(context.Context, string, string) (*v1.Secret, error) {
	return nil, errNoAPIServer
}

func (noObjects) Services(context.Context, string) ([]*v1.Service, error) { return nil, nil }

func (noObjects) Claim(context.Context, string, string) (*v1.PersistentVolumeClaim, *v1.PersistentVolume, error) {
	return nil, nil, errNoAPIServer
}

func (noObjects) RuntimeHandler(context.Context, string) (string, error) {
	return "", errNoAPIServer
}
