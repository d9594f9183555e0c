package workloads

import (
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/manifest"
)

// Config configures a [Controller].
type Config struct {
	// Node is the machine's name.
	Node string
	// Seed makes the UIDs of new pods differ from those of any other Controller.
	Seed string
	// Salt keeps the node ports of two runs on one machine apart.
	Salt string
	// Drain is how long a pod that is replaced keeps running after it has left its Services,
	// so that it can answer the connections that it has.
	Drain time.Duration
}

// Controller decides which pods the workloads have, and what stands behind each Service.
type Controller struct {
	config Config
	record *Record
	// staged has the record's workloads in the order in which they are applied.
	staged   []*workload
	byKey    map[manifest.Key]*workload
	byUID    map[types.UID]*pod
	services []*v1.Service
	// selections is nil when the Services or the list of pods have changed.
	selections []selection
	// names counts the pods of each name, and uids those that have been made.
	names map[types.NamespacedName]int
	uids  int
	// leftovers may be adopted by the first Apply.
	leftovers []Leftover
	killing   bool

	now time.Time
	// out gathers the next step's output.
	out Output
}

// Output is the result of a step. The caller acts on its first three fields in their order.
type Output struct {
	// Save says that [Controller.Record] has changed.
	Save bool
	// State has the Services for the data plane.
	State State
	// Pods are all that the agent is to have. An unchanged pod is the same pointer. One with a
	// deletion time is to stop, and is listed until it has ended.
	Pods []*v1.Pod

	Events []Event
	// Wake is when the next step is due if there is no input, or zero.
	Wake time.Time
	// Finished means that no pod runs, and that none will without an edit or a command. It is
	// false if none has run, unless the run is stopping.
	Finished bool
}

// Event is something to tell the user.
type Event struct {
	Key manifest.Key
	// Message continues a sentence that begins with the workload's name.
	Message string
}

// Record returns the live record, to be encoded before the next input.
func (c *Controller) Record() *Record { return c.record }

// Apply takes the manifests. A workload that they lack is removed, unless its file is incomplete.
func (c *Controller) Apply(set *Set, incomplete func(file string) bool) {
	if c.record.Stopping {
		return
	}
	var listed []*workload
	isListed, edited := map[*workload]bool{}, false
	isFirst := !slices.ContainsFunc(c.record.Workloads, func(w *workload) bool { return w.Latest != "" })
	for _, spec := range set.Workloads {
		if set.Refused[spec.From.Key] {
			continue
		}
		w := c.workloadOf(spec.From.Key)
		w.migrate(set, spec)
		c.adoptLeftovers(spec)
		edited = edited || w.Latest != spec.Revision
		w.next, w.removed = spec, false
		w.Latest, w.File, w.Order = spec.Revision, spec.File, spec.order
		listed, isListed[w] = append(listed, w), true
	}
	for _, w := range c.record.Workloads {
		if isListed[w] {
			continue
		}
		listed = append(listed, w)
		if unread := set.Objects[w.Key] == nil && incomplete(w.File); !unread && !set.Refused[w.Key] && !w.removed {
			c.reportRemoval(w)
			c.remove(w)
		}
	}
	c.record.Workloads, c.leftovers = listed, nil
	if isFirst {
		c.record.Installed, c.record.Upgrading = false, false
	}
	if edited && !isFirst {
		c.markHooksDue()
	}
	c.staged = slices.SortedStableFunc(slices.Values(listed), c.compareStages)
	c.services, c.record.Addresses = set.Services, assignAddresses(set.Services, c.record.Addresses, c.config.Salt)
	c.selections, c.out.Save = nil, true
}

// IsEdit reports whether a workload would replace the template of one that is being run.
func (c *Controller) IsEdit(spec *Workload) bool {
	w := c.byKey[spec.From.Key]
	return w != nil && w.Revision.Hash != "" && w.Revision.Hash != spec.Revision
}

// HasEnded reports whether a workload's pods have all ended, and so hold no port.
func (c *Controller) HasEnded(key manifest.Key) bool {
	w := c.byKey[key]
	return w != nil && w.result() != ""
}

// Keeps reports whether the controller has a pod, and has not deleted it.
func (c *Controller) Keeps(uid types.UID) bool { return c.byUID[uid] != nil && !c.byUID[uid].Deleted }

func (c *Controller) workloadOf(key manifest.Key) *workload {
	if c.byKey[key] == nil {
		c.byKey[key] = &workload{Key: key}
		c.record.Workloads = append(c.record.Workloads, c.byKey[key])
	}
	return c.byKey[key]
}

func (c *Controller) reportRemoval(w *workload) {
	for range w.allPods() {
		c.report(w, "is no longer in the manifests: stopping it")
		return
	}
}

// remove deletes a workload's pods and forgets the rest, so that it starts afresh if it returns.
func (c *Controller) remove(w *workload) {
	c.removeJobs(w, func(*job) bool { return true })
	for _, p := range w.Pods {
		c.deletePod(p)
	}
	*w = workload{Key: w.Key, Pods: w.Pods, removed: true}
}

// Observe takes a pod's status, which is never modified.
func (c *Controller) Observe(uid types.UID, status *v1.PodStatus) {
	if p := c.byUID[uid]; p != nil {
		p.status, p.awaited = status, false
	}
}

// Step acts on the inputs so far.
func (c *Controller) Step(now time.Time) Output {
	c.now = now
	var before, behind gate
	held := false
	for i, w := range c.staged {
		if i > 0 && c.compareStages(c.staged[i-1], w) != 0 {
			before = behind
		}
		c.stepWorkload(w, before.blockerOf(w))
		behind, held = behind.with(w), held || w.status.Condition == Held
	}
	if !held && !c.record.Installed && len(c.staged) > 0 {
		c.record.Installed, c.out.Save = true, true
	}
	c.forgetRemoved()
	for _, w := range c.record.Workloads {
		if !w.removed {
			c.out.State.Workloads = append(c.out.State.Workloads, w.status)
		}
		for p := range w.allPods() {
			c.signalDeletion(p)
			c.out.Pods = append(c.out.Pods, p.sent)
		}
	}
	c.out.State.Services, c.out.Finished = c.describeServices(), c.isFinished()
	out := c.out
	c.out = Output{}
	return out
}

func (c *Controller) stepWorkload(w *workload, blocker *workload) {
	if !c.record.Stopping {
		c.dropDeleted(w)
		if w.next != nil && c.mayAccept(w, blocker) {
			c.accept(w)
		}
		c.reconcile(w)
		if w.isDue() && blocker == nil && w.spec != nil {
			c.restart(w, c.now)
			c.reconcile(w)
		}
		c.dropDeleted(w)
		c.dropTemplates(w)
	}
	c.updateStatus(w, blocker)
}

func (c *Controller) reconcile(w *workload) {
	switch {
	case w.spec == nil:
		c.countUnmanaged(w)
	case w.Key.Kind == kindJob:
		c.reconcileJob(w)
	case w.Key.Kind == kindCronJob:
		c.reconcileCronJob(w)
	case w.Key.Kind == kindStatefulSet:
		c.reconcileStatefulSet(w)
	default:
		c.reconcileReplicas(w)
	}
}

func (c *Controller) mayAccept(w *workload, blocker *workload) bool {
	switch {
	case c.awaitsUpgrade(w):
		return false
	case w.next.Revision == w.Revision.Hash || c.isSpent(w):
		return true
	}
	// Only its status says whether a hook that is a Pod has succeeded.
	return blocker == nil && (!w.isOnlyForInstall() || !slices.ContainsFunc(w.Pods, (*pod).isAwaited))
}

// accept makes a workload's latest manifest the one that it runs.
func (c *Controller) accept(w *workload) {
	spec, old, isSpent := w.next, w.Revision, c.isSpent(w)
	if isSpent && spec.Revision != old.Hash && w.Templates[spec.Revision] == nil {
		c.report(w, "has changed, but is a hook of an install: it runs again only if it is restarted")
	}
	if w.spec != nil && (w.spec.Replicas != spec.Replicas || w.spec.strategy.paused != spec.strategy.paused) {
		w.Progress, w.rolledOut = c.now, false
	}
	w.spec, w.next, c.out.Save = spec, nil, true
	if w.Templates == nil {
		w.Templates = map[string]*v1.Pod{}
	}
	w.Templates[spec.Revision] = spec.Template
	if spec.strategy.paused || isSpent {
		return
	}
	w.Revision.Hash = spec.Revision
	if w.Revision != old {
		w.beginRevision(c.now)
	}
	if old.Hash != "" && old.Hash != spec.Revision {
		c.report(w, "has changed: %s", w.effectOfEdit())
	}
}

func (w *workload) beginRevision(now time.Time) {
	w.Serial, w.Progress, w.Due, w.RolledBack, w.rolledOut, w.backoff = 0, now, false, "", false, 0
}

func (w *workload) effectOfEdit() string {
	switch s := w.spec.strategy; {
	case w.Key.Kind == kindCronJob:
		return "its next Job has the edit"
	case s.onDelete:
		return "its pods stay as they are until it is restarted"
	case s.recreate || w.Key.Kind == kindJob:
		return "replacing it"
	}
	return "rolling it out"
}

// dropTemplates forgets the templates from which no pod can be made again.
func (c *Controller) dropTemplates(w *workload) {
	if len(w.Templates) < 2 {
		return
	}
	used := map[string]bool{w.Latest: true, w.Revision.Hash: true, w.Stable.Hash: true, w.Fallback.Hash: true}
	for _, p := range w.Pods {
		used[p.Revision.Hash] = true
	}
	for _, j := range w.Jobs {
		used[j.Revision.Hash] = true
	}
	before := len(w.Templates)
	maps.DeleteFunc(w.Templates, func(hash string, _ *v1.Pod) bool { return !used[hash] })
	c.out.Save = c.out.Save || len(w.Templates) < before
}

func (c *Controller) forgetRemoved() {
	isGone := func(w *workload) bool { return w.removed && len(w.Pods) == 0 }
	if !slices.ContainsFunc(c.staged, isGone) {
		return
	}
	c.staged, c.record.Workloads = slices.DeleteFunc(c.staged, isGone), slices.DeleteFunc(c.record.Workloads, isGone)
	maps.DeleteFunc(c.byKey, func(_ manifest.Key, w *workload) bool { return isGone(w) })
	c.out.Save = true
}

// wakeAt asks for a step at a time, if that is still to come.
func (c *Controller) wakeAt(t time.Time) {
	if t.After(c.now) && (c.out.Wake.IsZero() || t.Before(c.out.Wake)) {
		c.out.Wake = t
	}
}

func (c *Controller) report(w *workload, format string, args ...any) {
	c.out.Events = append(c.out.Events, Event{w.Key, fmt.Sprintf(format, args...)})
}
