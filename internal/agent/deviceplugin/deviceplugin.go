// Package deviceplugin speaks the device plugin protocol. It takes registrations, follows each
// plugin's list of devices, and makes the calls that pods ask for. It chooses no device.
package deviceplugin

import (
	"context"
	"log/slog"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/unixgrpc"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/core/plugins"
)

// Dir is where plugins look for the node agent, whatever its root directory is.
const Dir = "/var/lib/kubelet/device-plugins"

const connectTimeout = 10 * time.Second

// Metrics takes measurements. No method may block.
type Metrics interface {
	DevicePluginRegistered(resource string)
	DevicesAllocated(resource string, took time.Duration)
}

// Config configures a [Manager].
type Config struct {
	Dir string
	// Known and Incomplete are as for [plugins.NewDevicePlugins].
	Known      []v1.ResourceName
	Incomplete bool
	// Changed is given the devices whenever they may have changed, one call at a time.
	Changed func(plugins.Devices)
	Metrics Metrics
	Log     *slog.Logger
}

// Manager knows the node's device plugins.
type Manager struct {
	config Config
	began  time.Time
	// due holds a token while Changed is to be called.
	due chan struct{}
	// ctx ends with Run, and with it every connection.
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu      sync.Mutex
	devices *plugins.DevicePlugins
	// connections are by their numbers.
	connections map[uint64]*connection
	last        uint64
	// followed ends the work on each plugin that has registered through plugins_registry.
	followed map[uint64]context.CancelFunc
}

type connection struct {
	*unixgrpc.Conn
	number   uint64
	resource v1.ResourceName
	socket   string
	client   pluginapi.DevicePluginClient
	options  *pluginapi.DevicePluginOptions
}

// New returns a Manager that has no plugin until it is run.
func New(config Config) *Manager {
	m := &Manager{config: config, began: time.Now(), due: make(chan struct{}, 1), connections: map[uint64]*connection{}, followed: map[uint64]context.CancelFunc{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.devices = plugins.NewDevicePlugins(m.now(), config.Known, config.Incomplete)
	return m
}

func (m *Manager) now() lifecycle.Instant { return lifecycle.Instant(time.Since(m.began)) }

// Devices returns what the plugins offer.
func (m *Manager) Devices() plugins.Devices {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.devices.At(m.now())
}

// Run works until the context ends.
func (m *Manager) Run(ctx context.Context) {
	m.start(m.serve)
	for ctx.Err() == nil {
		devices := m.Devices()
		m.config.Changed(devices)
		var outdated <-chan time.Time
		if devices.Until != 0 {
			outdated = time.After(devices.Until.Sub(m.now()))
		}
		select {
		case <-ctx.Done():
		case <-m.due:
		case <-outdated:
		}
	}
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.work.Wait()
}

// start runs a task until the Manager stops, and reports whether it has begun.
func (m *Manager) start(task func(context.Context)) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.work.Go(func() { task(m.ctx) })
	return true
}

// change updates what is known, and has Changed called.
func (m *Manager) change(update func()) {
	m.mu.Lock()
	update()
	m.mu.Unlock()
	select {
	case m.due <- struct{}{}:
	default:
	}
}

// connect waits a while for a plugin, since some register before they listen.
func (m *Manager) connect(ctx context.Context, resource, socket string) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	c := &connection{resource: v1.ResourceName(resource), socket: socket}
	_, err := wait.Retry(ctx, backoff.Sequence{First: 10 * time.Millisecond, Max: time.Second}, func() (done bool, err error) {
		c.Conn, err = unixgrpc.Dial(ctx, socket)
		return err == nil, err
	})
	if err != nil {
		return nil, err
	}
	c.client = pluginapi.NewDevicePluginClient(c)
	if c.options, err = c.client.GetDevicePluginOptions(ctx, &pluginapi.Empty{}); err != nil {
		c.Close()
		return nil, err
	}
	m.config.Metrics.DevicePluginRegistered(resource)
	m.config.Log.Info("Registered a device plugin", "resource", resource, "socket", socket)
	return c, nil
}

// follow takes a plugin's lists until its connection ends. The connection replaces any other to the same socket.
func (m *Manager) follow(ctx context.Context, c *connection) {
	var replaced []*connection
	m.mu.Lock()
	for _, old := range m.connections {
		if old.socket == c.socket && old.resource == c.resource {
			replaced = append(replaced, old)
		}
	}
	m.last++
	c.number, m.connections[m.last] = m.last, c
	m.mu.Unlock()

	stream, err := c.client.ListAndWatch(ctx, &pluginapi.Empty{})
	for err == nil {
		var list *pluginapi.ListAndWatchResponse
		if list, err = stream.Recv(); err == nil {
			m.change(func() { m.devices.Listed(c.resource, c.poolOf(list)) })
		}
		for _, old := range replaced {
			old.Close()
		}
		replaced = nil
	}
	c.Close()
	m.change(func() {
		delete(m.connections, c.number)
		m.devices.Lost(m.now(), c.resource, c.number)
	})
	if ctx.Err() == nil {
		m.config.Log.Info("A device plugin has stopped listing its devices", "resource", c.resource, "socket", c.socket, "cause", err)
	}
}

func (c *connection) poolOf(list *pluginapi.ListAndWatchResponse) placement.Pool {
	pool := placement.Pool{Endpoint: c.number, Advises: c.options.GetGetPreferredAllocationAvailable()}
	for _, d := range list.GetDevices() {
		offer := placement.Offer{Device: placement.Device{ID: d.GetID()}, Healthy: d.GetHealth() == pluginapi.Healthy}
		for _, node := range d.GetTopology().GetNodes() {
			if node.GetID() >= 0 { // Some plugins pass on the kernel's -1 for none.
				offer.Nodes = append(offer.Nodes, int(node.GetID()))
			}
		}
		pool.Offers = append(pool.Offers, offer)
	}
	return pool
}
