package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/kube"
)

var (
	errDenied  = errors.New("the request was turned down")
	errDeleted = errors.New("the request was deleted")
)

func subject(node string) pkix.Name {
	return pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}
}

// covers reports whether a certificate has every name that a template asks for.
func covers(cert *x509.Certificate, template *x509.CertificateRequest) bool {
	return cert.Subject.CommonName == template.Subject.CommonName &&
		!slices.ContainsFunc(template.DNSNames, func(name string) bool { return !slices.Contains(cert.DNSNames, name) }) &&
		!slices.ContainsFunc(template.IPAddresses, func(ip net.IP) bool { return !slices.ContainsFunc(cert.IPAddresses, ip.Equal) })
}

// obtain asks for a certificate for a new key, and waits for the answer however
// long an approver takes.
func (r *Rotator) obtain(ctx context.Context, template *x509.CertificateRequest) (*tls.Certificate, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.abandon.Store(&cancel)
	if template != r.template.Load() {
		cancel()
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
	if err != nil {
		return nil, err
	}
	client, done, err := r.connect()
	if err != nil {
		return nil, err
	}
	defer done()
	request, err := client.SigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: "csr-" + strings.ToLower(rand.Text()[:8])},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
			SignerName: r.signer, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, r.usage},
		},
	})
	if err != nil {
		return nil, err
	}
	r.log.Info("asked for a "+r.kind+" certificate; waiting for approval", "certificatesigningrequest", request.Name)
	chain, err := r.await(ctx, client, request.Name)
	if err != nil {
		return nil, err
	}
	keyPEM, err := encodeKey(key)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%w: the signer's answer is of no use: %w", errDenied, err)
	}
	return &pair, nil
}

func (r *Rotator) await(ctx context.Context, client *kube.Client, name string) (chain []byte, _ error) {
	type request = certificatesv1.CertificateSigningRequest
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	see := func(csr *request) {
		for _, c := range csr.Status.Conditions {
			if c.Status == v1.ConditionTrue && (c.Type == certificatesv1.CertificateDenied || c.Type == certificatesv1.CertificateFailed) {
				finish(fmt.Errorf("%w: %s: %s", errDenied, c.Reason, c.Message))
				return
			}
		}
		if len(csr.Status.Certificate) > 0 {
			chain = csr.Status.Certificate
			finish(nil)
		}
	}
	errorLog := kube.ErrorLog{Log: r.log, Task: "watch the signing request", Outages: true}
	client.SigningRequests().Follow(ctx, kube.Follower[*request]{
		Selector: kube.Named(name),
		MaxRetry: maxRetry,
		Replace: func(found []*request) {
			if len(found) == 0 {
				finish(errDeleted)
				return
			}
			see(found[0])
		},
		Put:    see,
		Delete: func(*request) { finish(errDeleted) },
		Listed: func(err error) {
			// Credentials can expire during the wait. The next try may have others.
			if apierrors.IsUnauthorized(err) {
				finish(err)
			}
			errorLog.Note(err)
		},
	})
	if chain != nil {
		return chain, nil
	}
	return nil, context.Cause(ctx)
}
