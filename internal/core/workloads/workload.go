package workloads

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/manifest"
)

// maxPods bounds the pods that one workload runs at once, so that a slip cannot exhaust the machine.
const maxPods = 1000

// The kinds whose pods are not replicas that stand in for each other.
const (
	kindPod         = "Pod"
	kindStatefulSet = "StatefulSet"
	kindJob         = "Job"
	kindCronJob     = "CronJob"
)

// Workload is an object that runs pods. A Pod counts as one.
type Workload struct {
	From *manifest.Object
	// Template is what its pods have in common.
	Template *v1.Pod
	// Replicas is the most pods that it wants at once.
	Replicas int32
	// Revision is the template's fingerprint, and File the manifest's absolute path. The caller
	// sets both before [Controller.Apply], once it has made its own changes to the template.
	Revision, File string

	strategy strategy
	order    order
	// lacksObjects is set if its pods would wait for a ConfigMap, a Secret or a key.
	lacksObjects bool
}

// strategy is how a workload's pods are started and replaced.
type strategy struct {
	// recreate ends the old pods before a new one starts.
	recreate bool
	// rollsBack is set if it does so although the manifest wants an old pod until a new one is available.
	rollsBack bool
	// onDelete leaves the pods of an earlier template running.
	onDelete           bool
	paused             bool
	surge, unavailable int32
	minReady           time.Duration
	// progressDeadline is 0 if there is none.
	progressDeadline time.Duration

	// The rest are a StatefulSet's. The partition counts from the first ordinal.
	ordered                 bool
	firstOrdinal, partition int32
}

// jobSpec returns that of a Job or a CronJob, or nil.
func jobSpec(object *manifest.Object) *batchv1.JobSpec {
	switch o := object.Value.(type) {
	case *batchv1.Job:
		return &o.Spec
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec
	}
	return nil
}

// askedFor returns how many pods at once an object asks for, and the field that says so.
func askedFor(object *manifest.Object) (field string, n int32) {
	switch o := object.Value.(type) {
	case *appsv1.Deployment:
		return "spec.replicas", *o.Spec.Replicas
	case *appsv1.StatefulSet:
		return "spec.replicas", *o.Spec.Replicas
	case *appsv1.ReplicaSet:
		return "spec.replicas", *o.Spec.Replicas
	case *v1.ReplicationController:
		return "spec.replicas", *o.Spec.Replicas
	case *batchv1.Job:
		return askedForByJob("spec.", &o.Spec)
	case *batchv1.CronJob:
		return askedForByJob("spec.jobTemplate.spec.", &o.Spec.JobTemplate.Spec)
	}
	return "", 1
}

func askedForByJob(prefix string, spec *batchv1.JobSpec) (field string, n int32) {
	if spec.Completions != nil && *spec.Completions < *spec.Parallelism {
		return prefix + "completions", *spec.Completions
	}
	return prefix + "parallelism", *spec.Parallelism
}

func isSuspended(object *manifest.Object) bool {
	switch o := object.Value.(type) {
	case *batchv1.Job:
		return *o.Spec.Suspend
	case *batchv1.CronJob:
		return *o.Spec.Suspend
	}
	return false
}

// setReplicas gives a workload as many pods as it asks for and one machine allows.
func (s *Set) setReplicas(w *Workload, machine Machine) {
	field, asked := askedFor(w.From)
	w.Replicas = asked
	if limit := machine.MaxReplicas; limit > 0 && asked > limit && jobSpec(w.From) == nil {
		w.Replicas = limit
		s.notef(w.From, field, "runs %d of %d, because of --replicas", limit, asked)
	}
	if why := s.whyExclusive(w); why != "" && w.Replicas > 1 {
		w.Replicas = 1
		s.notef(w.From, field, "runs one pod at a time, not %d, because %s", asked, why)
	}
	if w.Replicas > maxPods {
		s.Problems = append(s.Problems, w.From.Problemf(manifest.Error, field, "keelet runs at most %d pods of a workload at once, not %d", maxPods, w.Replicas))
		s.Refused[w.From.Key], w.Replicas = true, 1
	}
}

// whyExclusive says why two of a workload's pods cannot run on one machine, or returns "".
func (s *Set) whyExclusive(w *Workload) string {
	for _, c := range manifest.Containers(&w.Template.Spec) {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				return fmt.Sprintf("each needs the machine's port %d", port.HostPort)
			}
			if OnHost(w.Template) {
				return fmt.Sprintf("each needs the machine's port %d", port.ContainerPort)
			}
		}
	}
	for _, v := range w.Template.Spec.Volumes {
		if claim := v.PersistentVolumeClaim; claim != nil && s.claimHasMode(w, claim.ClaimName, v1.ReadWriteOncePod) {
			return fmt.Sprintf("claim %s is ReadWriteOncePod", claim.ClaimName)
		}
	}
	return ""
}

func (s *Set) claimHasMode(w *Workload, name string, mode v1.PersistentVolumeAccessMode) bool {
	object := s.Objects[manifest.Key{Kind: "PersistentVolumeClaim", Namespace: w.From.Namespace, Name: name}]
	return object != nil && slices.Contains(object.Value.(*v1.PersistentVolumeClaim).Spec.AccessModes, mode)
}

// writesUnsharedClaim reports whether a workload's one pod may expect to be a claim's only writer.
// Two databases in one directory can destroy its data.
func (s *Set) writesUnsharedClaim(w *Workload) bool {
	_, asked := askedFor(w.From)
	return asked == 1 && slices.ContainsFunc(w.Template.Spec.Volumes, func(v v1.Volume) bool {
		claim := v.PersistentVolumeClaim
		return claim != nil && !claim.ReadOnly && mayWrite(&w.Template.Spec, v.Name) && !s.claimHasMode(w, claim.ClaimName, v1.ReadWriteMany)
	})
}

func mayWrite(spec *v1.PodSpec, volume string) bool {
	for _, c := range manifest.Containers(spec) {
		if slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume && !m.ReadOnly }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d v1.VolumeDevice) bool { return d.Name == volume }) {
			return true
		}
	}
	return false
}

// setStrategy reads a workload's strategy, once its replicas are known.
func (s *Set) setStrategy(w *Workload) {
	// This is for a restart of a workload that has no rollout of its own.
	oneByOne := strategy{onDelete: true, surge: 1}
	switch o := w.From.Value.(type) {
	case *v1.Pod:
		w.strategy.recreate = true
	case *appsv1.Deployment:
		w.strategy = deploymentStrategy(&o.Spec, w.Replicas)
	case *appsv1.ReplicaSet:
		w.strategy, w.strategy.minReady = oneByOne, seconds(o.Spec.MinReadySeconds)
	case *v1.ReplicationController:
		w.strategy, w.strategy.minReady = oneByOne, seconds(o.Spec.MinReadySeconds)
	case *appsv1.DaemonSet:
		w.strategy = strategy{onDelete: o.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType, minReady: seconds(o.Spec.MinReadySeconds)}
		if !w.strategy.onDelete {
			w.strategy.surge = min(1, scaled(o.Spec.UpdateStrategy.RollingUpdate.MaxSurge, 1, true))
		}
		w.strategy.recreate = w.strategy.surge == 0
	case *appsv1.StatefulSet:
		w.strategy = statefulSetStrategy(&o.Spec, w.Replicas)
		return
	}
	if s.whyExclusive(w) != "" || s.writesUnsharedClaim(w) {
		w.strategy.rollsBack = !w.strategy.recreate && !w.strategy.onDelete && w.strategy.surge > 0 && w.strategy.unavailable == 0
		w.strategy.recreate = true
	}
}

func deploymentStrategy(spec *appsv1.DeploymentSpec, replicas int32) strategy {
	s := strategy{paused: spec.Paused, minReady: seconds(spec.MinReadySeconds), progressDeadline: seconds(*spec.ProgressDeadlineSeconds)}
	if spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		s.recreate = true
		return s
	}
	s.surge = scaled(spec.Strategy.RollingUpdate.MaxSurge, replicas, true)
	s.unavailable = scaled(spec.Strategy.RollingUpdate.MaxUnavailable, replicas, false)
	if s.surge == 0 && s.unavailable == 0 {
		s.unavailable = 1
	}
	s.unavailable = min(s.unavailable, replicas)
	return s
}

func statefulSetStrategy(spec *appsv1.StatefulSetSpec, replicas int32) strategy {
	s := strategy{
		onDelete: spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType, unavailable: 1,
		minReady: seconds(spec.MinReadySeconds), ordered: spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement,
		firstOrdinal: ptr.Deref(spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start,
	}
	if !s.onDelete {
		s.partition = *spec.UpdateStrategy.RollingUpdate.Partition
		s.unavailable = max(1, scaled(spec.UpdateStrategy.RollingUpdate.MaxUnavailable, replicas, false))
	}
	return s
}

// scaled resolves a number or a percentage, which the reader has checked.
func scaled(value *intstr.IntOrString, total int32, roundUp bool) int32 {
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, int(total), roundUp)
	return int32(min(n, maxPods))
}

// seconds stops at 100 years, which cannot overflow.
func seconds[T int32 | int64](n T) time.Duration {
	return time.Duration(min(int64(n), 100*365*24*60*60)) * time.Second
}
