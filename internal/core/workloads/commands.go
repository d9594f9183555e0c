package workloads

import (
	"errors"
	"fmt"
	"time"

	"github.com/keelet/keelet/internal/manifest"
)

// Restart has a workload's pods replaced by a rollout.
func (c *Controller) Restart(now time.Time, key manifest.Key) error {
	w, err := c.findRunnable(key)
	switch {
	case err != nil:
		return err
	case key.Kind == kindJob || key.Kind == kindCronJob:
		return fmt.Errorf("%s has no rollout; run it again instead", key)
	case w.spec.strategy.paused:
		return fmt.Errorf("%s is paused", key)
	}
	c.restart(w, now)
	c.report(w, "is restarting")
	return nil
}

// RunAgain starts a Job anew, or makes a Job of a CronJob whatever its schedule and policy.
func (c *Controller) RunAgain(now time.Time, key manifest.Key) error {
	w, err := c.findRunnable(key)
	switch {
	case err != nil:
		return err
	case key.Kind == kindCronJob:
		c.startJob(w, fmt.Sprint(key.Name, "-", now.Unix()))
	case key.Kind != kindJob:
		return fmt.Errorf("%s is not a Job or a CronJob", key)
	case isSuspended(w.spec.From):
		return fmt.Errorf("%s is suspended", key)
	default:
		c.restart(w, now)
	}
	c.report(w, "is running again")
	return nil
}

func (c *Controller) restart(w *workload, now time.Time) {
	w.Revision = revision{w.spec.Revision, w.Revision.Restarts + 1}
	w.beginRevision(now)
	c.out.Save = true
}

func (c *Controller) findRunnable(key manifest.Key) (*workload, error) {
	switch w := c.byKey[key]; {
	case c.record.Stopping:
		return nil, errors.New("the run is ending")
	case w == nil || w.removed:
		return nil, fmt.Errorf("%s is not in the manifests", key)
	case w.spec == nil:
		return nil, fmt.Errorf("%s %s", key, w.status.Message)
	default:
		return w, nil
	}
}

// Stop ends the run: every pod is deleted, and no other is made.
func (c *Controller) Stop() {
	c.record.Stopping, c.out.Save = true, true
	for _, w := range c.record.Workloads {
		for _, j := range w.Jobs {
			c.countPods(j)
		}
		for p := range w.allPods() {
			if p.isActive() {
				p.interrupted = true
				c.deletePod(p)
			}
		}
	}
}

// Kill is Stop with no grace period.
func (c *Controller) Kill() {
	c.Stop()
	c.killing = true
}
