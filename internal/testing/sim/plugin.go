package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// adviceTimeout is how long the agent waits for a plugin's preference.
const adviceTimeout = 10 * time.Second

func deviceIDs() []string { return []string{"gpu0", "gpu1", "gpu2"} }

// pluginModel is the node's device plugin.
type pluginModel struct {
	// It is not there during absence, and answers no call during hang.
	absence, hang outage
	// failed has the time for which each device is unhealthy.
	failed map[string]time.Duration
	// allocated names the pod for which each device was last allocated in this boot.
	allocated   map[string]*pod
	connections uint64
}

func (w *world) healthyDevices() []string {
	return slices.DeleteFunc(deviceIDs(), func(id string) bool { return w.now < w.plugin.failed[id] })
}

// listDevices tells the agent what the plugin now offers, or that it has gone.
func (w *world) listDevices() {
	a := w.agent
	if a == nil {
		return
	}
	if w.out(w.plugin.absence) {
		a.pool.Endpoint = 0
	} else {
		if a.pool.Endpoint == 0 {
			w.plugin.connections++
			a.pool.Endpoint = w.plugin.connections
		}
		a.pool.Advises, a.pool.Offers = w.schedule.node.managers.advises, nil
		for _, id := range deviceIDs() {
			a.pool.Offers = append(a.pool.Offers, placement.Offer{Device: placement.Device{ID: id}, Healthy: w.now >= w.plugin.failed[id]})
		}
	}
	w.log("plugin", "offers %v", a.pool.Healthy())
	a.execute(a.ledger.SetInventory(a.inventory()))
}

func (a *agent) inventory() placement.Inventory {
	return placement.Inventory{Pools: map[v1.ResourceName]placement.Pool{deviceResource: a.pool}}
}

// pluginChanges has the agent told of a change now, and of its end later. The pods that have devices may be busy until then.
func (w *world) pluginChanges(lasts time.Duration) {
	w.after(0, w.listDevices)
	w.after(lasts, w.listDevices)
	w.delayQuiet(lasts + time.Second)
}

func (w *world) delayQuiet(d time.Duration) {
	for _, p := range w.pods {
		w.extend(&p.quietAt, d)
	}
}

func (w *world) stopPlugin(_ *pod, d *dice) bool {
	lasts := d.span(100*time.Millisecond, 20*time.Second)
	w.log("plugin", "FAULT: is away for %v", lasts)
	w.extend(&w.plugin.absence.until, lasts)
	w.pluginChanges(lasts)
	return true
}

func (w *world) hangPlugin(_ *pod, d *dice) bool {
	lasts := d.span(time.Second, 20*time.Second)
	w.log("plugin", "FAULT: hangs for %v", lasts)
	w.extend(&w.plugin.hang.until, lasts)
	w.delayQuiet(lasts + time.Second)
	return true
}

// failDevice makes one unhealthy. The first may stay so for good.
func (w *world) failDevice(_ *pod, d *dice) bool {
	id, lasts := pick(d, deviceIDs()...), d.span(100*time.Millisecond, 20*time.Second)
	w.plugin.failed[id] = max(w.plugin.failed[id], w.now+lasts)
	if id == deviceIDs()[0] && d.oneIn(2) {
		w.plugin.failed[id] = forever
	}
	w.log("plugin", "FAULT: %s is unhealthy for %v%s", id, lasts, word(w.plugin.failed[id] == forever, "and then for good"))
	w.pluginChanges(lasts)
	return true
}

// advise answers with devices that need not be among those on offer.
func (a *agent) advise(o ledger.AskPlugin) {
	w := a.world
	d := w.dice(&w.rngs, deviceStream)
	takes, advice := d.latency(), []string{pick(&d, deviceIDs()...), pick(&d, deviceIDs()...)}
	if w.out(w.plugin.hang) {
		takes, advice = adviceTimeout, nil
		w.delayQuiet(takes + time.Second)
	}
	w.note(pluginAdvised)
	k := a.worker(o.UID)
	k.questions++
	a.after(takes, func() {
		k.questions--
		a.execute(a.ledger.Advised(o, advice))
	})
}

// callPlugin carries out a call about some devices, once the plugin answers.
func (c *call) callPlugin(devices placement.Devices, do func() lifecycle.Result) {
	a, w := c.worker.agent, c.worker.agent.world
	switch {
	case c.abandoned():
	case a.pool.Endpoint == 0:
		c.excuse(0)
		c.fail(backend.ErrRetry)
	case w.out(w.plugin.hang):
		stall := w.plugin.hang.until - w.now
		c.excuse(stall)
		w.after(stall, func() { c.callPlugin(devices, do) })
	default:
		w.checkDevicesUnused(c, devices.IDs())
		c.answer(do())
	}
}

func (c *call) allocate(a lifecycle.Allocate) {
	w := c.worker.agent.world
	c.callPlugin(a.Devices, func() lifecycle.Result {
		for _, id := range a.Devices.IDs() {
			w.plugin.allocated[id] = c.worker.pod
		}
		return lifecycle.Result{Allocation: placement.Allocation{Answer: []byte{byte(w.boots)}, NoPreStart: !w.schedule.node.managers.preStarts}}
	})
}

func (c *call) preStart(a lifecycle.PreStart) {
	c.callPlugin(a.Devices, func() lifecycle.Result {
		c.container.devicesReadied = true
		return lifecycle.Result{}
	})
}
