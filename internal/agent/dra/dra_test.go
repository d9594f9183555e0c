package dra_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	healthv1 "k8s.io/kubelet/pkg/apis/dra-health/v1"
	healthv1alpha1 "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"
	drav1 "k8s.io/kubelet/pkg/apis/dra/v1"
	drav1beta1 "k8s.io/kubelet/pkg/apis/dra/v1beta1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/dra"
	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/plugins"
)

const driverName = "gpu.example.com"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// receive has a limit only so that a fault does not hang the test.
func receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// node is a Manager, and all that is around it.
type node struct {
	*dra.Manager
	drav1.UnimplementedDRAPluginServer
	healthv1.UnimplementedDRAResourceHealthServer
	t *testing.T

	// saved is the last save. The Manager makes one at a time.
	saved string
	// log has each save that changes anything, and each call to the driver.
	log     chan string
	deleted chan claims.DeleteSlices
	retries chan struct{}
	health  chan lifecycle.ClaimHealth
	reports chan *healthv1.DeviceHealth
	// The driver refuses each claim, or never answers.
	refuses, hangs atomic.Bool
}

func newNode(t *testing.T, found ...claims.Stored) *node {
	t.Helper()
	n := &node{
		t: t, saved: describe(found), log: make(chan string, 1000), deleted: make(chan claims.DeleteSlices, 10), retries: make(chan struct{}, 1000),
		health: make(chan lifecycle.ClaimHealth, 100), reports: make(chan *healthv1.DeviceHealth, 1),
	}
	n.Manager = dra.New(dra.Config{Found: found, Save: n.save, API: n, Metrics: n, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(n.Close)
	return n
}

func (*node) DRACalled(string, string, codes.Code, time.Duration) {}

func describe(all []claims.Stored) string {
	words := []string{"save"}
	for _, c := range all {
		words = append(words, fmt.Sprint(c.Pods, c.Drivers[driverName]))
	}
	return strings.Join(words, " ")
}

func (n *node) save(all []claims.Stored) error {
	if line := describe(all); line != n.saved {
		n.saved = line
		n.log <- line
	}
	return nil
}

func (*node) ResourceClaim(_ context.Context, namespace, name string) (*claims.Object, error) {
	if name != "claim" {
		return nil, errors.New("not found")
	}
	c := &claims.Object{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: "uid"}}
	c.Status.ReservedFor, c.Status.Allocation = []claims.Consumer{{UID: "a"}, {UID: "b"}}, &claims.Allocation{}
	c.Status.Allocation.Devices.Results = []claims.Allocated{{Driver: driverName, Pool: "p", Device: "d"}}
	return c, nil
}

func (n *node) DeleteResourceSlices(_ context.Context, which claims.DeleteSlices) error {
	n.deleted <- which
	return nil
}

func (n *node) NodePrepareResources(ctx context.Context, request *drav1.NodePrepareResourcesRequest) (*drav1.NodePrepareResourcesResponse, error) {
	c := request.GetClaims()[0]
	n.log <- fmt.Sprintf("prepare %s/%s", c.GetNamespace(), c.GetName())
	answer := &drav1.NodePrepareResourceResponse{Devices: []*drav1.Device{
		{PoolName: "p", DeviceName: "d", ShareId: new("s"), RequestNames: []string{"r"}, CdiDeviceIds: []string{"cdi"}},
	}}
	if n.refuses.Load() {
		answer = &drav1.NodePrepareResourceResponse{Error: "the device is busy"}
	}
	if n.hangs.Load() {
		<-ctx.Done()
	}
	return &drav1.NodePrepareResourcesResponse{Claims: map[string]*drav1.NodePrepareResourceResponse{c.GetUid(): answer}}, ctx.Err()
}

func (n *node) NodeUnprepareResources(_ context.Context, request *drav1.NodeUnprepareResourcesRequest) (*drav1.NodeUnprepareResourcesResponse, error) {
	c := request.GetClaims()[0]
	n.log <- fmt.Sprintf("unprepare %s/%s", c.GetNamespace(), c.GetName())
	return &drav1.NodeUnprepareResourcesResponse{Claims: map[string]*drav1.NodeUnprepareResourceResponse{c.GetUid(): {}}}, nil
}

func (n *node) NodeWatchResources(_ *healthv1.NodeWatchResourcesRequest, stream healthv1.DRAResourceHealth_NodeWatchResourcesServer) error {
	for {
		select {
		case <-stream.Context().Done():
			return nil
		case report := <-n.reports:
			if err := stream.Send(&healthv1.NodeWatchResourcesResponse{Devices: []*healthv1.DeviceHealth{report}}); err != nil {
				return err
			}
		}
	}
}

// register names a socket on which the driver does not listen yet.
func (n *node) register(services ...string) (socket string) {
	n.t.Helper()
	dir, err := os.MkdirTemp("/tmp", "dra") // A socket's path must be short.
	check(n.t, err)
	n.t.Cleanup(func() { check(n.t, os.RemoveAll(dir)) })
	socket = filepath.Join(dir, "dra.sock")
	n.SetRegistered(plugins.Registered{Complete: true, DRA: []plugins.Endpoint{{Registration: 1, Name: driverName, Path: socket, Versions: services}}})
	return socket
}

// listen serves only the named services.
func (n *node) listen(socket string, services ...string) *grpc.Server {
	n.t.Helper()
	listener, err := new(net.ListenConfig).Listen(n.t.Context(), "unix", socket)
	check(n.t, err)
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	for _, service := range services {
		switch service {
		case plugins.DRAV1:
			drav1.RegisterDRAPluginServer(server, n)
		case plugins.DRAV1Beta1:
			drav1beta1.RegisterDRAPluginServer(server, drav1beta1.V1ServerWrapper{DRAPluginServer: n})
		case healthv1.DRAResourceHealthService:
			healthv1.RegisterDRAResourceHealthServer(server, n)
		case healthv1alpha1.DRAResourceHealthService:
			healthv1alpha1.RegisterDRAResourceHealthServer(server, healthv1.V1ServerWrapper{Server: n})
		}
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // It fails if it is stopped first.
	n.t.Cleanup(func() { server.Stop(); serving.Wait() })
	return server
}

func (n *node) addDriver(services ...string) *grpc.Server {
	n.t.Helper()
	return n.listen(n.register(services...), services...)
}

func (n *node) listener() worker.ClaimListener {
	return worker.ClaimListener{Retry: func() { n.retries <- struct{}{} }, ClaimHealth: func(h lifecycle.ClaimHealth) { n.health <- h }}
}

// prepare is repeated only when the listener is told to, until its error has the text. Without one it must succeed.
func (n *node) prepare(pod *v1.Pod, problem string) (held lifecycle.Claims, err error) {
	n.t.Helper()
	for {
		held, err = n.Prepare(n.t.Context(), pod, n.listener())
		if err == nil || problem != "" && strings.Contains(err.Error(), problem) {
			return held, err
		}
		receive(n.t, "a retry after: "+err.Error(), n.retries)
	}
}

func (n *node) mustPrepare(pod *v1.Pod) lifecycle.Claims {
	n.t.Helper()
	held, err := n.prepare(pod, "")
	check(n.t, err)
	return held
}

func (n *node) expect(lines ...string) {
	n.t.Helper()
	for _, want := range lines {
		equal(n.t, "the log", receive(n.t, want, n.log), want)
	}
}

func podOf(uid types.UID, claim string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid, Namespace: "ns"}, Spec: v1.PodSpec{
		ResourceClaims: []v1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &claim}},
		Containers:     []v1.Container{{Name: "c", Resources: v1.ResourceRequirements{Claims: []v1.ResourceClaim{{Name: "gpu"}}}}},
	}}
}

func (n *node) cdiDevices(pod *v1.Pod) ([]string, error) {
	spec := backend.ContainerSpec{Sandbox: backend.SandboxSpec{Pod: pod}, Container: &pod.Spec.Containers[0]}
	err := n.AddTo(&spec)
	return spec.Assigned.CDIDevices, err
}

func TestTwoPodsShareOnePreparation(t *testing.T) {
	// The older service has no share IDs.
	for service, device := range map[string]string{plugins.DRAV1: " [{p d s [r] [cdi]}]", plugins.DRAV1Beta1: " [{p d  [r] [cdi]}]"} {
		t.Run(service, func(t *testing.T) {
			n, a, b := newNode(t), podOf("a", "claim"), podOf("b", "claim")
			n.addDriver(service)
			equal(t, "deleted slices", receive(t, "a deletion", n.deleted), claims.DeleteSlices{Except: []string{driverName}})
			equal(t, "claims", n.mustPrepare(a), lifecycle.Claims{{UID: "uid", Name: "claim", Drivers: []string{driverName}}})
			n.expect("save [a] []", "prepare ns/claim", "save [a]"+device)
			n.mustPrepare(b)
			n.expect("save [a b]" + device)
			names, err := n.cdiDevices(b)
			check(t, err)
			equal(t, "CDI devices", names, []string{"cdi"})
			equal(t, "claims of the container", len(n.OfContainer(b, &b.Spec.Containers[0])), 1)

			check(t, n.Release(t.Context(), "a", n.listener()))
			n.expect("save [b]" + device)
			check(t, n.Release(t.Context(), "b", n.listener()))
			n.expect("unprepare ns/claim", "save")
			if _, err := n.cdiDevices(b); err == nil {
				t.Error("a container can be made with a claim that is released")
			}
		})
	}
}

func TestAPodWaitsForItsDriver(t *testing.T) {
	n, pod := newNode(t), podOf("a", "claim")
	socket := n.register(plugins.DRAV1)
	_, err := n.prepare(pod, "does not listen")
	if !errors.Is(err, backend.ErrRetry) || backend.ReasonOf(err) != lifecycle.ReasonDriverAbsent {
		t.Fatalf("got %v", err)
	}
	server := n.listen(socket, plugins.DRAV1)
	n.mustPrepare(pod)

	// It comes back on the same socket, with no new registration.
	server.Stop()
	n.listen(socket, plugins.DRAV1)
	for n.Release(t.Context(), "a", n.listener()) != nil {
		receive(t, "a retry", n.retries)
	}
}

func TestAClaimThatWasRefusedIsStillUnprepared(t *testing.T) {
	n := newNode(t)
	n.refuses.Store(true)
	n.addDriver(plugins.DRAV1)
	if _, err := n.prepare(podOf("a", "claim"), "the device is busy"); !errors.Is(err, backend.ErrRetry) {
		t.Fatalf("got %v", err)
	}
	for n.Release(t.Context(), "a", n.listener()) != nil {
		receive(t, "a retry", n.retries)
	}
	for receive(t, "an unprepare", n.log) != "unprepare ns/claim" {
	}
	n.expect("save")
}

func TestAClaimMustExistAndBeReserved(t *testing.T) {
	n := newNode(t)
	for want, pod := range map[string]*v1.Pod{"ResourceClaim other: not found": podOf("a", "other"), "not reserved for this pod": podOf("c", "claim")} {
		if _, err := n.Prepare(t.Context(), pod, n.listener()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	equal(t, "saves and calls", len(n.log), 0)
}

func TestAClaimWhosePodHasGoneIsUnprepared(t *testing.T) {
	n := newNode(t, claims.Stored{
		Ref: claims.Ref{UID: "uid", Namespace: "ns", Name: "old"}, Pods: []types.UID{"gone"}, Drivers: map[string][]claims.Device{driverName: nil},
	})
	n.addDriver(plugins.DRAV1)
	n.Settled(nil)
	n.AwaitReleased(t.Context(), []types.UID{"gone"})
	equal(t, "a call came first", len(n.log) > 0, true)
	n.expect("unprepare ns/old", "save")
}

func TestCloseEndsAWaitForADriverThatHangs(t *testing.T) {
	n := newNode(t)
	n.hangs.Store(true)
	n.addDriver(plugins.DRAV1)
	ended := make(chan error, 1)
	go func() {
		_, err := n.prepare(podOf("a", "claim"), "canceled")
		ended <- err
	}()
	n.expect("save [a] []", "prepare ns/claim")
	n.Close()
	n.retries <- struct{}{}
	if err := receive(t, "the end of Prepare", ended); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestHealth(t *testing.T) {
	for _, service := range []string{healthv1.DRAResourceHealthService, healthv1alpha1.DRAResourceHealthService} {
		t.Run(service, func(t *testing.T) {
			n := newNode(t)
			server := n.addDriver(plugins.DRAV1, service)
			n.mustPrepare(podOf("a", "claim"))
			expect := func(want v1.ResourceHealthStatus) {
				t.Helper()
				status := receive(t, "health", n.health)["c"][0]
				equal(t, "health", fmt.Sprint(status.Name, " ", status.Resources[0].ResourceID, " ", status.Resources[0].Health), "claim:gpu cdi "+string(want))
			}
			expect(v1.ResourceHealthStatusUnknown)
			for health, want := range map[healthv1.HealthStatus]v1.ResourceHealthStatus{healthv1.HealthStatus_HEALTHY: "Healthy", healthv1.HealthStatus_UNHEALTHY: "Unhealthy"} {
				n.reports <- &healthv1.DeviceHealth{Device: &healthv1.DeviceIdentifier{PoolName: "p", DeviceName: "d"}, Health: health, HealthCheckTimeoutSeconds: 3600}
				expect(want)
			}
			server.Stop()
			expect(v1.ResourceHealthStatusUnknown)
		})
	}
}
