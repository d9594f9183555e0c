package ledger

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// preempt ends the pods that must go for a critical one to fit, and reports whether
// there are such. It takes BestEffort pods before Burstable before Guaranteed, small
// before large, and none that it can do without.
func (l *Ledger) preempt(e *entry, stays func(*entry) bool) bool {
	if !e.critical() || l.portClash(e, stays).Reason != "" {
		return false
	}
	victims := slices.DeleteFunc(slices.Clone(l.entries), func(other *entry) bool {
		return other.claim != holding || other.granted == nil || other.critical() && other.priority() >= e.priority() || other.id.Origin != podspec.SourceAPI
	})
	fits := func(victims []*entry) bool {
		return l.shortage(e, e.wanted, func(other *entry) bool { return stays(other) && !slices.Contains(victims, other) }).Reason == ""
	}
	if !fits(victims) {
		return false
	}
	classes := []v1.PodQOSClass{v1.PodQOSBestEffort, v1.PodQOSBurstable, v1.PodQOSGuaranteed}
	class := func(e *entry) int { return slices.Index(classes, backend.QOSClass(e.granted)) }
	slices.SortStableFunc(victims, func(a, b *entry) int {
		return cmp.Or(firstIf(!a.critical(), !b.critical()), cmp.Compare(class(a), class(b)),
			a.requests.Memory().Cmp(*b.requests.Memory()), a.requests.Cpu().Cmp(*b.requests.Cpu()))
	})
	for _, spared := range slices.Backward(slices.Clone(victims)) {
		if without := slices.DeleteFunc(slices.Clone(victims), func(v *entry) bool { return v == spared }); fits(without) {
			victims = without
		}
	}
	lacking := strings.TrimPrefix(l.shortage(e, e.wanted, stays).Reason, "OutOf")
	for _, victim := range victims {
		l.evict(victim, lifecycle.Evict{
			Cause: lifecycle.CausePreempted, MaxGrace: anyGrace, Signal: lacking,
			Problem: lifecycle.Problem{Reason: "Preempting", Message: "Preempted in order to admit critical pod"},
		})
	}
	return true
}
