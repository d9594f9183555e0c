package keelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/serve/server"
)

// Config describes a node. Name, API and Backend are required. Nothing in it may
// be modified while the node runs.
type Config struct {
	// Name is that of the Node, which Run creates if it does not exist. One that is
	// deleted stays so until the next Run.
	Name string
	// API reaches the API server, with a kubelet's rights or more. The node makes
	// connections of its own, and reads the certificate files once.
	API *rest.Config
	// Backend runs the pods. It stays the caller's to close. If it is a
	// [backend.NodeReporter], its reports are laid over Labels, Capacity and IPs.
	Backend backend.Backend

	// Labels and Taints are given to the Node when it is created, and the well-known
	// labels of host name, zone, region and instance type at each Run. The labels
	// kubernetes.io/os and kubernetes.io/arch default to linux and this program's
	// architecture.
	Labels map[string]string
	Taints []v1.Taint
	// Capacity is what pods may request. It is laid over 32 CPUs, 128 GiB of
	// memory, 1 TiB of ephemeral storage and 110 pods.
	Capacity v1.ResourceList
	// IPs are the node's addresses, at most one of each family. Pods see them as
	// their host's, and the API server dials the first to reach Server.
	IPs []netip.Addr

	// ClusterDNS and ClusterDomain go into the DNS of [backend.SandboxSpec].
	ClusterDNS    []netip.Addr
	ClusterDomain string

	// StateDir is a directory for this node alone. With it, deadlines, back-off and
	// "this has run" survive a restart of the program exactly. Without it, a
	// restart works them out from the backend and the pods' statuses. Nothing then
	// says whose login pulled an image that an Imager already has, so it is pulled again.
	StateDir string
	// NoReclaim is for a machine that is not this node's to manage. Without it, a
	// [backend.Meter] that shows memory or disk running out has pods evicted, and a
	// [backend.ImageCollector] has unused images removed, at a kubelet's default
	// thresholds. Pods are held to their own storage limits in any case.
	NoReclaim bool
	// Server, if set, serves the kubelet's HTTPS API.
	Server *Server

	// Log defaults to no logging.
	Log *slog.Logger
	// Metrics, if set, holds the node's metrics while it runs, each with the label
	// node. Many nodes can share one.
	Metrics prometheus.Registerer
}

// Server configures the HTTPS API behind kubectl logs, exec, attach, port-forward
// and top. A caller needs a client certificate or a bearer token, and the API
// server's leave, as with a kubelet.
type Server struct {
	// Address is where to listen, such as ":10250".
	Address string
	// CertFile and KeyFile are read again when they change. Without them the
	// certificate is self-signed.
	CertFile, KeyFile string
	// ClientCAFile holds the authority of the certificate that the API server shows
	// to nodes. Without it only tokens are accepted, and the API server sends none.
	ClientCAFile string
}

// Node is a Kubernetes node.
type Node struct {
	config  Config
	running atomic.Bool
}

// New returns a node. It checks and starts nothing; [Node.Run] does.
func New(config Config) *Node { return &Node{config: config} }

// Run runs the node until the context ends, and then returns nil with every
// goroutine gone. The Node stays in the cluster and its pods stay in the backend,
// for the next Run to adopt.
//
// It fails on a wrong Config, or a port or directory that it cannot use. An API
// server or a backend that is out of reach is logged, and retried for ever.
func (n *Node) Run(ctx context.Context) error {
	if n.running.Swap(true) {
		return fmt.Errorf("node %q is running already", n.config.Name)
	}
	defer n.running.Store(false)
	if err := n.config.run(ctx); err != nil {
		return fmt.Errorf("node %q: %w", n.config.Name, err)
	}
	return nil
}

func (c *Config) run(ctx context.Context) error {
	self := apinode.Virtual{
		Name: c.Name, API: c.API, Labels: c.Labels, Taints: c.Taints, Capacity: c.Capacity, IPs: c.IPs,
		Server: (*apinode.Server)(c.Server), StateDir: c.StateDir, Log: cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
	}
	if err := errors.Join(self.Validate(), c.validate()); err != nil {
		return err
	}
	client, err := self.Connect()
	if err != nil {
		return err
	}
	defer client.Disconnect()
	engine := agent.Config{Backends: map[string]backend.Backend{"": c.Backend}, Store: record.NewMemory(), Log: self.Log}
	if c.StateDir != "" {
		lock, err := self.LockState()
		if err != nil {
			return err
		}
		defer lock.Close()
		if engine.Store, err = record.OpenDir(filepath.Join(c.StateDir, record.DirName)); err != nil {
			return err
		}
	}
	var metrics *server.Metrics
	if c.Metrics != nil || c.Server != nil {
		metrics = server.NewMetrics()
		engine.Metrics = metrics
	}
	if c.Metrics != nil {
		registry := prometheus.WrapRegistererWith(prometheus.Labels{"node": c.Name}, c.Metrics)
		if err := registry.Register(metrics); err != nil {
			return fmt.Errorf("registering metrics: %w", err)
		}
		defer registry.Unregister(metrics)
	}

	engine.Options.PreferIPv6 = agent.PrefersIPv6(c.IPs)
	parts := assembly.Config{Agent: engine, Env: podenv.Config{Remote: true, ClusterDomain: c.ClusterDomain}, StateDir: c.StateDir}
	for _, address := range c.ClusterDNS {
		parts.Env.ClusterDNS = append(parts.Env.ClusterDNS, address.String())
	}
	if c.StateDir == "" {
		parts.Pulls = assembly.PullsWithoutRecords()
	}
	if c.NoReclaim {
		parts.Protection = assembly.OnlyPodLimits()
	}
	api, err := apinode.New(apinode.Config{Node: self.NodeConfig(client), Agent: &apinode.AgentConfig{Config: parts}})
	if err != nil {
		return err
	}
	defer api.Close()

	loops := wait.Loops{api.Run}
	if c.Server != nil {
		meter, _ := backend.As[backend.Meter](c.Backend)
		serve, err := self.Listen(client, server.Config{Pods: api.Pods.Agent, Metrics: metrics, Meter: meter})
		if err != nil {
			return err
		}
		loops = append(loops, serve)
	}
	return loops.Run(ctx)
}

// validate checks what [apinode.Virtual] does not.
func (c *Config) validate() error {
	var errs []error
	if len(c.IPs) > 2 || len(c.IPs) == 2 && c.IPs[0].Unmap().Is4() == c.IPs[1].Unmap().Is4() {
		errs = append(errs, fmt.Errorf("IPs: %v: want at most one of each family", c.IPs))
	}
	for _, address := range c.ClusterDNS {
		if !address.IsValid() {
			errs = append(errs, fmt.Errorf("ClusterDNS: %q: is no address", address))
		}
	}
	if c.Backend == nil {
		errs = append(errs, errors.New("no Backend is given"))
	}
	return errors.Join(errs...)
}
