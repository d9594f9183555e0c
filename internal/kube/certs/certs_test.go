package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const resource = "certificatesigningrequests"

// unit is a hundredth of the life of a certificate.
const unit = 5 * time.Minute

type request = certificatesv1.CertificateSigningRequest

type rig struct {
	*kubetest.Server
	t       *testing.T
	options ClientOptions
	rotator *Rotator
	stop    func()
	// bootstraps counts the readings of the bootstrap kubeconfig.
	bootstraps int
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := &rig{Server: kubetest.New(t), t: t}
		r.options = ClientOptions{
			Node: "node", Kubeconfig: filepath.Join(dir, "etc", "kubelet.conf"), Bootstrap: "bootstrap",
			Dir: filepath.Join(dir, "pki"), Rotate: true, Log: r.Log, load: r.load,
		}
		test(t, r)
	})
}

// load reads a kubeconfig's certificate, and always leads to the test's server.
func (r *rig) load(path string) (*rest.Config, error) {
	config := r.Config()
	if path == "bootstrap" {
		r.bootstraps++
		return config, nil
	}
	file, err := kube.LoadConfig(path)
	if err != nil {
		return nil, err
	}
	// A kubeconfig's credentials count only over HTTPS.
	config.CertData, err = os.ReadFile(newStore(r.options.Dir, "client").current())
	config.KeyData = config.CertData
	if file.Host != config.Host {
		r.t.Errorf("the kubeconfig names the server %s", file.Host)
	}
	return config, err
}

func (r *rig) run(rotator *Rotator) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { rotator.Run(ctx) })
	r.rotator, r.stop = rotator, func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
}

func (r *rig) startClient() {
	r.t.Helper()
	_, rotator, err := Connect(r.options)
	r.must(err)
	r.run(rotator)
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// pending returns the requests that have no answer after a while.
func (r *rig) pending(after time.Duration) []*request {
	time.Sleep(after)
	synctest.Wait()
	return slices.DeleteFunc(kubetest.List[*request](r.Server, resource), func(csr *request) bool {
		return len(csr.Status.Certificate)+len(csr.Status.Conditions) > 0
	})
}

func (r *rig) expect(after time.Duration, count int) []*request {
	r.t.Helper()
	pending := r.pending(after)
	if len(pending) != count {
		r.t.Fatalf("%d requests are pending after %v, want %d", len(pending), after, count)
	}
	return pending
}

// sign answers as the controller manager would, which backdates.
func (r *rig) sign(csr *request, life time.Duration) *x509.Certificate {
	r.t.Helper()
	block, _ := pem.Decode(csr.Spec.Request)
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	r.must(err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	r.must(err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: asked.Subject, DNSNames: asked.DNSNames, IPAddresses: asked.IPAddresses,
		NotBefore: time.Now().Add(-5 * time.Minute), NotAfter: time.Now().Add(life),
	}, &x509.Certificate{}, asked.PublicKey, key)
	r.must(err)
	csr.Status.Certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	kubetest.Put(r.Server, resource, csr)
	synctest.Wait()
	pair, err := r.rotator.Certificate()
	r.must(err)
	if !slices.Equal(pair.Certificate[0], der) {
		r.t.Fatal("the new certificate is not in use")
	}
	return pair.Leaf
}

func TestBootstrapRotationAndExpiry(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.SetDown(true)
		r.startClient()
		time.Sleep(time.Minute)
		if _, err := r.rotator.Certificate(); err == nil || r.Logged("cannot get the client certificate") != 1 {
			t.Errorf("in an outage: %v, logged %d times", err, r.Logged("cannot get"))
		}
		r.SetDown(false)
		csr := r.expect(time.Hour, 1)[0]
		if cert := r.sign(csr, 100*unit); cert.Subject.String() != "CN=system:node:node,O=system:nodes" || csr.Spec.SignerName != "kubernetes.io/kube-apiserver-client-kubelet" {
			t.Errorf("got %v from %s", cert.Subject, csr.Spec.SignerName)
		}
		kubeconfig, err := os.ReadFile(r.options.Kubeconfig)
		r.must(err)
		info, err := os.Stat(r.rotator.store.current())
		r.must(err)
		if !strings.Contains(string(kubeconfig), "client-key: "+filepath.Join(r.options.Dir, "kubelet-client-current.pem")) || info.Mode() != fs.FileMode(0o600) {
			t.Errorf("the key has mode %v, and the kubeconfig is\n%s", info.Mode(), kubeconfig)
		}

		r.stop()
		r.bootstraps = 0
		r.startClient()
		for range 3 {
			r.expect(68*unit, 0)
			r.sign(r.expect(23*unit, 1)[0], 100*unit)
		}
		if files, _ := os.ReadDir(r.options.Dir); len(files) != 3 || r.bootstraps != 0 {
			t.Errorf("files %v; %d bootstraps", files, r.bootstraps)
		}

		r.stop()
		time.Sleep(101 * unit)
		r.startClient()
		if r.expect(0, 1); r.bootstraps != 1 {
			t.Errorf("%d bootstraps for an expired certificate", r.bootstraps)
		}
	})
}

func TestWithoutRotationACertificateIsKept(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.options.Rotate = false
		r.startClient()
		r.sign(r.expect(0, 1)[0], 100*unit)
		r.expect(99*unit, 0)
		if _, rotator, err := Connect(r.options); err != nil || rotator != nil {
			t.Errorf("a restart gives %v, %v", rotator, err)
		}
	})
}

func TestUnhappyAnswers(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.startClient()
		r.Delete(resource, r.expect(0, 1)[0].Name)
		denied := r.expect(time.Second, 1)[0]
		denied.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: "Denied", Status: "True", Message: "who are you"}}
		kubetest.Put(r.Server, resource, denied)
		r.expect(4*time.Minute, 0)
		garbled := r.expect(time.Minute, 1)[0]
		garbled.Status.Certificate = []byte("garbage")
		kubetest.Put(r.Server, resource, garbled)

		// The certificate is due as it arrives, and the directory cannot be made.
		r.must(os.WriteFile(r.options.Dir, nil, 0o600))
		r.sign(r.expect(6*time.Minute, 1)[0], time.Minute)
		r.must(os.Remove(r.options.Dir))
		r.expect(29*time.Second, 0)
		if r.rotator.store.load(r.Log) == nil || r.Logged("who are you") != 1 || r.Logged("cannot be stored") != 1 {
			t.Error("the certificate was not stored in the end, or a fault was not logged once")
		}
		if failures := r.rotator.Failures(); failures < 3 {
			t.Errorf("%d failures were counted", failures)
		}
		r.expect(time.Second, 1)
	})
}

func TestServingCertificateFollowsTheAddresses(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		setNode := func(addresses ...string) {
			node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", UID: "uid"}}
			for _, address := range addresses {
				node.Status.Addresses = append(node.Status.Addresses, v1.NodeAddress{Address: address})
			}
			r.rotator.SetNode(node)
		}
		r.run(Serving(r.Client, r.options.Dir, r.Log))
		setNode("node") // A cloud controller has yet to give an address.
		r.expect(time.Hour, 0)
		setNode("node", "10.0.0.1")
		outdated := r.expect(0, 1)[0]
		setNode("node", "10.0.0.2", "10.0.0.2")
		both := r.expect(0, 2)
		r.Delete(resource, outdated.Name)
		cert := r.sign(both[slices.IndexFunc(both, func(csr *request) bool { return csr.Name != outdated.Name })], 100*unit)
		if cert.VerifyHostname("node") != nil || cert.VerifyHostname("10.0.0.2") != nil || len(cert.IPAddresses) != 1 {
			t.Errorf("got %v and %v", cert.DNSNames, cert.IPAddresses)
		}

		r.stop()
		r.run(Serving(r.Client, r.options.Dir, r.Log))
		setNode("10.0.0.2", "node")
		r.expect(time.Hour, 0)
		setNode("10.0.0.2", "node", "203.0.113.1")
		r.expect(0, 1)
	})
}
