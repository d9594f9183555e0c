// Package cluster wires a cluster node: the agent, its sources, the parts that
// face the API server, and the two servers. The caller brings the backend.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/credentials"
	"github.com/keelet/keelet/internal/agent/deviceplugin"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/app/takeover"
	"github.com/keelet/keelet/internal/base/version"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/kube/certs"
	"github.com/keelet/keelet/internal/kube/node"
	"github.com/keelet/keelet/internal/serve/local"
	"github.com/keelet/keelet/internal/serve/server"
	"github.com/keelet/keelet/internal/sys/machine"
	"github.com/keelet/keelet/internal/sys/systemd"
)

// Node is a cluster node that holds its root directory.
type Node struct {
	cfg  *config.Config
	log  *slog.Logger
	lock *local.Root
	// client is nil without a kubeconfig, and a rotator is nil if its certificate is fixed.
	client            *kube.Client
	identity, serving *certs.Rotator

	machine         machine.Machine
	placer          *placement.Placer
	devicePluginDir string
	self            node.Description
	addresses       machine.AddressFinder
	// addressError is the last that was logged, until an address is found.
	addressError string
	// capacity and unreserved also count process IDs.
	capacity, unreserved v1.ResourceList
	// agent is set once the node runs.
	agent   atomic.Pointer[agent.Agent]
	metrics *server.Metrics
	process Process
}

// Open locks the root directory and reads the host. It touches no pod.
func Open(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Node, error) {
	return open(ctx, cfg, machine.Machine{Root: os.DirFS("/"), DataDir: cfg.RootDir}, machine.HostNetwork{}, deviceplugin.Dir, log)
}

func open(ctx context.Context, cfg *config.Config, host machine.Machine, network machine.Network, devicePluginDir string, log *slog.Logger) (_ *Node, err error) {
	n := &Node{cfg: cfg, log: log, metrics: server.NewMetrics(), machine: host, devicePluginDir: devicePluginDir}
	n.addresses = machine.AddressFinder{Network: network, Name: cfg.NodeName, Given: cfg.NodeIPs.Addrs()}
	if cfg.Kubeconfig != "" {
		n.client, n.identity, err = certs.Connect(certs.ClientOptions{
			Node: cfg.NodeName, Kubeconfig: cfg.Kubeconfig, Bootstrap: cfg.BootstrapKubeconfig,
			Dir: cfg.CertDir, Rotate: cfg.RotateCertificates, Log: log,
		})
		if err != nil {
			return nil, err
		}
		n.client.Limit(float64(cfg.KubeAPIQPS), int(cfg.KubeAPIBurst))
		if cfg.ServerTLSBootstrap && cfg.EnableServer && cfg.TLSCertFile == "" {
			n.serving = certs.Serving(n.client, cfg.CertDir, log)
		}
	}
	n.watchAPIClient()
	// Add-ons mount these, and fail if they are missing.
	for _, dir := range []string{"pods", "plugins", "plugins_registry", "device-plugins", "pod-resources"} {
		if err := os.MkdirAll(filepath.Join(cfg.RootDir, dir), 0o750); err != nil {
			return nil, fmt.Errorf("--root-dir: %w", err)
		}
	}
	if err := n.describe(ctx); err != nil {
		return nil, err
	}
	if n.placer, err = newPlacer(cfg, host); err != nil {
		return nil, err
	}
	for _, dir := range []string{filepath.Join(cfg.RootDir, "plugins"), filepath.Join(cfg.RootDir, "plugins_registry"), devicePluginDir} {
		if err := errors.Join(os.MkdirAll(dir, 0o750), host.ShareWithContainers(dir)); err != nil {
			log.Warn("plugins may be unable to register", "dir", dir, "error", err)
		}
	}
	if n.lock, err = local.Lock(cfg.RootDir); err != nil {
		return nil, err
	}
	return n, nil
}

// Close gives up the root directory.
func (n *Node) Close() error { return n.lock.Close() }

// Run runs the node until the context ends, and leaves its pods running.
func (n *Node) Run(ctx context.Context, runtime backend.Backend, legacy takeover.Legacy) error {
	cfg := n.cfg
	envConfig, err := n.envConfig()
	if err != nil {
		return err
	}
	store, err := record.OpenDir(filepath.Join(cfg.RootDir, record.DirName))
	if err != nil {
		return err
	}
	devices := n.openDevices(ctx, runtime)
	defer devices.close()
	storage, err := n.openStorage(devices.setRegistered)
	if err != nil {
		return err
	}
	defer storage.Close()
	envConfig.Storage = storage
	agentConfig := agent.Config{
		Backends:  map[string]backend.Backend{"": runtime},
		Sources:   n.staticSources(legacy),
		Store:     store,
		Resources: devices.resources,
		Options: agent.Options{
			MaxBackOff: cfg.CrashLoopBackOff.Max.Duration, NoEarlyProbes: !cfg.EarlyProbes,
			NoRestartRules: cfg.FeatureGates.TurnedOff(config.ContainerRestartRules), NoResourceHealth: cfg.FeatureGates.TurnedOff(config.ResourceHealthStatus),
			TurnedOff: ledger.TurnedOff{
				PodResources: cfg.FeatureGates.TurnedOff(config.PodLevelResources), RestartAll: cfg.FeatureGates.TurnedOff(config.RestartAllContainers),
			},
			PreferIPv6: agent.PrefersIPv6(cfg.NodeIPs.Addrs()), AwaitHostIP: true, ListsAllResources: true,
		},
		Metrics: n.metrics,
		Log:     n.log,
	}

	parts := assembly.Config{Agent: agentConfig, Env: envConfig, StateDir: cfg.RootDir, Protection: new(cfg.Protection()), Pulls: pulls(cfg)}

	var (
		loops     wait.Loops
		assembled *assembly.Node
		joined    *apinode.Node
		objects   podenv.Objects
		setIPs    func([]netip.Addr)
	)
	if n.client != nil {
		defer n.client.Disconnect()
		if joined, err = n.join(parts, storage); err != nil {
			return err
		}
		defer joined.Close()
		storage.joined, devices.setCounts = joined, joined.Updater.SetDevices
		assembled, objects, setIPs = joined.Pods, joined.Objects, joined.Updater.SetIPs
		loops = append(loops, joined.Run)
		for _, rotator := range []*certs.Rotator{n.identity, n.serving} {
			if rotator != nil {
				loops.Add(rotator.Run)
			}
		}
	} else {
		n.log.Warn("no --kubeconfig: running static pods only")
		if assembled, err = assembly.New(parts); err != nil {
			return err
		}
		assembled.SetNode(n.self.Node())
		storage.setNode(n.self.Node())
		loops = append(loops, assembled.Run)
		loops.Add(func(ctx context.Context) { n.givePodCIDRs(ctx, runtime) })
		setIPs = func(ips []netip.Addr) { assembled.SetNode(n.self.WithIPs(ips).Node()) }
	}
	loops.Add(func(ctx context.Context) { n.followAddresses(ctx, setIPs) })
	pods := assembled.Agent
	n.agent.Store(pods)
	socket, err := n.lock.Listen(pods, objects)
	if err != nil {
		return err
	}
	api, err := n.newServer(runtime, pods, storage)
	if err != nil {
		// The server closes its socket when Run returns, so it is run with an ended context.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		return errors.Join(err, socket.Run(ended))
	}
	loops = append(loops, api.Run, socket.Run, storage.run, devices.run)
	loops.Add(func(ctx context.Context) { n.servePodsAPI(ctx, pods) })
	// Both calls take the agent's locks, so a deadlock starves the watchdog.
	loops.Add(func(ctx context.Context) { systemd.Notify(ctx, func() { pods.Idle(); pods.Find("", "") }, n.log) })
	if stages := parts.Protection.Shutdown; len(stages) > 0 {
		loops.Add(n.shutdown(stages, pods, joined).Run)
	}

	n.log.Info("starting", "node", cfg.NodeName, "version", version.Kubernetes, "addresses", n.self.IPs)
	if err := loops.Run(ctx); err != nil {
		return err
	}
	n.log.Info("stopped; the pods keep running")
	return nil
}

func (n *Node) envConfig() (podenv.Config, error) {
	cfg := n.cfg
	keyring, err := credentials.NewKeyring(credentials.Options{
		ConfigDirs:     credentials.NodeConfigDirs(cfg.RootDir),
		ProviderConfig: cfg.CredentialProviderConfig, ProviderBinDir: cfg.CredentialProviderBinDir, Log: n.log,
		NoTokens: cfg.FeatureGates.TurnedOff(config.TokensForCredentialProviders),
	})
	if err != nil {
		return podenv.Config{}, err
	}
	return podenv.Config{
		ClusterDNS: cfg.ClusterDNS.Strings(), ClusterDomain: cfg.ClusterDomain, ResolvConf: cfg.ResolvConf,
		Keyring:    keyring,
		NoEnvFiles: cfg.FeatureGates.TurnedOff(config.EnvFiles), NoTrustBundles: cfg.FeatureGates.TurnedOff(config.ClusterTrustBundleProjection),
	}, nil
}

// pulls returns the settings of pulls.
func pulls(cfg *config.Config) *assembly.Pulls {
	return &assembly.Pulls{
		Parallel: int(cfg.MaxParallelImagePulls), QPS: int(cfg.RegistryPullQPS), Burst: int(cfg.RegistryBurst),
		Verification: cfg.PullVerification, Preloaded: cfg.PreloadedImages,
	}
}
