package soak

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// settle waits until the statuses show what is wanted, and the journal agrees.
func (r *run) settle(ctx context.Context) error {
	return lab.Poll(ctx, patience, func(ctx context.Context) error {
		since := r.recorder.journalSize()
		time.Sleep(2 * time.Second)
		list, err := r.lab.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		return errors.Join(r.controllersAreDone(ctx), r.podsAreTrue(list.Items, since))
	})
}

func (r *run) controllersAreDone(ctx context.Context) error {
	deployments, err := r.lab.Client.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, d := range deployments.Items {
		if s, want := d.Status, *d.Spec.Replicas; s.ObservedGeneration != d.Generation || s.Replicas != want || s.UpdatedReplicas != want || s.ReadyReplicas != want {
			return fmt.Errorf("the Deployment %s wants %d pods, and has %d: %d updated and %d ready", d.Name, want, s.Replicas, s.UpdatedReplicas, s.ReadyReplicas)
		}
	}
	jobs, err := r.lab.Client.BatchV1().Jobs(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, job := range jobs.Items {
		if !slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed }) {
			return fmt.Errorf("%s has not finished", job.Name)
		}
	}
	return nil
}

// podsAreTrue requires that each pod has finished or is Ready, and that the Ready
// ones are exactly those which have written since some point of the journal.
func (r *run) podsAreTrue(pods []v1.Pod, since int64) error {
	alive := map[string]bool{}
	for _, n := range parseJournal(r.recorder.journal()[since:]) {
		alive[n.pod] = true
	}
	statics := map[string]string{}
	for i, revision := range r.work.statics {
		if revision != nil {
			statics[fmt.Sprint(staticKind, i, "-", r.node.Name)] = fmt.Sprint(*revision)
		}
	}
	var errs []error
	for _, pod := range pods {
		s := observation{Version: lab.Version{Pod: &pod}}
		settled := s.Terminal() && pod.Labels[kindLabel] == jobKind || s.refusedForItsDevice() || s.Ready() && alive[pod.Name]
		wanted := pod.Labels[kindLabel] != staticKind || statics[pod.Name] == pod.Labels[revisionLabel]
		if !settled || !wanted || s.forged() || pod.DeletionTimestamp != nil {
			errs = append(errs, fmt.Errorf("not settled (alive: %t): %v", alive[pod.Name], s))
		}
		if s.Ready() {
			delete(alive, pod.Name)
		}
		delete(statics, pod.Name)
	}
	for name := range alive {
		errs = append(errs, fmt.Errorf("%s is alive and not Ready", name))
	}
	for name := range statics {
		errs = append(errs, fmt.Errorf("%s has no mirror", name))
	}
	return errors.Join(errs...)
}

// writesStop waits out more than one relist, and the agent must write to no pod.
func (r *run) writesStop() error {
	before, err := r.node.PodWrites()
	if err != nil {
		return err
	}
	time.Sleep(20 * time.Second)
	after, err := r.node.PodWrites()
	if len(after) > len(before) {
		return fmt.Errorf("writes go on after convergence: %+v", after[len(before):])
	}
	return err
}

// drain removes the workloads, and waits until nothing is left of them.
func (r *run) drain(ctx context.Context) error {
	if err := r.work.removeAll(ctx); err != nil {
		return err
	}
	return lab.Poll(ctx, patience, func(ctx context.Context) error {
		time.Sleep(time.Second)
		list, err := r.lab.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		left, err := r.node.Leftovers(ctx)
		links, _ := filepath.Glob("/var/log/containers/*")
		volumes, volumesErr := r.volumeLeftovers(ctx)
		records, _ := filepath.Glob(filepath.Join(r.node.RootDir, "records", "*"))
		left, err = slices.Concat(left, links, volumes, records, r.deviceLeftovers()), errors.Join(err, volumesErr)
		for _, pod := range list.Items {
			left = append(left, observation{Version: lab.Version{Pod: &pod}}.String())
		}
		if len(left) > 0 {
			return fmt.Errorf("left behind:\n%s", strings.Join(left, "\n"))
		}
		return err
	})
}
