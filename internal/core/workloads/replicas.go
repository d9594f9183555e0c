package workloads

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
)

// The back-off before a replica that has failed, as by an eviction, is replaced. The first is replaced at once.
const (
	firstReplaceDelay = 10 * time.Second
	maxReplaceDelay   = 5 * time.Minute
)

// reconcileReplicas serves every kind whose pods stand in for each other, and a Pod.
func (c *Controller) reconcileReplicas(w *workload) {
	if w.Revision.Hash == "" { // It has been paused from the start.
		return
	}
	if !w.spec.strategy.rollsBack {
		c.forgetFallback(w)
	}
	if w.spec.strategy.recreate && !w.spec.strategy.paused {
		c.recreate(w)
		return
	}
	if slices.ContainsFunc(w.Pods, (*pod).isAwaited) {
		return
	}
	for _, failed := range c.deleteFailed(w) {
		c.addReplicas(w, failed.Revision, 1)
	}
	c.rescale(w)
	if w.spec.strategy.paused {
		if len(w.replicas()) == 0 {
			c.addReplicas(w, w.Revision, w.spec.Replicas)
		}
		return
	}
	for moved := true; moved; {
		c.scaleUpdated(w)
		moved = c.scaleDownOutdated(w)
	}
}

// replicas returns the pods that are not deleted, which includes those that have failed.
func (w *workload) replicas() []*pod { return filter(w.Pods, func(p *pod) bool { return !p.Deleted }) }

// isUpdated reports whether a rollout leaves a pod alone.
func (w *workload) isUpdated(p *pod) bool {
	if w.spec != nil && w.spec.strategy.onDelete {
		return p.Revision.Restarts == w.Revision.Restarts
	}
	return p.Revision == w.Revision
}

func (w *workload) isOutdated(p *pod) bool { return !w.isUpdated(p) }

// availableAt returns when a ready pod has been so for minReadySeconds.
func (w *workload) availableAt(p *pod) time.Time {
	if w.spec == nil || w.spec.strategy.minReady == 0 {
		return time.Time{}
	}
	return readyCondition(p.status).LastTransitionTime.Add(w.spec.strategy.minReady)
}

// availableIn returns the test for a workload's available pods.
func (c *Controller) availableIn(w *workload) func(*pod) bool {
	return func(p *pod) bool { return p.isReady() && !c.now.Before(w.availableAt(p)) }
}

func (c *Controller) recreate(w *workload) {
	wanted, isUnwanted := w.Revision, w.isOutdated
	if w.spec.strategy.rollsBack {
		wanted = c.chooseRevision(w)
		isUnwanted = func(p *pod) bool { return p.Revision != wanted }
	}
	for _, p := range filter(w.replicas(), isUnwanted) {
		c.deleteReplica(w, p)
	}
	if w.Key.Kind != kindPod {
		c.deleteFailed(w)
	}
	c.dropDeleted(w)
	c.noteScale(w)
	missing := w.spec.Replicas - int32(len(w.replicas()))
	if missing < 0 && !slices.ContainsFunc(w.Pods, (*pod).isAwaited) {
		c.deleteWorst(w, w.replicas(), -missing)
	}
	if !slices.ContainsFunc(w.Pods, (*pod).isTerminating) {
		c.addReplicas(w, wanted, missing)
	}
}

// deleteFailed deletes the replicas that have ended and whose back-off has passed, and returns them.
func (c *Controller) deleteFailed(w *workload) (deleted []*pod) {
	for _, p := range w.Pods {
		if p.Deleted || !p.hasEnded() || p.isRejected() {
			continue
		}
		if p.replaceAt.IsZero() {
			if c.now.Sub(p.Pod.CreationTimestamp.Time) > 2*maxReplaceDelay {
				w.backoff = 0
			}
			p.replaceAt = c.now.Add(w.backoff)
			w.backoff = backoff.Next(w.backoff, firstReplaceDelay, maxReplaceDelay)
		}
		if c.now.Before(p.replaceAt) {
			c.wakeAt(p.replaceAt)
			continue
		}
		c.deletePod(p)
		deleted = append(deleted, p)
	}
	return deleted
}

// rescale shares a change of the replicas among the revisions that have pods, so that
// a rollout which is stuck does not leave all of the new ones to the broken template.
func (c *Controller) rescale(w *workload) {
	wanted, oldTotal := w.spec.Replicas, w.Replicas+w.Surge
	changed := wanted != w.Replicas && (w.Replicas != 0 || w.spec.strategy.paused)
	c.noteScale(w)
	groups := byRevision(w.replicas())
	if !changed || w.spec.strategy.onDelete || len(groups) == 0 {
		return
	}
	if len(groups) == 1 {
		c.resize(w, groups[0], wanted)
		return
	}
	total := wanted + w.spec.strategy.surge
	if wanted == 0 {
		total = 0
	}
	rest := total - int32(len(w.replicas()))
	if rest > 0 { // Of two of one size, the newer grows first and the older shrinks first.
		slices.Reverse(groups)
	}
	slices.SortStableFunc(groups, func(a, b []*pod) int { return len(b) - len(a) })
	sizes := make([]int32, len(groups))
	for i, group := range groups {
		change := int32(math.Round(float64(len(group))*float64(total)/float64(max(oldTotal, 1)))) - int32(len(group))
		change = min(max(change, min(rest, 0)), max(rest, 0))
		sizes[i], rest = int32(len(group))+change, rest-change
	}
	sizes[0] = max(0, sizes[0]+rest)
	for i, group := range groups {
		c.resize(w, group, sizes[i])
	}
}

func (c *Controller) noteScale(w *workload) {
	if w.Replicas != w.spec.Replicas || w.Surge != w.spec.strategy.surge {
		w.Replicas, w.Surge, c.out.Save = w.spec.Replicas, w.spec.strategy.surge, true
	}
}

// byRevision groups pods, with the oldest revision first.
func byRevision(pods []*pod) (groups [][]*pod) {
	at := map[revision]int{}
	for _, p := range pods {
		if _, seen := at[p.Revision]; !seen {
			at[p.Revision], groups = len(groups), append(groups, nil)
		}
		groups[at[p.Revision]] = append(groups[at[p.Revision]], p)
	}
	return groups
}

func (c *Controller) resize(w *workload, group []*pod, size int32) {
	c.addReplicas(w, group[0].Revision, size-int32(len(group)))
	c.deleteWorst(w, group, int32(len(group))-size)
}

// scaleUpdated brings the present revision as near to the replicas as maxSurge allows.
func (c *Controller) scaleUpdated(w *workload) {
	all := w.replicas()
	updated := filter(all, w.isUpdated)
	missing := w.spec.Replicas - int32(len(updated))
	c.deleteWorst(w, updated, -missing)
	c.addReplicas(w, w.Revision, min(missing, w.spec.Replicas+w.spec.strategy.surge-int32(len(all))))
}

// scaleDownOutdated deletes as many old pods as maxUnavailable allows, and reports whether it deleted any.
func (c *Controller) scaleDownOutdated(w *workload) bool {
	all, isAvailable := w.replicas(), c.availableIn(w)
	outdated := filter(all, w.isOutdated)
	needed := w.spec.Replicas - w.spec.strategy.unavailable
	// A new pod that is not available may never be, so no old pod is given up for it.
	budget := int32(len(outdated)) + count(filter(all, w.isUpdated), isAvailable) - needed
	spare := count(all, isAvailable) - needed
	if budget <= 0 || len(outdated) == 0 {
		return false
	}
	groups := byRevision(outdated)
	for _, group := range groups {
		budget -= c.deleteWorst(w, filter(group, func(p *pod) bool { return !isAvailable(p) }), budget)
	}
	for _, group := range groups {
		spare -= c.deleteWorst(w, filter(group, isAvailable), spare)
	}
	return slices.ContainsFunc(outdated, func(p *pod) bool { return p.Deleted })
}

// deleteWorst deletes up to n pods, and returns how many. Those that are not available go first, and then the newest.
func (c *Controller) deleteWorst(w *workload, pods []*pod, n int32) int32 {
	n = min(max(n, 0), int32(len(pods)))
	if n == 0 {
		return 0
	}
	isAvailable := c.availableIn(w)
	rank := func(p *pod) int {
		return slices.Index([]bool{p.hasEnded(), !p.isReady(), !isAvailable(p), true}, true)
	}
	pods = slices.Clone(pods)
	slices.Reverse(pods)
	slices.SortStableFunc(pods, func(a, b *pod) int { return cmp.Compare(rank(a), rank(b)) })
	for _, p := range pods[:n] {
		c.deleteReplica(w, p)
	}
	return n
}

// deleteReplica lets a pod drain first, if others may take its requests.
func (c *Controller) deleteReplica(w *workload, p *pod) {
	hasOthers := w.spec.Replicas > 0 && len(w.Pods) > 1 && (!w.spec.strategy.recreate || w.isUpdated(p))
	if p.isEndpoint && p.isReady() && hasOthers {
		p.stopAt = c.now.Add(c.config.Drain)
	}
	c.deletePod(p)
	w.Progress = c.now
}

// addReplicas makes n pods, if n is positive and the revision's template is known. A workload's
// only pod has the workload's name.
func (c *Controller) addReplicas(w *workload, of revision, n int32) {
	if w.spec.strategy.onDelete && of.Restarts == w.Revision.Restarts {
		of = w.Revision
	}
	template := w.Templates[of.Hash]
	if template == nil || n <= 0 {
		return
	}
	c.dropDeleted(w)
	for range n {
		name := template.Name
		if w.spec.Replicas > 1 || len(w.Pods) > 0 {
			name = c.generateName(template.Namespace, name, of, &w.Serial)
		}
		w.Pods = append(w.Pods, c.createPod(replicaPod(template, name, of.Hash), of))
	}
	w.Progress = c.now
}
