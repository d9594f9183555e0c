package workloads

import (
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/keelet/keelet/internal/manifest"
)

func (c *Controller) reconcileCronJob(w *workload) {
	spec := &w.spec.From.Value.(*batchv1.CronJob).Spec
	if w.Checked.IsZero() {
		w.Checked, c.out.Save = c.wallTime(), true
	}
	for _, j := range w.Jobs {
		if j.Spec == nil {
			j.Spec, c.out.Save = w.spec.jobSpec(), true
		}
		c.syncJob(w, j, false)
	}
	if !*spec.Suspend {
		c.startDueJob(w, spec)
		c.wakeAt(c.nextSchedule(w))
	}
	c.dropDeleted(w)
	for _, j := range w.Jobs {
		// Under Replace, the pods of the last Job end first.
		c.syncJob(w, j, len(w.Pods) == 0)
	}
	c.trimHistory(w, Complete, *spec.SuccessfulJobsHistoryLimit)
	c.trimHistory(w, Failed, *spec.FailedJobsHistoryLimit)
}

// wallTime is the time without its monotonic reading, which stands still while a laptop sleeps.
func (c *Controller) wallTime() time.Time { return c.now.Round(0) }

// nextSchedule returns a CronJob's first time that is still to come, or zero.
func (c *Controller) nextSchedule(w *workload) time.Time {
	next := w.spec.From.Schedule.Next(w.Checked.In(c.now.Location()))
	if !next.IsZero() && !next.After(c.now) {
		return w.spec.From.Schedule.Next(c.wallTime())
	}
	return next
}

// startDueJob makes one Job for the latest time that has come, however many were missed.
func (c *Controller) startDueJob(w *workload, spec *batchv1.CronJobSpec) {
	due := latestTime(w.spec.From.Schedule, w.Checked.In(c.now.Location()), c.wallTime())
	if due.IsZero() {
		return
	}
	if deadline := spec.StartingDeadlineSeconds; deadline != nil && c.now.Sub(due) > seconds(*deadline) {
		w.Checked, c.out.Save = due, true
		c.report(w, "has missed its time %s, by more than its startingDeadlineSeconds", due.Format(time.DateTime))
		return
	}
	isRunning := func(j *job) bool { return !j.isOver() }
	if spec.ConcurrencyPolicy == batchv1.ForbidConcurrent && slices.ContainsFunc(w.Jobs, isRunning) {
		return
	}
	if spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent {
		c.removeJobs(w, isRunning)
	}
	// Kubernetes names a Job by its minute. Only @every can fall within one.
	stamp := due.Unix()
	if stamp%60 == 0 {
		stamp /= 60
	}
	w.Checked, w.LastSchedule = due, due
	c.startJob(w, fmt.Sprint(w.Key.Name, "-", stamp))
}

// latestTime returns a schedule's last time after one time and up to another, or zero.
func latestTime(schedule manifest.Schedule, after, until time.Time) (latest time.Time) {
	isDue := func(t time.Time) bool { return !t.IsZero() && !t.After(until) }
	first := schedule.Next(after)
	if !isDue(first) {
		return time.Time{}
	}
	if !isDue(schedule.Next(first)) {
		return first
	}
	// The search goes back from the end, since years of times may have been missed.
	from := after
	for window := time.Second; window > 0 && window < until.Sub(after); window *= 2 {
		if isDue(schedule.Next(until.Add(-window))) {
			from = until.Add(-window)
			break
		}
	}
	for t := schedule.Next(from); isDue(t); t = schedule.Next(t) {
		latest = t
	}
	return latest
}

// trimHistory removes the oldest Jobs that have a result, beyond a limit.
func (c *Controller) trimHistory(w *workload, result Condition, limit int32) {
	var over []*job
	for _, j := range w.Jobs {
		if j.Result == result && j.isOver() {
			over = append(over, j)
		}
	}
	if extra := len(over) - int(limit); extra > 0 {
		c.removeJobs(w, func(j *job) bool { return slices.Contains(over[:extra], j) })
	}
}
