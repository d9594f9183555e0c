package podsapi

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podsv1alpha1 "k8s.io/kubelet/pkg/apis/pods/v1alpha1"

	"github.com/keelet/keelet/internal/agent"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakePods has not listed its sources until it is first set.
type fakePods struct {
	mu      sync.Mutex
	views   map[types.UID]agent.View
	changes chan struct{}
}

func (f *fakePods) Listed() bool                            { return f.Views() != nil }
func (f *fakePods) Changes(context.Context) <-chan struct{} { return f.changes }

func (f *fakePods) Views() map[types.UID]agent.View {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.views)
}

func (f *fakePods) set(views ...agent.View) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.views = map[types.UID]agent.View{}
	for _, view := range views {
		f.views[view.Spec.UID] = view
	}
	f.changes <- struct{}{}
}

func view(uid types.UID, status *v1.PodStatus) agent.View {
	stale := v1.PodStatus{Phase: v1.PodUnknown}
	return agent.View{Spec: &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid, Name: "web"}, Status: stale}, Status: status}
}

func describe(t *testing.T, encoded []byte) string {
	var pod v1.Pod
	must(t, pod.Unmarshal(encoded))
	return fmt.Sprint(pod.Name, "/", pod.UID, " ", pod.Status.Phase)
}

// serve starts a server over a dead agent's socket.
func serve(t *testing.T) (*fakePods, podsv1alpha1.PodsClient) {
	root, err := os.MkdirTemp("/tmp", "pods") //nolint:usetesting // A socket's path must be short.
	must(t, err)
	socket := filepath.Join(root, "pods-api", "pods-api.sock")
	must(t, os.Mkdir(filepath.Dir(socket), 0o750))
	must(t, os.WriteFile(socket, nil, 0o600))
	pods, done := &fakePods{changes: make(chan struct{}, 10)}, make(chan error)
	go func() { done <- Server{RootDir: root, Pods: pods, Served: func(_, _ string) {}}.Run(t.Context()) }()
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	must(t, err)
	t.Cleanup(func() {
		must(t, <-done)
		must(t, conn.Close())
		must(t, os.RemoveAll(root))
	})
	return pods, podsv1alpha1.NewPodsClient(conn)
}

func TestListAndGet(t *testing.T) {
	t.Parallel()
	pods, client := serve(t)
	if _, err := client.ListPods(t.Context(), &podsv1alpha1.ListPodsRequest{}); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("before the sources are listed: %v", err)
	}
	pods.set(view("b", nil), view("a", &v1.PodStatus{Phase: v1.PodRunning}))
	list, err := client.ListPods(t.Context(), &podsv1alpha1.ListPodsRequest{})
	must(t, err)
	if len(list.Pods) != 2 || describe(t, list.Pods[0]) != "web/a Running" || describe(t, list.Pods[1]) != "web/b Pending" {
		t.Errorf("got %q", list.Pods)
	}
	one, err := client.GetPod(t.Context(), &podsv1alpha1.GetPodRequest{PodUID: "a"})
	must(t, err)
	if got := describe(t, one.Pod); got != "web/a Running" {
		t.Errorf("got %s", got)
	}
	if _, err := client.GetPod(t.Context(), &podsv1alpha1.GetPodRequest{PodUID: "c"}); status.Code(err) != codes.NotFound {
		t.Errorf("an unknown pod: %v", err)
	}
}

func TestWatch(t *testing.T) {
	t.Parallel()
	pods, client := serve(t)
	a, b := view("a", nil), view("b", nil)
	pods.set(b, a)
	watch, err := client.WatchPods(t.Context(), &podsv1alpha1.WatchPodsRequest{})
	must(t, err)
	expect := func(events ...string) {
		t.Helper()
		for _, want := range events {
			event, err := watch.Recv()
			must(t, err)
			if got := fmt.Sprint(event.Type, " ", describe(t, event.Pod)); got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
	expect("ADDED web/a Pending", "ADDED web/b Pending", "INITIAL_SYNC_COMPLETE / ")
	b.Status = &v1.PodStatus{Phase: v1.PodRunning}
	pods.set(a, b)
	expect("MODIFIED web/b Running")
	pods.set(a, view("0", nil))
	expect("DELETED web/b ", "ADDED web/0 Pending")
}
