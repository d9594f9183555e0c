//go:build linux

package cri

import (
	"context"
	"fmt"
	"net"
	"path"
	"slices"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// fakeRuntime is a CRI server in memory that answers as containerd does. Its
// containers ignore the stop signal.
type fakeRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer

	mu         sync.Mutex
	server     *grpc.Server
	listener   *bufconn.Listener
	version    string
	health     *runtimeapi.StatusResponse
	images     map[string]*runtimeapi.Image
	sandboxes  map[string]*fakeSandbox
	containers map[string]*fakeContainer
	made       int
	calls      []string
	hooks      map[string]hook
	// events is nil for a runtime without a stream. Closing it ends the stream.
	events chan *runtimeapi.ContainerEventResponse
}

// A hook stands in for one method, and may call the fake's own.
type hook func(ctx context.Context, request any, next grpc.UnaryHandler) (any, error)

type fakeSandbox struct {
	config *runtimeapi.PodSandboxConfig
	status *runtimeapi.PodSandboxStatus
}

type fakeContainer struct {
	sandbox string
	config  *runtimeapi.ContainerConfig
	status  *runtimeapi.ContainerStatus
	pid     int
	exited  chan struct{}
}

func newFakeRuntime() *fakeRuntime {
	f := &fakeRuntime{
		version: "v2.4.2",
		health: &runtimeapi.StatusResponse{Status: &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{
			{Type: runtimeapi.RuntimeReady, Status: true}, {Type: runtimeapi.NetworkReady, Status: true},
		}}},
		images:    map[string]*runtimeapi.Image{"busybox:latest": {Id: "sha256:busybox"}, "sha256:busybox": {Id: "sha256:busybox"}},
		sandboxes: map[string]*fakeSandbox{}, containers: map[string]*fakeContainer{}, hooks: map[string]hook{},
	}
	f.start()
	return f
}

func (f *fakeRuntime) start() {
	server, listener := grpc.NewServer(grpc.UnaryInterceptor(f.intercept), grpc.WaitForHandlers(true)), bufconn.Listen(1<<16)
	runtimeapi.RegisterRuntimeServiceServer(server, f)
	runtimeapi.RegisterImageServiceServer(server, f)
	go func() { _ = server.Serve(listener) }()
	f.change(func() { f.server, f.listener = server, listener })
}

func (f *fakeRuntime) stop() {
	var server *grpc.Server
	f.change(func() { server, f.server, f.listener = f.server, nil, nil })
	if server != nil {
		server.Stop()
	}
}

func (f *fakeRuntime) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	var listener *bufconn.Listener
	if f.change(func() { listener = f.listener }); listener == nil {
		return nil, &net.OpError{Op: "dial", Err: syscall.ENOENT}
	}
	return listener.DialContext(ctx)
}

func (f *fakeRuntime) change(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fakeRuntime) on(method string, h hook) { f.change(func() { f.hooks[method] = h }) }

func (f *fakeRuntime) refuse(method string, code codes.Code, message string) {
	f.on(method, func(context.Context, any, grpc.UnaryHandler) (any, error) { return nil, status.Error(code, message) })
}

// takeCalls returns the methods called since it was last called.
func (f *fakeRuntime) takeCalls() (calls []string) {
	f.change(func() { calls, f.calls = f.calls, nil })
	return calls
}

// intercept runs each of the fake's methods, but StopContainer, under its lock.
func (f *fakeRuntime) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	method := path.Base(info.FullMethod)
	next := func(ctx context.Context, request any) (reply any, err error) {
		if method == "StopContainer" {
			return handler(ctx, request)
		}
		f.change(func() {
			if reply, err = handler(ctx, request); err == nil {
				reply = proto.Clone(reply.(proto.Message))
			}
		})
		return reply, err
	}
	var h hook
	if f.change(func() { f.calls, h = append(f.calls, method), f.hooks[method] }); h != nil {
		return h(ctx, request, next)
	}
	return next(ctx, request)
}

var errNotFound = status.Error(codes.NotFound, "not found")

func (f *fakeRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "containerd", RuntimeVersion: f.version}, nil
}

func (f *fakeRuntime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return f.health, nil
}

func (f *fakeRuntime) ImageStatus(_ context.Context, r *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	return &runtimeapi.ImageStatusResponse{Image: f.images[r.Image.Image]}, nil
}

func (f *fakeRuntime) RunPodSandbox(_ context.Context, r *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	for id, s := range f.sandboxes {
		if proto.Equal(s.config.Metadata, r.Config.Metadata) {
			return nil, fmt.Errorf("failed to reserve sandbox name: name is reserved for %q", id)
		}
	}
	f.made++
	id := fmt.Sprint("sandbox-", f.made)
	f.sandboxes[id] = &fakeSandbox{r.Config, &runtimeapi.PodSandboxStatus{
		Id: id, Metadata: r.Config.Metadata, Labels: r.Config.Labels, Annotations: r.Config.Annotations, CreatedAt: time.Now().UnixNano(),
		Network: &runtimeapi.PodSandboxNetworkStatus{Ip: "192.0.2.7", AdditionalIps: []*runtimeapi.PodIP{{Ip: "2001:db8::7"}}},
	}}
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: id}, nil
}

func (f *fakeRuntime) StopPodSandbox(_ context.Context, r *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	s := f.sandboxes[r.PodSandboxId]
	if s == nil {
		return nil, errNotFound
	}
	s.status.State = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
	return &runtimeapi.StopPodSandboxResponse{}, nil
}

func (f *fakeRuntime) RemovePodSandbox(_ context.Context, r *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	delete(f.sandboxes, r.PodSandboxId)
	for id, c := range f.containers {
		if c.sandbox == r.PodSandboxId {
			delete(f.containers, id)
		}
	}
	return &runtimeapi.RemovePodSandboxResponse{}, nil
}

func (f *fakeRuntime) PodSandboxStatus(_ context.Context, r *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	if s := f.sandboxes[r.PodSandboxId]; s != nil {
		return &runtimeapi.PodSandboxStatusResponse{Status: s.status}, nil
	}
	return nil, errNotFound
}

func selects(selector, labels map[string]string) bool {
	for name, value := range selector {
		if labels[name] != value {
			return false
		}
	}
	return true
}

func (f *fakeRuntime) ListPodSandbox(_ context.Context, r *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	reply := &runtimeapi.ListPodSandboxResponse{}
	for id, sandbox := range f.sandboxes {
		if s := sandbox.status; selects(r.Filter.GetLabelSelector(), s.Labels) {
			reply.Items = append(reply.Items, &runtimeapi.PodSandbox{
				Id: id, Metadata: s.Metadata, State: s.State, CreatedAt: s.CreatedAt, Labels: s.Labels, Annotations: s.Annotations,
			})
		}
	}
	return reply, nil
}

func (f *fakeRuntime) ListContainers(_ context.Context, r *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	reply := &runtimeapi.ListContainersResponse{}
	for id, container := range f.containers {
		if c := container.status; selects(r.Filter.GetLabelSelector(), c.Labels) {
			reply.Containers = append(reply.Containers, &runtimeapi.Container{
				Id: id, PodSandboxId: container.sandbox, Metadata: c.Metadata, State: c.State,
				ImageRef: c.ImageRef, Labels: c.Labels, Annotations: c.Annotations,
			})
		}
	}
	return reply, nil
}

func (f *fakeRuntime) CreateContainer(_ context.Context, r *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	config := r.Config
	if s := f.sandboxes[r.PodSandboxId]; s == nil || s.status.State != runtimeapi.PodSandboxState_SANDBOX_READY {
		return nil, fmt.Errorf("sandbox %q is not running", r.PodSandboxId)
	}
	for id, c := range f.containers {
		if proto.Equal(c.config.Metadata, config.Metadata) && c.config.Labels[labelPodUID] == config.Labels[labelPodUID] {
			return nil, fmt.Errorf("failed to reserve container name: name is reserved for %q", id)
		}
	}
	if f.images[config.Image.Image] == nil {
		return nil, fmt.Errorf("%s: image not known", config.Image.Image)
	}
	f.made++
	id := fmt.Sprint("container-", f.made)
	f.containers[id] = &fakeContainer{sandbox: r.PodSandboxId, config: config, exited: make(chan struct{}), status: &runtimeapi.ContainerStatus{
		Id: id, Metadata: config.Metadata, Labels: config.Labels, Annotations: config.Annotations,
		Mounts: slices.Clone(config.Mounts), Image: config.Image, ImageRef: config.Image.Image,
	}}
	return &runtimeapi.CreateContainerResponse{ContainerId: id}, nil
}

func (f *fakeRuntime) StartContainer(_ context.Context, r *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	c := f.containers[r.ContainerId]
	if c == nil {
		return nil, errNotFound
	}
	if c.status.State != runtimeapi.ContainerState_CONTAINER_CREATED {
		return nil, fmt.Errorf("container is in %s state", c.status.State)
	}
	c.status.State, c.status.StartedAt = runtimeapi.ContainerState_CONTAINER_RUNNING, time.Now().UnixNano()
	return &runtimeapi.StartContainerResponse{}, nil
}

func (f *fakeRuntime) exit(c *fakeContainer, code int32) {
	f.change(func() {
		if c.status.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
			c.status.State, c.status.ExitCode, c.status.FinishedAt = runtimeapi.ContainerState_CONTAINER_EXITED, code, time.Now().UnixNano()
			close(c.exited)
		}
	})
}

func (f *fakeRuntime) StopContainer(ctx context.Context, r *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	var c *fakeContainer
	if f.change(func() { c = f.containers[r.ContainerId] }); c == nil {
		return nil, errNotFound
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.exited:
	case <-time.After(time.Duration(r.Timeout) * time.Second):
		f.exit(c, 137)
	}
	return &runtimeapi.StopContainerResponse{}, nil
}

func (f *fakeRuntime) RemoveContainer(_ context.Context, r *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	delete(f.containers, r.ContainerId)
	return &runtimeapi.RemoveContainerResponse{}, nil
}

func (f *fakeRuntime) ContainerStatus(_ context.Context, r *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	if c := f.containers[r.ContainerId]; c != nil {
		return &runtimeapi.ContainerStatusResponse{Status: c.status, Info: map[string]string{"info": fmt.Sprintf(`{"pid":%d}`, c.pid)}}, nil
	}
	return nil, errNotFound
}

func (f *fakeRuntime) ReopenContainerLog(context.Context, *runtimeapi.ReopenContainerLogRequest) (*runtimeapi.ReopenContainerLogResponse, error) {
	return &runtimeapi.ReopenContainerLogResponse{}, nil
}

func (f *fakeRuntime) GetContainerEvents(_ *runtimeapi.GetEventsRequest, stream runtimeapi.RuntimeService_GetContainerEventsServer) error {
	var events chan *runtimeapi.ContainerEventResponse
	if f.change(func() { events = f.events }); events == nil {
		return status.Error(codes.Unimplemented, "unknown method")
	}
	for {
		select {
		case <-stream.Context().Done():
			return nil
		case event, open := <-events:
			if !open {
				return nil
			}
			if err := stream.Send(event); err != nil {
				return err
			}
		}
	}
}
