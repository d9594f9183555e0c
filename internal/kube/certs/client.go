package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelet/keelet/internal/kube"
)

// ClientOptions says where the node's identity comes from.
type ClientOptions struct {
	Node string
	// Kubeconfig is written once a certificate has been issued to the holder of
	// Bootstrap. That is a kubeconfig too, and is read only while there is no
	// usable certificate. It may be empty.
	Kubeconfig, Bootstrap string
	// Dir holds the certificates, and must be absolute.
	Dir string
	// Rotate renews the certificate before it expires.
	Rotate bool
	Log    *slog.Logger

	// load reads a kubeconfig. Tests replace it.
	load func(path string) (*rest.Config, error)
}

// Connect returns the node's client, and the rotator of its certificate if that
// needs one. It waits for no server, so static pods can start meanwhile.
func Connect(o ClientOptions) (*kube.Client, *Rotator, error) {
	if o.load == nil {
		o.load = kube.LoadConfig
	}
	config, err := o.load(o.Kubeconfig)
	var given *tls.Certificate
	if err == nil {
		given, err = certificateOf(config, o.Kubeconfig)
	}
	if err == nil && (given == nil || !o.Rotate && (usable(given) || o.Bootstrap == "")) {
		if o.Rotate {
			o.Log.Warn("rotateCertificates has no effect: the kubeconfig has no client certificate")
		}
		client, err := kube.New(config, o.Log)
		if err != nil {
			return nil, nil, fmt.Errorf("kubeconfig %s: %w", o.Kubeconfig, err)
		}
		return client, nil, nil
	}

	c := &clientRotator{ClientOptions: o, config: config, rewrite: err != nil || !usable(given) && o.Bootstrap != ""}
	if err != nil {
		if o.Bootstrap == "" {
			return nil, nil, err
		}
		var bootstrapErr error
		if c.config, bootstrapErr = o.load(o.Bootstrap); bootstrapErr != nil {
			return nil, nil, errors.Join(err, bootstrapErr)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			o.Log.Warn("the kubeconfig is of no use and will be replaced", "error", err)
		}
	}
	return c.start(given)
}

// certificateOf returns nil if a kubeconfig logs in by other means.
func certificateOf(config *rest.Config, path string) (*tls.Certificate, error) {
	config = rest.CopyConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	if len(config.CertData) == 0 {
		return nil, nil
	}
	pair, err := tls.X509KeyPair(config.CertData, config.KeyData)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: the client certificate: %w", path, err)
	}
	return &pair, nil
}

type clientRotator struct {
	ClientOptions
	rotator *Rotator
	client  *kube.Client
	// config says where the server is.
	config *rest.Config
	// rewrite is set until the kubeconfig points to a usable certificate.
	rewrite bool
}

func (c *clientRotator) start(given *tls.Certificate) (_ *kube.Client, _ *Rotator, err error) {
	r := &Rotator{
		kind: "client", store: newStore(c.Dir, "client"), log: c.Log, once: !c.Rotate,
		signer: certificatesv1.KubeAPIServerClientKubeletSignerName, usage: certificatesv1.UsageClientAuth,
		connect: c.connect, stored: c.writeKubeconfig,
	}
	c.rotator = r
	template := &x509.CertificateRequest{Subject: subject(c.Node)}
	r.template.Store(template)

	// The store has the renewals, unless an operator has put in something newer.
	pair := r.store.load(c.Log)
	if pair == nil || !covers(pair.Leaf, template) || usable(given) && (!usable(pair) || given.Leaf.NotBefore.After(pair.Leaf.NotBefore)) {
		// kubeadm points the kubeconfig at the store once it finds a certificate there.
		pair, r.unsaved = given, given != nil && covers(given.Leaf, template)
	}
	r.current.Store(pair)
	r.unsaved = r.unsaved || c.rewrite && usable(pair)

	if c.client, err = kube.NewWithCertificate(c.config, r.Certificate, c.Log); err != nil {
		return nil, nil, fmt.Errorf("kubeconfig %s: %w", c.Kubeconfig, err)
	}
	// A connection keeps the identity that it began with.
	r.replaced = c.client.Disconnect
	return c.client, r, nil
}

// connect uses the node's own certificate while that is valid, and else the bootstrap credentials.
func (c *clientRotator) connect() (*kube.Client, func(), error) {
	if usable(c.rotator.current.Load()) {
		return c.client, func() {}, nil
	}
	if c.Bootstrap == "" {
		return nil, nil, errors.New("the last one has expired, and there is no --bootstrap-kubeconfig")
	}
	config, err := c.load(c.Bootstrap)
	if err != nil {
		return nil, nil, fmt.Errorf("there is none of use, and the bootstrap %w", err)
	}
	// The rotator reports failures, once per change.
	client, err := kube.New(config, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, err
	}
	return client, client.Disconnect, nil
}

func (c *clientRotator) writeKubeconfig() error {
	if !c.rewrite {
		return nil
	}
	// The CA is copied in, since its file may go with the bootstrap kubeconfig.
	config := rest.AnonymousClientConfig(c.config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return err
	}
	cluster := &api.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData, TLSServerName: config.ServerName, InsecureSkipTLSVerify: config.Insecure}
	if config.Proxy != nil {
		// A kubeconfig's proxy is the same for every request.
		if proxy, err := config.Proxy(&http.Request{}); err == nil && proxy != nil {
			cluster.ProxyURL = proxy.String()
		}
	}
	current := c.rotator.store.current()
	text, err := clientcmd.Write(api.Config{
		CurrentContext: "default",
		Contexts:       map[string]*api.Context{"default": {Cluster: "default", AuthInfo: "default"}},
		Clusters:       map[string]*api.Cluster{"default": cluster},
		AuthInfos:      map[string]*api.AuthInfo{"default": {ClientCertificate: current, ClientKey: current}},
	})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(c.Kubeconfig), 0o755); err != nil {
		return err
	}
	err = renameio.WriteFile(c.Kubeconfig, text, 0o600)
	c.rewrite = err != nil
	return err
}
