package sim

import (
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	nodeMemory    = 1000
	nodeDisk      = 1000
	hogMemory     = 900
	shutdownGrace = 3 * time.Second
	// pressureTime is how long the node's pressure condition outlasts its cause.
	pressureTime = 5 * time.Second
	// victimTimeout is how long a victim that will not stop delays the next eviction.
	victimTimeout = 30 * time.Second

	memoryHog = "container hogs memory"
	deadLayer = "exited container fills the disk"
)

func protection() ledger.Protection {
	policy := eviction.Policy{
		Thresholds: []eviction.Threshold{
			{Signal: eviction.MemoryAvailable, Least: eviction.Amount{Quantity: nodeMemory / 5}},
			{Signal: eviction.NodeFSAvailable, Least: eviction.Amount{Quantity: nodeDisk / 5}},
		},
		Transition: pressureTime,
	}
	return ledger.Protection{Policy: policy, Shutdown: []ledger.ShutdownStage{{Grace: shutdownGrace}}}
}

// hog makes a container take most of the node's memory, until it exits. Static pods are
// never evicted, so one of theirs would get every other pod evicted.
func (w *world) hog(p *pod, d *dice) bool {
	r := pickRun(p, d, (*run).alive)
	if r == nil || p.scenario.static {
		return false
	}
	w.log(p, "FAULT: %v takes most of the node's memory", r)
	r.hog = true
	return true
}

func (r *run) hogging() bool { return r.hog && r.alive() }

// fillDisk makes the layer of an exited container take all of the disk, until it is removed.
func (w *world) fillDisk(p *pod, d *dice) bool {
	r := pickRun(p, d, func(r *run) bool { return r.state == backend.Exited && r.filled == 0 })
	if r == nil {
		return false
	}
	w.log(p, "FAULT: the layer of %v fills the disk", r)
	r.filled, w.diskFilled = w.now, true
	return true
}

func (w *world) diskIsFull() bool {
	return slices.ContainsFunc(w.pods, func(p *pod) bool { return p.find(func(r *run) bool { return r.filled != 0 && !r.removed }) != nil })
}

// diskWasFilled reports whether pods may have been asked to remove their exited containers.
func (w *world) diskWasFilled() bool {
	return slices.ContainsFunc(w.pods, func(p *pod) bool { return p.find(func(r *run) bool { return r.filled != 0 }) != nil })
}

// reclaimWasHindered reports whether a fault may have kept a dead layer on the disk.
func (w *world) reclaimWasHindered() bool {
	return slices.ContainsFunc(w.pods, func(p *pod) bool {
		return p.find(func(r *run) bool { return r.filled != 0 && max(w.excused, p.excused, p.excusedStop) >= r.filled }) != nil
	})
}

// watchPressure gives the ledger its ticks, where the script has a use for them.
func (a *agent) watchPressure() {
	w := a.world
	if slices.ContainsFunc(w.schedule.script, func(c scriptStep) bool { return c.op.name == memoryHog || c.op.name == deadLayer }) {
		a.execute(a.ledger.Tick(w.time().Mono))
		a.after(eviction.TickPeriod, a.watchPressure)
	}
}

func (a *agent) measure(o ledger.Measure) {
	w := a.world
	stats := w.stats()
	d := w.dice(&w.rngs, volumeStream)
	takes, long := d.latency(), d.span(100*time.Millisecond, 20*time.Second)
	if w.strikes(&d, callSlow) {
		w.log("agent", "FAULT: a measurement takes %v", long)
		takes = long
		a.lateStatsAt = max(a.lateStatsAt, w.now+long)
	}
	a.after(takes, func() { a.execute(a.ledger.Measured(w.time().Mono, o.Scope, stats)) })
}

func (w *world) stats() *backend.Stats {
	if w.out(w.runtime.outage) {
		return nil
	}
	var stats backend.Stats
	stats.Node.Memory = &backend.MemoryStats{Limit: nodeMemory}
	stats.Node.Filesystem = &backend.FilesystemStats{Capacity: nodeDisk, Available: nodeDisk}
	if w.diskIsFull() {
		stats.Node.Filesystem.Available = 0
	}
	for _, p := range w.pods {
		used := &backend.MemoryStats{WorkingSet: 10}
		if p.find((*run).hogging) != nil {
			used.WorkingSet, p.hogged = hogMemory, true
		} else if p.find((*run).alive) == nil {
			continue
		}
		pod := backend.PodStats{Ref: p.ref()}
		pod.Memory = used
		stats.Pods = append(stats.Pods, pod)
		stats.Node.Memory.WorkingSet = min(stats.Node.Memory.WorkingSet+used.WorkingSet, nodeMemory)
	}
	return &stats
}

// powerOff shuts the node down gracefully. Then it reboots, or the shutdown is called off.
func (w *world) powerOff(p *pod, d *dice) bool {
	a := w.agent
	if a == nil || a.shuttingDown {
		return false
	}
	w.log("agent", "USER: shuts the node down")
	lasts := d.span(100*time.Millisecond, 2*shutdownGrace)
	w.extend(&w.excused, lasts+time.Second)
	a.shuttingDown = true
	a.after(0, func() { a.execute(a.ledger.Shutdown(0)) })
	a.after(lasts, func() {
		if d.oneIn(2) {
			w.reboot(p, d)
			return
		}
		w.log("agent", "USER: calls the shutdown off")
		a.shuttingDown = false
		a.execute(a.ledger.CancelShutdown())
	})
	return true
}

// checkEviction checks the ledger's choice of a victim.
func (w *world) checkEviction(k *worker, in lifecycle.Evict) {
	p, justified := k.pod, false
	switch in.Cause { //nolint:exhaustive // No other cause justifies an eviction on the simulated node.
	case lifecycle.CauseShutdown:
		justified = k.agent.shuttingDown
	case lifecycle.CauseEvicted:
		if in.Signal == string(eviction.NodeFSAvailable) {
			justified = w.reclaimWasHindered()
			break
		}
		justified = p.hogged || slices.ContainsFunc(w.pods, func(hog *pod) bool {
			return hog.hogged && (hog.unaccounted || hog.evicted != "" && w.now >= hog.evictedAt+victimTimeout)
		})
	case lifecycle.CausePreempted:
		var used int64
		for _, other := range k.agent.workers {
			used += other.pod.mostCPU()
		}
		justified = !p.scenario.static && used > w.schedule.node.milliCPU &&
			slices.ContainsFunc(k.agent.workers, func(other *worker) bool { return other.pod.scenario.static && !other.machine.Admitted })
	}
	if !justified {
		w.fail(VictimsHaveCause, "%v is ended because %v, and that is not so", p, in.Cause)
	}
	w.note(victimOf + string(in.Cause))
	if p.evicted == "" {
		p.evicted, p.evictedAt = in.Cause, w.now
	}
	// A static pod starts anew after a shutdown, as if its manifest had gone and come back.
	p.suspended = p.suspended || p.scenario.static && in.Cause == lifecycle.CauseShutdown
	p.dropped = p.dropped || p.suspended
}
