package workloads

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/manifest"
)

// Earlier is what an earlier run has left.
type Earlier struct {
	// Record is nil if there is none, or it is damaged.
	Record *Record
	// Pods are those that the agent has a record of.
	Pods []EarlierPod
	// Leftovers are the other pods, newest first.
	Leftovers []Leftover
}

// EarlierPod is a pod with the Revision and File that its [Workload] had.
type EarlierPod struct {
	Pod            *v1.Pod
	Revision, File string
}

// Leftover is a pod that has no readable record of its own. Its name may be unknown.
type Leftover struct {
	UID     types.UID
	Name    types.NamespacedName
	Created time.Time
}

// NewController returns a controller that goes on from an earlier run, if there was one.
func NewController(now time.Time, config Config, earlier Earlier) *Controller {
	c := &Controller{
		config: config, now: now, record: cmp.Or(earlier.Record, &Record{}),
		byKey: map[manifest.Key]*workload{}, byUID: map[types.UID]*pod{}, names: map[types.NamespacedName]int{},
	}
	c.restoreRecorded(earlier)
	pods := slices.Clone(earlier.Pods)
	slices.SortStableFunc(pods, func(a, b EarlierPod) int { return a.Pod.CreationTimestamp.Compare(b.Pod.CreationTimestamp.Time) })
	for _, found := range pods {
		if c.byUID[found.Pod.UID] == nil {
			// The record is written first, so a pod that it lacks is one that it has let go of.
			c.adopt(found, earlier.Record != nil || found.Pod.DeletionTimestamp != nil)
		}
	}
	c.leftovers = slices.DeleteFunc(slices.Clone(earlier.Leftovers), func(l Leftover) bool { return c.byUID[l.UID] != nil })
	if earlier.Record != nil {
		c.leftovers = nil
	}
	for _, w := range c.record.Workloads {
		if c.record.Stopping || w.Revision.Hash == "" && w.Latest == "" {
			c.remove(w)
		}
	}
	if c.record.Stopping {
		*c.record = Record{Workloads: c.record.Workloads}
	}
	c.staged = slices.SortedStableFunc(slices.Values(c.record.Workloads), c.compareStages)
	return c
}

// restoreRecorded joins the record's pods with what the agent has of them.
func (c *Controller) restoreRecorded(earlier Earlier) {
	known, left := map[types.UID]*v1.Pod{}, map[types.UID]bool{}
	for _, found := range earlier.Pods {
		known[found.Pod.UID] = found.Pod
	}
	for _, l := range earlier.Leftovers {
		left[l.UID] = true
	}
	// To give the agent a pod that has run, and that it no longer knows, could run it again.
	isOver := func(p *pod) bool { return known[p.Pod.UID] == nil && (p.Counted || p.Deleted && !left[p.Pod.UID]) }
	for _, w := range c.record.Workloads {
		c.byKey[w.Key] = w
		w.Pods = slices.DeleteFunc(w.Pods, isOver)
		for _, j := range w.Jobs {
			j.Pods = slices.DeleteFunc(j.Pods, isOver)
		}
		for p := range w.allPods() {
			p.awaited = known[p.Pod.UID] != nil || left[p.Pod.UID]
			if !p.awaited { // The agent died before it began the pod.
				p.Pod.CreationTimestamp = metav1.NewTime(c.now)
			}
			p.sent = cmp.Or(known[p.Pod.UID], p.Pod)
			if p.Deleted {
				p.stopAt = c.now.Add(c.config.Drain)
			}
			c.track(p)
		}
	}
}

// adopt takes in a pod that is in no record of the workloads. The newest decides the revision.
func (c *Controller) adopt(found EarlierPod, deleted bool) {
	w := c.workloadOf(KeyOf(found.Pod))
	p := &pod{Pod: found.Pod, sent: found.Pod, Revision: revision{Hash: found.Revision}, Deleted: deleted, awaited: true}
	c.track(p)
	if deleted {
		w.Pods = append(w.Pods, p)
		return
	}
	w.Revision, w.Stable, w.File, w.Progress = p.Revision, cmp.Or(w.Stable, p.Revision), found.File, c.now
	if w.Key.Kind != kindJob && w.Key.Kind != kindCronJob {
		w.Pods = append(w.Pods, p)
		return
	}
	name := found.Pod.Labels[batchv1.JobNameLabel]
	if last := len(w.Jobs) - 1; last < 0 || w.Jobs[last].Name != name || w.Jobs[last].Revision != p.Revision {
		w.Jobs = append(w.Jobs, &job{Name: name, Revision: p.Revision, Started: found.Pod.CreationTimestamp.Time})
	}
	j := w.Jobs[len(w.Jobs)-1]
	j.Pods = append(j.Pods, p)
	j.Serial++
}

// uidPrefix returns the first half of a UUID of version 8. So whatever is left of a pod
// says which manifest it stands for, even without a record.
func uidPrefix(hash, name string) string {
	sum := sha256.Sum256([]byte(hash + name))
	return fmt.Sprintf("%x-%x-8%.3s-", sum[:4], sum[4:6], fmt.Sprintf("%x", sum[6:8]))
}

// standsFor reports whether a pod is the leftover. A random UID, as the first release gave,
// says nothing of the content, and then the name decides.
func (l Leftover) standsFor(pod *v1.Pod, prefix string) bool {
	const versionAt = len("00000000-0000-")
	if uid := string(l.UID); len(uid) >= len(prefix) && uid[versionAt] == '8' {
		return uid[:len(prefix)] == prefix
	}
	return l.Name == nameOf(pod)
}

// adoptLeftovers looks for the pods that a workload would have made first.
func (c *Controller) adoptLeftovers(spec *Workload) {
	if len(c.leftovers) == 0 {
		return
	}
	for _, candidate := range spec.firstPods() {
		prefix := uidPrefix(spec.Revision, candidate.Name)
		i := slices.IndexFunc(c.leftovers, func(l Leftover) bool { return l.standsFor(candidate, prefix) })
		if i < 0 || c.names[nameOf(candidate)] > 0 {
			continue
		}
		candidate.UID, candidate.CreationTimestamp, candidate.Spec.NodeName = c.leftovers[i].UID, metav1.NewTime(c.leftovers[i].Created), c.config.Node
		c.leftovers = slices.Delete(c.leftovers, i, i+1)
		c.adopt(EarlierPod{candidate, spec.Revision, spec.File}, false)
	}
}

func (w *Workload) firstPods() []*v1.Pod {
	switch w.From.Kind {
	case kindStatefulSet:
		return w.PodsWithEveryClaim()
	case kindCronJob:
		return nil
	}
	pods, of := []*v1.Pod{w.FirstPod()}, revision{Hash: w.Revision}
	for i := range w.Replicas {
		if spec := jobSpec(w.From); spec != nil {
			pods = append(pods, jobPod(w.Template, generatedName(jobPodBase(w.Template.Name, spec, i), of, int(i)), w.From.Name, spec, i))
		} else {
			pods = append(pods, replicaPod(w.Template, generatedName(w.Template.Name, of, int(i)), w.Revision))
		}
	}
	return pods
}
