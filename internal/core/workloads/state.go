package workloads

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/manifest"
)

// State is how the workloads and Services stand at one moment. It is never modified.
type State struct {
	// Workloads are in the order of the manifests. A Pod counts as one.
	Workloads []Status
	Services  []Service
}

// Ready reports whether there are workloads, and none is in progress, held back or failed.
func (s State) Ready() bool {
	return len(s.Workloads) > 0 && !slices.ContainsFunc(s.Workloads, func(w Status) bool { return !w.Condition.Settled() })
}

// Failures returns the workloads that have failed.
func (s State) Failures() []Status {
	return slices.DeleteFunc(slices.Clone(s.Workloads), func(w Status) bool { return w.Condition != Failed })
}

// Condition sums up a workload.
type Condition string

// The conditions.
const (
	// Held means that the workload, or its edit, waits for a hook or an earlier wave.
	Held Condition = "Held"
	// Progressing means that a pod is missing, outdated or not available, or that a Job runs.
	Progressing Condition = "Progressing"
	// Ready means that every wanted pod is up to date and available.
	Ready Condition = "Ready"
	// Scheduled is a CronJob's, whatever becomes of its Jobs.
	Scheduled Condition = "Scheduled"
	// Suspended is for a suspended Job or CronJob, a paused Deployment, and a hook that is not due.
	Suspended Condition = "Suspended"
	// Complete is for a Job or a Pod that has succeeded.
	Complete Condition = "Complete"
	// Failed is for a Job or a Pod that has, a rejected pod, and a rollout past its progress deadline.
	Failed Condition = "Failed"
)

// Settled reports whether there is nothing to wait for, and nothing has failed.
func (c Condition) Settled() bool { return c != Held && c != Progressing && c != Failed }

// Status is the state of one workload.
type Status struct {
	manifest.Key
	Condition Condition
	// Reason is Kubernetes' word for the cause, such as BackoffLimitExceeded. Both may be empty.
	Reason, Message string
	// Wanted is the number of replicas, or a Job's parallelism. The others count pods that are not terminating.
	Wanted, Ready, Updated, Available int32
	// Job is set for a Job, and for a CronJob that has made one, where it is of the latest.
	Job *JobStatus
	// LastSchedule and NextSchedule are a CronJob's, and may be zero.
	LastSchedule, NextSchedule time.Time
	// Pods are oldest first, with those that have finished or are terminating.
	Pods []PodStatus
}

// JobStatus has a Job's counts of pods.
type JobStatus struct {
	Name string
	// Completions is how many must succeed.
	Completions, Active, Succeeded, Failed int32
	// Condition is Progressing, Suspended, Complete or Failed.
	Condition         Condition
	Started, Finished time.Time
}

// PodStatus is one pod of a workload, in whose namespace it is.
type PodStatus struct {
	Name                                  string
	UID                                   types.UID
	Ready, Updated, Terminating, Finished bool
}
