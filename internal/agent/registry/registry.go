// Package registry runs a [plugins.Machine]. It watches the node's plugins_registry, and speaks
// the registration protocol with each socket there.
package registry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/keelet/keelet/internal/base/unixgrpc"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/plugins"
)

// A plugin answers these calls from memory.
const callTimeout = 5 * time.Second

// Config configures a [Registry].
type Config struct {
	// Dir holds the sockets.
	Dir string
	// DescribeCSI fills in what the CSI driver at an endpoint says of itself.
	DescribeCSI func(ctx context.Context, endpoint string, plugin *plugins.Plugin) error
	// Changed is given the plugins whenever they change. It may not block, nor call the Registry.
	Changed func(plugins.Registered)
	Log     *slog.Logger
}

// Registry knows the node's plugins.
type Registry struct {
	config Config
	began  time.Time
	calls  sync.WaitGroup
	// due holds a token while the machine has an input to take.
	due chan struct{}

	mu     sync.Mutex
	inputs []input
}

type input func(*plugins.Machine, lifecycle.Instant) []plugins.Effect

// New returns a Registry that queues its inputs until it is run.
func New(config Config) *Registry {
	return &Registry{config: config, began: time.Now(), due: make(chan struct{}, 1)}
}

// SetNode gives the Node. No plugin is registered before the first call.
func (r *Registry) SetNode(node *v1.Node) {
	r.send(func(m *plugins.Machine, now lifecycle.Instant) []plugins.Effect { return m.SetNode(now, node) })
}

// SetPolicies gives the specs of the CSIDrivers.
func (r *Registry) SetPolicies(policies map[string]*storagev1.CSIDriverSpec) {
	r.send(func(m *plugins.Machine, now lifecycle.Instant) []plugins.Effect { return m.SetPolicies(now, policies) })
}

// Refresh has a CSI driver's volume limit read again.
func (r *Registry) Refresh(driver string) {
	r.send(func(m *plugins.Machine, now lifecycle.Instant) []plugins.Effect { return m.Refresh(now, driver) })
}

func (r *Registry) send(in input) {
	r.mu.Lock()
	r.inputs = append(r.inputs, in)
	r.mu.Unlock()
	select {
	case r.due <- struct{}{}:
	default:
	}
}

// Run works until the context ends.
func (r *Registry) Run(ctx context.Context) {
	defer r.calls.Wait()
	r.calls.Go(func() {
		watchSockets(ctx, r.config.Dir, r.config.Log, func(sockets []plugins.Socket) {
			r.send(func(m *plugins.Machine, now lifecycle.Instant) []plugins.Effect { return m.Listed(now, sockets) })
		})
	})
	var machine plugins.Machine
	for {
		var wake <-chan time.Time
		if at, ok := machine.Wake(); ok {
			wake = time.After(at.Sub(r.now()))
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
			r.send((*plugins.Machine).Tick)
		case <-r.due:
		}
		r.mu.Lock()
		inputs := r.inputs
		r.inputs = nil
		r.mu.Unlock()
		for _, in := range inputs {
			r.execute(ctx, in(&machine, r.now()))
		}
	}
}

func (r *Registry) now() lifecycle.Instant { return lifecycle.Instant(time.Since(r.began)) }

func (r *Registry) execute(ctx context.Context, effects []plugins.Effect) {
	for _, effect := range effects {
		switch e := effect.(type) {
		case plugins.Describe:
			r.calls.Go(func() {
				plugin, err := r.describe(ctx, e.Path)
				r.send(func(m *plugins.Machine, now lifecycle.Instant) []plugins.Effect {
					return m.Described(now, e.Socket, plugin, err)
				})
			})
		case plugins.Notify:
			r.calls.Go(func() { r.notify(ctx, e) })
		case plugins.Registered:
			r.config.Changed(e)
		case plugins.Warn:
			r.config.Log.Warn("A plugin cannot be registered", "socket", e.Path, "error", e.Problem)
		}
	}
}

func (r *Registry) describe(ctx context.Context, socket string) (plugins.Plugin, error) {
	info, err := call(ctx, socket, func(ctx context.Context, plugin registration.RegistrationClient) (*registration.PluginInfo, error) {
		return plugin.GetInfo(ctx, &registration.InfoRequest{})
	})
	if err != nil {
		return plugins.Plugin{}, fmt.Errorf("GetInfo: %w", err)
	}
	plugin := plugins.Plugin{Type: info.Type, Name: info.Name, Versions: info.SupportedVersions, Endpoint: cmp.Or(info.Endpoint, socket)}
	if info.Type == plugins.CSIPlugin {
		err = r.config.DescribeCSI(ctx, plugin.Endpoint, &plugin)
	}
	return plugin, err
}

func (r *Registry) notify(ctx context.Context, n plugins.Notify) {
	_, err := call(ctx, n.Path, func(ctx context.Context, plugin registration.RegistrationClient) (*registration.RegistrationStatusResponse, error) {
		return plugin.NotifyRegistrationStatus(ctx, &registration.RegistrationStatus{PluginRegistered: n.Error == "", Error: n.Error})
	})
	switch {
	case err != nil:
		r.config.Log.Debug("A plugin was not told of its registration", "socket", n.Path, "error", err)
		r.send(func(m *plugins.Machine, now lifecycle.Instant) []plugins.Effect { return m.NotNotified(now, n.Socket) })
	case n.Error == "":
		r.config.Log.Info("Registered a plugin", "socket", n.Path)
	}
}

func call[T any](ctx context.Context, socket string, do func(context.Context, registration.RegistrationClient) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := unixgrpc.Dial(ctx, socket)
	if err != nil {
		return none, err
	}
	defer conn.Close()
	return do(ctx, registration.NewRegistrationClient(conn))
}
