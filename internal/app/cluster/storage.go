package cluster

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/registry"
	"github.com/keelet/keelet/internal/agent/storage"
	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/core/volumes"
	"github.com/keelet/keelet/internal/drivers"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/kube/csinode"
	"github.com/keelet/keelet/internal/serve/server"
)

// nodeStorage connects the node's volumes, its plugins and what the API server shows of both.
type nodeStorage struct {
	*storage.Manager
	registry *registry.Registry
	// client, csiNode and joined are nil without an API server. The last is set before run.
	client  *kube.Client
	csiNode *csinode.Updater
	joined  *apinode.Node
}

// openStorage finds the volumes that are mounted. The registry also tells others of the plugins. The caller closes the result.
func (n *Node) openStorage(others func(plugins.Registered)) (*nodeStorage, error) {
	cfg := n.cfg
	host, err := drivers.New(drivers.Config{RootDir: cfg.RootDir, Node: cfg.NodeName, FlexDir: cfg.VolumePluginDir, Called: n.metrics.CSICalled, Log: n.log})
	if err != nil {
		return nil, err
	}
	s := &nodeStorage{client: n.client}
	s.registry = registry.New(registry.Config{
		Dir: filepath.Join(cfg.RootDir, "plugins_registry"), DescribeCSI: host.DescribeCSI, Log: n.log,
		Changed: func(registered plugins.Registered) {
			s.setDrivers(registered)
			others(registered)
		},
	})
	c := storage.Config{
		Node: cfg.NodeName, Host: host,
		Machine: volumes.Config{MeasureEvery: cfg.VolumeStatsPeriod(), NoController: n.client == nil || !cfg.EnableControllerAttachDetach},
		InUse:   s.setInUse, LimitReached: s.registry.Refresh, Event: s.event, Called: n.metrics.VolumeCalled, Log: n.log,
	}
	if n.client != nil {
		c.API, s.csiNode = kube.Storage{Client: n.client}, csinode.New(n.client, cfg.NodeName, n.log)
	}
	s.Manager, err = storage.New(c)
	return s, err
}

func (s *nodeStorage) run(ctx context.Context) error {
	var loops wait.Loops
	loops.Add(s.registry.Run)
	if s.client == nil {
		s.setPolicies(nil)
	} else {
		loops.Add(s.csiNode.Run)
		loops.Add(func(ctx context.Context) { s.client.FollowCSIDrivers(ctx, s.setPolicies) })
	}
	return loops.Run(ctx)
}

func (s *nodeStorage) setNode(node *v1.Node) {
	s.registry.SetNode(node)
	if s.csiNode != nil {
		s.csiNode.SetNode(node)
	}
}

func (s *nodeStorage) setPolicies(policies map[string]*storagev1.CSIDriverSpec) {
	s.Send(volumes.Policies(policies))
	s.registry.SetPolicies(policies)
}

func (s *nodeStorage) setDrivers(registered plugins.Registered) {
	byName := volumes.Drivers{}
	for _, plugin := range registered.Drivers {
		byName[plugin.Name] = plugin.Driver
	}
	s.Send(byName)
	if s.joined != nil {
		s.joined.Updater.SetCSIDrivers(registered)
		s.csiNode.SetDrivers(registered)
	}
}

func (s *nodeStorage) setInUse(inUse volumes.InUse) {
	if s.joined != nil {
		s.joined.Updater.SetVolumesInUse(inUse)
	}
}

func (s *nodeStorage) event(e volumes.Event) {
	if s.joined == nil {
		return
	}
	s.joined.Events.Pod(e.Pod, "", e.Type, e.Reason, e.Message)
	if e.Claim != nil {
		s.joined.Events.Claim(e.Claim, e.Type, e.Reason, e.Message)
	}
}

// unstagePatience is how long a hand-back waits for the drivers.
const unstagePatience = 2 * time.Minute

// HandBack calls stopPods with the volumes of a node whose agent has stopped. It then unstages
// those that no pod has, which a kubelet would never find.
func HandBack(ctx context.Context, cfg *config.Config, log *slog.Logger, stopPods func(podenv.Storage) error) error {
	s, err := (&Node{cfg: cfg, log: log, metrics: server.NewMetrics()}).openStorage(func(plugins.Registered) {})
	if err != nil {
		return err
	}
	defer s.Close()
	s.setNode(&v1.Node{})
	running, stop := context.WithCancel(ctx)
	var loop sync.WaitGroup
	defer loop.Wait()
	defer stop()
	loop.Go(func() { _ = s.run(running) }) // None of its loops fails.

	if err := stopPods(s); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, unstagePatience)
	defer cancel()
	if drained := s.AwaitDrained(waiting, nil); !drained {
		return errors.New("a volume that no pod has is still staged; see that its driver runs, and try again")
	}
	return nil
}

// volumeMeter adds the volumes that drivers measure to a backend's stats.
type volumeMeter struct {
	backend.Meter
	storage *storage.Manager
}

func (m volumeMeter) Stats(ctx context.Context, opts backend.StatsOptions) (backend.Stats, error) {
	stats, err := m.Meter.Stats(ctx, opts)
	if opts.OnlyCPUAndMemory {
		return stats, err
	}
	for i := range stats.Pods {
		pod := &stats.Pods[i]
		for _, measured := range m.storage.Usage(pod.Ref.UID) {
			// An earlier keelet may have mounted a local volume without a driver.
			pod.Volumes = slices.DeleteFunc(pod.Volumes, func(v backend.VolumeStats) bool { return v.Name == measured.Name })
			pod.Volumes = append(pod.Volumes, measured)
		}
	}
	return stats, err
}
