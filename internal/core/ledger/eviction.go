package ledger

import (
	"slices"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Protection says how the node protects itself. The zero value does nothing.
type Protection struct {
	eviction.Policy
	// ReportOOMs makes an event of each process that the kernel kills because the machine is out of memory.
	ReportOOMs bool
	// Shutdown holds the stages of a graceful shutdown, lowest priority first.
	Shutdown []ShutdownStage
}

// Tick begins a round of measurements. It must be called every [eviction.TickPeriod].
func (l *Ledger) Tick(now lifecycle.Instant) []Order {
	l.route(l.eviction.Tick(now, l.evictionPods()))
	return l.flush()
}

// Measured takes the answer to a [Measure]. The stats are nil if it failed.
func (l *Ledger) Measured(now lifecycle.Instant, scope eviction.Scope, stats *backend.Stats) []Order {
	l.route(l.eviction.Measured(now, scope, stats, l.evictionPods()))
	return l.admitAndFlush()
}

// MemoryGrew takes the answer to a [WatchMemory].
func (l *Ledger) MemoryGrew() []Order {
	l.route(l.eviction.MemoryGrew())
	return l.flush()
}

// ImagesListed takes the answer to a [ListImages], and whether it failed.
func (l *Ledger) ImagesListed(now lifecycle.Instant, stored []backend.StoredImage, failed bool) []Order {
	l.route(l.eviction.ImagesListed(now, stored, failed))
	return l.flush()
}

// ImagesRemoved says that a [RemoveImages] has ended, whether or not it succeeded.
func (l *Ledger) ImagesRemoved() []Order {
	l.route(l.eviction.ImagesRemoved())
	return l.flush()
}

// route turns the eviction manager's actions into orders.
func (l *Ledger) route(actions []eviction.Action) {
	for _, action := range actions {
		switch a := action.(type) {
		case eviction.Evict:
			l.evict(l.byUID[a.UID], a.Evict)
		case eviction.CollectContainers:
			l.tell(l.byUID[a.UID], lifecycle.ReclaimDisk{})
		case eviction.Measure:
			l.emit(Measure(a))
		case eviction.WatchMemory:
			l.emit(WatchMemory(a))
		case eviction.ListImages:
			l.emit(ListImages{Needed: l.neededImages()})
		case eviction.RemoveImages:
			l.emit(RemoveImages(a))
		case eviction.Pressure:
			l.emit(Pressure(a))
		case eviction.NoPressure:
			l.emit(NoPressure(a))
		case eviction.Warn:
			l.emit(Warn(a))
		}
	}
}

func (l *Ledger) evict(e *entry, in lifecycle.Evict) {
	e.beginRelease()
	l.tell(e, in)
}

// evictionPods describes every pod to the eviction manager.
func (l *Ledger) evictionPods() []eviction.Pod {
	pods := make([]eviction.Pod, len(l.entries))
	for i, e := range l.entries {
		pods[i] = eviction.Pod{UID: e.id.UID, Priority: e.priority(), Stopping: e.reservation >= releasing}
		if e.usesResources() && !e.critical() {
			pods[i].Spec = e.granted
		}
	}
	return pods
}

// neededImages returns the images of the pods that may still start containers.
func (l *Ledger) neededImages() (names []string) {
	for _, e := range l.entries {
		if e.reservation >= releasing || e.wanted == nil {
			continue
		}
		for _, c := range podspec.Containers(e.wanted) {
			names = append(names, c.Image)
		}
		for _, v := range e.wanted.Spec.Volumes {
			if v.Image != nil {
				names = append(names, v.Image.Reference)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
