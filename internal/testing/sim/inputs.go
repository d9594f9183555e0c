package sim

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/statussync"
)

// inputs is the state of an agent's PLEG and sources.
type inputs struct {
	// listed is set once the runtime has answered, and down while it does not.
	listed, down bool
	// relists and watches count the timers and watches begun. Only the newest is live.
	relists, watches int
	watching         bool
	// watchBusy is when the newest watch event arrives. No later one overtakes it.
	watchBusy time.Duration
	// given holds the copy of each API pod that the ledger has, and seen the newest.
	given, seen   map[types.UID]*v1.Pod
	manifestsRead bool
}

func (a *agent) relistAfter(d time.Duration) {
	a.relists++
	n := a.relists
	a.after(d, func() {
		if n == a.relists {
			a.relist()
		}
	})
}

func (a *agent) relist() {
	w := a.world
	if w.out(w.runtime.outage) {
		a.down = true
		a.relistAfter(time.Second)
		return
	}
	if a.down {
		a.down = false
		a.execute(a.ledger.Recovered(""))
	}
	var pods []backend.Pod
	for _, p := range w.pods {
		if p.inRuntime() {
			pods = append(pods, p.list())
		}
	}
	// The subscription comes first, so no change falls between the two.
	a.listed = true
	d := w.dice(&w.rngs, inspectStream)
	takes, long := d.latency(), d.span(100*time.Millisecond, 10*time.Second)
	if w.strikes(&d, callSlow) {
		w.log("agent", "FAULT: a listing takes %v", long)
		w.extend(&w.excused, long+relistPeriod)
		takes = long
	}
	// One listing is in flight at a time.
	a.relists++
	a.after(takes, func() {
		a.execute(a.ledger.Listed("", pods))
		if w.schedule.node.polled || w.out(w.runtime.outage) {
			a.relistAfter(time.Second)
		} else {
			a.relistAfter(relistPeriod)
		}
	})
}

func (a *agent) readManifests() {
	var pods []*v1.Pod
	for _, p := range a.world.pods {
		if p.scenario.static && p.wanted {
			pods = append(pods, p.spec)
		}
	}
	a.manifestsRead = true
	a.execute(a.ledger.Replace(podspec.SourceFile, pods))
}

// listAPI lists the node's pods and watches from there.
func (a *agent) listAPI() {
	w := a.world
	a.watches++
	a.watching = !w.out(w.api.outage)
	if !a.watching {
		n := a.watches
		a.after(w.api.until-w.now, func() {
			if n == a.watches {
				a.listAPI()
			}
		})
		return
	}
	w.log("agent", "lists the API server")
	given, seen := a.given, a.seen
	a.given, a.seen = map[types.UID]*v1.Pod{}, map[types.UID]*v1.Pod{}
	var all, pods []*v1.Pod
	for _, o := range w.api.objects {
		all = append(all, o.Pod)
		if statussync.IsMirror(o.Pod) {
			continue
		}
		a.given[o.UID], a.seen[o.UID] = o.Pod, o.Pod
		if old := seen[o.UID]; old != nil && !statussync.Matters(old, o.Pod) {
			a.given[o.UID] = given[o.UID]
		}
		pods = append(pods, a.given[o.UID])
	}
	a.publisher.SetNodeUID(nodeUID)
	a.publisher.SawAll(all)
	a.wakePublisher()
	a.execute(a.ledger.Replace(podspec.SourceAPI, pods))
}

type watchEvent struct {
	pod *v1.Pod
	// echo marks the agent's own write of a status.
	gone, echo bool
}

func (w *world) notify(o *object, e watchEvent) {
	a := w.agent
	if a == nil || !a.watching {
		return
	}
	d := w.dice(&o.of.rngs, watchStream)
	takes, long := d.latency(), d.span(100*time.Millisecond, 10*time.Second)
	if w.strikes(&d, watchLate) {
		w.log(o.of, "FAULT: the watch lags by %v", long)
		w.extend(&w.excused, long+retryTime)
		takes = long
	}
	a.watchBusy = max(a.watchBusy, w.now+takes)
	n := a.watches
	a.after(a.watchBusy-w.now, func() {
		if n == a.watches {
			a.watched(e)
		}
	})
}

func (a *agent) watched(e watchEvent) {
	pod := e.pod
	if e.gone {
		a.publisher.SawGone(pod)
	} else {
		a.publisher.Saw(pod)
	}
	a.wakePublisher()
	if statussync.IsMirror(pod) {
		return
	}
	old := a.seen[pod.UID]
	a.seen[pod.UID] = pod
	if old == nil || statussync.Matters(old, pod) {
		if e.echo {
			a.world.checkEcho(old, pod)
		}
		a.given[pod.UID] = pod
		a.execute(a.ledger.Put(podspec.SourceAPI, pod))
	}
	if e.gone {
		a.execute(a.ledger.Gone(podspec.SourceAPI, pod.UID))
	}
}
