package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// review decides on the pods that wait. Those that an earlier agent admitted go
// first, so that no newcomer gets what they use.
func (l *Ledger) review() {
	if l.node == nil {
		return
	}
	for _, incumbents := range []bool{true, false} {
		for _, e := range l.entries {
			if e.claim == waiting && e.incumbent() == incumbents {
				l.decide(e)
			}
		}
	}
	for _, e := range l.entries {
		if e.claim == holding && e.confirmed && e.granted != e.wanted {
			l.resize(e, false)
		}
	}
}

// incumbent reports whether an earlier agent admitted the pod, though no record says so.
func (e *entry) incumbent() bool {
	return e.running || e.id.Origin == podspec.SourceAPI && e.wanted.Status.StartTime != nil
}

func (l *Ledger) decide(e *entry) {
	runtime, ok := l.config.Backends[e.id.Backend]
	switch {
	case !ok:
		l.hold(e, lifecycle.Problem{Reason: "Unsupported", Message: "spec.runtimeClassName: this agent has no runtime for the pod's class"})
		return
	case !l.runtimes[e.id.Backend]:
		l.hold(e, lifecycle.Problem{Message: "the container runtime has not said what it already runs"})
		return
	case l.nameInUse(e):
		l.hold(e, lifecycle.Problem{Message: "an earlier pod of the same name has not gone yet"})
		return
	}
	if runtime.Admit != nil && !e.running {
		if err := runtime.Admit(e.wanted); err != nil {
			l.refuse(e, err)
			return
		}
	}
	if e.incumbent() {
		l.admit(e)
		return
	}
	if l.shuttingDown {
		l.turnAway(e)
		return
	}
	if l.misplaced(e).Reason != "" && l.mayHaveStaleNode(e) {
		l.requestNodeRead(e)
		l.hold(e, lifecycle.Problem{Message: "the Node is being read again, since the pod does not fit its labels or taints"})
		return
	}
	if why := cmp.Or(l.misplaced(e), l.config.TurnedOff.objection(e.wanted), l.unwelcome(e)); why.Reason != "" {
		l.reject(e, why)
		return
	}
	e.nodeRead = 0
	stays := staysBefore(e, l.entries)
	if why := l.shortage(e, e.wanted, stays); why.Reason != "" && !l.preempt(e, stays) {
		l.reject(e, why)
		return
	}
	if why := l.shortage(e, e.wanted, (*entry).holds); why.Reason != "" {
		l.hold(e, lifecycle.Problem{Message: "pods that are stopping still hold what it needs: " + why.Message})
		return
	}
	l.admit(e)
}

// staysBefore returns a test for the pods that will keep their share of the node:
// those that hold one, and those that came before e and wait for one to be released.
func staysBefore(e *entry, entries []*entry) func(*entry) bool {
	earlier := entries[:slices.Index(entries, e)]
	return func(other *entry) bool {
		return other.claim == holding || other.claim == waiting && other.held.Reason == "" && other.nodeRead == 0 && slices.Contains(earlier, other)
	}
}

func (e *entry) holds() bool { return e.claim == holding || e.claim == leaving }

// nameInUse reports whether a pod from a manifest must wait for another of its name.
// The API server keeps the names of its own pods apart.
func (l *Ledger) nameInUse(e *entry) bool {
	if e.id.Origin == podspec.SourceAPI {
		return false
	}
	same := func(id lifecycle.Identity) bool {
		return id.UID != e.id.UID && id.Origin != podspec.SourceAPI && id.Namespace == e.id.Namespace && id.Name == e.id.Name
	}
	return slices.ContainsFunc(l.unclaimed, func(f finding) bool { return same(f.id) && f.id.Origin == e.id.Origin }) ||
		slices.ContainsFunc(l.entries, func(other *entry) bool {
			return same(other.id) && other.claim != waiting && (other.gone || !other.tornDown)
		})
}

// misplaced returns why a pod does not belong on this node, whatever else runs there.
func (l *Ledger) misplaced(e *entry) lifecycle.Problem {
	pod := e.wanted
	if os := l.node.Labels[v1.LabelOSStable]; pod.Spec.OS != nil && os != "" && string(pod.Spec.OS.Name) != os {
		return lifecycle.Problem{Reason: "PodOSNotSupported", Message: fmt.Sprintf("spec.os.name is %q, and the node runs %s", pod.Spec.OS.Name, os)}
	}
	if ok, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(l.node); !ok {
		return lifecycle.Problem{Reason: "NodeAffinity", Message: "the node's labels do not match the pod's node selector or affinity"}
	}
	if e.id.Origin != podspec.SourceAPI {
		return lifecycle.Problem{}
	}
	for _, taint := range l.node.Spec.Taints {
		if taint.Effect == v1.TaintEffectNoExecute && !tolerates(pod, &taint) {
			return lifecycle.Problem{Reason: "TaintToleration", Message: "the pod does not tolerate the node's taint " + taint.ToString()}
		}
	}
	return lifecycle.Problem{}
}

func (l *Ledger) admit(e *entry) {
	e.claim, e.admitted = holding, true
	l.tell(e, lifecycle.Admitted{})
}

func (l *Ledger) hold(e *entry, why lifecycle.Problem) {
	if e.held != why {
		e.held = why
		l.tell(e, lifecycle.AdmissionPending(why))
	}
}

// refuse acts on a backend's objection. A pod that needs what keelet lacks stays
// Pending: failing it would only make its controller send another.
func (l *Ledger) refuse(e *entry, err error) {
	if backend.ClassOf(err) == backend.ErrUnsupported {
		l.hold(e, lifecycle.Problem{Reason: cmp.Or(backend.ReasonOf(err), "Unsupported"), Message: err.Error()})
		return
	}
	l.reject(e, lifecycle.Problem{Reason: cmp.Or(backend.ReasonOf(err), "UnexpectedAdmissionError"), Message: err.Error()})
}

func (l *Ledger) reject(e *entry, why lifecycle.Problem) {
	e.claim = released
	l.tell(e, lifecycle.Rejected(why))
}

// unwelcome returns why the node takes no new pod like this one at present. Under
// memory pressure alone, it takes those that say what they need.
func (l *Ledger) unwelcome(e *entry) lifecycle.Problem {
	conditions := l.pressure.holding
	if len(conditions) == 0 || e.critical() {
		return lifecycle.Problem{}
	}
	if len(conditions) == 1 && conditions[0] == v1.NodeMemoryPressure {
		taint := &v1.Taint{Key: v1.TaintNodeMemoryPressure, Effect: v1.TaintEffectNoSchedule}
		if backend.QOSClass(e.wanted) != v1.PodQOSBestEffort || tolerates(e.wanted, taint) {
			return lifecycle.Problem{}
		}
	}
	return lifecycle.Problem{Reason: "Evicted", Message: fmt.Sprintf("The node had condition: %v.", conditions)}
}

func tolerates(pod *v1.Pod, taint *v1.Taint) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), taint, true) })
}
