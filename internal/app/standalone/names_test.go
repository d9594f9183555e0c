package standalone

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func namesOfOneService() (*names, *v1.Pod) {
	server := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", UID: "1", Labels: map[string]string{"app": "db"}, CreationTimestamp: metav1.Now()}}
	service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "db"}, Spec: v1.ServiceSpec{Selector: server.Labels}}
	n := newNames(func() string { return "192.0.2.1" })
	n.update([]*v1.Service{service}, []*v1.Pod{server})
	return n, server
}

var addressed = &v1.PodStatus{PodIPs: []v1.PodIP{{IP: "10.0.0.2"}}}

func TestWhatAServicesNameResolvesTo(t *testing.T) {
	n, server := namesOfOneService()
	qualified := []string{"db.a.svc.cluster.local", "db.a.svc", "db.a"}
	expect := func(namespace string, want ...v1.HostAlias) {
		t.Helper()
		if diff := cmp.Diff(want, n.hostsFor(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}})); diff != "" {
			t.Error(diff)
		}
	}
	expect("a")
	n.observe(server, addressed)
	expect("a", v1.HostAlias{IP: "10.0.0.2", Hostnames: append(qualified, "db")})
	expect("b", v1.HostAlias{IP: "10.0.0.2", Hostnames: qualified})
	// A finished pod's address may be given to another.
	n.observe(server, &v1.PodStatus{Phase: v1.PodFailed, PodIPs: addressed.PodIPs})
	expect("a")
	server.Spec.HostNetwork = true
	expect("b", v1.HostAlias{IP: "192.0.2.1", Hostnames: qualified})
}

func TestContainersWaitBrieflyForAServicesAddress(t *testing.T) {
	for arrives, want := range map[time.Duration]time.Duration{time.Second: time.Second, time.Hour: addressWait} {
		synctest.Test(t, func(t *testing.T) {
			n, server := namesOfOneService()
			began := time.Now()
			defer time.AfterFunc(arrives, func() { n.observe(server, addressed) }).Stop()
			n.await(t.Context(), "another")
			n.await(t.Context(), "a")
			n.await(t.Context(), "a")
			if waited := time.Since(began); waited != want {
				t.Errorf("waited %v, want %v", waited, want)
			}
		})
	}
}
