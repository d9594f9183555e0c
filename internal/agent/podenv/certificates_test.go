package podenv_test

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// askCertificate opens a pod whose volume waits for its first certificate.
func (w *world) askCertificate(keyType string) *podenv.Pod {
	w.Helper()
	p := w.open(w.pod("serviceAccountName: robot, " + mounting(`projected: {sources: [{podCertificate: {signerName: example.com/ca, keyType: `+keyType+
		`, maxExpirationSeconds: 3600, userAnnotations: {example.com/a: b}, credentialBundlePath: bundle, keyPath: key, certificateChainPath: chain}}]}`)))
	err := p.Mount(w.Context())
	w.fails(err, backend.ErrRetry, "waiting for example.com/ca to sign the PodCertificateRequest req-0")
	equal(w, backend.ReasonOf(err), lifecycle.ReasonVolumePending)
	synctest.Wait()
	return p
}

func chainOf(request int) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte{byte(request)}}))
}

// answer gives a certificate that lasts an hour, and is to be renewed after the given time.
func (w *world) answer(request int, condition string, renewAfter time.Duration) {
	w.api.change(func() {
		w.api.certificateRequests[request].Status = certificatesv1.PodCertificateRequestStatus{
			Conditions:       []metav1.Condition{{Type: condition, Status: metav1.ConditionTrue, Reason: "Policy"}},
			CertificateChain: "a comment\n" + chainOf(request),
			BeginRefreshAt:   &metav1.Time{Time: time.Now().Add(renewAfter)}, NotAfter: &metav1.Time{Time: time.Now().Add(time.Hour)},
		}
	})
}

func (w *world) expectRequestsAfter(d time.Duration, count int) {
	w.Helper()
	time.Sleep(d)
	synctest.Wait()
	w.api.mu.Lock()
	defer w.api.mu.Unlock()
	equal(w, len(w.api.certificateRequests), count)
}

func (w *world) expectEvents(reasons ...string) {
	w.Helper()
	w.api.mu.Lock()
	defer w.api.mu.Unlock()
	equal(w, w.api.events, reasons)
}

// expectCertificate requires the chain of a request, and the key that has signed it. It returns that key.
func (w *world) expectCertificate(request int) crypto.PublicKey {
	w.Helper()
	files := map[string]string{}
	w.runtime.mu.Lock()
	for _, f := range w.runtime.volumes["v"].Files {
		files[f.Path] = string(f.Data)
	}
	w.runtime.mu.Unlock()
	equal(w, files, map[string]string{"key": files["key"], "chain": chainOf(request), "bundle": files["key"] + chainOf(request)})
	block, _ := pem.Decode([]byte(files["key"]))
	if block == nil || block.Type != "PRIVATE KEY" {
		w.Fatalf("the key is %+v", block)
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	w.ok(err)
	w.api.mu.Lock()
	defer w.api.mu.Unlock()
	proof, err := x509.ParseCertificateRequest(w.api.certificateRequests[request].Spec.StubPKCS10Request)
	w.ok(err)
	w.ok(proof.CheckSignature())
	signer, ok := key.(crypto.Signer)
	if !ok {
		w.Fatalf("the key is a %T", key)
	}
	public, err := x509.MarshalPKIXPublicKey(signer.Public())
	w.ok(err)
	equal(w, public, proof.RawSubjectPublicKeyInfo)
	return proof.PublicKey
}

func TestCertificateIsIssued(t *testing.T) {
	for keyType, want := range map[string]string{"ED25519": "ed25519", "ECDSAP256": "ecdsa", "ECDSAP384": "ecdsa", "ECDSAP521": "ecdsa", "RSA3072": "rsa"} {
		inWorld(t, func(w *world) {
			p := w.askCertificate(keyType)
			w.expectRequestsAfter(time.Hour, 1)
			w.api.change(func() {
				request := w.api.certificateRequests[0]
				equal(w, request.OwnerReferences, []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: "web", UID: "u1"}})
				equal(w, request.Namespace, "ns")
				equal(w, request.Spec, certificatesv1.PodCertificateRequestSpec{
					SignerName: "example.com/ca", PodName: "web", PodUID: "u1", ServiceAccountName: "robot", ServiceAccountUID: "a1", NodeName: "node1", NodeUID: "n1",
					MaxExpirationSeconds: new(int32(3600)), UnverifiedUserAnnotations: map[string]string{"example.com/a": "b"}, StubPKCS10Request: request.Spec.StubPKCS10Request,
				})
			})
			w.answer(0, "Issued", 30*time.Minute)
			equal(w, w.wakeUps.Load(), 1)
			w.ok(p.Mount(w.Context()))
			if got := fmt.Sprintf("%T", w.expectCertificate(0)); !strings.Contains(got, want) {
				w.Errorf("the key of type %s is a %s", keyType, got)
			}
		})
	}
}

func TestCertificateStaysUntilItsSuccessorIsIssued(t *testing.T) {
	inWorld(t, func(w *world) {
		w.askCertificate("ED25519")
		w.answer(0, "Issued", 30*time.Minute)
		w.expectRequestsAfter(29*time.Minute, 1)
		w.api.change(func() { w.api.down = true })
		w.expectRequestsAfter(7*time.Minute, 1)
		w.api.change(func() { w.api.down = false })
		w.expectRequestsAfter(0, 2)
		w.expectEvents()
		w.expectRequestsAfter(time.Hour, 2)
		w.expectEvents("CertificateOverdueForRefresh", "CertificateExpired")
		w.expectCertificate(0)
		w.answer(1, "Issued", 30*time.Minute)
		w.expectCertificate(1)
	})
}

func TestARefusalOfACertificateIsFinal(t *testing.T) {
	for _, condition := range []string{"Denied", "Failed"} {
		inWorld(t, func(w *world) {
			p := w.askCertificate("ED25519")
			w.answer(0, condition, 0)
			w.fails(p.Mount(w.Context()), backend.ErrPermanent, "req-0 is "+condition+": Policy")
			w.expectRequestsAfter(time.Hour, 1)
			w.expectEvents(condition)
		})
	}
	inWorld(t, func(w *world) {
		w.askCertificate("ED25519")
		w.answer(0, "Issued", 30*time.Minute)
		w.expectRequestsAfter(36*time.Minute, 2)
		w.answer(1, "Denied", 0)
		w.expectRequestsAfter(time.Hour, 2)
		w.expectCertificate(0)
	})
}

func TestACertificateRequestThatIsDeletedIsMadeAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.askCertificate("ED25519")
		w.api.change(func() { w.api.certificateRequests[0].Name = "gone" })
		w.expectRequestsAfter(59*time.Second, 1)
		w.expectRequestsAfter(2*time.Minute, 2)
		w.answer(1, "Issued", 30*time.Minute)
		w.expectCertificate(1)
	})
}

func TestASignerIsNotAskedInALoop(t *testing.T) {
	inWorld(t, func(w *world) {
		w.askCertificate("ED25519")
		w.answer(0, "Issued", -time.Hour)
		w.expectRequestsAfter(5*time.Second, 1)
		w.expectRequestsAfter(time.Minute, 2)
	})
}
