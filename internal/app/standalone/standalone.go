// Package standalone is `keelet run`: the agent on one machine, with manifests in
// the place of an API server.
package standalone

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/credentials"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/app/standalone/display"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/serve/local"
	"github.com/keelet/keelet/internal/sys/rootless"
)

// Config configures [Run].
type Config struct {
	Manifests *files.Loader
	// Project is the one that the user named, or empty.
	Project Project
	// RootDir is absolute, and Root is the lock on it.
	RootDir string
	Root    *local.Root

	// Stay keeps the run going when every pod has finished, for their logs and for commands.
	Stay bool
	// Down makes the run end at once, which removes the pods of an earlier one. With Kill they get no grace period.
	Down, Kill bool

	// Host runs the pods of the runtime class "host", and Containers all others. Without a Host it runs all.
	Host, Containers backend.Backend
	Checks           Checks
	// CheckContainers says why Containers must not be used, if there is a reason.
	CheckContainers func(context.Context) error
	// Pull, if set, replaces every image's pull policy.
	Pull v1.PullPolicy
	// MaxReplicas caps each workload's replicas, unless it is 0.
	MaxReplicas int32
	// Nameserver, if set, answers for the host's own in pods that have a network of their own.
	Nameserver string
	// NoLimits, if set, says why Containers enforces no limit on CPU or memory.
	NoLimits string
	// Report, if set, runs beside the pods, and can print the backend's messages among their output.
	Report func(ctx context.Context, say func(message string))
	// DataPlane, if set, is given the Services.
	DataPlane DataPlane
	// Control, if set, lets other goroutines follow and steer the workloads.
	Control *Control
	// Observer, if set, is told of the node and the pods.
	Observer Observer

	Out      io.Writer
	Terminal display.Terminal
	// Summary shows the workloads under the output of a terminal, laid out anew at each Resized.
	Summary bool
	Resized <-chan os.Signal
	// Interrupts are requests to stop: the first gracefully, the second at once,
	// and the third without waiting for the pods.
	Interrupts <-chan os.Signal
	Log        *slog.Logger
}

func (c *Config) backendOf(pod *v1.Pod) backend.Backend {
	if c.Host != nil && workloads.OnHost(pod) {
		return c.Host
	}
	return c.Containers
}

// Outcome is how a run ended.
type Outcome struct {
	// Succeeded means that every pod did.
	Succeeded bool
	// Interrupt is the signal that ended the run, if one did.
	Interrupt os.Signal
}

// WorkDir is for what lasts only as long as the pods do. Unlike the claims beside
// it, it may be removed whenever none runs.
func WorkDir(rootDir string) string { return filepath.Join(rootDir, "run") }

func recordsDir(rootDir string) string { return filepath.Join(WorkDir(rootDir), record.DirName) }

// Run runs the manifests' pods until all have finished, and removes them. If the
// context ends first they are left running, for the next Run to adopt.
func Run(ctx context.Context, config Config) (_ Outcome, err error) {
	keyring, err := credentials.NewKeyring(credentials.Options{ConfigDirs: credentials.UserConfigDirs(), Helpers: rootless.AsUser, Log: config.Log})
	if err != nil {
		return Outcome{}, err
	}
	store, err := record.OpenDir(recordsDir(config.RootDir))
	if err != nil {
		return Outcome{}, fmt.Errorf("cannot keep records: %w", err)
	}
	if config.Control == nil {
		config.Control = NewControl()
	}
	node := describeNode(config.RootDir)
	s := &session{config: config, node: node, claims: newRunClaims(config), sinks: make(sinkSource, 1), stateLog: stateLog{log: config.Log}}
	screen := display.New(display.Config{
		Out: config.Out, Terminal: config.Terminal, SpoolDir: WorkDir(config.RootDir),
		Backend: config.backendOf, Namespace: config.Manifests.Options.Namespace,
		Exits: func(pod *v1.Pod) []lifecycle.Exit {
			known, _ := agentsPod(s.agent, pod)
			return known.Why.Exits
		},
	})
	s.display = screen
	defer func(ctx context.Context) { err = errors.Join(err, s.closeDisplay(ctx)) }(ctx)

	names := newNames(sync.OnceValue(MachineIP))
	objects := newObjects(s.claims)
	var env *podenv.Env
	hostsChanged := func(affected func(types.UID) bool) { env.HostsChanged(affected) }
	s.objects, s.names, s.statuses = objects, names, newStatuses(screen, names, hostsChanged)
	assembled, err := assembly.New(assembly.Config{
		Agent: agent.Config{
			Backends: config.backends(),
			Sources:  []source.Source{s.sinks},
			Store:    store, Publisher: config.observed(s.statuses), Events: screen, Log: config.Log,
		},
		Env: s.useDataPlane(podenv.Config{
			Objects: objects, ClusterDomain: ClusterDomain, ResolvConf: resolvConf(), Forwarder: config.Nameserver,
			ExtraHosts: names.hostsFor, AwaitHosts: names.await, Keyring: keyring,
		}),
		// The images outlast the run, so the records of their pulls are not in its work directory.
		StateDir: config.RootDir, Protection: assembly.OnlyPodLimits(),
	})
	if err != nil {
		return Outcome{}, err
	}
	s.agent, env = assembled.Agent, assembled.Env
	server, err := config.Root.Listen(s.agent, objects)
	if err != nil {
		return Outcome{}, err
	}
	server.Offer(offer{config.Control, screen, objects})

	ctx, stop := context.WithCancel(ctx)
	background, ctx := errgroup.WithContext(ctx)
	defer func() {
		stop()
		_ = background.Wait() // A failure that ended the run is the context's cause.
	}()
	s.followNode(ctx, background, assembled)
	background.Go(func() error { return assembled.Run(ctx) })
	background.Go(func() error { return server.Run(ctx) })
	if config.Summary && config.Terminal.Size != nil {
		background.Go(func() error {
			showSummary(ctx, config, screen)
			return nil
		})
	}
	if config.Report != nil {
		background.Go(func() error {
			config.Report(ctx, s.say)
			return nil
		})
	}
	outcome, err := s.run(ctx)
	if errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	}
	return outcome, err
}

// sinkSource is a source that sends its sink to whoever receives from it.
type sinkSource chan source.Sink

func (sinkSource) Kind() podspec.Source { return podspec.SourceRun }

func (i sinkSource) Run(ctx context.Context, sink source.Sink) error {
	i <- sink
	<-ctx.Done()
	return nil
}
