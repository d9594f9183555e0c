package providersync

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// presence says whether the provider has a pod, as far as it has said.
type presence int

const (
	// unknown: the provider must be asked before anything else is done.
	unknown presence = iota
	// toCreate: the provider lacks the pod, and is to be given it.
	toCreate
	present
	// lost: the provider lacks the pod, and always will.
	lost
)

// podState is what is known of one pod, that is, of one UID.
type podState struct {
	// pod is the API server's newest copy, or the provider's if there never was one.
	pod      *v1.Pod
	gone     bool
	presence presence
	// owned is set once the provider may have something of this pod. Whatever it then
	// has under the name is taken to be this pod, and needs a Delete in the end.
	owned bool

	// version counts, from 1, the versions of the pod that the provider must be told of.
	// offered is the version of the last Create that began, given that of the last Create
	// or Update that succeeded, and deleted that of the last such Delete. Zero is none.
	version, offered, given, deleted int
	// askedToStop is set once a Delete has begun.
	askedToStop bool
	// hiddenUntil is until when a new pod may be missing. It is cleared once the provider shows the pod.
	hiddenUntil time.Time

	status *v1.PodStatus
	// stopped is set, for good, once the provider says that nothing of the pod runs. dirty is set until the status is published.
	stopped, dirty bool
	evict, evicted bool
	// notifications counts those of the provider. check is the lookup that an ambiguous one calls for.
	notifications int
	check         Verb
	retryAsked    bool

	// retry times the calls that change something, and lookups the others.
	retry, lookups retryTimer
}

func newPodState(pod *v1.Pod) *podState {
	p := &podState{pod: pod, version: 1}
	if pod.Status.StartTime != nil || hasRun(&pod.Status) {
		// An earlier agent managed the pod. Its status stands until the provider gives another.
		p.owned = true
		p.set(p.withoutEchoes(&pod.Status))
	}
	return p
}

// orphan returns a pod that only the provider has.
func orphan(pod *v1.Pod, where presence) *podState {
	return &podState{pod: pod, version: 1, gone: true, owned: true, presence: where}
}

func (p *podState) ending() bool { return p.gone || p.pod.DeletionTimestamp != nil }

// finished reports whether the pod must not be started or changed.
func (p *podState) finished() bool { return p.stopped || podspec.Terminal(p.pod.Status.Phase) }

// is reports whether the pod that the provider has under the name is this one.
func (p *podState) is(theirs *v1.Pod) bool {
	return theirs.UID == p.pod.UID || p.owned && !precedes(theirs, p.pod)
}

func (p *podState) needsDelete() bool {
	if !p.ending() || !p.owned {
		return false
	}
	changedSince := !p.stopped && p.deleted != p.version
	return p.deleted == 0 || changedSince
}

// released reports whether a pod that has gone no longer needs the name. Some providers
// go on showing a deleted pod, which matters only if another pod wants the name.
func (p *podState) released(wanted bool) bool {
	if p.needsDelete() {
		return false
	}
	stoppedAndDeleted := p.stopped && p.deleted != 0
	return p.presence == lost || stoppedAndDeleted && !wanted
}

func (p *podState) waitForName(now time.Time) {
	if p.ending() {
		p.markLost(now, "", "")
	} else {
		p.explain(now, "NameInUse", "The provider still has an earlier pod of this name")
	}
}

// next returns the call to make now, or else when to ask again.
func (p *podState) next(now time.Time, notifies bool) (_ Verb, wake time.Time) {
	for _, option := range [...]struct {
		verb Verb
		due  time.Time
	}{{p.nextChange(), p.retry.due}, {p.nextLookup(notifies), p.lookupDue()}} {
		if option.verb == "" {
			continue
		}
		if !option.due.After(now) {
			return option.verb, time.Time{}
		}
		if wake.IsZero() || option.due.Before(wake) {
			wake = option.due
		}
	}
	return "", wake
}

func (p *podState) nextChange() Verb {
	switch {
	case p.presence == unknown:
		return ""
	case p.needsDelete():
		return Delete
	case p.ending():
		return ""
	case p.stopped && p.evict && !p.evicted:
		return Evict
	case p.finished():
		return ""
	case p.presence == toCreate:
		return Create
	case p.presence == present && p.given != p.version:
		return Update
	}
	return ""
}

func (p *podState) nextLookup(notifies bool) Verb {
	switch {
	case p.presence == lost, !p.ending() && p.stopped:
		return ""
	case p.presence == unknown, p.presence == toCreate && p.ending():
		return Get
	case p.presence == toCreate:
		return ""
	case p.stopped && p.gone:
		return Get
	case p.stopped:
		return ""
	case !notifies:
		return Poll
	case p.check != "":
		return p.check
	case p.ending():
		return Get
	}
	return ""
}

// lookupDue delays the Get that precedes a repeated Create until that Create is due.
func (p *podState) lookupDue() time.Time {
	if p.presence == unknown && p.retry.due.After(p.lookups.due) {
		return p.retry.due
	}
	return p.lookups.due
}

func (p *podState) begin(verb Verb) Call {
	switch verb {
	case Create:
		p.owned, p.offered = true, p.version
	case Delete:
		p.askedToStop = true
	case Get, Poll:
		if verb == p.check {
			p.check = ""
		}
	case Update, Evict:
		// Nothing is noted until these have ended.
	}
	return Call{verb, p.pod}
}

func (p *podState) changeDone(now time.Time, verb Verb, version int, result Result) {
	done := result.Outcome == OK || result.Outcome == NotFound && (verb == Delete || verb == Evict)
	if done {
		p.retry = retryTimer{}
		p.lookups.reset(now)
	} else {
		p.retry.backOff(now, maxRetry)
	}
	switch {
	case verb == Create && done:
		p.presence, p.given = present, version
		if p.notifications == 0 {
			p.hiddenUntil = now.Add(appearTimeout)
			p.explain(now, "", "")
		}
	case verb == Create && result.Outcome == Invalid && p.pod.Spec.RestartPolicy == v1.RestartPolicyNever:
		p.markLost(now, "ProviderFailed", result.Message)
	case verb == Create:
		p.presence = unknown
		if p.notifications == 0 && !p.ending() {
			p.explain(now, "ProviderFailed", result.Message)
		}
	case verb == Update && done:
		p.given = version
	case verb == Update:
		p.given = 0
		if result.Outcome == NotFound {
			p.markMissing(now)
		}
	case verb == Delete && done:
		p.deleted, p.hiddenUntil = version, time.Time{}
		if result.Outcome == NotFound {
			p.markMissing(now)
		}
	case verb == Evict:
		p.evicted = done
	}
}

// lookupDone takes an answer about this pod. It is overtaken if a notification came meanwhile.
func (p *podState) lookupDone(now time.Time, verb Verb, result Result, overtaken, notifies bool) {
	limit, before := pollPeriod, p.status
	if p.ending() && !p.stopped {
		limit = endingPollPeriod
	}
	switch {
	case result.Outcome == Failed || result.Outcome == Invalid:
		limit, p.check = maxRetry, cmp.Or(p.check, verb)
		if p.presence == unknown && p.status == nil && !p.ending() {
			p.explain(now, "ProviderFailed", result.Message)
		}
	case result.Outcome == NotFound && verb == Poll && notifies:
		// virtual-kubelet never polls such a provider, so this call may be a stub.
		p.check = cmp.Or(p.check, Get)
	case result.Outcome == NotFound:
		if !overtaken {
			p.markMissing(now)
		}
	case verb == Poll:
		if !overtaken {
			p.accept(now, result.Status)
		}
	default:
		p.markFound(now, result.Pod, notifies)
	}
	if p.status != before && result.Outcome == OK {
		p.lookups.reset(now)
	} else {
		p.lookups.backOff(now, limit)
	}
}

// markFound takes the provider's copy of this pod.
func (p *podState) markFound(now time.Time, theirs *v1.Pod, notifies bool) {
	p.owned = true
	if p.presence != present {
		p.presence, p.retry, p.lookups = present, retryTimer{}, retryTimer{}
		p.given = p.offered
		if p.offered == 0 && !drifted(theirs, p.pod) {
			p.given = p.version
		}
	}
	// The copy may still have the status that it was created with, so a notification takes precedence.
	status := &theirs.Status
	bestKnown := p.notifications == 0 && (hasRun(status) || !hasRun(p.status))
	if notifies && (podspec.Terminal(status.Phase) || bestKnown) {
		p.accept(now, status)
	}
}

// markMissing takes the provider's answer that it lacks this pod.
func (p *podState) markMissing(now time.Time) {
	if now.Before(p.hiddenUntil) {
		return
	}
	mustNotRerun := p.finished() || hasRun(p.status) && p.pod.Spec.RestartPolicy == v1.RestartPolicyNever
	switch {
	case p.ending():
		p.markLost(now, "", "")
	case p.presence == present || mustNotRerun:
		p.markLost(now, "NotFound", "The provider no longer has the pod")
	default:
		// A provider that forgets its pods when it restarts is given them again.
		p.presence = toCreate
	}
}
