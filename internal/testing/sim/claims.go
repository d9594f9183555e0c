package sim

import (
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// claimState is that of a pod's ResourceClaim. It stands for package claims, which has schedules of its own.
type claimState struct {
	// held is set from when the claim is asked for until it is unprepared.
	held bool
	// askedBy is the last agent to ask for it, and preparedBy the one that has it prepared.
	askedBy, preparedBy *agent
	// released is set once any agent has asked for its release.
	released bool
}

func (w *world) stopDriver(_ *pod, d *dice) bool {
	lasts := d.span(100*time.Millisecond, 20*time.Second)
	w.log("driver", "FAULT: is away for %v", lasts)
	w.extend(&w.driver.until, lasts)
	return true
}

func (c *call) prepareClaims() lifecycle.Result {
	a, claim := c.worker.agent, &c.worker.pod.claim
	claim.held, claim.askedBy = true, a
	if a.world.out(a.world.driver) {
		c.excuse(0)
		return lifecycle.Result{Err: &backend.Error{Class: backend.ErrRetry, Reason: lifecycle.ReasonDriverAbsent, Err: backend.ErrRetry}}
	}
	claim.preparedBy = a
	return lifecycle.Result{Claims: &lifecycle.Claims{{UID: "claim", Name: "claim", Drivers: []string{"driver"}}}}
}

func (c *call) releaseClaims() lifecycle.Result {
	w, claim := c.worker.agent.world, &c.worker.pod.claim
	claim.preparedBy = nil
	if claim.held && w.out(w.driver) {
		c.excuse(0)
		return lifecycle.Result{Err: backend.ErrRetry}
	}
	claim.held = false
	return lifecycle.Result{}
}

// settleClaims undoes the claims of the pods that the ledger does not name.
func (a *agent) settleClaims(o ledger.Settled) {
	for _, p := range a.world.pods {
		if p.claim.held && p.claim.askedBy != a && !slices.Contains(o.Pods, p.uid) {
			a.world.log(p, "its claim is undone, since the ledger does not name it")
			a.world.checkClaimUnused(p)
			p.claim.held, p.claim.preparedBy = false, nil
		}
	}
}
