package workloads

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
)

const defaultBackoffLimit = 6

func (s *Set) addWorkload(object *manifest.Object, machine Machine) {
	pod := Pod{podOf(object), object}
	field, why := s.whySkipped(object)
	if why == "" {
		field, why = whyWrongPlatform(pod, machine)
	}
	if why != "" {
		s.notef(object, field, "skipped: %s", why)
		return
	}
	s.Pods = append(s.Pods, pod)
}

func (s *Set) whySkipped(object *manifest.Object) (field, why string) {
	if why := whyNotInstalled(object.Value.GetAnnotations()); why != "" {
		return "", why
	}
	if job, ok := object.Value.(*batchv1.Job); ok {
		switch {
		case ptr.Deref(job.Spec.Suspend, false):
			return "spec.suspend", "it is suspended"
		case ptr.Deref(job.Spec.Parallelism, 1) == 0:
			return "spec.parallelism", "it is 0"
		}
	}
	if field, n := copies(object.Value); n == 0 {
		return field, "it is 0"
	}
	if owner := s.controllerOf(object); owner != nil {
		return "", fmt.Sprintf("it belongs to %s", owner.Key)
	}
	return "", ""
}

// copies returns how many pods a workload asks for, and in which field.
func copies(workload metav1.Object) (field string, n int32) {
	switch w := workload.(type) {
	case *appsv1.Deployment:
		return "spec.replicas", ptr.Deref(w.Spec.Replicas, 1)
	case *appsv1.StatefulSet:
		return "spec.replicas", ptr.Deref(w.Spec.Replicas, 1)
	case *batchv1.Job:
		return "spec.completions", ptr.Deref(w.Spec.Completions, 1)
	}
	return "", 1
}

// controllerOf finds the workload that made a saved pod, as in the output of
// `kubectl get all`. To run both would run it twice.
func (s *Set) controllerOf(object *manifest.Object) *manifest.Object {
	ref := metav1.GetControllerOfNoCopy(object.Value)
	if ref == nil || object.Kind != "Pod" {
		return nil
	}
	key := manifest.Key{Kind: ref.Kind, Namespace: object.Namespace, Name: ref.Name}
	if ref.Kind == "ReplicaSet" {
		key.Kind = "Deployment"
		key.Name = strings.TrimSuffix(ref.Name, "-"+object.Value.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey])
	}
	if owner := s.Objects[key]; owner != nil && manifest.Template(owner.Value) != nil {
		return owner
	}
	return nil
}

// caveats says how the one pod that runs differs from what its workload asks for.
func caveats(pod Pod) string {
	caveats := ""
	if field, n := copies(pod.From.Value); n > 1 {
		caveats = fmt.Sprintf(", though %s is %d", field, n)
	}
	if job, ok := pod.From.Value.(*batchv1.Job); ok && job.Spec.Template.Spec.RestartPolicy == v1.RestartPolicyNever && pod.Spec.RestartPolicy != v1.RestartPolicyNever {
		caveats += fmt.Sprintf("; a container that fails is tried again in that pod (backoffLimit %s)", pod.Annotations[lifecycle.BackoffLimitAnnotation])
	}
	return caveats
}

// podOf returns a copy of a Pod, or the first pod that a controller would make.
func podOf(object *manifest.Object) *v1.Pod {
	template := manifest.Template(object.Value)
	if saved, ok := object.Value.(*v1.Pod); ok {
		template = &v1.PodTemplateSpec{ObjectMeta: saved.ObjectMeta, Spec: saved.Spec}
	}
	template = template.DeepCopy()
	pod := &v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: object.Name, Namespace: object.Namespace, Labels: template.Labels, Annotations: template.Annotations},
		Spec:       template.Spec,
	}
	switch workload := object.Value.(type) {
	case *appsv1.StatefulSet:
		asStatefulSetPod(pod, workload)
	case *batchv1.Job:
		asJob(pod, workload)
	}
	return pod
}

func asStatefulSetPod(pod *v1.Pod, set *appsv1.StatefulSet) {
	ordinal := strconv.Itoa(int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start))
	revision := fmt.Sprintf("%.52s-%.10s", set.Name, manifest.Fingerprint(pod))
	pod.Name += "-" + ordinal
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, set.Spec.ServiceName
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, pod.Name)
	pod.Labels[appsv1.PodIndexLabel] = ordinal
	pod.Labels[appsv1.ControllerRevisionHashLabelKey] = revision
	for _, claim := range set.Spec.VolumeClaimTemplates {
		volume := v1.Volume{Name: claim.Name}
		volume.PersistentVolumeClaim = &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod.Name}
		if i := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == claim.Name }); i >= 0 {
			pod.Spec.Volumes[i] = volume
		} else {
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		}
	}
}

// asJob has a Job's retries happen within one pod, where their count survives the
// agent's death and their logs stay at hand.
func asJob(pod *v1.Pod, job *batchv1.Job) {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, batchv1.JobNameLabel, job.Name)
	pod.Labels["job-name"] = job.Name
	pod.Spec.RestartPolicy = v1.RestartPolicyNever
	if limit := ptr.Deref(job.Spec.BackoffLimit, defaultBackoffLimit); limit > 0 {
		pod.Spec.RestartPolicy = v1.RestartPolicyOnFailure
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, lifecycle.BackoffLimitAnnotation, strconv.Itoa(int(limit)))
	}
	if deadline := job.Spec.ActiveDeadlineSeconds; deadline != nil {
		pod.Spec.ActiveDeadlineSeconds = new(max(1, min(*deadline, ptr.Deref(pod.Spec.ActiveDeadlineSeconds, *deadline))))
	}
	if ptr.Deref(job.Spec.CompletionMode, "") == batchv1.IndexedCompletion {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, batchv1.JobCompletionIndexAnnotation, "0")
		pod.Labels[batchv1.JobCompletionIndexAnnotation] = "0"
		for _, c := range manifest.Containers(&pod.Spec) {
			c.Env = slices.Insert(c.Env, 0, v1.EnvVar{Name: "JOB_COMPLETION_INDEX", Value: "0"})
		}
	}
}
