package deviceplugin_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/deviceplugin"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/unixgrpc"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/core/plugins"
)

const gpu = "example.com/gpu"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// plugin answers according to the first device that a call names.
type plugin struct {
	pluginapi.UnimplementedDevicePluginServer
	server *grpc.Server
	// keen plugins ask for every optional call.
	keen  bool
	lists chan []*pluginapi.Device
	// calls has the devices of each PreStartContainer, and of each Allocate that hangs.
	calls chan []string
}

func (p *plugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{PreStartRequired: p.keen, GetPreferredAllocationAvailable: p.keen}, nil
}

func (p *plugin) ListAndWatch(_ *pluginapi.Empty, stream pluginapi.DevicePlugin_ListAndWatchServer) error {
	for {
		select {
		case <-stream.Context().Done():
			return nil
		case list := <-p.lists:
			if err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: list}); err != nil {
				return err
			}
		}
	}
}

func (p *plugin) Allocate(ctx context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	ids := request.GetContainerRequests()[0].GetDevicesIds()
	switch ids[0] {
	case "broken":
		return nil, status.Error(codes.Internal, "the device is broken")
	case "silent":
		return &pluginapi.AllocateResponse{}, nil
	case "hangs":
		p.calls <- ids
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{{Envs: map[string]string{"IDS": strings.Join(ids, ",")}}}}, nil
}

func (p *plugin) PreStartContainer(_ context.Context, request *pluginapi.PreStartContainerRequest) (*pluginapi.PreStartContainerResponse, error) {
	p.calls <- request.GetDevicesIds()
	return &pluginapi.PreStartContainerResponse{}, nil
}

// GetPreferredAllocation adds the last devices to those that are chosen.
func (*plugin) GetPreferredAllocation(_ context.Context, request *pluginapi.PreferredAllocationRequest) (*pluginapi.PreferredAllocationResponse, error) {
	r := request.GetContainerRequests()[0]
	chosen, available := r.GetMustIncludeDeviceIDs(), r.GetAvailableDeviceIDs()
	ids := slices.Concat(chosen, available[len(available)-int(r.GetAllocationSize())+len(chosen):])
	return &pluginapi.PreferredAllocationResponse{ContainerResponses: []*pluginapi.ContainerPreferredAllocationResponse{{DeviceIDs: ids}}}, nil
}

func (p *plugin) list(ids ...string) {
	var devices []*pluginapi.Device
	for _, id := range ids {
		devices = append(devices, &pluginapi.Device{ID: id, Health: pluginapi.Healthy})
	}
	p.lists <- devices
}

// node is a Manager in a directory of its own.
type node struct {
	*deviceplugin.Manager
	t   *testing.T
	dir string

	mu sync.Mutex
	// pool is what Changed was last given.
	pool placement.Pool
}

func (*node) DevicePluginRegistered(string)          {}
func (*node) DevicesAllocated(string, time.Duration) {}

func newNode(t *testing.T) *node {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "devices") //nolint:usetesting // A socket's path must be short.
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	n := &node{t: t, dir: dir}
	n.Manager = deviceplugin.New(deviceplugin.Config{Dir: dir, Metrics: n, Log: slog.New(slog.DiscardHandler), Changed: func(d plugins.Devices) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.pool = d.Inventory.Pools[gpu]
	}})
	return n
}

func (n *node) run() *node {
	n.t.Helper()
	var running sync.WaitGroup
	running.Go(func() { n.Run(n.t.Context()) })
	n.t.Cleanup(running.Wait)
	n.eventually("the agent listens", func() bool {
		conn, err := unixgrpc.Dial(n.t.Context(), filepath.Join(n.dir, "kubelet.sock"))
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
	return n
}

func (n *node) eventually(what string, holds func() bool) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), time.Minute)
	defer cancel()
	if done, _ := wait.Retry(ctx, backoff.Sequence{First: time.Millisecond, Max: 50 * time.Millisecond}, func() (bool, error) { return holds(), nil }); !done {
		n.t.Fatalf("gave up waiting until %s", what)
	}
}

func (n *node) awaitHealthy(ids ...string) (pool placement.Pool) {
	n.t.Helper()
	n.eventually("the healthy devices are "+strings.Join(ids, ","), func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		pool = n.pool
		return slices.Equal(placement.Devices{List: pool.Healthy()}.IDs(), ids)
	})
	return pool
}

func (n *node) listen(name string, keen bool) *plugin {
	n.t.Helper()
	listener, err := new(net.ListenConfig).Listen(n.t.Context(), "unix", filepath.Join(n.dir, name))
	check(n.t, err)
	p := &plugin{server: grpc.NewServer(grpc.WaitForHandlers(true)), keen: keen, lists: make(chan []*pluginapi.Device, 1), calls: make(chan []string, 1)}
	pluginapi.RegisterDevicePluginServer(p.server, p)
	var serving sync.WaitGroup
	serving.Go(func() { _ = p.server.Serve(listener) }) // It fails if it is stopped first.
	n.t.Cleanup(func() { p.server.Stop(); serving.Wait() })
	return p
}

func (n *node) register(version, resource, endpoint string) error {
	conn, err := unixgrpc.Dial(n.t.Context(), filepath.Join(n.dir, "kubelet.sock"))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = pluginapi.NewRegistrationClient(conn).Register(n.t.Context(), &pluginapi.RegisterRequest{Version: version, ResourceName: resource, Endpoint: endpoint})
	return err
}

// add returns a plugin whose one device is on offer.
func (n *node) add(name string, keen bool, id string) *plugin {
	n.t.Helper()
	p := n.listen(name, keen)
	check(n.t, n.register(pluginapi.Version, gpu, name))
	p.list(id)
	n.awaitHealthy(id)
	return p
}

func devices(ids ...string) placement.Devices {
	d := placement.Devices{Resource: gpu}
	for _, id := range ids {
		d.List = append(d.List, placement.Device{ID: id})
	}
	return d
}

func TestAStartRemovesTheSocketsAndNothingElse(t *testing.T) {
	n := newNode(t)
	n.listen("old.sock", false)
	check(t, os.WriteFile(filepath.Join(n.dir, "checkpoint"), nil, 0o600))
	n.run()
	_, socketErr := os.Stat(filepath.Join(n.dir, "old.sock"))
	_, fileErr := os.Stat(filepath.Join(n.dir, "checkpoint"))
	if !errors.Is(socketErr, fs.ErrNotExist) || fileErr != nil {
		t.Errorf("the socket: %v; the file: %v", socketErr, fileErr)
	}
}

func TestEachListReplacesTheLast(t *testing.T) {
	n := newNode(t).run()
	p := n.add("p.sock", true, "a")
	p.lists <- []*pluginapi.Device{
		{ID: "b", Health: pluginapi.Healthy, Topology: &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: 1}}}},
		{ID: "c", Health: pluginapi.Unhealthy, Topology: &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: -1}}}},
	}
	offers := []placement.Offer{{Device: placement.Device{ID: "b", Nodes: []int{1}}, Healthy: true}, {Device: placement.Device{ID: "c"}}}
	equal(t, "the pool", n.awaitHealthy("b"), placement.Pool{Endpoint: 1, Advises: true, Offers: offers})

	p.server.Stop()
	equal(t, "the pool without its plugin", n.awaitHealthy(), placement.Pool{Offers: offers})
	_, err := n.Allocate(t.Context(), devices("b"))
	fails(t, err, "has not registered")
	fails(t, n.PreStart(t.Context(), devices("b")), "has not registered")
	n.add("p.sock", false, "again")
}

func TestAnOlderPluginServesAgainWhenTheNewerGoes(t *testing.T) {
	n := newNode(t).run()
	n.add("old.sock", false, "old")
	n.add("new.sock", false, "new").server.Stop()
	n.awaitHealthy("old")
}

func TestARegistrationIsChecked(t *testing.T) {
	n := newNode(t).run()
	fails(t, n.register("v1alpha", gpu, "p.sock"), "and not v1beta1")
	fails(t, n.register(pluginapi.Version, "cpu", "p.sock"), "no name of an extended resource")
	fails(t, n.register(pluginapi.Version, gpu, ""), "is no socket in")
	fails(t, n.register(pluginapi.Version, gpu, "../"+filepath.Base(n.dir)+"/p.sock"), "is no socket in")
	fails(t, n.register(pluginapi.Version, gpu, "kubelet.sock"), "does not answer")
	equal(t, "pools", len(n.Devices().Inventory.Pools), 0)
}

func TestAPluginInTheRegistryIsFollowedWhileItIsThere(t *testing.T) {
	n := newNode(t).run()
	n.SetRegistered([]plugins.Endpoint{{Registration: 7, Name: gpu, Path: filepath.Join(n.dir, "p.sock")}})
	p := n.listen("p.sock", false)
	p.list("a")
	n.awaitHealthy("a")
	p.server.Stop()
	n.listen("p.sock", false).list("b")
	n.awaitHealthy("b")
	n.SetRegistered(nil)
	n.awaitHealthy()
}

func TestCalls(t *testing.T) {
	for _, keen := range []bool{false, true} {
		n := newNode(t).run()
		p, d := n.add("p.sock", keen, "a"), devices("a", "b")
		allocation, err := n.Allocate(t.Context(), d)
		check(t, err)
		equal(t, "NoPreStart", allocation.NoPreStart, !keen)
		var spec backend.ContainerSpec
		d.Allocation = &allocation
		check(t, n.AddTo(&spec, d))
		equal(t, "environment", spec.Env, []backend.EnvVar{{Name: "IDS", Value: "a,b"}})

		check(t, n.PreStart(t.Context(), d))
		if keen {
			equal(t, "PreStartContainer", <-p.calls, []string{"a", "b"})
		}
		equal(t, "further calls", len(p.calls), 0)
	}
}

func TestAdvice(t *testing.T) {
	n := newNode(t).run()
	n.add("p.sock", true, "a")
	ids, err := n.Advise(t.Context(), placement.Question{Topic: placement.Topic{Resource: gpu}, Available: []string{"a", "b", "c"}, Chosen: []string{"a"}, Count: 2})
	check(t, err)
	equal(t, "advice", ids, []string{"a", "c"})
}

func TestAnAllocateThatFailsOrHangsHoldsUpNoOther(t *testing.T) {
	n := newNode(t).run()
	p := n.add("p.sock", false, "a")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	hung := make(chan error, 1)
	go func() {
		_, err := n.Allocate(ctx, devices("hangs"))
		hung <- err
	}()
	<-p.calls
	for id, want := range map[string]string{"broken": "the device is broken", "silent": "nothing for the container"} {
		_, err := n.Allocate(t.Context(), devices(id))
		fails(t, err, want)
	}
	cancel()
	equal(t, "the code", status.Code(<-hung), codes.Canceled)
}

func TestTheFirstAnswerToNameAThingCounts(t *testing.T) {
	var spec backend.ContainerSpec
	n := newNode(t)
	for _, name := range []string{"1", "2"} {
		answer, err := proto.Marshal(&pluginapi.ContainerAllocateResponse{
			Envs: map[string]string{"BOTH": name, "V" + name: ""}, Annotations: map[string]string{"both": name, name: ""},
			Devices:    []*pluginapi.DeviceSpec{{HostPath: "/dev/" + name, ContainerPath: "/dev/both", Permissions: "rw"}},
			Mounts:     []*pluginapi.Mount{{HostPath: "/" + name, ContainerPath: "/both", ReadOnly: true}},
			CdiDevices: []*pluginapi.CDIDevice{{Name: "both"}, {Name: name}},
		})
		check(t, err)
		check(t, n.AddTo(&spec, placement.Devices{Allocation: &placement.Allocation{Answer: answer}}))
	}
	equal(t, "environment", spec.Env, []backend.EnvVar{{Name: "BOTH", Value: "1"}, {Name: "V1"}, {Name: "V2"}})
	equal(t, "assigned", spec.Assigned, backend.Assigned{
		Devices:     []backend.Device{{HostPath: "/dev/1", ContainerPath: "/dev/both", Permissions: "rw"}},
		Mounts:      []backend.Mount{{HostPath: "/1", ContainerPath: "/both", ReadOnly: true}},
		Annotations: map[string]string{"both": "1", "1": "", "2": ""}, CDIDevices: []string{"both", "1", "2"},
	})
	fails(t, n.AddTo(&spec, placement.Devices{Allocation: &placement.Allocation{Answer: []byte{0xff}}}), "cannot be read")
	fails(t, n.AddTo(&spec, devices("a")), "has not been told")
}
