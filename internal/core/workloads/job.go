package workloads

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// keptPods is how many of a Job's finished pods stay, for their logs.
const keptPods = 10

func isIndexed(spec *batchv1.JobSpec) bool { return *spec.CompletionMode == batchv1.IndexedCompletion }

// reconcileJob runs a Job once for each revision. The pods of an earlier one end first.
func (c *Controller) reconcileJob(w *workload) {
	c.removeJobs(w, func(j *job) bool { return j.Revision != w.Revision })
	c.dropDeleted(w)
	if len(w.Jobs) == 0 {
		c.startJob(w, w.Key.Name)
	}
	// The fields that are not part of the revision apply to the Job that is running.
	if j := w.Jobs[0]; j.from != w.spec {
		j.Spec, j.from, c.out.Save = w.spec.jobSpec(), w.spec, true
	}
	c.syncJob(w, w.Jobs[0], len(w.Pods) == 0)
}

// jobSpec returns the spec of a workload's Jobs, without the template.
func (w *Workload) jobSpec() *batchv1.JobSpec {
	spec := *jobSpec(w.From)
	spec.Template, spec.Parallelism = v1.PodTemplateSpec{}, new(w.Replicas)
	return &spec
}

func (c *Controller) startJob(w *workload, name string) {
	w.Jobs = append(w.Jobs, &job{Name: name, Revision: w.Revision, Spec: w.spec.jobSpec()})
	c.out.Save = true
}

// removeJobs deletes some of a workload's Jobs, with their pods.
func (c *Controller) removeJobs(w *workload, remove func(*job) bool) {
	var kept []*job
	for _, j := range w.Jobs {
		if !remove(j) {
			kept = append(kept, j)
			continue
		}
		for _, p := range j.Pods {
			c.deletePod(p)
		}
		w.Pods, c.out.Save = append(w.Pods, j.Pods...), true
	}
	w.Jobs = kept
}

// countUnmanaged follows the Jobs of a workload that has no manifest to run, but makes no pod.
func (c *Controller) countUnmanaged(w *workload) {
	for _, j := range w.Jobs {
		if j.Spec != nil {
			c.syncJob(w, j, false)
		}
	}
}

func (c *Controller) syncJob(w *workload, j *job, mayCreate bool) {
	if slices.ContainsFunc(j.Pods, func(p *pod) bool { return p.awaited && !p.Counted }) {
		return
	}
	failed := c.countPods(j)
	if j.Result == "" {
		c.setStarted(j)
		c.checkEnd(j)
	}
	if j.Result == "" {
		j.Pods = c.dropPods(j.Pods, func(p *pod) bool { return p.Deleted && p.hasEnded() })
		c.scaleJob(w, j, mayCreate)
		c.reportRetry(w, j, failed)
	}
	c.dropFinishedPods(j)
}

func (c *Controller) reportRetry(w *workload, j *job, failed *pod) {
	active := count(j.Pods, (*pod).isActive)
	if failed == nil || j.wantedPods(active) == active {
		return
	}
	if r, waits := j.Retries[j.retryKey(indexOf(failed.Pod))]; waits {
		c.report(w, "will try again in %v, since pod %s failed", r.Delay, failed.Pod.Name)
	}
}

// setStarted restarts the Job's deadline when it is resumed.
func (c *Controller) setStarted(j *job) {
	if suspended := *j.Spec.Suspend; suspended == j.Started.IsZero() {
		return
	}
	c.out.Save = true
	if j.Started.IsZero() {
		j.Started = c.now
	} else {
		j.Started = time.Time{}
	}
}

// finishJob decides a Job's result, unless it has one, and stops its pods. They stay for their logs.
func (c *Controller) finishJob(j *job, result Condition, reason, message string) {
	if j.Result != "" {
		return
	}
	j.Result, j.Reason, j.Message, j.Finished, j.Retries, c.out.Save = result, reason, message, c.now, nil, true
	for _, p := range filter(j.Pods, (*pod).isActive) {
		c.deletePod(p)
		if result == Failed {
			j.Failed++
		}
	}
}

// isOver reports whether a Job has its result, and no pod that still runs.
func (j *job) isOver() bool { return j.Result != "" && !j.hasPods() }

// hasPods reports whether any pod has not ended.
func (j *job) hasPods() bool {
	return slices.ContainsFunc(j.Pods, func(p *pod) bool { return !p.hasEnded() })
}

func (c *Controller) dropFinishedPods(j *job) {
	isSettled := func(p *pod) bool { return p.Counted || p.Deleted && p.hasEnded() }
	extra := count(j.Pods, isSettled) - keptPods
	if ttl := j.Spec.TTLSecondsAfterFinished; ttl != nil && j.isOver() && len(j.Pods) > 0 {
		expiry := j.Finished.Add(seconds(*ttl))
		if c.wakeAt(expiry); !c.now.Before(expiry) {
			extra = int32(len(j.Pods))
		}
	}
	if extra <= 0 {
		return
	}
	oldest := map[*pod]bool{}
	for _, p := range filter(j.Pods, isSettled)[:extra] {
		oldest[p] = true
	}
	j.Pods = c.dropPods(j.Pods, func(p *pod) bool { return oldest[p] })
}

// wantedPods returns how many pods a Job should have running.
func (j *job) wantedPods(active int32) int32 {
	switch {
	case *j.Spec.Suspend:
		return 0
	case j.Spec.Completions != nil:
		return max(0, min(*j.Spec.Parallelism, *j.Spec.Completions-j.Succeeded))
	case j.Succeeded > 0: // The work queue is empty, and the others finish what they have.
		return active
	}
	return *j.Spec.Parallelism
}

// scaleJob makes or deletes pods. A pod that is stopping keeps its place, so no index runs twice at once.
func (c *Controller) scaleJob(w *workload, j *job, mayCreate bool) {
	active := filter(j.Pods, (*pod).isActive)
	wanted := j.wantedPods(int32(len(active)))
	for _, p := range active[min(int(wanted), len(active)):] {
		c.deletePod(p)
	}
	missing := wanted - count(j.Pods, func(p *pod) bool { return !p.hasEnded() })
	if !mayCreate || missing <= 0 {
		return
	}
	for _, index := range j.pendingIndexes(missing) {
		if at := j.Retries[j.retryKey(index)].At; c.now.Before(at) {
			c.wakeAt(at)
			continue
		}
		c.createJobPod(w, j, index)
	}
}

// pendingIndexes returns the first n indexes that need a pod. Without indexes they are all 0.
func (j *job) pendingIndexes(n int32) (indexes []int32) {
	if !isIndexed(j.Spec) {
		return make([]int32, n)
	}
	running := map[int32]bool{}
	for _, p := range j.Pods {
		if !p.hasEnded() {
			running[indexOf(p.Pod)] = true
		}
	}
	for index := int32(0); index < *j.Spec.Completions && len(indexes) < int(n); {
		if next := j.FailedIndexes.NextAbsent(j.CompletedIndexes.NextAbsent(index)); next != index {
			index = next
			continue
		}
		if !running[index] {
			indexes = append(indexes, index)
		}
		index++
	}
	return indexes
}

func jobPodBase(name string, spec *batchv1.JobSpec, index int32) string {
	if isIndexed(spec) {
		return ordinalName(name, index)
	}
	return name
}

// createJobPod gives the first pod of a Job that needs only one the Job's name.
func (c *Controller) createJobPod(w *workload, j *job, index int32) {
	template := cmp.Or(w.Templates[j.Revision.Hash], w.spec.Template)
	name := template.Name
	if w.Key.Kind == kindCronJob {
		name = j.Name
	}
	isTaken := w.Key.Kind == kindCronJob && c.names[types.NamespacedName{Namespace: template.Namespace, Name: name}] > 0
	if needsOne := *cmp.Or(j.Spec.Completions, j.Spec.Parallelism) == 1; needsOne && j.Serial == 0 && !isTaken {
		j.Serial++
	} else {
		name = c.generateName(template.Namespace, jobPodBase(name, j.Spec, index), j.Revision, &j.Serial)
	}
	spec := jobPod(template, name, j.Name, j.Spec, index)
	if j.Spec.BackoffLimitPerIndex != nil {
		spec.Annotations[batchv1.JobIndexFailureCountAnnotation] = fmt.Sprint(j.Retries[index].Failures)
	}
	j.Pods = append(j.Pods, c.createPod(spec, j.Revision))
}
