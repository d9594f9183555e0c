package cluster

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/serve/nodelog"
	"github.com/keelet/keelet/internal/serve/podsapi"
	"github.com/keelet/keelet/internal/serve/profiling"
	"github.com/keelet/keelet/internal/serve/server"
)

// Process is what the API's debugging routes show and set of the program.
type Process struct {
	// Flags holds those on the command line, by name.
	Flags map[string]string
	// Level is that of the node's log.
	Level *slog.LevelVar
}

// Expose gives the debugging routes the process's flags and log level. It must come before Run.
func (n *Node) Expose(process Process) { n.process = process }

// Metrics returns the node's, for the backend to report to.
func (n *Node) Metrics() *server.Metrics { return n.metrics }

func (n *Node) newServer(runtime backend.Backend, pods *agent.Agent, storage *nodeStorage) (*server.Server, error) {
	cfg := n.cfg
	authn, authz := &cfg.Authentication, &cfg.Authorization
	c := server.Config{
		NodeName: cfg.NodeName,
		TLS: server.TLS{
			CertFile: cfg.TLSCertFile, KeyFile: cfg.TLSPrivateKeyFile, CertDir: cfg.CertDir,
			MinVersion: cfg.TLSMinVersion, CipherSuites: cfg.TLSCipherSuites, Curves: cfg.TLSCurvePreferences,
			NoReload: !cfg.FeatureGates.Enabled(config.ReloadKubeletServerCertificateFile),
		},
		Auth: server.Auth{
			ClientCAFile: authn.X509.ClientCAFile, Anonymous: authn.Anonymous.Enabled, Tokens: authn.Webhook.Enabled,
			AlwaysAllow: authz.Mode == "AlwaysAllow", NoReload: !cfg.FeatureGates.Enabled(config.ReloadKubeletClientCAFile),
			TokenTTL: authn.Webhook.CacheTTL.Duration, AllowTTL: authz.Webhook.AllowedTTL.Duration, DenyTTL: authz.Webhook.DeniedTTL.Duration,
		},
		Pods: pods, Metrics: n.metrics, Configz: configz{cfg, runtime}, System: n.self.System, Log: n.log,
		NoDebuggingHandlers: !cfg.EnableDebuggingHandlers, NoCheckpoints: !cfg.FeatureGates.Enabled(config.ContainerCheckpoint), Debug: n.debugRoutes(),
	}
	if cfg.EnableServer {
		c.Address = netip.AddrPortFrom(cfg.Address.Addr, uint16(cfg.Port)).String()
	}
	if cfg.ReadOnlyPort != 0 {
		c.ReadOnlyAddress = netip.AddrPortFrom(cfg.Address.Addr, uint16(cfg.ReadOnlyPort)).String()
		n.log.Warn("readOnlyPort shows every pod's spec to anyone who can reach it", "address", c.ReadOnlyAddress)
	}
	if cfg.HealthzPort != 0 {
		c.HealthzAddress = netip.AddrPortFrom(cfg.HealthzBindAddress.Addr, uint16(cfg.HealthzPort)).String()
	}
	if n.client != nil {
		c.Auth.Reviewer = n.client
	}
	if n.serving != nil {
		c.TLS.Certificate = n.serving.Certificate
	}
	if meter, ok := backend.As[backend.Meter](runtime); ok {
		c.Meter = volumeMeter{meter, storage.Manager}
	}
	return server.New(c)
}

// debugRoutes returns those that the configuration turns on.
func (n *Node) debugRoutes() server.Debug {
	cfg := n.cfg
	debug := server.Debug{Statusz: cfg.FeatureGates.Enabled(config.ComponentStatusz)}
	if cfg.EnableSystemLogHandler {
		debug.NodeLogs = nodelog.Handler{Dir: "/var/log", PodLogDir: cfg.PodLogsDir, Queries: cfg.EnableSystemLogQuery}
	}
	if cfg.EnableProfilingHandler && cfg.EnableDebuggingHandlers && cfg.EnableServer {
		debug.Profiles = profiling.Handler(cfg.EnableContentionProfiling)
	}
	if cfg.EnableDebugFlagsHandler {
		debug.Level = n.process.Level
	}
	if cfg.FeatureGates.Enabled(config.ComponentFlagz) {
		debug.Flags = n.process.Flags
	}
	return debug
}

// servePodsAPI does not stop the node if it fails, since pods run without it.
func (n *Node) servePodsAPI(ctx context.Context, pods *agent.Agent) {
	if !n.cfg.FeatureGates.Enabled(config.PodsAPI) {
		return
	}
	if err := (podsapi.Server{RootDir: n.cfg.RootDir, Pods: pods, Served: n.metrics.PodsAPIServed}).Run(ctx); err != nil {
		n.log.Error("cannot serve the Pods API", "error", err)
	}
}

// watchAPIClient adds the series of the client and of its certificates.
func (n *Node) watchAPIClient() {
	if n.client != nil {
		n.metrics.CountAPIRequests()
	}
	if n.identity != nil {
		n.metrics.WatchClientCertificate(n.identity)
	}
	if n.serving != nil {
		n.metrics.WatchServingCertificate(n.serving)
	}
}
