package sim

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/topology"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

const (
	// machineCPUs are all of the node's. The first is reserved, which leaves assignableCPUs.
	machineCPUs    = "0-3"
	assignableCPUs = 3
)

// checkpointModel is the node's files of devices and CPUs.
type checkpointModel struct {
	grants  map[types.UID]*placement.Grant
	damaged bool
}

// configureManagers gives a starting agent its machine, and what the checkpoint says. It always knows that the resource is a plugin's.
func (a *agent) configureManagers(config *ledger.Config) {
	w := a.world
	machine := topology.Machine{Nodes: []topology.Node{{}}}
	for id := range assignableCPUs + 1 {
		machine.CPUs = append(machine.CPUs, topology.CPU{ID: id, Core: id})
	}
	placer, err := placement.New(placement.Policy{StaticCPUs: true, ReservedCPUs: cpuset.New(0)}, machine)
	if err != nil {
		panic(err)
	}
	config.Placer, config.Inventory = placer, a.inventory()
	config.Inheritance = ledger.Inheritance{Grants: w.checkpoint.grants, Pinned: true}
	if w.checkpoint.damaged {
		config.Inheritance = ledger.Inheritance{Guesses: w.guessGrants(), DevicesLost: true}
	}
	d := w.dice(&w.rngs, deviceStream)
	a.after(d.span(time.Millisecond, 200*time.Millisecond), w.listDevices)
}

// guessGrants takes a container to own its CPUs if it has as many as it asks for.
func (w *world) guessGrants() map[types.UID]*placement.Grant {
	guesses := map[types.UID]*placement.Grant{}
	for _, p := range w.pods {
		for r := range p.runs {
			if !r.removed && int64(r.cpus.Size())*1000 == r.milliCPU {
				guesses[p.uid] = guesses[p.uid].Overlay(placement.NewGrant([]placement.Assignment{{Container: r.container.name, CPUs: r.cpus.String()}}))
			}
		}
	}
	return guesses
}

// writeCheckpoint stores what the files can hold: no devices that lack their plugin's answer, and none of its options.
func (a *agent) writeCheckpoint() {
	grants := map[types.UID]*placement.Grant{}
	for _, h := range a.ledger.Holders() {
		var all []placement.Assignment
		for _, held := range h.Grant.All() {
			stored := placement.Assignment{Container: held.Container, CPUs: held.CPUs}
			for _, d := range held.Devices {
				if d.Allocation != nil {
					d.Allocation = &placement.Allocation{Answer: d.Allocation.Answer}
					stored.Devices = append(stored.Devices, d)
				}
			}
			all = append(all, stored)
		}
		if grant := placement.NewGrant(all); grant != nil {
			grants[h.UID] = grant
		}
	}
	a.world.checkpoint = checkpointModel{grants: grants}
}

// checkpointSoon carries out a [ledger.GrantsChanged].
func (a *agent) checkpointSoon() {
	w := a.world
	d := w.dice(&w.rngs, deviceStream)
	a.after(max(w.disk.until-w.now, 0)+d.latency(), a.writeCheckpoint)
}

func (c *call) checkpoint(action lifecycle.Checkpoint, takes time.Duration) {
	a, w, d := c.worker.agent, c.worker.agent.world, &c.dice
	long := d.span(500*time.Millisecond, 15*time.Second)
	failed, hung := w.strikes(d, recordFailed) || w.out(w.disk), w.strikes(d, recordHung)
	switch {
	case hung:
		takes = long
		c.injectFault("hangs", long)
	case failed:
		c.injectFault("fails", 0)
	}
	a.after(0, func() { a.execute(a.ledger.Allocated(c.worker.pod.uid, action.Grant)) })
	a.after(takes, func() {
		if failed {
			c.fail(backend.ErrUnknown)
			return
		}
		a.writeCheckpoint()
		c.answer(lifecycle.Result{})
	})
}

func (w *world) damageCheckpoint(_ *pod, d *dice) bool {
	w.endAgent("is killed", d)
	w.log("disk", "FAULT: the checkpoint is damaged")
	w.checkpoint = checkpointModel{damaged: true}
	for _, p := range w.pods {
		p.checkpointLost = p.checkpointLost || p.admittedAt != 0 || p.inRuntime()
	}
	return true
}

// grantLost reports whether both witnesses of a pod's grant have been destroyed.
func (p *pod) grantLost() bool { return p.checkpointLost && p.recordLost }
