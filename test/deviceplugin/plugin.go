// Package deviceplugin is a device plugin that runs inside a test, which can make it hang or
// report a sick device. Upstream's sample plugin can do neither.
package deviceplugin

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/keelet/keelet/test/lab"
)

// Resource is what the plugin offers. A container has its devices' IDs in $DEVICES, and each device as /dev/ID.
const Resource = "lab.test/device"

// Plugin prefers the devices whose IDs sort last, and asks to be told before each container starts.
type Plugin struct {
	pluginapi.UnimplementedDevicePluginServer

	dir    string
	ids    []string
	server *grpc.Server

	mu      sync.Mutex
	sick    map[string]bool
	changed chan struct{}
	calls   []string
	hangs   bool
}

// New returns a plugin that does not yet serve. The node needs [lab.NodeOptions.DevicePlugins].
func New(node *lab.Node, ids ...string) *Plugin {
	return &Plugin{dir: node.DevicePluginDir, ids: ids, sick: map[string]bool{}, changed: make(chan struct{})}
}

// Socket returns the path that the plugin serves. An agent that starts removes it.
func (p *Plugin) Socket() string { return filepath.Join(p.dir, "lab.sock") }

// Serve registers with the agent that runs now, or is about to.
func (p *Plugin) Serve(ctx context.Context) error {
	return lab.Poll(ctx, time.Minute, func(ctx context.Context) error {
		p.Stop()
		_ = os.Remove(p.Socket()) // Listen fails if it stays.
		listener, err := net.Listen("unix", p.Socket())
		if err != nil {
			return err
		}
		server := grpc.NewServer()
		pluginapi.RegisterDevicePluginServer(server, p)
		p.server = server
		go func() { _ = server.Serve(listener) }() // It ends with Stop.

		agent, err := grpc.NewClient("unix://"+filepath.Join(p.dir, "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		_, err = pluginapi.NewRegistrationClient(agent).Register(ctx, &pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: filepath.Base(p.Socket()), ResourceName: Resource})
		return errors.Join(err, agent.Close())
	})
}

// Stop ends its connections and its calls.
func (p *Plugin) Stop() {
	if p.server != nil {
		p.server.Stop()
	}
}

func (p *Plugin) change(update func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	update()
	close(p.changed)
	p.changed = make(chan struct{})
}

// SetSick reports a device as unhealthy, or as healthy again.
func (p *Plugin) SetSick(id string, sick bool) { p.change(func() { p.sick[id] = sick }) }

// SetHanging makes the calls of Allocate wait, or lets them go on.
func (p *Plugin) SetHanging(hangs bool) { p.change(func() { p.hangs = hangs }) }

// Calls returns the calls for containers so far, such as "Allocate a,b".
func (p *Plugin) Calls() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls)
}

func (p *Plugin) note(method string, ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = append(p.calls, method+" "+join(ids))
}

func join(ids []string) string { return strings.Join(slices.Sorted(slices.Values(ids)), ",") }

// GetDevicePluginOptions asks for both optional calls.
func (*Plugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{PreStartRequired: true, GetPreferredAllocationAvailable: true}, nil
}

// ListAndWatch sends the whole list at each change.
func (p *Plugin) ListAndWatch(_ *pluginapi.Empty, stream pluginapi.DevicePlugin_ListAndWatchServer) error {
	for {
		var list pluginapi.ListAndWatchResponse
		p.mu.Lock()
		changed := p.changed
		for _, id := range p.ids {
			health := pluginapi.Healthy
			if p.sick[id] {
				health = pluginapi.Unhealthy
			}
			list.Devices = append(list.Devices, &pluginapi.Device{ID: id, Health: health})
		}
		p.mu.Unlock()
		if err := stream.Send(&list); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}

// GetPreferredAllocation answers for one container, as agents ask.
func (*Plugin) GetPreferredAllocation(_ context.Context, request *pluginapi.PreferredAllocationRequest) (*pluginapi.PreferredAllocationResponse, error) {
	asked := request.GetContainerRequests()[0]
	ids := slices.Sorted(slices.Values(asked.GetAvailableDeviceIDs()))
	return &pluginapi.PreferredAllocationResponse{ContainerResponses: []*pluginapi.ContainerPreferredAllocationResponse{
		{DeviceIDs: ids[len(ids)-int(asked.GetAllocationSize()):]},
	}}, nil
}

// Allocate answers for one container, as agents ask.
func (p *Plugin) Allocate(ctx context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	ids := request.GetContainerRequests()[0].GetDevicesIds()
	p.note("Allocate", ids)
	for {
		p.mu.Lock()
		hangs, changed := p.hangs, p.changed
		p.mu.Unlock()
		if !hangs {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	answer := &pluginapi.ContainerAllocateResponse{Envs: map[string]string{"DEVICES": join(ids)}}
	for _, id := range ids {
		answer.Devices = append(answer.Devices, &pluginapi.DeviceSpec{HostPath: "/dev/zero", ContainerPath: "/dev/" + id, Permissions: "rw"})
	}
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{answer}}, nil
}

// PreStartContainer only notes the call.
func (p *Plugin) PreStartContainer(_ context.Context, request *pluginapi.PreStartContainerRequest) (*pluginapi.PreStartContainerResponse, error) {
	p.note("PreStartContainer", request.GetDevicesIds())
	return &pluginapi.PreStartContainerResponse{}, nil
}
