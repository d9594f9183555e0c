package kube_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "ns", Name: name} }

func withObjects(t *testing.T, test func(*testing.T, *kubetest.Server, *kube.Objects)) {
	synctest.Test(t, func(t *testing.T) {
		s := kubetest.New(t)
		objects := kube.NewObjects(s.Client, "node")
		defer objects.Close()
		synctest.Wait()
		test(t, s, objects)
	})
}

func forbidUntil(s *kubetest.Server, end time.Time) {
	s.Intercept(func(r kubetest.Request) error {
		if time.Now().Before(end) {
			return apierrors.NewForbidden(schema.GroupResource{Resource: r.Resource}, r.Name, errors.New("no relationship found"))
		}
		return nil
	})
}

func TestOneWatchIsSharedAndReleased(t *testing.T) {
	withObjects(t, func(t *testing.T, s *kubetest.Server, objects *kube.Objects) {
		idle := s.Watches()
		ref := podenv.Ref{Kind: podenv.ConfigMap, Namespace: "ns", Name: "app"}
		var first, second atomic.Int32
		releaseFirst := objects.Watch(ref, func() { first.Add(1) })
		releaseSecond := objects.Watch(ref, func() { second.Add(1) })
		if _, err := objects.ConfigMap(t.Context(), "ns", "app"); !errors.Is(err, backend.ErrAbsent) {
			t.Fatalf("a missing ConfigMap gives %v", err)
		}
		synctest.Wait()
		if n := s.Watches() - idle; n != 1 {
			t.Fatalf("%d watches for one object", n)
		}

		releaseFirst()
		releaseFirst()
		first.Store(0)
		second.Store(0)
		kubetest.Put(s, "configmaps", &v1.ConfigMap{ObjectMeta: named("other")})
		kubetest.Put(s, "configmaps", &v1.ConfigMap{ObjectMeta: named("app"), Data: map[string]string{"k": "v"}})
		synctest.Wait()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		got, err := objects.ConfigMap(ended, "ns", "app")
		if err != nil || got.Data["k"] != "v" || first.Load() != 0 || second.Load() != 1 {
			t.Fatalf("got %v, %v; told the released one %d times and the other %d", got, err, first.Load(), second.Load())
		}

		releaseSecond()
		synctest.Wait()
		if n := s.Watches() - idle; n != 0 {
			t.Errorf("%d watches after the last release", n)
		}
	})
}

func TestLaggingPermissionIsWaitedOut(t *testing.T) {
	withObjects(t, func(t *testing.T, s *kubetest.Server, objects *kube.Objects) {
		kubetest.Put(s, "secrets", &v1.Secret{ObjectMeta: named("key")})
		kubetest.Put(s, "serviceaccounts", &v1.ServiceAccount{ObjectMeta: named("default")})
		const lag = 20 * time.Millisecond
		for what, read := range map[string]func() error{
			"secret": func() error {
				defer objects.Watch(podenv.Ref{Kind: podenv.Secret, Namespace: "ns", Name: "key"}, func() {})()
				_, err := objects.Secret(t.Context(), "ns", "key")
				return err
			},
			"token": func() error {
				_, err := objects.Token(t.Context(), "ns", "default", authenticationv1.TokenRequestSpec{})
				return err
			},
		} {
			began := time.Now()
			forbidUntil(s, began.Add(lag))
			if err := read(); err != nil || time.Since(began) > 2*lag {
				t.Errorf("%s: %v after %v", what, err, time.Since(began))
			}
			forbidUntil(s, began.Add(time.Hour))
			if err := read(); !apierrors.IsForbidden(err) || errors.Is(err, backend.ErrAbsent) {
				t.Errorf("%s: a lasting refusal gives %v", what, err)
			}
		}
	})
}

func TestOutageKeepsAnswersAndIsLoggedOnce(t *testing.T) {
	withObjects(t, func(t *testing.T, s *kubetest.Server, objects *kube.Objects) {
		kubetest.Put(s, "secrets", &v1.Secret{ObjectMeta: named("key")})
		kubetest.Put(s, "runtimeclasses", &nodev1.RuntimeClass{ObjectMeta: named("vm"), Handler: "kata"})
		defer objects.Watch(podenv.Ref{Kind: podenv.Secret, Namespace: "ns", Name: "key"}, func() {})()
		check := func(when string) {
			if _, err := objects.Secret(t.Context(), "ns", "key"); err != nil {
				t.Errorf("%s: %v", when, err)
			}
			if handler, err := objects.RuntimeHandler(t.Context(), "vm"); handler != "kata" {
				t.Errorf("%s: handler %q, %v", when, handler, err)
			}
		}
		check("before")
		synctest.Wait()
		s.SetDown(true)
		s.Delete("secrets", "key")
		time.Sleep(time.Hour)
		check("in the outage")

		// The first request to get through ends the back-off of all the others.
		s.SetDown(false)
		if _, err := objects.RuntimeHandler(t.Context(), "none"); !errors.Is(err, backend.ErrAbsent) {
			t.Errorf("a missing class gives %v", err)
		}
		synctest.Wait()
		if _, err := objects.Secret(t.Context(), "ns", "key"); !errors.Is(err, backend.ErrAbsent) {
			t.Errorf("a Secret deleted in the outage gives %v", err)
		}
		if down, up := s.Logged("is unreachable"), s.Logged("is back"); down != 1 || up != 1 {
			t.Errorf("logged the outage %d times and its end %d times", down, up)
		}
	})
}

func TestRefusedWatchIsLoggedOnceAndListedAround(t *testing.T) {
	withObjects(t, func(t *testing.T, s *kubetest.Server, objects *kube.Objects) {
		s.Intercept(func(r kubetest.Request) error {
			if r.Verb == "watch" {
				return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("may only list"))
			}
			return nil
		})
		s.Client.Disconnect()
		time.Sleep(time.Minute)
		kubetest.Put(s, "services", &v1.Service{ObjectMeta: named("web")})
		time.Sleep(time.Minute)
		if got, _ := objects.Services(t.Context(), "ns"); len(got) != 1 || s.Logged("may only list") != 1 {
			t.Errorf("got %v, and %d log lines", got, s.Logged("may only list"))
		}
	})
}

func TestDroppedWatchIsResumedUnlessNoneLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := kubetest.New(t)
		var lists, puts atomic.Int32
		go s.Client.Pods("ns").Follow(t.Context(), kube.Follower[*v1.Pod]{
			Selector: kube.Named("p"), MaxRetry: time.Second, Listed: func(error) {},
			Replace: func([]*v1.Pod) { lists.Add(1) }, Put: func(*v1.Pod) { puts.Add(1) },
		})
		drop := func(times int) {
			for range times {
				synctest.Wait()
				s.DropWatches()
			}
			time.Sleep(50 * time.Millisecond)
		}
		drop(0)
		for range 10 {
			kubetest.Put(s, "pods", &v1.Pod{ObjectMeta: named("p")})
			drop(3)
		}
		if lists.Load() != 1 || puts.Load() != 10 {
			t.Errorf("while watches brought news: %d lists and %d changes", lists.Load(), puts.Load())
		}
		if drop(1); lists.Load() != 2 {
			t.Errorf("after three that brought none: %d lists", lists.Load())
		}
	})
}

func TestServicesClaimsAndBundles(t *testing.T) {
	withObjects(t, func(t *testing.T, s *kubetest.Server, objects *kube.Objects) {
		for name, ip := range map[string]string{"web": "10.0.0.1", "headless": "None", "gone": "10.0.0.2"} {
			kubetest.Put(s, "services", &v1.Service{ObjectMeta: named(name), Spec: v1.ServiceSpec{ClusterIP: ip}})
		}
		s.Delete("services", "gone")
		synctest.Wait()
		if got, err := objects.Services(t.Context(), "ns"); err != nil || len(got) != 1 || got[0].Spec.ClusterIP != "10.0.0.1" {
			t.Errorf("Services: %v, %v", got, err)
		}

		kubetest.Put(s, "persistentvolumeclaims", &v1.PersistentVolumeClaim{ObjectMeta: named("data"), Spec: v1.PersistentVolumeClaimSpec{VolumeName: "disk"}})
		kubetest.Put(s, "persistentvolumes", &v1.PersistentVolume{ObjectMeta: named("disk")})
		if _, volume, err := objects.Claim(t.Context(), "ns", "data"); err != nil || volume.Name != "disk" {
			t.Errorf("Claim: %v, %v", volume, err)
		}

		kubetest.Put(s, "clustertrustbundles", &certificatesv1.ClusterTrustBundle{ObjectMeta: named("a")})
		defer objects.Watch(podenv.Ref{Kind: podenv.TrustBundles}, func() {})()
		synctest.Wait()
		kubetest.Put(s, "clustertrustbundles", &certificatesv1.ClusterTrustBundle{ObjectMeta: named("b")})
		synctest.Wait()
		if got, err := objects.TrustBundles(t.Context()); err != nil || len(got) != 2 {
			t.Errorf("TrustBundles: %v, %v", got, err)
		}
	})
}

func TestChangeSendsTheDifferenceWithPreconditions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := kubetest.New(t)
		stored := kubetest.Put(s, "pods", &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "web", ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}},
			Status:     v1.PodStatus{Reason: "Old", NominatedNodeName: "unseen", PodIPs: []v1.PodIP{{IP: "10.0.0.1"}}},
		})
		old := stored.DeepCopy()
		old.Status.NominatedNodeName = ""
		changed := old.DeepCopy()
		changed.Status = v1.PodStatus{PodIPs: []v1.PodIP{{IP: "10.0.0.2"}}}

		got, err := s.Client.Pods("ns").Change(t.Context(), old, changed, "status")
		if err != nil {
			t.Fatal(err)
		}
		if st := got.Status; st.Reason != "" || st.NominatedNodeName != "unseen" || len(st.PodIPs) != 1 || st.PodIPs[0].IP != "10.0.0.2" || got.ManagedFields != nil {
			t.Errorf("got %+v", got)
		}
		if _, err := s.Client.Pods("ns").Change(t.Context(), old, changed, "status"); !apierrors.IsConflict(err) {
			t.Errorf("a stale version gives %v", err)
		}
		old.ResourceVersion, old.UID = got.ResourceVersion, "another"
		if _, err := s.Client.Pods("ns").Change(t.Context(), old, changed, "status"); !apierrors.IsConflict(err) {
			t.Errorf("another UID gives %v", err)
		}
	})
}

func TestBadKubeconfigIsNamed(t *testing.T) {
	for content, want := range map[string]string{"": "names no cluster", "clusters: [": "yaml", "current-context: lost": "lost"} {
		path := filepath.Join(t.TempDir(), "node.conf")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := kube.LoadConfig(path); err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}
