// Package providersync decides which calls to make to a provider that runs whole pods,
// and which status follows from its answers.
//
// A provider knows pods by namespace and name, so there is one [Name] for each. It
// has no goroutine, clock or I/O, and the same inputs give the same effects. Its
// caller must call [Name.Next] after each input and at the time that Next names,
// and report each [Call] through [Name.Done]. No pod or status is modified after
// it has been passed in or out.
package providersync

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/backoff"
)

// Effect is one of [Call], [Cancel], [Publish] and [Forget].
//
//sumtype:decl
type Effect interface{ effect() }

// Call is a call to make. Its result goes to [Name.Done]. A name has at most one in flight.
type Call struct {
	Verb Verb
	Pod  *v1.Pod
}

// Cancel ends the context of the call in flight, which must still be reported.
type Cancel struct{}

// Publish gives a pod's status. Once it has Stopped, a deleted pod may go.
type Publish struct {
	Pod     *v1.Pod
	Status  *v1.PodStatus
	Stopped bool
}

// Forget says that nothing more will be published of a pod.
type Forget struct{ UID types.UID }

func (Call) effect()    {}
func (Cancel) effect()  {}
func (Publish) effect() {}
func (Forget) effect()  {}

// Verb says what a call does.
type Verb string

// The calls. All but Evict go to the provider.
const (
	Create Verb = "CreatePod"
	Update Verb = "UpdatePod"
	Delete Verb = "DeletePod"
	Get    Verb = "GetPod"
	Poll   Verb = "GetPodStatus"
	// Evict deletes from the API server a stopped pod that the provider has marked
	// as deleted.
	Evict Verb = "Evict"
)

// Result is how a call ended.
type Result struct {
	Outcome Outcome
	// Pod is the answer to a Get, and Status that to a Poll.
	Pod    *v1.Pod
	Status *v1.PodStatus
	// Message is the error's text.
	Message string
}

// Outcome is the class of a result.
type Outcome int

// The outcomes.
const (
	OK Outcome = iota
	// NotFound: the provider says that it has no such pod.
	NotFound
	// Invalid: the provider will never take this pod.
	Invalid
	// Failed tells nothing about the pod. The call may have taken effect.
	Failed
)

const (
	firstWait = 100 * time.Millisecond
	maxRetry  = 30 * time.Second
	// The interval between polls begins at firstWait after each change, and grows to one of these.
	pollPeriod       = 5 * time.Second
	endingPollPeriod = time.Second
	// appearTimeout is how long a provider may say that a pod which it has just created is missing.
	appearTimeout = time.Minute
)

// retryTimer says when the next try of a call is due. The zero value is due at once.
type retryTimer struct {
	due  time.Time
	wait time.Duration
}

func (r *retryTimer) backOff(now time.Time, limit time.Duration) {
	r.wait = backoff.Next(r.wait, firstWait, limit)
	r.due = now.Add(r.wait)
}

// expedite brings the next try forward. Calling it again does not put that try off.
func (r *retryTimer) expedite(now time.Time) {
	if r.due.After(now.Add(firstWait)) {
		r.reset(now)
	}
}

// reset begins again with the shortest wait.
func (r *retryTimer) reset(now time.Time) { *r = retryTimer{now.Add(firstWait), firstWait} }
