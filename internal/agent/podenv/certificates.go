package podenv

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	// requestLag is how long a new request may be missing from the watch before it is taken to be deleted.
	requestLag = time.Minute
	// overdueAfter is how long a renewal may take before the pod gets an event.
	overdueAfter = 10 * time.Minute
)

// certificate is the state of one podCertificate source. Its keys are only ever in memory and in
// the volume, so a new agent asks for another certificate.
type certificate struct {
	// key and chain are in PEM, and nil until one has been issued.
	key, chain     []byte
	renew, expires time.Time
	// request is the one that is open, and requestKey its key.
	request    string
	requestKey []byte
	requested  time.Time
	// proof is set while requestKey waits for its request.
	proof []byte
	// refusal is set once a signer has denied or failed a request. That is final.
	refusal error
	// warned is the reason of the last event about a renewal that is late.
	warned string
}

// addCertificate adds a source's files. While a renewal is open or has failed, they are the old ones.
func (pr *projection) addCertificate(ctx context.Context, s *v1.PodCertificateProjection) error {
	c := pr.certificates[s]
	if c == nil {
		c = &certificate{}
		pr.certificates[s] = c
	}
	err := pr.pod.advanceCertificate(ctx, c, s)
	pr.renewBy(pr.pod.nextLook(c, err))
	if c.chain == nil {
		return cmp.Or(err, error(backend.Errorf(backend.ErrRetry, "waiting for %s to sign the PodCertificateRequest %s", s.SignerName, c.request).
			WithReason(lifecycle.ReasonVolumePending)))
	}
	var errs []error
	for _, file := range []struct {
		path string
		data []byte
	}{{s.CredentialBundlePath, slices.Concat(c.key, c.chain)}, {s.KeyPath, c.key}, {s.CertificateChainPath, c.chain}} {
		if file.path != "" {
			errs = append(errs, pr.addIdentity(file.path, file.data, s.User))
		}
	}
	return errors.Join(errs...)
}

// advanceCertificate reads the answer to an open request, and makes a new one if that is due.
func (p *Pod) advanceCertificate(ctx context.Context, c *certificate, s *v1.PodCertificateProjection) error {
	if c.request != "" {
		if err := p.readAnswer(ctx, c); err != nil {
			return err
		}
	}
	if c.refusal != nil || c.request != "" || time.Now().Before(c.renew) {
		return c.refusal
	}
	if err := p.env.ensureKey(ctx, c, s.KeyType); err != nil {
		return err
	}
	name, err := p.requestCertificate(ctx, s, c.proof)
	if err != nil {
		return backend.Errorf(backend.ErrRetry, "cannot make a PodCertificateRequest: %w", err)
	}
	c.request, c.proof, c.requested = name, nil, time.Now()
	return nil
}

// ensureKey makes the key of a certificate's next request, unless one that failed has left it.
func (e *Env) ensureKey(ctx context.Context, c *certificate, keyType string) (err error) {
	if c.proof != nil {
		return nil
	}
	select {
	case e.keying <- struct{}{}:
		defer func() { <-e.keying }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.requestKey, c.proof, err = newKey(keyType); err != nil {
		return backend.Errorf(backend.ErrPermanent, "podCertificate.keyType: %w", err)
	}
	return nil
}

func (p *Pod) requestCertificate(ctx context.Context, s *v1.PodCertificateProjection, proof []byte) (name string, _ error) {
	pod, node, identity := p.spec.Load(), p.env.node.Load(), p.env.cfg.Identity
	if node == nil || node.UID == "" {
		return "", errors.New("the Node is not known yet")
	}
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	account, err := identity.ServiceAccount(ctx, pod.Namespace, pod.Spec.ServiceAccountName)
	if err != nil {
		return "", err
	}
	return identity.RequestCertificate(ctx, &certificatesv1.PodCertificateRequest{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, GenerateName: "req-",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
		},
		Spec: certificatesv1.PodCertificateRequestSpec{
			SignerName: s.SignerName, MaxExpirationSeconds: s.MaxExpirationSeconds, UnverifiedUserAnnotations: s.UserAnnotations,
			PodName: pod.Name, PodUID: pod.UID, ServiceAccountName: account.Name, ServiceAccountUID: account.UID,
			NodeName: types.NodeName(node.Name), NodeUID: node.UID, StubPKCS10Request: proof,
		},
	})
}

// readAnswer closes the open request if its signer has answered, or someone has deleted it.
func (p *Pod) readAnswer(ctx context.Context, c *certificate) error {
	request, err := p.env.cfg.Identity.CertificateRequest(ctx, p.spec.Load().Namespace, c.request)
	if backend.ClassOf(err) == backend.ErrAbsent {
		if time.Since(c.requested) > requestLag {
			c.request = ""
		}
		return nil
	} else if err != nil {
		return backend.Errorf(backend.ErrRetry, "cannot read the PodCertificateRequest %s: %w", c.request, err)
	}
	for _, condition := range request.Status.Conditions {
		switch status := &request.Status; condition.Type {
		case certificatesv1.PodCertificateRequestConditionTypeIssued:
			c.key, c.chain, c.request, c.warned = c.requestKey, slices.Concat(certificatesIn(status.CertificateChain)...), "", ""
			begin := cmp.Or(status.BeginRefreshAt, &metav1.Time{}).Time
			c.expires = cmp.Or(status.NotAfter, &metav1.Time{}).Time
			// The jitter spreads the renewals of pods that started together. If a renewal is due
			// at once, a clock is wrong, and the signer must not be asked in a loop.
			use := time.Until(begin) + mathrand.N(max(min(c.expires.Sub(begin)/4, 5*time.Minute), 1))
			c.renew = time.Now().Add(max(use, tokenRetry))
		case certificatesv1.PodCertificateRequestConditionTypeDenied, certificatesv1.PodCertificateRequestConditionTypeFailed:
			c.refusal = backend.Errorf(backend.ErrPermanent, "the PodCertificateRequest %s is %s: %s: %s", c.request, condition.Type, condition.Reason, condition.Message)
			c.request = ""
			p.warn(condition.Type, c.refusal.Error())
		}
	}
	return nil
}

// nextLook returns when a certificate needs attention if nothing changes, and warns of a renewal that is late.
func (p *Pod) nextLook(c *certificate, err error) time.Time {
	now := time.Now()
	if c.chain != nil {
		reason := ""
		if now.After(c.expires) {
			reason = "CertificateExpired"
		} else if now.After(c.renew.Add(overdueAfter)) {
			reason = "CertificateOverdueForRefresh"
		}
		if reason != c.warned && reason != "" {
			c.warned = reason
			p.warn(reason, fmt.Sprintf("The pod's certificate has not been renewed, and its end is at %s", c.expires.UTC().Format(time.RFC3339)))
		}
	}
	switch {
	case err != nil && c.refusal == nil:
		return now.Add(tokenRetry)
	case now.Before(c.renew):
		return c.renew
	}
	return now.Add(requestLag + time.Second)
}

// certificatesIn returns each block of a PEM text, without its headers or anything between the blocks.
func certificatesIn(text string) (all [][]byte) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes}))
	}
	return all
}

// newKey returns a private key in PEM, and an empty signing request that proves its possession.
func newKey(kind string) (key, proof []byte, err error) {
	var signer crypto.Signer
	curves := map[string]elliptic.Curve{"ECDSAP256": elliptic.P256(), "ECDSAP384": elliptic.P384(), "ECDSAP521": elliptic.P521()}
	switch bits := map[string]int{"RSA3072": 3072, "RSA4096": 4096}[kind]; {
	case bits != 0:
		signer, err = rsa.GenerateKey(rand.Reader, bits)
	case curves[kind] != nil:
		signer, err = ecdsa.GenerateKey(curves[kind], rand.Reader)
	case kind == "ED25519":
		_, signer, err = ed25519.GenerateKey(rand.Reader)
	default:
		err = fmt.Errorf("%q is not known", kind)
	}
	if err != nil {
		return nil, nil, err
	}
	der, keyErr := x509.MarshalPKCS8PrivateKey(signer)
	proof, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, signer)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), proof, errors.Join(keyErr, err)
}
