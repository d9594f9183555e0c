// Package fleet runs many hollow nodes in one process, each on a backend in memory.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/backends/hollow"
)

// Mark is the key of the label that every hollow Node has, and of the taint that
// it has by default. No Node without the label is ever used or removed.
const Mark = "keelet.io/hollow"

// parallel bounds the nodes that register, or are removed, at once.
const parallel = 16

// Config describes a fleet. All but Labels, Taints, Capacity, StartLatency,
// Faults and Light is required.
type Config struct {
	API *rest.Config
	// Nodes is their number. They are named Prefix-0, Prefix-1 and so on.
	Nodes  int
	Prefix string

	Labels   map[string]string
	Taints   []v1.Taint
	Capacity v1.ResourceList
	// NodeCIDR and PodCIDR give each node and each pod an address of its own.
	NodeCIDR, PodCIDR netip.Prefix
	StartLatency      time.Duration
	Faults            Faults
	// Light has the nodes share their connections and watches, send no event and ask for no token.
	Light bool

	// Progress is told how many nodes have been "registered" or "removed" so far,
	// one call at a time.
	Progress func(what string, count int)
	Log      *slog.Logger
}

func (c *Config) name(i int) string { return c.Prefix + "-" + strconv.Itoa(i) }

// describe returns what the nodes have in common, and the longest name.
func (c *Config) describe() (apinode.Virtual, error) {
	self := apinode.Virtual{Name: c.name(c.Nodes - 1), API: c.API, Labels: map[string]string{}, Taints: c.Taints, Capacity: c.Capacity, Log: c.Log}
	maps.Copy(self.Labels, c.Labels)
	self.Labels[Mark] = "true"
	switch hostBits := c.NodeCIDR.Addr().BitLen() - c.NodeCIDR.Bits(); {
	case c.Nodes < 1:
		return self, errors.New("--nodes must be at least 1")
	case hostBits < 31 && c.Nodes >= 1<<hostBits:
		return self, fmt.Errorf("--node-cidr: %v has too few addresses for %d nodes", c.NodeCIDR, c.Nodes)
	case c.PodCIDR.IsSingleIP():
		return self, fmt.Errorf("--pod-cidr: %v has no address for a pod", c.PodCIDR)
	case c.NodeCIDR.Overlaps(c.PodCIDR):
		return self, fmt.Errorf("--node-cidr %v overlaps --pod-cidr %v", c.NodeCIDR, c.PodCIDR)
	case c.StartLatency < 0:
		return self, errors.New("--start-latency must not be negative")
	}
	return self, errors.Join(self.Validate(), c.Faults.validate())
}

// Run runs the nodes until the context ends, and then removes their Nodes.
func Run(ctx context.Context, c Config) error {
	self, err := c.describe()
	if err != nil {
		return err
	}
	client, err := self.Connect()
	if err != nil {
		return err
	}
	defer client.Disconnect()
	registry := newRegistry(&c, client)

	parts, running := errgroup.WithContext(ctx)
	parts.Go(func() error { return registry.follow(running) })
	var shared common
	if c.Light {
		var watches sync.WaitGroup
		defer watches.Wait()
		shared = c.share(running, &watches, client)
	}
	pods, address := hollow.NewAddressPool(c.PodCIDR), c.NodeCIDR.Masked().Addr()
	started := 0
	for ; started < c.Nodes && registry.awaitRoom(running, started); started++ {
		name, index := c.name(started), uint64(started)
		log := c.Log.With("node", name)
		runtime := hollow.New(hollow.Options{StartLatency: c.StartLatency, Addresses: pods})
		address = address.Next()
		node := self
		node.Name, node.IPs, node.Log = name, []netip.Addr{address}, log
		parts.Go(func() error { return runNode(running, &node, runtime, shared) })
		if len(c.Faults.Kinds) > 0 {
			parts.Go(func() error {
				c.Faults.inject(running, runtime, index, log)
				return nil
			})
		}
	}
	if failure := parts.Wait(); ctx.Err() == nil {
		err = failure
	}
	return errors.Join(err, registry.remove(context.WithoutCancel(ctx), started))
}
