package workloads_test

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// history is what the checks remember. None of it comes from the controller's record.
type history struct {
	started map[types.UID]bool
	// tallies are by a Job's name, version and number of runs, and tallyOf has each pod's.
	tallies map[string]*tally
	tallyOf map[types.UID]*tally
	latest  map[string]*tally
	runs    map[string]int
	// rescaled holds the workloads whose replicas or strategy have been edited since they were last ready.
	rescaled     map[string]bool
	hasSucceeded map[string]bool
	addresses    map[string]string
	deleted      map[types.UID]bool
}

// tally is what has become of the pods of one run of a Job.
type tally struct {
	succeeded int32
	completed map[string]bool
}

func newHistory() history {
	return history{
		started: map[types.UID]bool{}, tallies: map[string]*tally{}, tallyOf: map[types.UID]*tally{}, latest: map[string]*tally{}, runs: map[string]int{},
		rescaled: map[string]bool{}, hasSucceeded: map[string]bool{}, addresses: map[string]string{}, deleted: map[types.UID]bool{},
	}
}

func (w *world) manifestOf(key manifest.Key) any {
	if i := w.object(key.Kind, key.Name); i >= 0 {
		return w.objects[i].Value
	}
	return nil
}

func (w *world) noteManifest(object *manifest.Object) {
	if old, ok := w.manifestOf(object.Key).(*appsv1.Deployment); ok {
		edit := object.Value.(*appsv1.Deployment)
		w.rescaled[object.Name] = w.rescaled[object.Name] || *old.Spec.Replicas != *edit.Spec.Replicas || old.Spec.Strategy.String() != edit.Spec.Strategy.String()
	}
}

func (w *world) podsOf(key manifest.Key) []*agentPod {
	return slices.DeleteFunc(slices.Clone(w.pods), func(p *agentPod) bool { return workloads.KeyOf(p.Pod) != key || p.ended() })
}

// bounds returns the fewest available pods and the most pods that a rolling Deployment may have.
func (w *world) bounds(key manifest.Key) (fewest, most int, ok bool) {
	d, ok := w.manifestOf(key).(*appsv1.Deployment)
	if !ok || d.Spec.Strategy.RollingUpdate == nil || w.rescaled[key.Name] || w.machine.MaxReplicas > 0 {
		return 0, 0, false
	}
	if pod := d.Spec.Template.Spec; len(pod.Volumes) > 0 || slices.ContainsFunc(pod.Containers[0].Ports, func(p v1.ContainerPort) bool { return p.HostPort != 0 }) {
		return 0, 0, false
	}
	replicas := int(*d.Spec.Replicas)
	surge, _ := intstr.GetScaledValueFromIntOrPercent(d.Spec.Strategy.RollingUpdate.MaxSurge, replicas, true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(d.Spec.Strategy.RollingUpdate.MaxUnavailable, replicas, false)
	if surge+unavailable == 0 {
		unavailable = 1
	}
	return replicas - unavailable, replicas + surge, true
}

// checkDeletions looks at a step's deletions before the agent hears of them.
func (w *world) checkDeletions(state workloads.State) {
	for _, s := range state.Workloads {
		var fresh []types.UID
		staying := 0
		for _, p := range s.Pods {
			if p.Terminating && !w.deleted[p.UID] {
				w.deleted[p.UID], fresh = true, append(fresh, p.UID)
			}
			if !p.Terminating && !p.Finished {
				staying++
			}
		}
		available, lostOne := 0, false
		for _, p := range w.podsOf(s.Key) {
			if !p.ready() {
				continue
			}
			d, isDeployment := w.manifestOf(s.Key).(*appsv1.Deployment)
			if !isDeployment || w.now.Sub(p.status.Conditions[0].LastTransitionTime.Time).Seconds() < float64(d.Spec.MinReadySeconds) {
				continue
			}
			if lostOne = lostOne || slices.Contains(fresh, p.UID); !w.deleted[p.UID] {
				available++
			}
		}
		if fewest, most, ok := w.bounds(s.Key); ok && !w.controller.Record().Stopping {
			w.require(!lostOne || available >= fewest, "max-unavailable", "%s is left with %d available pods", s.Key, available)
			w.require(staying <= most, "max-surge", "%s has %d pods", s.Key, staying)
		}
		if s.Condition == workloads.Ready && !w.unreadable {
			delete(w.rescaled, s.Name)
		}
	}
	for _, p := range w.pods {
		w.deleted[p.UID] = w.deleted[p.UID] || !w.controller.Keeps(p.UID)
	}
}

func (w *world) checkStart(p *agentPod) {
	key := workloads.KeyOf(p.Pod)
	others := w.podsOf(key)
	w.require(!w.started[p.UID], "once", "%s is started a second time", p.Name)
	w.started[p.UID] = true
	w.require(!slices.ContainsFunc(others, func(o *agentPod) bool { return o.Name == p.Name }), "one-name", "two pods are named %s", p.Name)
	if p.DeletionTimestamp != nil { // The agent does not run it.
		return
	}
	hasHostPort := slices.ContainsFunc(p.Spec.Containers[0].Ports, func(p v1.ContainerPort) bool { return p.HostPort != 0 })
	w.require(!hasHostPort || len(others) == 0, "host-port", "%s starts beside a pod that has its port", p.Name)
	switch o := w.manifestOf(key).(type) {
	case *appsv1.Deployment:
		mixed := slices.ContainsFunc(others, func(other *agentPod) bool { return other.version() != p.version() })
		w.require(!mixed || o.Spec.Strategy.RollingUpdate != nil, "recreate", "%s starts beside an old pod", p.Name)
	case *appsv1.StatefulSet:
		for i := range number(p.Labels[appsv1.PodIndexLabel]) {
			isReady := slices.ContainsFunc(others, func(other *agentPod) bool { return other.Name == fmt.Sprint(key.Name, "-", i) && other.ready() })
			w.require(isReady || o.Spec.PodManagementPolicy == appsv1.ParallelPodManagement || o.Spec.Ordinals != nil, "ordered", "%s starts before ordinal %d is ready", p.Name, i)
		}
	case *batchv1.Job:
		w.checkJobStart(p, o, others)
	case *batchv1.CronJob:
		w.require(len(others) == 0 || o.Spec.ConcurrencyPolicy == batchv1.AllowConcurrent || w.runs[key.Name] > 0, "concurrency", "%s starts beside another Job", p.Name)
	}
	if w.object("Job", "pre") >= 0 && key.Name != "pre" {
		w.require(w.hasSucceeded["pre"], "hooks", "%s starts before the hook has succeeded", p.Name)
	}
}

func (w *world) checkJobStart(p *agentPod, job *batchv1.Job, others []*agentPod) {
	if len(job.Annotations) > 0 { // A hook runs again at each edit.
		return
	}
	run := fmt.Sprint(job.Name, p.Annotations[contentAnnotation], w.runs[job.Name])
	if w.tallies[run] == nil {
		w.tallies[run] = &tally{completed: map[string]bool{}}
	}
	t, index := w.tallies[run], p.Labels[batchv1.JobCompletionIndexAnnotation]
	w.tallyOf[p.UID], w.latest[job.Name] = t, t
	for _, other := range others {
		w.require(w.tallyOf[other.UID] == t, "job-once", "%s starts beside a pod of an earlier run", p.Name)
		w.require(index == "" || other.Labels[batchv1.JobCompletionIndexAnnotation] != index, "job-once", "index %s runs twice at once", index)
	}
	w.require(!t.completed[index], "job-once", "index %s runs again", index)
	if p.version() == job.Spec.Template.Spec.Containers[0].Image {
		w.require(job.Spec.Completions == nil || t.succeeded+int32(len(others)) < *job.Spec.Completions, "job-once", "%s is one pod too many", p.Name)
		w.require(int32(len(others)) < *job.Spec.Parallelism, "parallelism", "%s starts beside %d others", p.Name, len(others))
	}
}

func (w *world) noteEnd(p *agentPod) {
	if p.status.Phase != v1.PodSucceeded || w.deleted[p.UID] {
		return
	}
	w.hasSucceeded[workloads.KeyOf(p.Pod).Name] = true
	if t := w.tallyOf[p.UID]; t != nil {
		t.succeeded++
		if index := p.Labels[batchv1.JobCompletionIndexAnnotation]; index != "" {
			t.completed[index] = true
		}
	}
}

func (w *world) checkCounts(state workloads.State) {
	for _, s := range state.Workloads {
		if t := w.latest[s.Name]; t != nil && s.Kind == "Job" && s.Condition == workloads.Complete && s.Job.Completions > 0 {
			w.require(s.Job.Succeeded == t.succeeded, "job-counts", "%s counts %d of %d pods that succeeded", s.Key, s.Job.Succeeded, t.succeeded)
		}
	}
}

func (w *world) checkEndpoints(out workloads.Output) {
	for _, s := range out.State.Services {
		address := fmt.Sprint(s.ClusterIP, s.Ports)
		w.require(w.addresses[s.Name] == "" || w.addresses[s.Name] == address, "stable-address", "Service %s has moved to %s", s.Name, address)
		w.addresses[s.Name] = address
		for _, e := range s.Endpoints {
			isStopping := slices.ContainsFunc(out.Pods, func(pod *v1.Pod) bool { return pod.UID == e.UID && pod.DeletionTimestamp != nil })
			w.require(!isStopping || e.Terminating && (!e.Ready || s.Headless), "endpoint-leaves-first", "%s is told to stop while it is a ready endpoint", e.Pod)
		}
	}
}
