package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"
)

// These keep the load within what two cores can do.
const (
	steadyPods  = 2
	staticNames = 2
	maxReplicas = 3
	maxJobs     = 5
)

// workloads is what the node is asked to run.
type workloads struct {
	client                kubernetes.Interface
	manifests, journalDir string
	// statics holds the revision of each manifest that exists.
	statics [staticNames]*int
	jobs    int
	// claim is one of the databases'.
	claim *v1.PersistentVolumeClaim
}

// create makes some of each kind.
func (w *workloads) create(ctx context.Context) error {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: webKind}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(2)), Template: w.web(0), RevisionHistoryLimit: new(int32(1)),
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{kindLabel: webKind}},
	}}
	_, err := w.client.AppsV1().Deployments(namespace).Create(ctx, deployment, metav1.CreateOptions{})
	errs := []error{err, w.createJob(ctx, v1.RestartPolicyNever, 0, 0), w.writeStatic(0, new(0)), w.createDatabases(ctx), w.createDeviceUsers(ctx)}
	for i := range steadyPods {
		_, err := w.client.CoreV1().Pods(namespace).Create(ctx, podOf(fmt.Sprint(steadyKind, i), w.steady()), metav1.CreateOptions{})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (w *workloads) removeAll(ctx context.Context) error {
	errs := []error{
		w.client.AppsV1().Deployments(namespace).DeleteCollection(ctx, withPods(), metav1.ListOptions{}),
		w.client.AppsV1().StatefulSets(namespace).DeleteCollection(ctx, withPods(), metav1.ListOptions{}),
		w.client.BatchV1().Jobs(namespace).DeleteCollection(ctx, withPods(), metav1.ListOptions{}),
		w.client.CoreV1().Pods(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, ofKind(steadyKind)),
	}
	for i := range staticNames {
		errs = append(errs, w.writeStatic(i, nil))
	}
	return errors.Join(errs...)
}

func withPods() metav1.DeleteOptions {
	return metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
}

func ofKind(kind string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: kindLabel + "=" + kind}
}

// churn changes the workloads until the context ends.
func (w *workloads) churn(ctx context.Context, rng *rand.Rand) {
	changes := []choice[func(context.Context, *rand.Rand) error]{
		{"job", 6, w.turnOverJobs},
		{"deployment", 2, w.changeDeployment},
		{"databases", 3, w.scaleDatabases},
		{"devices", 3, w.scaleDeviceUsers},
		{"manifest", 2, w.changeStatic},
		{"deletion", 3, w.deletePod},
	}
	for ; ctx.Err() == nil; pause(ctx, rng, 3*time.Second) {
		// A change fails while the API server is down. It has a generator of its own,
		// so that the later ones stay the same.
		_ = choose(rng, changes).do(ctx, rand.New(rand.NewPCG(rng.Uint64(), 0)))
	}
}

// turnOverJobs adds a Job, in place of the oldest if there are enough, finished or not.
func (w *workloads) turnOverJobs(ctx context.Context, rng *rand.Rand) error {
	jobs := w.client.BatchV1().Jobs(namespace)
	list, err := jobs.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if len(list.Items) >= maxJobs {
		if err := jobs.Delete(ctx, list.Items[0].Name, withPods()); err != nil {
			return err
		}
	}
	policy, _ := pick(rng, []v1.RestartPolicy{v1.RestartPolicyNever, v1.RestartPolicyNever, v1.RestartPolicyOnFailure})
	code, _ := pick(rng, []int{0, 0, 7})
	return w.createJob(ctx, policy, rng.IntN(4), code)
}

func (w *workloads) createJob(ctx context.Context, policy v1.RestartPolicy, seconds, code int) error {
	w.jobs++
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s%05d", jobKind, w.jobs)}, Spec: batchv1.JobSpec{
		BackoffLimit: new(int32(1)), Template: w.template(jobKind, 0, policy, fmt.Sprintf("beat %d; finish %d", seconds, code)),
	}}
	_, err := w.client.BatchV1().Jobs(namespace).Create(ctx, job, metav1.CreateOptions{})
	return err
}

func (w *workloads) changeDeployment(ctx context.Context, rng *rand.Rand) error {
	deployments := w.client.AppsV1().Deployments(namespace)
	d, err := deployments.Get(ctx, webKind, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if rng.IntN(2) == 0 {
		d.Spec.Replicas = new(rng.Int32N(maxReplicas + 1))
	} else {
		d.Spec.Template = w.web(rng.IntN(4))
	}
	_, err = deployments.Update(ctx, d, metav1.UpdateOptions{})
	return err
}

// changeStatic has few revisions to choose from, so that UIDs return.
func (w *workloads) changeStatic(_ context.Context, rng *rand.Rand) error {
	revision, _ := pick(rng, []*int{nil, new(0), new(1), new(2)})
	return w.writeStatic(rng.IntN(staticNames), revision)
}

// writeStatic removes the manifest if the revision is nil.
func (w *workloads) writeStatic(i int, revision *int) error {
	name := fmt.Sprint(staticKind, i)
	path, hidden := filepath.Join(w.manifests, name+".yaml"), filepath.Join(w.manifests, ".new")
	if w.statics[i] = revision; revision == nil {
		return os.RemoveAll(path)
	}
	text, err := yaml.Marshal(podOf(name, w.server(staticKind, *revision)))
	return errors.Join(err, os.WriteFile(hidden, text, 0o600), os.Rename(hidden, path))
}

// deletePod deletes any pod but a steady one, mirrors too, with or without grace.
func (w *workloads) deletePod(ctx context.Context, rng *rand.Rand) error {
	pods := w.client.CoreV1().Pods(namespace)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	pod, ok := pick(rng, slices.DeleteFunc(list.Items, func(pod v1.Pod) bool { return pod.Labels[kindLabel] == steadyKind }))
	if !ok {
		return nil
	}
	return pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(rng.Int64N(3)))
}
