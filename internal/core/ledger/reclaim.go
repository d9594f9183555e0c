package ledger

import (
	"slices"
	"time"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// shedPatience is how long an eviction waits for pods to remove what is dead.
const shedPatience = 20 * time.Second

// reclaim is how far the removal of all that is dead has come. It is done anew before
// each eviction for the disk's sake.
type reclaim struct {
	// begun is set once the pods were asked to shed, and they are awaited until deadline.
	begun    bool
	deadline lifecycle.Instant
	// freed is set if they removed something that no measurement has had time to show.
	freed bool
}

// reclaimDisk takes the next step of removing what is dead, and reports whether none is
// left. Containers go before images, since they keep their images in use.
func (l *Ledger) reclaimDisk(now lifecycle.Instant, a *alarm) (done bool) {
	p, r := &l.pressure, &l.pressure.reclaim
	if !r.begun {
		*r = reclaim{begun: true, deadline: now.Add(shedPatience)}
		l.warnOfThreshold(a)
		l.askToShed()
	}
	if l.awaitsShed() && now < r.deadline {
		return false
	}
	if r.freed {
		// Runtimes free a container's layer some time after its removal.
		r.freed, p.diskAt = false, now.Add(diskSettle)
		return false
	}
	if l.config.Backends[""].CollectsImages && l.images.purge != purged && a.Signal.contents(&p.node).images {
		l.purgeImages()
		return false
	}
	return true
}

// askToShed does not wait a second time for a pod whose removal is stuck.
func (l *Ledger) askToShed() {
	for _, e := range l.entries {
		if e.awaited = !e.shedding; e.awaited {
			e.shedding = true
			l.tell(e, lifecycle.ReclaimDisk{})
		}
	}
}

func (l *Ledger) awaitsShed() bool {
	return slices.ContainsFunc(l.entries, func(e *entry) bool { return e.awaited })
}

func (l *Ledger) noteShed(e *entry, freed bool) {
	r, wasAwaited := &l.pressure.reclaim, e.awaited
	e.shedding, e.awaited = false, false
	r.freed = r.freed || freed
	if wasAwaited && r.begun && !l.awaitsShed() {
		l.remeasure()
	}
}

func (l *Ledger) resetReclaim() { l.pressure.reclaim, l.images.purge = reclaim{}, noPurge }
