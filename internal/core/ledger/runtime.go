package ledger

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// foundPod is a pod that is in a runtime, and that the ledger has no entry for.
type foundPod struct {
	id lifecycle.Identity
	// running is set if the runtime had a sandbox of it when the agent started.
	running bool
}

// Listed takes the list of all that a backend has. Each pod of that backend is told its
// part of the list, even if that is empty.
func (l *Ledger) Listed(name string, pods []backend.Pod) []Order {
	first := !l.listedBackends[name]
	l.listedBackends[name] = true
	if name == "" {
		l.notePresence(pods)
	}
	before := l.found
	l.found = slices.DeleteFunc(slices.Clone(before), func(f foundPod) bool { return f.id.Backend == name })
	wasRunning := func(uid types.UID) bool {
		return first && !slices.Contains(l.removedEarly, uid) || slices.ContainsFunc(before, func(f foundPod) bool { return f.id.UID == uid && f.running })
	}

	parts := make(map[types.UID]backend.Pod, len(pods))
	for _, pod := range pods {
		uid := pod.Ref.UID
		running := len(pod.Sandboxes) > 0 && wasRunning(uid)
		if e := l.byUID[uid]; e != nil {
			parts[uid] = pod
			if running && e.id.Backend == name {
				e.foundRunning = true
			}
			continue
		}
		id := lifecycle.Identity{UID: uid, Namespace: pod.Ref.Namespace, Name: pod.Ref.Name, Backend: name}
		for _, s := range pod.Sandboxes {
			id.Origin = cmp.Or(id.Origin, podspec.Source(s.Origin))
		}
		l.found = append(l.found, foundPod{id: id, running: running})
	}
	for _, e := range l.entries {
		if e.id.Backend == name {
			l.tell(e, lifecycle.Relisted{Pod: parts[e.id.UID]})
		}
	}
	l.collectOrphans()
	return l.admitAndFlush()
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

// adoptFound moves what is known of a found pod to its new entry.
func (l *Ledger) adoptFound(e *entry) {
	i := slices.IndexFunc(l.found, func(f foundPod) bool { return f.id.UID == e.id.UID })
	if i < 0 {
		return
	}
	e.foundRunning = l.found[i].running && l.found[i].id.Backend == e.id.Backend
	l.found = slices.Delete(l.found, i, i+1)
}

// collectOrphans ends the pods that their sources have had the chance to name, and have not.
func (l *Ledger) collectOrphans() {
	var undecided []foundPod
	for _, f := range l.found {
		if l.byUID[f.id.UID] != nil {
			continue
		}
		if !l.unnamedIsOrphan(f.id.Origin) {
			undecided = append(undecided, f)
			continue
		}
		orphan := l.spawn(f.id, nil)
		l.drop(orphan)
	}
	l.found = undecided
	for _, e := range l.entries {
		if !e.confirmed && !e.gone && l.unnamedIsOrphan(e.id.Origin) {
			l.drop(e)
		}
	}
}

// unnamedIsOrphan reports whether a pod that no source has named is an orphan by now. That is
// so once its own source has delivered a list or, if the agent has no such source, once all have.
func (l *Ledger) unnamedIsOrphan(origin podspec.Source) bool {
	sources := l.config.Sources
	if slices.Contains(sources, origin) {
		return l.listedSources[origin]
	}
	// Only a cluster node is responsible for every pod. Any other agent may have been
	// started with the wrong flags, and that must stop nothing.
	if origin != "" && !slices.Contains(sources, podspec.SourceAPI) {
		return false
	}
	return l.SourcesListed()
}
