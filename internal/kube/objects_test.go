package kube_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	certificatesv1beta1 "k8s.io/api/certificates/v1beta1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestAnImmutableObjectIsNotWatched(t *testing.T) {
	withObjects(t, func(t *testing.T, s *kubetest.Server, objects *kube.Objects) {
		idle, ref := s.Watches(), podenv.Ref{Kind: podenv.Secret, Namespace: "ns", Name: "s"}
		put := func(value string, immutable bool) {
			kubetest.Put(s, "secrets", &v1.Secret{ObjectMeta: named("s"), Immutable: &immutable, Data: map[string][]byte{"k": []byte(value)}})
		}
		holds := func(when, value string, watches int) {
			t.Helper()
			secret, err := objects.Secret(t.Context(), "ns", "s")
			synctest.Wait()
			if err != nil || string(secret.Data["k"]) != value || s.Watches()-idle != watches {
				t.Fatalf("%s: got %v (%v) with %d watches, want %q with %d", when, secret, err, s.Watches()-idle, value, watches)
			}
		}
		put("first", false)
		defer objects.Watch(ref, func() {})()
		holds("at first", "first", 1)
		put("frozen", true)
		synctest.Wait()
		holds("once it is immutable", "frozen", 0)
		lists := s.Count("secrets", "list")
		time.Sleep(time.Hour)
		if s.Count("secrets", "list") != lists {
			t.Error("it is polled")
		}

		s.Delete("secrets", "s")
		put("anew", true)
		defer objects.Watch(ref, func() {})()
		holds("for a new pod", "anew", 0)

		s.SetDown(true)
		defer objects.Watch(ref, func() {})()
		holds("in an outage", "anew", -idle)
	})
}

func TestTrustBundlesAreReadFromAnOlderServer(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.HasSuffix(r.URL.Path, "/v1beta1/clustertrustbundles"):
			http.NotFound(w, r)
		case r.URL.Query().Has("watch"):
			<-r.Context().Done()
		default:
			w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
			err := protobuf.NewSerializer(nil, nil).Encode(&certificatesv1beta1.ClusterTrustBundleList{
				TypeMeta: metav1.TypeMeta{APIVersion: "certificates.k8s.io/v1beta1", Kind: "ClusterTrustBundleList"},
				Items:    []certificatesv1beta1.ClusterTrustBundle{{Spec: certificatesv1beta1.ClusterTrustBundleSpec{SignerName: "a.test/b", TrustBundle: "PEM"}}},
			}, w)
			if err != nil {
				t.Error(err)
			}
		}
	}))
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Disconnect()
	objects := kube.NewObjects(client, "node")
	defer objects.Close()
	defer objects.Watch(podenv.Ref{Kind: podenv.TrustBundles}, func() {})()
	bundles, err := objects.TrustBundles(t.Context())
	if err != nil || len(bundles) != 1 || bundles[0].Spec.SignerName != "a.test/b" || bundles[0].Spec.TrustBundle != "PEM" {
		t.Errorf("got %v, %v", bundles, err)
	}
}
