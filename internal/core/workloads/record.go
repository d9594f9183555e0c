package workloads

import (
	"cmp"
	"iter"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/manifest"
)

// Record is what a [Controller] keeps across a restart, as JSON. Its pods' Secrets are unresolved.
// A new field needs a new name, and its zero must mean that nothing happened.
type Record struct {
	Workloads []*workload `json:"workloads,omitzero"`
	// Addresses are by NAMESPACE/NAME of the Service.
	Addresses map[string]address `json:"addresses,omitzero"`
	// Installed is set once nothing was held back, and Upgrading from the first edit after that.
	Installed bool `json:"installed,omitzero"`
	Upgrading bool `json:"upgrading,omitzero"`
	// Stopping is set once the user has ended the run. The next one starts afresh.
	Stopping bool `json:"stopping,omitzero"`
}

// Files returns the manifest that each workload came from. The record may be nil.
func (r *Record) Files() map[manifest.Key]string {
	files := map[manifest.Key]string{}
	for _, w := range cmp.Or(r, &Record{}).Workloads {
		if w.File != "" {
			files[w.Key] = w.File
		}
	}
	return files
}

// revision tells a workload's pods apart by their template, and by the restarts that were asked for.
type revision struct {
	Hash     string `json:"hash,omitzero"`
	Restarts int    `json:"restarts,omitzero"`
}

// workload is the state of one [Workload].
type workload struct {
	Key   manifest.Key `json:"key"`
	File  string       `json:"file,omitzero"`
	Order order        `json:"order,omitzero"`
	// Latest is the fingerprint of the manifest's template, and Revision the one that is being
	// run. They differ while an edit is held back. Due is set while a hook waits to run again.
	Latest   string   `json:"latest,omitzero"`
	Revision revision `json:"revision,omitzero"`
	Due      bool     `json:"due,omitzero"`
	// Stable is the revision that a StatefulSet last had throughout, which the pods below its partition keep.
	Stable revision `json:"stable,omitzero"`
	// Fallback is the revision whose available pod was stopped for a new one that is not available yet.
	// RolledBack says why it runs again in place of Revision, if it does.
	Fallback   revision `json:"fallback,omitzero"`
	RolledBack string   `json:"rolledBack,omitzero"`
	// Templates are by fingerprint. That of a pod which was adopted without a record may be missing.
	Templates map[string]*v1.Pod `json:"templates,omitzero"`
	// Pods are oldest first. Of a Job or a CronJob they are only those whose Job has been replaced.
	Pods []*pod `json:"pods,omitzero"`
	Jobs []*job `json:"jobs,omitzero"`
	// Serial counts the generated names of the revision.
	Serial int `json:"serial,omitzero"`
	// Replicas and Surge are those that the pods were last scaled for.
	Replicas int32 `json:"replicas,omitzero"`
	Surge    int32 `json:"surge,omitzero"`
	// Progress is when a pod was last created or deleted, or an edit taken up.
	Progress time.Time `json:"progress,omitzero"`
	// Checked is the time up to which a CronJob's schedule has been dealt with, and
	// LastSchedule the last time for which it made a Job.
	Checked      time.Time `json:"checked,omitzero"`
	LastSchedule time.Time `json:"lastSchedule,omitzero"`

	// spec is being run, and next waits to be. After a restart both are nil for as long as
	// the manifest is broken, and the pods then stay as they are.
	spec, next *Workload
	// removed is set once the manifests no longer have it. It stays until its pods have ended.
	removed bool
	// rolledOut is set once the revision has been ready, which ends its progress deadline.
	rolledOut bool
	// backoff is the last delay before a pod that had failed was replaced.
	backoff time.Duration
	status  Status
}

// job is a Job, or one of a CronJob's.
type job struct {
	Name     string   `json:"name"`
	Revision revision `json:"revision"`
	// Spec has no template. It is nil while an adopted Job waits for its manifest.
	Spec *batchv1.JobSpec `json:"spec,omitzero"`
	Pods []*pod           `json:"pods,omitzero"`
	// Serial counts the pods that it has made.
	Serial    int   `json:"serial,omitzero"`
	Succeeded int32 `json:"succeeded,omitzero"`
	Failed    int32 `json:"failed,omitzero"`
	// Retries are by index with backoffLimitPerIndex, and otherwise all under 0.
	Retries          map[int32]retry  `json:"retries,omitzero"`
	CompletedIndexes manifest.Indexes `json:"completedIndexes,omitzero"`
	FailedIndexes    manifest.Indexes `json:"failedIndexes,omitzero"`
	// Started is zero while it is suspended.
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
	// Result is Complete or Failed, once that is decided. Pods may still be stopping then.
	Result  Condition `json:"result,omitzero"`
	Reason  string    `json:"reason,omitzero"`
	Message string    `json:"message,omitzero"`

	// from is the manifest that Spec was last taken from.
	from *Workload
}

// retry is the back-off after a Job's pods have failed.
type retry struct {
	Failures int32         `json:"failures,omitzero"`
	Delay    time.Duration `json:"delay"`
	At       time.Time     `json:"at"`
}

type pod struct {
	Pod      *v1.Pod  `json:"pod"`
	Revision revision `json:"revision"`
	// Deleted is set once the pod is terminating, and Counted once its end is in its Job's counts.
	Deleted bool `json:"deleted,omitzero"`
	Counted bool `json:"counted,omitzero"`

	// sent is the pod as the agent is to have it. It gets its deletion time at stopAt.
	sent   *v1.Pod
	stopAt time.Time
	status *v1.PodStatus
	// awaited is set from a restart until the pod's status is known again.
	awaited bool
	// isEndpoint is set once a Service has listed it.
	isEndpoint bool
	// interrupted is set if it was ended by the end of the run.
	interrupted bool
	// replaceAt is when a replica that has failed gives way to another.
	replaceAt time.Time
}

func (p *pod) hasEnded() bool {
	return p.Counted || p.status != nil && podspec.Terminal(p.status.Phase)
}

func (p *pod) succeeded() bool { return p.status != nil && p.status.Phase == v1.PodSucceeded }

// isRejected reports whether the agent would not admit the pod. It would not admit a copy either.
func (p *pod) isRejected() bool {
	return p.status != nil && p.status.Phase == v1.PodFailed && p.status.StartTime == nil
}

func (p *pod) isActive() bool      { return !p.Deleted && !p.hasEnded() }
func (p *pod) isTerminating() bool { return p.Deleted && !p.hasEnded() }
func (p *pod) isAwaited() bool     { return p.awaited }
func (p *pod) isReady() bool {
	return p.isActive() && readyCondition(p.status).Status == v1.ConditionTrue
}

// allPods yields a workload's pods and its Jobs', oldest first.
func (w *workload) allPods() iter.Seq[*pod] {
	return func(yield func(*pod) bool) {
		lists := [][]*pod{w.Pods}
		for _, j := range w.Jobs {
			lists = append(lists, j.Pods)
		}
		for _, pods := range lists {
			for _, p := range pods {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// filter returns the pods that pass a test, in a new list.
func filter(pods []*pod, keep func(*pod) bool) (kept []*pod) {
	for _, p := range pods {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

func count(pods []*pod, test func(*pod) bool) (n int32) {
	for _, p := range pods {
		if test(p) {
			n++
		}
	}
	return n
}
