// Package providersync decides what to ask of a provider that runs whole pods, and
// what to believe of its answers.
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
)

// Effect is one of [Call], [Cancel], [Publish] and [Forget].
type Effect interface{ effect() }

// Call is to be made and then reported. A name has at most one in flight.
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
	Look   Verb = "GetPod"
	Poll   Verb = "GetPodStatus"
	// Evict deletes from the API server a stopped pod that the provider has marked
	// as deleted.
	Evict Verb = "Evict"
)

// Result is how a call ended.
type Result struct {
	Outcome Outcome
	// Pod is the answer of a Look, and Status that of a Poll.
	Pod    *v1.Pod
	Status *v1.PodStatus
	// Message is the error's text.
	Message string
}

// Outcome sorts results.
type Outcome int

// The outcomes.
const (
	OK Outcome = iota
	// NotFound: the provider says that it has no such pod.
	NotFound
	// Invalid: the provider will never take this pod.
	Invalid
	// Failed says nothing of the pod. The call may have taken effect.
	Failed
)

const (
	firstWait = 100 * time.Millisecond
	maxRetry  = 30 * time.Second
	// The polls of a pod slow down to one of these, from firstWait at each change.
	pollPeriod       = 5 * time.Second
	endingPollPeriod = time.Second
	// appearance is how long a provider may say that a pod it has just created is missing.
	appearance = time.Minute
)

// pace spaces out the tries of something. The zero value is due at once.
type pace struct {
	due  time.Time
	wait time.Duration
}

func (p *pace) later(now time.Time, limit time.Duration) {
	p.wait = min(max(2*p.wait, firstWait), limit)
	p.due = now.Add(p.wait)
}

// hurry brings the next try forward. Repeats of it cannot put that off.
func (p *pace) hurry(now time.Time) {
	if p.due.After(now.Add(firstWait)) {
		p.soon(now)
	}
}

// soon begins again with the shortest wait.
func (p *pace) soon(now time.Time) { *p = pace{now.Add(firstWait), firstWait} }
