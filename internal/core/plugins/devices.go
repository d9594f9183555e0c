package plugins

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

const (
	// startGrace is how long plugins have to register again after the agent has started. Until
	// then the Node keeps its counts of their devices, so that the scheduler sees no restart.
	startGrace = 10 * time.Second
	// absenceGrace is how long the devices of a plugin that has gone stay in the Node's capacity.
	absenceGrace = 5 * time.Minute
)

// DevicePlugins is the node's account of what its device plugins list. It is not safe for concurrent use.
type DevicePlugins struct {
	began      lifecycle.Instant
	incomplete bool
	resources  map[v1.ResourceName]*deviceResource
}

type deviceResource struct {
	// lists are those of the plugins that are connected, by the number of the connection. The newest counts.
	lists map[uint64]placement.Pool
	// last is the list that counted last, or nil if there has been none since the agent started.
	last   []placement.Offer
	lostAt lifecycle.Instant
}

// Devices is what follows from the plugins' lists at one time.
type Devices struct {
	Inventory placement.Inventory
	// Counts are for the Node.
	Counts DeviceCounts
	// Healthy is for the checkpoint. It lacks a resource whose plugin has been gone for long.
	Healthy map[v1.ResourceName][]string
	// Until is when it must be worked out again, or zero.
	Until lifecycle.Instant
}

// DeviceCounts are by resource.
type DeviceCounts map[v1.ResourceName]DeviceCount

// ApplyTo gives a Node's status the counts. Before is its allocatable as it was. A resource whose
// plugin has gone is zero and not absent, as the kubelet shows it.
func (counts DeviceCounts) ApplyTo(status *v1.NodeStatus, before v1.ResourceList) {
	for name, count := range counts {
		_, shown := status.Capacity[name]
		switch {
		case count.Keep && shown:
			status.Allocatable[name] = before[name]
		case shown || count.Capacity > 0:
			status.Capacity[name] = *resource.NewQuantity(int64(count.Capacity), resource.DecimalSI)
			status.Allocatable[name] = *resource.NewQuantity(int64(count.Allocatable), resource.DecimalSI)
		}
	}
}

// DeviceCount is what the Node shows of a resource. With Keep, that stays as it is.
type DeviceCount struct {
	Capacity, Allocatable int
	Keep                  bool
}

// NewDevicePlugins begins with the resources that plugins had before. Incomplete says that there may have been others.
func NewDevicePlugins(now lifecycle.Instant, known []v1.ResourceName, incomplete bool) *DevicePlugins {
	d := &DevicePlugins{began: now, incomplete: incomplete, resources: map[v1.ResourceName]*deviceResource{}}
	for _, name := range known {
		d.resource(name).lostAt = now
	}
	return d
}

func (d *DevicePlugins) resource(name v1.ResourceName) *deviceResource {
	if d.resources[name] == nil {
		d.resources[name] = &deviceResource{lists: map[uint64]placement.Pool{}}
	}
	return d.resources[name]
}

// Listed takes a plugin's whole list. Of two devices with one ID the later counts.
func (d *DevicePlugins) Listed(name v1.ResourceName, list placement.Pool) {
	offers, index := []placement.Offer{}, map[string]int{}
	for _, offer := range list.Offers {
		if i, seen := index[offer.ID]; seen {
			offers[i] = offer
		} else {
			index[offer.ID], offers = len(offers), append(offers, offer)
		}
	}
	list.Offers = offers
	r := d.resource(name)
	r.lists[list.Endpoint] = list
	r.last = r.pool().Offers
}

// Lost says that a plugin's connection has ended.
func (d *DevicePlugins) Lost(now lifecycle.Instant, name v1.ResourceName, endpoint uint64) {
	r := d.resources[name]
	if r == nil || r.lists[endpoint].Endpoint == 0 {
		return
	}
	delete(r.lists, endpoint)
	r.last, r.lostAt = r.pool().Offers, now
}

func (r *deviceResource) pool() placement.Pool {
	if len(r.lists) == 0 {
		return placement.Pool{Offers: r.last}
	}
	return r.lists[slices.Max(slices.Collect(maps.Keys(r.lists)))]
}

// Pool returns the devices of one resource.
func (d *DevicePlugins) Pool(name v1.ResourceName) placement.Pool {
	if r := d.resources[name]; r != nil {
		return r.pool()
	}
	return placement.Pool{}
}

// At returns the devices.
func (d *DevicePlugins) At(now lifecycle.Instant) Devices {
	all := Devices{Counts: DeviceCounts{}, Healthy: map[v1.ResourceName][]string{}}
	before := func(end lifecycle.Instant) bool {
		if now < end && (all.Until == 0 || end < all.Until) {
			all.Until = end
		}
		return now < end
	}
	all.Inventory = placement.Inventory{Pools: map[v1.ResourceName]placement.Pool{}, Incomplete: d.incomplete && before(d.began.Add(startGrace))}
	for name, r := range d.resources {
		pool := r.pool()
		all.Inventory.Pools[name], all.Counts[name] = pool, DeviceCount{}
		if pool.Endpoint == 0 && !before(r.lostAt.Add(absenceGrace)) {
			continue
		}
		healthy := placement.Devices{List: pool.Healthy()}.IDs()
		all.Healthy[name] = healthy
		all.Counts[name] = DeviceCount{Capacity: len(pool.Offers), Allocatable: len(healthy), Keep: pool.Offers == nil && before(d.began.Add(startGrace))}
	}
	return all
}
