package placement

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Inventory is what the device plugins offer. It is never modified.
type Inventory struct {
	// Pools has each resource that a plugin serves, or has served.
	Pools map[v1.ResourceName]Pool
	// Awaited are further resources that count as a plugin's, for as long as the Node says so.
	Awaited []v1.ResourceName
	// Incomplete is set while any other extended resource may yet turn out to be a plugin's.
	Incomplete bool
}

// Pool holds the devices of one resource.
type Pool struct {
	// Endpoint numbers the plugin's connection. It is zero while there is none.
	Endpoint uint64
	// Advises is set if the plugin wants a say in the choice of devices.
	Advises bool
	// Offers is the plugin's last list, each ID once. It is nil until there has been one.
	Offers []Offer
}

// Offer is a device as its plugin lists it.
type Offer struct {
	Device
	Healthy bool
}

// Healthy returns the devices that can be given out now.
func (p Pool) Healthy() (devices []Device) {
	for _, offer := range p.Offers {
		if offer.Healthy && p.Endpoint != 0 {
			devices = append(devices, offer.Device)
		}
	}
	return devices
}

// Manages reports whether a resource stands for devices, and not just for a number that the scheduler counts.
func (i Inventory) Manages(name v1.ResourceName) bool {
	_, known := i.Pools[name]
	return known || slices.Contains(i.Awaited, name) || i.Incomplete && podspec.IsExtended(name)
}

// unavailable says why no device of one of the resources can be chosen now, or returns "". A plugin
// that has just started often lists no healthy device at first, so that is no shortage either.
func (i Inventory) unavailable(names []v1.ResourceName, held []*Grant) string {
	for _, name := range names {
		unknown := func(g *Grant) bool {
			for _, d := range g.AllDevices {
				if d.Resource == name && len(d.List) == 0 {
					return true
				}
			}
			return false
		}
		switch pool := i.Pools[name]; {
		case pool.Endpoint == 0:
			return fmt.Sprintf("the device plugin of %s has not registered", name)
		case len(pool.Healthy()) == 0:
			return fmt.Sprintf("the device plugin of %s lists no healthy device", name)
		case slices.ContainsFunc(held, unknown):
			return fmt.Sprintf("another pod runs with devices of %s, and no checkpoint or record says which", name)
		}
	}
	return ""
}

// Health returns the health of a grant's devices, by container. It fails until each of their plugins has given a list.
func (i Inventory) Health(g *Grant) (byContainer map[string][]v1.ResourceStatus, ok bool) {
	byContainer = map[string][]v1.ResourceStatus{}
	for container, d := range g.AllDevices {
		offers := i.Pools[d.Resource].Offers
		if offers == nil || len(d.List) == 0 {
			return nil, false
		}
		// Plugins that share a GPU list tens of thousands of devices.
		healthy := make(map[string]bool, len(d.List))
		for _, device := range d.List {
			healthy[device.ID] = false
		}
		for _, offer := range offers {
			if _, held := healthy[offer.ID]; held {
				healthy[offer.ID] = offer.Healthy
			}
		}
		status := v1.ResourceStatus{Name: d.Resource}
		for _, id := range d.IDs() {
			// A device that its plugin no longer lists has most likely failed.
			health := v1.ResourceHealthStatusUnhealthy
			if healthy[id] {
				health = v1.ResourceHealthStatusHealthy
			}
			status.Resources = append(status.Resources, v1.ResourceHealth{ResourceID: v1.ResourceID(id), Health: health})
		}
		byContainer[container] = append(byContainer[container], status)
	}
	return byContainer, true
}
