package workloads

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
)

const (
	// ObjectAnnotation is the KIND/NAME of a pod's workload.
	ObjectAnnotation = "keelet.io/object"
	// completionsAnnotation makes a change of a Job's completions a change of its template.
	completionsAnnotation = "keelet.io/completions"
	// perPodClaim ends the name of a claim in a template, where each pod has one of its own.
	// No real name has a slash.
	perPodClaim = "-/"
)

// KeyOf returns the key of a pod's workload.
func KeyOf(pod *v1.Pod) manifest.Key {
	kind, name, _ := strings.Cut(pod.Annotations[ObjectAnnotation], "/")
	return manifest.Key{Kind: kind, Namespace: pod.Namespace, Name: name}
}

// plainPod returns a copy of a Pod, or of a workload's template under the workload's name.
func plainPod(object *manifest.Object) *v1.Pod {
	template := manifest.Template(object.Value)
	if saved, ok := object.Value.(*v1.Pod); ok {
		template = &v1.PodTemplateSpec{ObjectMeta: saved.ObjectMeta, Spec: saved.Spec}
	}
	template = template.DeepCopy()
	return &v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: kindPod},
		ObjectMeta: metav1.ObjectMeta{Name: object.Name, Namespace: object.Namespace, Labels: template.Labels, Annotations: template.Annotations},
		Spec:       template.Spec,
	}
}

// templateOf returns all that makes two pods of a workload the same revision.
func templateOf(object *manifest.Object) *v1.Pod {
	pod := plainPod(object)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, ObjectAnnotation, object.Kind+"/"+object.Name)
	if set, ok := object.Value.(*appsv1.StatefulSet); ok {
		pod.Spec.Subdomain = set.Spec.ServiceName
		addClaims(pod, set, perPodClaim)
	}
	if job := jobSpec(object); job != nil {
		if job.Completions != nil {
			pod.Annotations[completionsAnnotation] = fmt.Sprint(*job.Completions, " ", *job.CompletionMode)
		}
		// The pod's own machine knows which restarts count, and ends it before one too many.
		if pod.Spec.RestartPolicy == v1.RestartPolicyOnFailure {
			pod.Annotations[lifecycle.BackoffLimitAnnotation] = fmt.Sprint(*job.BackoffLimit)
		}
	}
	return pod
}

// addClaims gives a pod a volume for each of a StatefulSet's claim templates.
func addClaims(pod *v1.Pod, set *appsv1.StatefulSet, suffix string) {
	for _, claim := range set.Spec.VolumeClaimTemplates {
		volume := v1.Volume{Name: claim.Name}
		volume.PersistentVolumeClaim = &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + suffix}
		if i := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == claim.Name }); i >= 0 {
			pod.Spec.Volumes[i] = volume
		} else {
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		}
	}
}

// FirstPod returns a pod such as the workload would make.
func (w *Workload) FirstPod() *v1.Pod {
	if w.From.Kind == kindStatefulSet {
		return ordinalPod(w.Template, w.Revision, w.strategy.firstOrdinal)
	}
	if spec := jobSpec(w.From); spec != nil {
		return jobPod(w.Template, w.Template.Name, w.From.Name, spec, 0)
	}
	return replicaPod(w.Template, w.Template.Name, w.Revision)
}

// PodsWithEveryClaim returns pods that have, between them, each claim that the workload will use.
func (w *Workload) PodsWithEveryClaim() (pods []*v1.Pod) {
	if w.From.Kind != kindStatefulSet {
		return []*v1.Pod{w.Template}[:min(1, w.Replicas)]
	}
	for i := range w.Replicas {
		pods = append(pods, ordinalPod(w.Template, w.Revision, w.strategy.firstOrdinal+i))
	}
	return pods
}

// fixedNames returns the names that a workload's pods have without a generated suffix.
func (w *Workload) fixedNames() (names []string) {
	if w.From.Kind != kindStatefulSet {
		return []string{w.Template.Name}
	}
	for i := range w.Replicas {
		names = append(names, ordinalName(w.Template.Name, w.strategy.firstOrdinal+i))
	}
	return names
}

func ordinalName(name string, ordinal int32) string { return fmt.Sprint(name, "-", ordinal) }

// generatedName follows from its arguments, so a pod can be recognised after every record is lost.
func generatedName(base string, of revision, serial int) string {
	const letters, longestBase = "bcdfghjklmnpqrstvwxz2456789", 57
	sum := sha256.Sum256(fmt.Append(nil, base, of, serial))
	suffix := sum[:5]
	for i, b := range suffix {
		suffix[i] = letters[int(b)%len(letters)]
	}
	return strings.TrimRight(base[:min(len(base), longestBase)], "-.") + "-" + string(suffix)
}

func replicaPod(template *v1.Pod, name, hash string) *v1.Pod {
	pod := template.DeepCopy()
	pod.Name = name
	if KeyOf(pod).Kind == "Deployment" {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.DefaultDeploymentUniqueLabelKey, fmt.Sprintf("%.10s", hash))
	}
	return pod
}

func ordinalPod(template *v1.Pod, hash string, ordinal int32) *v1.Pod {
	pod := template.DeepCopy()
	pod.Name = ordinalName(template.Name, ordinal)
	pod.Spec.Hostname = pod.Name
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, pod.Name)
	pod.Labels[appsv1.PodIndexLabel] = fmt.Sprint(ordinal)
	pod.Labels[appsv1.ControllerRevisionHashLabelKey] = fmt.Sprintf("%.52s-%.10s", template.Name, hash)
	for _, v := range pod.Spec.Volumes {
		if claim := v.PersistentVolumeClaim; claim != nil {
			claim.ClaimName = strings.Replace(claim.ClaimName, perPodClaim, "-"+pod.Name, 1)
		}
	}
	return pod
}

func jobPod(template *v1.Pod, name, job string, spec *batchv1.JobSpec, index int32) *v1.Pod {
	pod := template.DeepCopy()
	pod.Name = name
	setJobLabels(pod, job)
	if isIndexed(spec) {
		setCompletionIndex(pod, index)
		pod.Spec.Hostname = ordinalName(job, index)
	}
	return pod
}

func setJobLabels(pod *v1.Pod, job string) {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, batchv1.JobNameLabel, job)
	pod.Labels["job-name"] = job
}

func setCompletionIndex(pod *v1.Pod, index int32) {
	text := fmt.Sprint(index)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, batchv1.JobCompletionIndexAnnotation, text)
	pod.Labels[batchv1.JobCompletionIndexAnnotation] = text
	for _, c := range manifest.Containers(&pod.Spec) {
		c.Env = slices.Insert(c.Env, 0, v1.EnvVar{Name: "JOB_COMPLETION_INDEX", Value: text})
	}
}

// indexOf returns a pod's ordinal or completion index, or 0 if it has none.
func indexOf(pod *v1.Pod) int32 {
	index, _ := strconv.ParseInt(cmp.Or(pod.Labels[appsv1.PodIndexLabel], pod.Labels[batchv1.JobCompletionIndexAnnotation]), 10, 32)
	return int32(index)
}
