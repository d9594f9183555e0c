package ledger

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// ownGrace is a bound that leaves a pod its own grace period.
const ownGrace = time.Duration(math.MaxInt64)

// preemptionVictims returns the pods that must stop for a critical pod to fit, or none if
// the pod is not critical or cannot be made to fit. It takes BestEffort pods before Burstable
// before Guaranteed, small before large, and none that it can do without.
func (l *Ledger) preemptionVictims(e *entry, stays func(*entry) bool) []*entry {
	if !e.critical() || l.portClash(e, stays).Reason != "" {
		return nil
	}
	fitsWithout := func(victims []*entry) bool {
		return l.shortage(e, func(other *entry) bool { return stays(other) && !slices.Contains(victims, other) }).Reason == ""
	}
	victims := slices.DeleteFunc(slices.Clone(l.entries), func(other *entry) bool { return !e.mayPreempt(other) })
	if !fitsWithout(victims) {
		return nil
	}
	slices.SortStableFunc(victims, comparePreemption)
	for _, spared := range slices.Backward(slices.Clone(victims)) {
		fewer := slices.DeleteFunc(slices.Clone(victims), func(v *entry) bool { return v == spared })
		if fitsWithout(fewer) {
			victims = fewer
		}
	}
	return victims
}

func (e *entry) mayPreempt(other *entry) bool {
	if other.reservation != reserved || other.granted == nil || other.id.Origin != podspec.SourceAPI {
		return false
	}
	return !other.critical() || other.priority() < e.priority()
}

// comparePreemption sorts first the pod that is preempted first.
func comparePreemption(a, b *entry) int {
	if a.critical() != b.critical() {
		if a.critical() {
			return 1
		}
		return -1
	}
	classes := []v1.PodQOSClass{v1.PodQOSBestEffort, v1.PodQOSBurstable, v1.PodQOSGuaranteed}
	class := func(e *entry) int { return slices.Index(classes, backend.QOSClass(e.granted)) }
	return cmp.Or(cmp.Compare(class(a), class(b)), a.requests.Memory().Cmp(*b.requests.Memory()), a.requests.Cpu().Cmp(*b.requests.Cpu()))
}

// earmark keeps for a critical pod the grant that it could have once its victims have stopped, so
// that they are not preempted in vain. If there is none, it rejects the pod or has it wait for its plugin.
func (l *Ledger) earmark(e *entry, victims []*entry) (placeable bool) {
	if !l.places(e) {
		return true
	}
	request := l.placementRequest(e, func(other *entry) bool { return other.reservation != releasing && !slices.Contains(victims, other) })
	request.Unadvised = true
	outcome := l.config.Placer.Place(request)
	e.assigned.earmarked = outcome.Grant
	switch {
	case outcome.Refusal != nil:
		l.reject(e, lifecycle.Problem(*outcome.Refusal))
	case outcome.Unavailable != "":
		l.postpone(e, lifecycle.Problem{Reason: reasonPluginUnavailable, Message: outcome.Unavailable})
	default:
		return true
	}
	return false
}

// preempt evicts the victims, because of a critical pod's shortage.
func (l *Ledger) preempt(victims []*entry, shortage lifecycle.Problem) {
	for _, victim := range victims {
		l.evict(victim, lifecycle.Evict{
			Cause: lifecycle.CausePreempted, MaxGrace: ownGrace, Signal: strings.TrimPrefix(shortage.Reason, "OutOf"),
			Problem: lifecycle.Problem{Reason: "Preempting", Message: "Preempted in order to admit critical pod"},
		})
	}
}
