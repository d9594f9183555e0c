package cluster

import (
	"context"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/checkpoint"
	"github.com/keelet/keelet/internal/agent/deviceplugin"
	"github.com/keelet/keelet/internal/agent/dra"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/serve/podresources"
)

// nodeDevices connects the device plugins, the DRA drivers, the checkpoints and the pod-resources API.
type nodeDevices struct {
	node *Node
	// resources are for the agent.
	resources   agent.Resources
	plugins     *deviceplugin.Manager
	checkpoints *checkpoint.Writer
	// claims is nil without an API server.
	claims *dra.Manager
	// setCounts gives the API server's Node its devices.
	setCounts func(plugins.DeviceCounts)
}

// openDevices reads the checkpoints. The caller closes the result.
func (n *Node) openDevices(ctx context.Context, runtime backend.Backend) *nodeDevices {
	files := checkpoint.Files{RootDir: n.cfg.RootDir, DevicePluginDir: n.devicePluginDir}
	found := n.readCheckpoints(ctx, files, runtime)
	d := &nodeDevices{node: n, setCounts: func(plugins.DeviceCounts) {}}
	d.plugins = deviceplugin.New(deviceplugin.Config{
		Dir: n.devicePluginDir, Known: found.Resources, Incomplete: found.DevicesLost, Changed: d.setDevices, Metrics: n.metrics, Log: n.log,
	})
	d.checkpoints = checkpoint.NewWriter(files, n.placer, func() checkpoint.State {
		return checkpoint.State{Holders: n.agent.Load().Holders(), Healthy: d.plugins.Devices().Healthy}
	}, n.log)
	devices := d.plugins.Devices()
	n.self.Devices, n.self.DevicesForgotten = devices.Counts, found.DevicesLost || found.DevicesMissing
	d.resources = agent.Resources{Placer: n.placer, Inventory: devices.Inventory, Inheritance: found.Inheritance, Devices: d.plugins, Checkpoints: d.checkpoints}
	if n.client != nil {
		d.claims = dra.New(dra.Config{Found: found.Claims, Save: files.SaveClaims, API: kube.DRA{Client: n.client, Node: n.cfg.NodeName}, Metrics: n.metrics, Log: n.log})
		d.resources.Claims = d.claims
	}
	return d
}

// pinReader is a runtime that can say which CPUs and NUMA nodes its containers have.
type pinReader interface {
	Pins(ctx context.Context) (map[types.UID]map[string]backend.Assigned, error)
}

// readCheckpoints makes up for a damaged one with the records and the runtime.
func (n *Node) readCheckpoints(ctx context.Context, files checkpoint.Files, runtime backend.Backend) checkpoint.Found {
	files.RemoveUnfinished()
	found := files.Read()
	for _, err := range found.Damage {
		n.log.Warn("a checkpoint is damaged; it is rebuilt from the pods' records and the runtime", "error", err)
	}
	if found.ClaimsLost {
		records, _ := record.Read(filepath.Join(n.cfg.RootDir, record.DirName)) // The agent reports those that are lost.
		found.Claims = claims.FromRecords(records)
	}
	reader, ok := backend.As[pinReader](runtime)
	if !found.PinsLost || !ok {
		return found
	}
	// No pod could be admitted without the runtime anyway.
	var pins map[types.UID]map[string]backend.Assigned
	_, _ = wait.Retry(ctx, backoff.Sequence{First: 100 * time.Millisecond, Max: time.Second}, func() (done bool, err error) { // It ends with the context.
		pins, err = reader.Pins(ctx)
		return err == nil, err
	})
	for uid, containers := range pins {
		var all []placement.Assignment
		for name, pin := range containers {
			a := placement.Assignment{Container: name, CPUs: pin.CPUs}
			if nodes, _ := cpuset.Parse(pin.MemoryNodes); !nodes.IsEmpty() {
				a.Memory = []placement.Block{{Nodes: nodes.List()}}
			}
			all = append(all, a)
		}
		found.Guesses[uid] = found.Guesses[uid].Overlay(placement.NewGrant(all))
	}
	return found
}

func (d *nodeDevices) close() {
	if d.claims != nil {
		d.claims.Close()
	}
}

func (d *nodeDevices) setDevices(devices plugins.Devices) {
	d.node.agent.Load().SetInventory(devices.Inventory)
	d.setCounts(devices.Counts)
	d.checkpoints.Changed()
}

func (d *nodeDevices) setRegistered(registered plugins.Registered) {
	d.plugins.SetRegistered(registered.Devices)
	if d.claims != nil {
		d.claims.SetRegistered(registered)
	}
}

func (d *nodeDevices) run(ctx context.Context) error {
	n := d.node
	api := podresources.Server{
		RootDir: n.cfg.RootDir, Placer: n.placer, Holders: n.agent.Load().Holders, Served: n.metrics.PodResourcesServed,
		Inventory: func() placement.Inventory { return d.plugins.Devices().Inventory },
	}
	if d.claims != nil {
		api.Claims = d.claims.OfContainer
	}
	var loops wait.Loops
	loops.Add(d.plugins.Run)
	loops.Add(d.checkpoints.Run)
	loops.Add(func(ctx context.Context) {
		// Pods run without it.
		if err := api.Run(ctx); err != nil {
			n.log.Error("cannot serve the pod-resources API", "error", err)
		}
	})
	return loops.Run(ctx)
}
