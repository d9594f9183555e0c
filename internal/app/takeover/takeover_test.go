package takeover

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/source/files"
)

// runtime holds a kubelet's pods. It lacks resource claims, and the volumes of any
// pod whose name ends in "csi".
type runtime []backend.Pod

func (r runtime) Foreign(context.Context, []types.UID) ([]backend.Pod, error) { return r, nil }

func (runtime) ForeignVolumes(pod backend.PodRef) ([]string, error) {
	if strings.HasSuffix(pod.Name, "csi") {
		return []string{"no csi"}, nil
	}
	return nil, nil
}

func (runtime) Admit(pod *v1.Pod) error {
	if len(pod.Spec.ResourceClaims) > 0 {
		return errors.New("no claims")
	}
	return nil
}

// server holds the node's pods.
type server struct {
	pods []*v1.Pod
	down error
}

func (s server) Pods(context.Context) ([]*v1.Pod, error) { return s.pods, s.down }

func found(name string, uid types.UID, origin string, ready bool, age time.Duration) backend.Pod {
	return backend.Pod{
		Ref:       backend.PodRef{UID: uid, Namespace: "default", Name: name},
		Sandboxes: []backend.Sandbox{{Ready: ready, Origin: origin, CreatedAt: time.Now().Add(-age)}},
	}
}

// surveyed checks that a survey's obstacles and warnings begin as given.
func surveyed(t *testing.T, node Node, want ...string) Report {
	t.Helper()
	report, err := Survey(t.Context(), node)
	if err != nil {
		t.Fatal(err)
	}
	got := append(report.Obstacles, report.Warnings...) //nolint:gocritic // The report's own list is not used again.
	for i := range min(len(got), len(want)) {
		got[i] = got[i][:min(len(got[i]), len(want[i]))]
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	return report
}

func TestAPIPods(t *testing.T) {
	old := found("old", "old", "api", true, 0)
	old.Containers = []backend.Container{{Name: "app", State: backend.Running, Hash: "of the whole spec"}}
	node := Node{Runtime: runtime{
		found("plain", "plain", "api", true, 0), found("dra", "dra", "api", true, 0), found("cert", "cert", "api", true, 0), old,
		found("csi", "csi", "api", true, 0), found("finished-csi", "finished", "api", false, 0), found("url", "url", "http", true, 0),
	}}
	bound := func(uid types.UID, spec v1.PodSpec) *v1.Pod {
		return &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: spec}
	}
	certificate := &v1.ProjectedVolumeSource{Sources: []v1.VolumeProjection{{PodCertificate: &v1.PodCertificateProjection{}}}}
	node.API = server{pods: []*v1.Pod{
		bound("plain", v1.PodSpec{}),
		bound("dra", v1.PodSpec{ResourceClaims: make([]v1.PodResourceClaim, 1)}),
		bound("pending", v1.PodSpec{ResourceClaims: make([]v1.PodResourceClaim, 1)}),
		bound("cert", v1.PodSpec{Volumes: []v1.Volume{{Name: "v", VolumeSource: v1.VolumeSource{Projected: certificate}}}}),
		bound("old", v1.PodSpec{Containers: []v1.Container{{Name: "app"}}}),
	}}
	const url = "default/url: it would be stopped: staticPodURL"
	report := surveyed(t, node, "default/csi: no csi", "default/dra: no claims",
		"default/old: container app would be restarted", url)
	if report.Running != 6 {
		t.Errorf("%d pods run, want 6", report.Running)
	}

	node.API = server{down: errors.New("down")}
	surveyed(t, node, "default/csi: no csi", url, "only the volumes")
}

func TestStaticPods(t *testing.T) {
	node := Node{Name: "Node1", StaticPodPath: t.TempDir(), Runtime: runtime{
		found("etcd-node1", "runs", "file", true, time.Hour), found("etcd-node1", "newer but dead", "file", false, 0),
		found("other-node1", "other", "file", true, time.Hour),
	}}
	write := func(name, text string, age time.Duration) {
		path := filepath.Join(node.StaticPodPath, name)
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chtimes(path, time.Time{}, time.Now().Add(-age))); err != nil {
			t.Fatal(err)
		}
	}
	const etcd = "{apiVersion: v1, kind: Pod, metadata: {name: etcd}, spec: {containers: [{name: c, image: i}]}}"
	write("etcd.yaml", etcd, 2*time.Hour)
	// The other pod's manifest was removed, which is no obstacle.
	uids := surveyed(t, node).StaticUIDs
	if uid := uids[types.NamespacedName{Namespace: "default", Name: "etcd-node1"}]; uid != "runs" {
		t.Errorf("etcd inherits the UID %q", uid)
	}

	write("etcd.yaml", etcd, 0)
	write("other.yaml", "kind: [", 0)
	surveyed(t, node, "default/other-node1: it would be stopped", "default/etcd-node1: "+node.StaticPodPath+"/etcd.yaml was written after")
}

func TestPodsOfTheURL(t *testing.T) {
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: c, image: i}]}}")
	}))
	defer origin.Close()
	web := found("web-node1", "kubelets", "http", true, time.Hour)
	web.Containers = []backend.Container{{Name: "c", State: backend.Running, Hash: "of another image"}}
	node := Node{Name: "node1", StaticPodURL: files.Endpoint{URL: origin.URL}, Runtime: runtime{web}}
	uids := surveyed(t, node, "default/web-node1: container c would be restarted").URLUIDs
	if uid := uids[types.NamespacedName{Namespace: "default", Name: "web-node1"}]; uid != "kubelets" {
		t.Errorf("web inherits the UID %q", uid)
	}
	origin.Close()
	surveyed(t, node, "the pods of staticPodURL were not checked")
}
