package workloads

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
)

// migrate takes a pod that an earlier release made of the same manifest for one of the
// present revision, so that an upgrade replaces no pod and runs no Job again.
func (w *workload) migrate(set *Set, spec *Workload) {
	old := w.Revision
	if old.Hash == "" || old.Hash == spec.Revision || w.Templates[old.Hash] != nil || old.Hash != releasedRevision(set, spec) {
		return
	}
	w.Revision.Hash = spec.Revision
	w.Stable = w.Revision
	for _, j := range w.Jobs {
		j.Revision = w.Revision
	}
	for p := range w.allPods() {
		if p.Revision == old {
			p.Revision = w.Revision
		}
	}
}

// releasedRevision returns the fingerprint of the one pod that releases without a [Record]
// made of a workload. Their pods' records hold it, so this must never change.
func releasedRevision(set *Set, w *Workload) string {
	pod := plainPod(w.From)
	pod.Name = w.Template.Name
	switch o := w.From.Value.(type) {
	case *appsv1.StatefulSet:
		revision := fmt.Sprintf("%.52s-%.10s", o.Name, manifest.Fingerprint(pod))
		pod.Name = ordinalName(o.Name, w.strategy.firstOrdinal)
		pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, o.Spec.ServiceName
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, pod.Name)
		pod.Labels[appsv1.PodIndexLabel] = fmt.Sprint(w.strategy.firstOrdinal)
		pod.Labels[appsv1.ControllerRevisionHashLabelKey] = revision
		addClaims(pod, o, "-"+pod.Name)
	case *batchv1.Job:
		setReleasedJobFields(pod, o)
	}
	set.detach(Pod{Pod: pod, From: w.From})
	if pod.Spec.DNSPolicy != v1.DNSNone {
		pod.Spec.DNSPolicy = v1.DNSDefault
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, ObjectAnnotation, w.From.Kind+"/"+w.From.Name)
	return manifest.Fingerprint(pod)
}

func setReleasedJobFields(pod *v1.Pod, job *batchv1.Job) {
	setJobLabels(pod, job.Name)
	limit := *job.Spec.BackoffLimit
	if job.Spec.BackoffLimitPerIndex != nil && limit == 1<<31-1 {
		limit = 6 // The release knew only this default.
	}
	pod.Spec.RestartPolicy = v1.RestartPolicyNever
	if limit > 0 {
		pod.Spec.RestartPolicy = v1.RestartPolicyOnFailure
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, lifecycle.BackoffLimitAnnotation, fmt.Sprint(limit))
	}
	if deadline := job.Spec.ActiveDeadlineSeconds; deadline != nil {
		pod.Spec.ActiveDeadlineSeconds = new(max(1, min(*deadline, ptr.Deref(pod.Spec.ActiveDeadlineSeconds, *deadline))))
	}
	if isIndexed(&job.Spec) {
		setCompletionIndex(pod, 0)
	}
}
