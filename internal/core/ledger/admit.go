package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// admitWaiting decides about the pods that wait for admission. Those that an earlier agent
// admitted go first, so that no new pod is given the resources that they use.
func (l *Ledger) admitWaiting() {
	decide := func(earlier bool) {
		for _, e := range l.entries {
			if l.node != nil && e.reservation == requested && e.admittedEarlier() == earlier {
				l.decideAdmission(e)
			}
		}
	}
	decide(true)
	l.checkGrants()
	decide(false)
}

// decideAdmission admits a pod, rejects it, or tells it why it must wait.
func (l *Ledger) decideAdmission(e *entry) {
	runtime, ok := l.config.Backends[e.id.Backend]
	if !ok {
		l.postpone(e, lifecycle.Problem{Reason: "Unsupported", Message: "spec.runtimeClassName: this agent has no runtime for the pod's class"})
		return
	}
	if !l.listedBackends[e.id.Backend] {
		l.postpone(e, lifecycle.Problem{Message: "the container runtime has not said what it already runs"})
		return
	}
	if l.nameInUse(e) {
		l.postpone(e, lifecycle.Problem{Message: "an earlier pod of the same name has not gone yet"})
		return
	}
	refusal, unsupported := runtime.refusal(e)
	switch {
	case unsupported:
		// Failing the pod would only make its controller send another.
		l.postpone(e, refusal)
	case !e.admittedEarlier():
		l.decideNewPod(e, refusal)
	case refusal.Reason != "":
		l.reject(e, refusal)
	default:
		l.beginGrantCheck(e)
		l.admit(e)
	}
}

// refusal returns why the backend will not run a pod, and whether that is for a feature which keelet lacks.
func (b Backend) refusal(e *entry) (why lifecycle.Problem, unsupported bool) {
	if b.Admit == nil || e.foundRunning {
		return why, false
	}
	err := b.Admit(e.wanted)
	switch {
	case err == nil:
		return why, false
	case backend.ClassOf(err) == backend.ErrUnsupported:
		return lifecycle.Problem{Reason: cmp.Or(backend.ReasonOf(err), "Unsupported"), Message: err.Error()}, true
	}
	return lifecycle.Problem{Reason: cmp.Or(backend.ReasonOf(err), "UnexpectedAdmissionError"), Message: err.Error()}, false
}

// decideNewPod decides about a pod that no agent has admitted yet.
func (l *Ledger) decideNewPod(e *entry, refusal lifecycle.Problem) {
	if l.shuttingDown {
		l.refuseDuringShutdown(e)
		return
	}
	mismatch := l.nodeMismatch(e)
	if mismatch.Reason != "" && l.mayHaveStaleNode(e) {
		l.requestNodeRead(e)
		l.postpone(e, lifecycle.Problem{Message: "the Node is being read again, since the pod does not fit its labels or taints"})
		return
	}
	problems := []lifecycle.Problem{refusal, mismatch, l.config.TurnedOff.problem(e.wanted), l.pressureProblem(e)}
	if cmp.Or(problems...).Reason == "" {
		e.nodeRead = 0
		l.admitIfItFits(e)
		return
	}
	if !e.critical() { // Preemption might have made room for a critical pod.
		problems = append(problems, l.shortage(e, staysAheadOf(e, l.entries)))
	}
	l.reject(e, firstChecked(problems))
}

// firstChecked returns, of a pod's problems, the one that the kubelet would report.
func firstChecked(problems []lifecycle.Problem) lifecycle.Problem {
	for _, prefix := range []string{"Evicted", "SysctlForbidden", "PodOS", "OutOf", "NodeAffinity", "NodePorts", "TaintToleration"} {
		if i := slices.IndexFunc(problems, func(p lifecycle.Problem) bool { return strings.HasPrefix(p.Reason, prefix) }); i >= 0 {
			return problems[i]
		}
	}
	return cmp.Or(problems...)
}

func (l *Ledger) admitIfItFits(e *entry) {
	stays := staysAheadOf(e, l.entries)
	if why := l.shortage(e, stays); why.Reason != "" {
		victims := l.preemptionVictims(e, stays)
		if len(victims) == 0 {
			l.reject(e, why)
			return
		}
		if placeable := l.earmark(e, victims); !placeable {
			return
		}
		l.preempt(victims, why)
	}
	if why := l.shortage(e, (*entry).usesResources); why.Reason != "" {
		l.postpone(e, lifecycle.Problem{Message: "pods that are stopping still hold what it needs: " + why.Message})
		return
	}
	l.placeAndAdmit(e)
}

// staysAheadOf returns a test for the pods that will keep their share of the node: those
// that have one reserved, and those that came before e and only wait for one to be released.
func staysAheadOf(e *entry, entries []*entry) func(*entry) bool {
	earlier := entries[:slices.Index(entries, e)]
	return func(other *entry) bool {
		if other.reservation == reserved {
			return true
		}
		queued := other.reservation == requested && other.waitReason.Reason == "" && other.nodeRead == 0
		return queued && slices.Contains(earlier, other)
	}
}

// nameInUse reports whether a pod from a manifest must wait for another of its name.
// The API server keeps the names of its own pods apart.
func (l *Ledger) nameInUse(e *entry) bool {
	if e.id.Origin == podspec.SourceAPI {
		return false
	}
	sameName := func(id lifecycle.Identity) bool {
		return id.UID != e.id.UID && id.Origin != podspec.SourceAPI && id.Namespace == e.id.Namespace && id.Name == e.id.Name
	}
	if slices.ContainsFunc(l.found, func(f foundPod) bool { return sameName(f.id) && f.id.Origin == e.id.Origin }) {
		return true
	}
	return slices.ContainsFunc(l.entries, func(other *entry) bool {
		// A pod that its source has dropped keeps its name until its record has gone too.
		keepsName := other.gone || !other.tornDown
		return sameName(other.id) && other.reservation != requested && keepsName
	})
}

// nodeMismatch returns why a pod does not belong on this node, whatever else runs there.
func (l *Ledger) nodeMismatch(e *entry) lifecycle.Problem {
	pod := e.wanted
	os := l.node.Labels[v1.LabelOSStable]
	if label, ok := pod.Labels[v1.LabelOSStable]; ok && os != "" && label != os {
		return lifecycle.Problem{Reason: "PodOSSelectorNodeLabelDoesNotMatch", Message: fmt.Sprintf("the pod's label %s is %q, and the node runs %s", v1.LabelOSStable, label, os)}
	}
	if pod.Spec.OS != nil && os != "" && string(pod.Spec.OS.Name) != os {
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
	e.reservation, e.admitted = reserved, true
	l.tell(e, lifecycle.Admitted{})
}

// postpone leaves a pod Pending, and tells it why if the reason is new.
func (l *Ledger) postpone(e *entry, why lifecycle.Problem) {
	if why.Reason != "" {
		e.assigned.earmarked = nil // Such a wait may never end, so the pod loses its place in the queue.
	}
	if e.waitReason != why {
		e.waitReason = why
		l.tell(e, lifecycle.AdmissionPending(why))
	}
}

func (l *Ledger) reject(e *entry, why lifecycle.Problem) {
	e.reservation = released
	l.tell(e, lifecycle.Rejected(why))
}

// pressureProblem returns why the node's pressure conditions keep a pod out. Memory pressure
// alone keeps out only BestEffort pods that do not tolerate it.
func (l *Ledger) pressureProblem(e *entry) lifecycle.Problem {
	conditions := l.eviction.Conditions()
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
