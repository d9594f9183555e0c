package ledger

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// finding is a pod that a runtime holds and the ledger has no entry for.
type finding struct {
	id lifecycle.Identity
	// running is set if the runtime had a sandbox of it when the agent started.
	running bool
}

// Listed takes in all that a backend holds. Each of its pods gets its share, even
// an empty one.
func (l *Ledger) Listed(name string, pods []backend.Pod) []Order {
	first := !l.runtimes[name]
	l.runtimes[name] = true
	before := l.unclaimed
	l.unclaimed = slices.DeleteFunc(slices.Clone(before), func(f finding) bool { return f.id.Backend == name })

	shares := make(map[types.UID]backend.Pod, len(pods))
	for _, pod := range pods {
		uid := pod.Ref.UID
		running := len(pod.Sandboxes) > 0 && (first || slices.ContainsFunc(before, func(f finding) bool { return f.id.UID == uid && f.running }))
		if e := l.byUID[uid]; e != nil {
			shares[uid] = pod
			e.running = e.running || running && e.id.Backend == name
			continue
		}
		id := lifecycle.Identity{UID: uid, Namespace: pod.Ref.Namespace, Name: pod.Ref.Name, Backend: name}
		for _, s := range pod.Sandboxes {
			id.Origin = cmp.Or(id.Origin, podspec.Source(s.Origin))
		}
		l.unclaimed = append(l.unclaimed, finding{id: id, running: running})
	}
	for _, e := range l.entries {
		if e.id.Backend == name {
			l.tell(e, lifecycle.Relisted{Pod: shares[e.id.UID]})
		}
	}
	l.collectOrphans()
	return l.settle()
}

// Changed passes on an event of a backend. An unknown pod is left to the next listing.
func (l *Ledger) Changed(name string, change backend.Change) []Order {
	if e := l.byUID[change.Pod.Ref.UID]; e != nil && e.id.Backend == name {
		l.tell(e, lifecycle.RuntimeEvent{Change: change})
	}
	return l.flush()
}

// Recovered says that a backend answers again.
func (l *Ledger) Recovered(name string) []Order {
	for _, e := range l.entries {
		if e.id.Backend == name {
			l.tell(e, lifecycle.Retry{})
		}
	}
	return l.flush()
}

// claimFinding takes a pod off the unclaimed, and reports whether it was running.
func (l *Ledger) claimFinding(e *entry) bool {
	i := slices.IndexFunc(l.unclaimed, func(f finding) bool { return f.id.UID == e.id.UID })
	if i < 0 {
		return false
	}
	f := l.unclaimed[i]
	l.unclaimed = slices.Delete(l.unclaimed, i, i+1)
	return f.running && f.id.Backend == e.id.Backend
}

// collectOrphans ends the pods that their sources have had the chance to name.
func (l *Ledger) collectOrphans() {
	l.unclaimed = slices.DeleteFunc(l.unclaimed, func(f finding) bool {
		if l.byUID[f.id.UID] != nil {
			return true
		}
		if !l.disowned(f.id.Origin) {
			return false
		}
		l.drop(l.spawn(f.id, nil))
		return true
	})
	for _, e := range l.entries {
		if !e.confirmed && !e.gone && l.disowned(e.id.Origin) {
			l.drop(e)
		}
	}
}

// disowned reports whether a pod of an origin that no source has named is unwanted.
// A source waits on no other. A pod of unknown origin waits on all.
func (l *Ledger) disowned(origin podspec.Source) bool {
	sources := l.config.Sources
	if slices.Contains(sources, origin) {
		return l.listed[origin]
	}
	// Only a cluster node answers for every pod. Any other agent may have been
	// started with the wrong flags, and that must stop nothing.
	if origin != "" && !slices.Contains(sources, podspec.SourceAPI) {
		return false
	}
	return !slices.ContainsFunc(sources, func(kind podspec.Source) bool { return !l.listed[kind] })
}
