package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/pleg"
	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Agent runs the pods of one node.
type Agent struct {
	config  Config
	plegs   map[string]*pleg.PLEG
	relays  map[string]*eventRelay
	changes changes
	wg      sync.WaitGroup

	// mu serializes the ledger's inputs and the execution of its orders. Nothing blocks under it.
	mu      sync.Mutex
	ledger  *ledger.Ledger
	workers map[types.UID]*worker.Worker
	// running is the context of Run. It is nil outside Run, when workers only queue their inputs.
	running context.Context
	// endMemoryWatch is nil until the first watch of memory.
	endMemoryWatch context.CancelFunc
}

// New reads the records and returns an agent that does nothing until it is run.
func New(config Config) (*Agent, error) {
	if config.Backends[""] == nil || config.Env == nil || config.Store == nil {
		return nil, errors.New("an agent needs a default backend, an environment and a store")
	}
	if _, assigns := backend.As[backend.Assigner](config.Backends[""]); config.Resources.Placer != nil && !assigns {
		return nil, errors.New("the default backend cannot give pods devices or CPUs")
	}
	config.Publisher = cmp.Or[Publisher](config.Publisher, noop{})
	config.Events = cmp.Or[Events](config.Events, noop{})
	config.Metrics = cmp.Or[Metrics](config.Metrics, noop{})
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.PressureChanged == nil {
		config.PressureChanged = func([]v1.NodeConditionType) {}
	}
	if config.NodeEvent == nil {
		config.NodeEvent = func(_, _, _ string) {}
	}
	if config.Clock.Boot == "" {
		var err error
		if config.Clock, err = worker.SystemClock(); err != nil {
			return nil, err
		}
	}

	a := &Agent{config: config, plegs: map[string]*pleg.PLEG{}, workers: map[types.UID]*worker.Worker{}}
	a.relays = a.newEventRelays()
	ledgerConfig := ledger.Config{
		Backends: map[string]ledger.Backend{}, Protection: config.Protection, TurnedOff: config.Options.TurnedOff,
		ListsAllResources: config.Options.ListsAllResources, RereadsNode: config.RereadNode != nil,
		Placer: config.Resources.Placer, Inventory: config.Resources.Inventory, Inheritance: config.Resources.Inheritance,
	}
	for name, b := range config.Backends {
		a.plegs[name] = pleg.New(b, runtimeSink{a, name}, config.Log)
		var traits ledger.Backend
		if admitter, ok := backend.As[backend.Admitter](b); ok {
			traits.Admit = admitter.Admit
		}
		if swapper, ok := backend.As[backend.Swapper](b); ok {
			traits.Swaps = swapper.Swaps
		}
		_, traits.CanResize = backend.As[backend.Resizer](b)
		_, traits.CollectsImages = backend.As[backend.ImageCollector](b)
		ledgerConfig.Backends[name] = traits
	}
	for _, s := range config.Sources {
		ledgerConfig.Sources = append(ledgerConfig.Sources, s.Kind())
	}
	records, unreadable := config.Store.Load()
	for _, err := range unreadable {
		config.Log.Warn("A pod's record cannot be read; the pod is rebuilt from the runtime and its source", "error", err)
	}
	var orders []ledger.Order
	a.ledger, orders = ledger.New(ledgerConfig, records)
	a.execute(orders)
	return a, nil
}

// Run works until the context ends or a source fails. It leaves the pods running,
// and returns with every goroutine gone. It may be called once.
func (a *Agent) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a.mu.Lock()
	a.running = ctx
	for _, w := range a.workers {
		w.Start(ctx, &a.wg)
	}
	for _, p := range a.plegs {
		p.Start(ctx, &a.wg)
	}
	for _, relay := range a.relays {
		a.background(relay.run)
	}
	if a.config.Protection.Enabled() {
		a.background(a.watchPressure)
	}
	if a.config.Protection.ReportOOMs {
		a.background(a.reportSystemOOMs)
	}
	a.mu.Unlock()

	var sources wait.Loops
	for _, s := range a.config.Sources {
		sources = append(sources, func(ctx context.Context) error {
			if err := s.Run(ctx, sourceSink{a, s.Kind()}); err != nil {
				return fmt.Errorf("pod source %q: %w", s.Kind(), err)
			}
			return nil
		})
	}
	err := sources.Run(ctx)
	if err != nil {
		cancel()
	}

	<-ctx.Done()
	a.mu.Lock()
	a.running = nil
	a.mu.Unlock()
	a.wg.Wait()
	return err
}

// SetNode gives the node's capacity, labels, taints and addresses. New pods wait for
// the first call. The Node must not be modified afterwards.
func (a *Agent) SetNode(node *v1.Node) {
	a.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.SetNode(node) })
}

// updateLedger gives the ledger one input, and executes the orders that follow.
func (a *Agent) updateLedger(input func(*ledger.Ledger) []ledger.Order) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.execute(input(a.ledger))
}

// background runs a task if the agent is running. The caller holds mu.
func (a *Agent) background(task func(context.Context)) {
	if ctx := a.running; ctx != nil {
		a.wg.Go(func() { task(ctx) })
	}
}

func (a *Agent) newWorker(o ledger.Spawn) *worker.Worker {
	c := &a.config
	config := lifecycle.Config{
		Boot: c.Clock.Boot, MaxBackOff: c.Options.MaxBackOff, NoEarlyProbes: c.Options.NoEarlyProbes, NoRestartRules: c.Options.NoRestartRules,
		PreferIPv6: c.Options.PreferIPv6, AwaitHostIP: c.Options.AwaitHostIP,
		ResourceClaims: c.Resources.Claims != nil, NoResourceHealth: c.Options.NoResourceHealth,
	}
	out := &podReporter{agent: a, id: o.Identity, log: c.Log.With("pod", o.Ref().String(), "uid", o.UID)}
	out.metrics = newPodMetrics(c.Metrics, o.Record != nil)
	var pod *lifecycle.Pod
	if o.Record != nil {
		pod = lifecycle.Restore(config, c.Clock.Now(), o.Record)
	} else {
		pod = lifecycle.New(config, o.Identity)
	}
	return worker.New(worker.Config{
		Backend: c.Backends[o.Backend], Env: c.Env, Store: c.Store, Clock: c.Clock, Reporter: out, Worked: c.Metrics.PodWorked, Log: out.log,
		Devices: c.Resources.Devices, Checkpoint: a.checkpoint, Claims: c.Resources.Claims,
	}, pod)
}
