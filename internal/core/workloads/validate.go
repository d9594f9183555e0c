package workloads

import (
	"errors"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Validate says why a record that has been read cannot be one that a [Controller] wrote. Only a
// record that passes may be given to another, which relies on what is checked here.
func (r *Record) Validate() error {
	if slices.Contains(r.Workloads, nil) {
		return errors.New("a workload is empty")
	}
	uids := map[types.UID]bool{}
	for _, w := range r.Workloads {
		if err := w.validate(uids); err != nil {
			return fmt.Errorf("%s: %w", w.Key, err)
		}
	}
	return nil
}

func (w *workload) validate(uids map[types.UID]bool) error {
	if slices.ContainsFunc(w.Jobs, func(j *job) bool { return j == nil || !j.isComplete() }) {
		return errors.New("a Job lacks a part of its spec")
	}
	for _, template := range w.Templates {
		if !hasDefaults(template) {
			return errors.New("a template lacks a part of its spec")
		}
	}
	for p := range w.allPods() {
		if p == nil || !hasDefaults(p.Pod) {
			return errors.New("a pod lacks a part of its spec")
		}
		if p.Pod.UID == "" || uids[p.Pod.UID] {
			return errors.New("a pod has no UID of its own")
		}
		uids[p.Pod.UID] = true
	}
	return nil
}

func hasDefaults(pod *v1.Pod) bool {
	return pod != nil && pod.Spec.TerminationGracePeriodSeconds != nil
}

// isComplete reports whether the Job has each field that the manifest reader sets or requires.
func (j *job) isComplete() bool {
	spec := j.Spec
	if spec == nil {
		return true
	}
	if spec.Suspend == nil || spec.Parallelism == nil || spec.BackoffLimit == nil || spec.CompletionMode == nil {
		return false
	}
	isEmpty := func(rule batchv1.SuccessPolicyRule) bool {
		return rule.SucceededIndexes == nil && rule.SucceededCount == nil
	}
	return (spec.Completions != nil || !isIndexed(spec)) && (spec.SuccessPolicy == nil || !slices.ContainsFunc(spec.SuccessPolicy.Rules, isEmpty))
}
