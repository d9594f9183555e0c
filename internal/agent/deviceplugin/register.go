package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/keelet/keelet/internal/base/unixgrpc"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/plugins"
)

// serve removes every plugin's socket and makes the agent's anew. Each plugin watches one of the two, and then registers again.
func (m *Manager) serve(ctx context.Context) {
	dir := m.config.Dir
	entries, _ := os.ReadDir(dir) // Serve makes it, or says why it cannot.
	for _, entry := range entries {
		if entry.Type() == fs.ModeSocket {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // Its plugin may still notice the agent's.
		}
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	pluginapi.RegisterRegistrationServer(server, registration{manager: m})
	if err := unixgrpc.Serve(ctx, filepath.Join(dir, "kubelet.sock"), server); err != nil {
		m.config.Log.Error("Device plugins cannot register", "error", err)
	}
}

type registration struct {
	pluginapi.UnimplementedRegistrationServer
	manager *Manager
}

func (r registration) Register(ctx context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	err := r.manager.register(ctx, request)
	if err != nil {
		r.manager.config.Log.Warn("A device plugin cannot be registered", "resource", request.GetResourceName(), "error", err)
	}
	return &pluginapi.Empty{}, err
}

func (m *Manager) register(ctx context.Context, request *pluginapi.RegisterRequest) error {
	if err := plugins.CheckDevicePlugin(request.GetResourceName(), []string{request.GetVersion()}); err != nil {
		return err
	}
	socket := filepath.Join(".", request.GetEndpoint())
	if !filepath.IsLocal(socket) || socket == "." {
		return fmt.Errorf("the endpoint %.100q is no socket in %s", request.GetEndpoint(), m.config.Dir)
	}
	c, err := m.connect(ctx, request.GetResourceName(), filepath.Join(m.config.Dir, socket))
	if err != nil {
		return fmt.Errorf("the plugin does not answer: %w", err)
	}
	if started := m.start(func(ctx context.Context) { m.follow(ctx, c) }); !started {
		c.Close()
		return errors.New("the node agent is stopping")
	}
	return nil
}

// SetRegistered gives the plugins that have a socket in plugins_registry. Each is followed for as long as it has.
func (m *Manager) SetRegistered(endpoints []plugins.Endpoint) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, stop := range m.followed {
		if !slices.ContainsFunc(endpoints, func(e plugins.Endpoint) bool { return e.Registration == id }) {
			stop()
			delete(m.followed, id)
		}
	}
	for _, e := range endpoints {
		if m.followed[e.Registration] != nil || m.ctx.Err() != nil {
			continue
		}
		ctx, stop := context.WithCancel(m.ctx)
		m.followed[e.Registration] = stop
		m.work.Go(func() {
			warned := false
			for again := true; again; again = wait.For(ctx, time.Second) {
				c, err := m.connect(ctx, e.Name, e.Path)
				if err == nil {
					m.follow(ctx, c)
				} else if !warned && ctx.Err() == nil {
					m.config.Log.Warn("Cannot reach a device plugin; retrying", "resource", e.Name, "socket", e.Path, "error", err)
				}
				warned = err != nil
			}
		})
	}
}
