package providersync

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// place is where a pod is, as far as its provider has said.
type place int

const (
	// unsure: the provider must be asked before anything else is done.
	unsure place = iota
	// awaited: the provider lacks the pod, and is to be given it.
	awaited
	present
	// lost: the provider lacks the pod, and always will.
	lost
)

// tenant is one pod, by its UID.
type tenant struct {
	// pod is the API server's newest copy, or the provider's if there never was one.
	pod   *v1.Pod
	gone  bool
	place place
	// owned is set once the provider may hold something of this pod. What it then
	// has under the name is this pod, and it is owed a Delete.
	owned bool

	// version counts, from 1, the versions of the pod that the provider must hear of.
	// It took given and deleted, and may have taken offered. Zero is none.
	version, offered, given, deleted int
	// askedToStop is set once a Delete has begun.
	askedToStop bool
	// hiddenUntil is how long a new pod may be missing. The first sight of it ends that.
	hiddenUntil time.Time

	status *v1.PodStatus
	// stopped is set, for good, by the provider's word that nothing of the pod runs.
	stopped, dirty bool
	evict, evicted bool
	// heard counts the provider's reports. check is the lookup that a doubtful one calls for.
	heard  int
	check  Verb
	nudged bool

	// retry paces the calls that change something, and lookups the rest.
	retry, lookups pace
}

func newTenant(pod *v1.Pod) *tenant {
	t := &tenant{pod: pod, version: 1}
	if pod.Status.StartTime != nil || hasRun(&pod.Status) {
		// An earlier agent was at work on it, and its word holds until there is news.
		t.owned = true
		t.set(t.own(&pod.Status))
	}
	return t
}

// orphan returns a pod that only the provider has.
func orphan(pod *v1.Pod, where place) *tenant {
	return &tenant{pod: pod, version: 1, gone: true, owned: true, place: where}
}

func (t *tenant) ending() bool { return t.gone || t.pod.DeletionTimestamp != nil }

// finished reports whether the pod must not be started or changed.
func (t *tenant) finished() bool { return t.stopped || podspec.Terminal(t.pod.Status.Phase) }

// is reports whether the pod that the provider has under the name is this one.
func (t *tenant) is(theirs *v1.Pod) bool {
	return theirs.UID == t.pod.UID || t.owned && !precedes(theirs, t.pod)
}

func (t *tenant) owesDelete() bool {
	return t.ending() && t.owned && (t.deleted == 0 || !t.stopped && t.deleted != t.version)
}

// released reports whether a pod that has gone is done with the name. Some
// providers keep a deleted pod on show, which matters only if the name is wanted.
func (t *tenant) released(wanted bool) bool {
	return !t.owesDelete() && (t.place == lost || t.stopped && t.deleted != 0 && !wanted)
}

func (t *tenant) waitForName(now time.Time) {
	if t.ending() {
		t.lose(now, "", "")
	} else {
		t.explain(now, "NameInUse", "The provider still has an earlier pod of this name")
	}
}

// next returns the call to make now, or else when to ask again.
func (t *tenant) next(now time.Time, notifies bool) (_ Verb, wake time.Time) {
	for _, option := range [...]struct {
		verb Verb
		due  time.Time
	}{{t.nextChange(), t.retry.due}, {t.nextLookup(notifies), t.lookupDue()}} {
		switch {
		case option.verb == "":
		case !option.due.After(now):
			return option.verb, time.Time{}
		case wake.IsZero() || option.due.Before(wake):
			wake = option.due
		}
	}
	return "", wake
}

func (t *tenant) nextChange() Verb {
	switch {
	case t.place == unsure:
	case t.owesDelete():
		return Delete
	case t.ending():
	case t.stopped && t.evict && !t.evicted:
		return Evict
	case t.finished():
	case t.place == awaited:
		return Create
	case t.place == present && t.given != t.version:
		return Update
	}
	return ""
}

func (t *tenant) nextLookup(notifies bool) Verb {
	switch {
	case t.place == lost, !t.ending() && t.stopped:
	case t.place == unsure, t.place == awaited && t.ending():
		return Look
	case t.place == awaited:
	case t.stopped:
		if t.gone {
			return Look
		}
	case !notifies:
		return Poll
	case t.check != "":
		return t.check
	case t.ending():
		return Look
	}
	return ""
}

// lookupDue keeps the Look before a repeated Create close to it.
func (t *tenant) lookupDue() time.Time {
	if t.place == unsure && t.retry.due.After(t.lookups.due) {
		return t.retry.due
	}
	return t.lookups.due
}

func (t *tenant) begin(verb Verb) Call {
	switch verb {
	case Create:
		t.owned, t.offered = true, t.version
	case Delete:
		t.askedToStop = true
	case t.check:
		t.check = ""
	default:
	}
	return Call{verb, t.pod}
}

func (t *tenant) changeDone(now time.Time, verb Verb, version int, result Result) {
	done := result.Outcome == OK || result.Outcome == NotFound && (verb == Delete || verb == Evict)
	if done {
		t.retry = pace{}
		t.lookups.soon(now)
	} else {
		t.retry.later(now, maxRetry)
	}
	switch {
	case verb == Create && done:
		t.place, t.given = present, version
		if t.heard == 0 {
			t.hiddenUntil = now.Add(appearance)
			t.explain(now, "", "")
		}
	case verb == Create && result.Outcome == Invalid && t.pod.Spec.RestartPolicy == v1.RestartPolicyNever:
		t.lose(now, "ProviderFailed", result.Message)
	case verb == Create:
		t.place = unsure
		if t.heard == 0 && !t.ending() {
			t.explain(now, "ProviderFailed", result.Message)
		}
	case verb == Update && done:
		t.given = version
	case verb == Update:
		t.given = 0
		if result.Outcome == NotFound {
			t.missing(now)
		}
	case verb == Delete && done:
		t.deleted, t.hiddenUntil = version, time.Time{}
		if result.Outcome == NotFound {
			t.missing(now)
		}
	case verb == Evict:
		t.evicted = done
	}
}

// lookupDone takes an answer about this pod. It is overtaken if a report came meanwhile.
func (t *tenant) lookupDone(now time.Time, verb Verb, result Result, overtaken, notifies bool) {
	limit, before := pollPeriod, t.status
	if t.ending() && !t.stopped {
		limit = endingPollPeriod
	}
	switch {
	case result.Outcome == Failed || result.Outcome == Invalid:
		limit, t.check = maxRetry, cmp.Or(t.check, verb)
		if t.place == unsure && t.status == nil && !t.ending() {
			t.explain(now, "ProviderFailed", result.Message)
		}
	case result.Outcome == NotFound && verb == Poll && notifies:
		// virtual-kubelet never polls such a provider, so this call may be a stub.
		t.check = cmp.Or(t.check, Look)
	case result.Outcome == NotFound:
		if !overtaken {
			t.missing(now)
		}
	case verb == Poll:
		if !overtaken {
			t.accept(now, result.Status)
		}
	default:
		t.found(now, result.Pod, notifies)
	}
	if t.status != before && result.Outcome == OK {
		t.lookups.soon(now)
	} else {
		t.lookups.later(now, limit)
	}
}

// found takes the provider's copy of this pod.
func (t *tenant) found(now time.Time, theirs *v1.Pod, notifies bool) {
	t.owned = true
	if t.place != present {
		t.place, t.retry, t.lookups = present, pace{}, pace{}
		if t.given = t.offered; t.offered == 0 && !drifted(theirs, t.pod) {
			t.given = t.version
		}
	}
	// The copy may still hold the status that it was created with, so a report is better.
	if status := &theirs.Status; notifies && (podspec.Terminal(status.Phase) || t.heard == 0 && (hasRun(status) || !hasRun(t.status))) {
		t.accept(now, status)
	}
}

// missing takes the provider's word that it lacks this pod.
func (t *tenant) missing(now time.Time) {
	switch {
	case now.Before(t.hiddenUntil):
	case t.ending():
		t.lose(now, "", "")
	case t.place == present || t.finished() || hasRun(t.status) && t.pod.Spec.RestartPolicy == v1.RestartPolicyNever:
		t.lose(now, "NotFound", "The provider no longer has the pod")
	default:
		// A provider that forgets its pods when it restarts is given them again.
		t.place = awaited
	}
}
