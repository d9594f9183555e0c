package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync"
	"time"

	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"

	"github.com/keelet/keelet/internal/base/version"
)

const (
	// requestTimeout bounds each request but lists and watches. It outlasts the
	// slowest admission webhook, which may time out and still let a write pass.
	// A dead connection is found sooner, by the lease.
	requestTimeout = 40 * time.Second
	dialTimeout    = 10 * time.Second
)

// Client talks to one API server. It is safe for concurrent use.
type Client struct {
	rest   *rest.RESTClient
	dialer *connrotation.Dialer
	link   *link
	log    *slog.Logger
	// limiter may be nil.
	limiter *rate.Limiter
	// These are nil unless nodes share the client.
	podsByNode  *split[*v1.Pod]
	nodesByName *split[*v1.Node]

	mu        sync.Mutex
	throttles map[requestKind]*throttle
}

// LoadConfig reads a kubeconfig file.
func LoadConfig(path string) (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	// The deferred loader would fall back on in-cluster settings and localhost.
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("kubeconfig %s: names no cluster; check current-context", path)
	} else if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	return config, nil
}

// New returns a client with connections of its own. It does not connect yet.
func New(config *rest.Config, log *slog.Logger) (*Client, error) {
	return NewWithCertificate(config, nil, log)
}

// NewWithCertificate is [New], except that a certificate function, unless it is
// nil, replaces the configuration's credentials. It is called for each connection.
func NewWithCertificate(config *rest.Config, certificate func() (*tls.Certificate, error), log *slog.Logger) (*Client, error) {
	c := &Client{link: newLink(config.Host, log), log: log, throttles: map[requestKind]*throttle{}}
	config = rest.CopyConfig(config)
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: dialTimeout, KeepAlive: 30 * time.Second}).DialContext
	}
	c.dialer = connrotation.NewDialer(dial)
	config.Dial = c.dialer.DialContext
	if certificate != nil {
		if err := useCertificate(config, certificate); err != nil {
			return nil, fmt.Errorf("client for %s: %w", config.Host, err)
		}
	}

	config.GroupVersion = &v1.SchemeGroupVersion
	config.NegotiatedSerializer = Codecs()
	config.ContentType = apiruntime.ContentTypeProtobuf
	config.AcceptContentTypes = apiruntime.ContentTypeProtobuf + "," + apiruntime.ContentTypeJSON
	config.UserAgent = cmp.Or(config.UserAgent, fmt.Sprintf("keelet/%s (%s/%s)", version.Keelet, runtime.GOOS, runtime.GOARCH))
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.QPS, config.RateLimiter, config.Timeout = -1, nil, 0

	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("client for %s: %w", config.Host, err)
	}
	// The link is outermost, so that it also sees a credential plugin fail.
	if c.rest, err = rest.RESTClientForConfigAndClient(config, &http.Client{Transport: observed{transport, c.link}}); err != nil {
		return nil, fmt.Errorf("client for %s: %w", config.Host, err)
	}
	return c, nil
}

// useCertificate makes a configuration authenticate only with a certificate that may change.
func useCertificate(config *rest.Config, certificate func() (*tls.Certificate, error)) error {
	*config = *rest.AnonymousClientConfig(config)
	secure, err := rest.TLSConfigFor(config)
	if err != nil {
		return err
	}
	secure = cmp.Or(secure, &tls.Config{MinVersion: tls.VersionTLS12})
	secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate() }
	config.Transport = utilnet.SetTransportDefaults(&http.Transport{TLSClientConfig: secure, DialContext: config.Dial, Proxy: config.Proxy})
	config.TLSClientConfig = rest.TLSClientConfig{}
	return nil
}

// Codecs encodes and decodes every type that a Client sends or receives.
func Codecs() apiruntime.NegotiatedSerializer { return codecs() }

var codecs = sync.OnceValue(newCodecs)

func newCodecs() apiruntime.NegotiatedSerializer {
	s := apiruntime.NewScheme()
	s.AddKnownTypes(v1.SchemeGroupVersion, &v1.Pod{}, &v1.PodList{}, &v1.Node{}, &v1.NodeList{}, &v1.Event{},
		&v1.ConfigMap{}, &v1.ConfigMapList{}, &v1.Secret{}, &v1.SecretList{}, &v1.Service{}, &v1.ServiceList{},
		&v1.ServiceAccount{}, &v1.PersistentVolume{}, &v1.PersistentVolumeClaim{})
	s.AddKnownTypes(authenticationv1.SchemeGroupVersion, &authenticationv1.TokenRequest{}, &authenticationv1.TokenReview{})
	s.AddKnownTypes(authorizationv1.SchemeGroupVersion, &authorizationv1.SubjectAccessReview{})
	s.AddKnownTypes(certificatesv1.SchemeGroupVersion, &certificatesv1.ClusterTrustBundle{}, &certificatesv1.ClusterTrustBundleList{},
		&certificatesv1.CertificateSigningRequest{}, &certificatesv1.CertificateSigningRequestList{},
		&certificatesv1.PodCertificateRequest{}, &certificatesv1.PodCertificateRequestList{})
	// The v1 type decodes every version. Linking the older types would add to the binary.
	for _, version := range trustBundleVersions[1:] {
		older := schema.GroupVersion{Group: certificatesv1.GroupName, Version: version}
		s.AddKnownTypes(older, &certificatesv1.ClusterTrustBundle{}, &certificatesv1.ClusterTrustBundleList{})
	}
	s.AddKnownTypes(coordinationv1.SchemeGroupVersion, &coordinationv1.Lease{})
	s.AddKnownTypes(nodev1.SchemeGroupVersion, &nodev1.RuntimeClass{})
	s.AddKnownTypes(storagev1.SchemeGroupVersion, &storagev1.CSIDriver{}, &storagev1.CSIDriverList{}, &storagev1.CSINode{}, &storagev1.VolumeAttachment{})
	metav1.AddToGroupVersion(s, v1.SchemeGroupVersion)
	metav1.AddToGroupVersion(s, storagev1.SchemeGroupVersion)
	metav1.AddToGroupVersion(s, certificatesv1.SchemeGroupVersion)
	return serializer.NewCodecFactory(s).WithoutConversion()
}

// Disconnect closes every connection. Later requests make new ones.
func (c *Client) Disconnect() { c.dialer.CloseAll() }

// RecoverFromSilence is called when a request that began at the given time got no answer. It
// disconnects, unless the nodes that share the client have had answers since.
func (c *Client) RecoverFromSilence(since time.Time) {
	if c.nodesByName == nil || c.link.lastAnswer().Before(since) {
		c.Disconnect()
	}
}

// Pause waits for a retry: for d, or less if the server comes back first. It
// reports whether the context is still live.
func (c *Client) Pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-c.link.recovery():
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
