package sim

import (
	"net/netip"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/statussync"
)

const nodeUID = "node-uid"

type apiServer struct {
	outage
	objects []*object
	version int
}

// object is a pod or a mirror in the API server.
type object struct {
	// Pod is replaced on each change, never modified.
	*v1.Pod
	// of is the pod that it is, or stands for.
	of *pod
	// tampered is set once the agent cannot rely on reading back what it wrote.
	tampered bool
	written  history
}

func (w *world) objectNamed(name string) *object {
	return first(w.api.objects, func(o *object) bool { return o.Name == name })
}

func (w *world) objectOf(p *pod) *object {
	return first(w.api.objects, func(o *object) bool { return o.of == p })
}

func (w *world) createObject(p *pod, spec *v1.Pod) *object {
	o := &object{Pod: spec, of: p}
	w.api.objects = append(w.api.objects, o)
	w.update(o, false, func(pod *v1.Pod) {
		if p.scenario.static {
			pod.UID = types.UID("mirror" + strconv.Itoa(w.api.version))
		}
		pod.Generation, pod.CreationTimestamp = 1, metav1.NewTime(w.wall().Truncate(time.Second))
		pod.Status = v1.PodStatus{Phase: v1.PodPending, QOSClass: v1.PodQOSBurstable}
		if p.scenario.containers[0].guaranteed {
			pod.Status.QOSClass = v1.PodQOSGuaranteed
		}
	})
	return o
}

// update stores a changed copy. The change must not write through the pod's slices.
func (w *world) update(o *object, byAgent bool, change func(*v1.Pod)) {
	pod := *o.Pod
	change(&pod)
	w.api.version++
	pod.ResourceVersion = strconv.Itoa(w.api.version)
	o.Pod = &pod
	if !o.of.scenario.static {
		o.of.spec = &pod
	}
	w.notify(o, watchEvent{pod: &pod, echo: byAgent})
}

func (w *world) deleteObject(o *object) {
	w.api.objects = slices.DeleteFunc(w.api.objects, func(other *object) bool { return other == o })
	last := *o.Pod
	w.api.version++
	last.ResourceVersion = strconv.Itoa(w.api.version)
	if last.DeletionTimestamp == nil {
		last.DeletionTimestamp = new(metav1.NewTime(w.wall()))
	}
	last.DeletionGracePeriodSeconds = new(int64(0))
	w.notify(o, watchEvent{pod: &last, gone: true})
}

// deleteGracefully is a user's delete. A grace period can only shrink, and a pod that
// has finished gets none.
func (w *world) deleteGracefully(o *object, grace int64) {
	if grace == 0 || terminal(o.Status.Phase) {
		w.drop(o.of, 0)
		w.deleteObject(o)
		return
	}
	if old := o.DeletionGracePeriodSeconds; old != nil && *old <= grace {
		return
	}
	w.drop(o.of, grace)
	w.update(o, false, func(pod *v1.Pod) {
		if pod.DeletionTimestamp == nil {
			pod.Generation++
		}
		pod.DeletionTimestamp = new(metav1.NewTime(w.wall().Truncate(time.Second).Add(time.Duration(grace) * time.Second)))
		pod.DeletionGracePeriodSeconds = &grace
	})
}

// drop notes that a pod's source has deleted it.
func (w *world) drop(p *pod, grace int64) {
	ends := w.now + time.Duration(grace)*time.Second
	if !p.dropped || ends < p.graceEnds {
		p.graceEnds = ends
	}
	p.wanted, p.dropped = false, true
}

func terminal(phase v1.PodPhase) bool { return phase == v1.PodSucceeded || phase == v1.PodFailed }

// request takes one of the publisher's requests to the API server and back.
func (a *agent) request(op statussync.Op) {
	w := a.world
	p := w.pod(subjectOf(op, w))
	w.checkRequest(p, op)
	d := w.dice(&p.rngs, requestStream)
	there, back, long := d.latency(), d.latency(), d.span(50*time.Millisecond, 10*time.Second)
	failed, lost := w.strikes(&d, requestFailed), w.strikes(&d, answerLost)
	done := func(outcome statussync.Outcome, answer *v1.Pod) {
		a.after(back, func() {
			a.publisher.Done(w.now, op, outcome, answer)
			a.wakePublisher()
		})
	}
	if failed || lost {
		w.log(p, "FAULT: the API server does not answer")
		w.extend(&p.excused, long+retryTime)
		w.extend(&p.quietAt, long+time.Second)
		done(statussync.Failed, nil)
		there = long
	}
	if failed {
		return
	}
	w.after(there, func() {
		outcome, answer := statussync.Failed, (*v1.Pod)(nil)
		if !w.out(w.api.outage) {
			outcome, answer = w.serve(p, op, a)
		}
		if !lost {
			done(outcome, answer)
		}
	})
}

// subjectOf returns the UID on the node of the pod that a request is about.
func subjectOf(op statussync.Op, w *world) types.UID {
	switch op := op.(type) {
	case statussync.WriteStatus:
		return statussync.LocalUID(op.Base)
	case statussync.CreateMirror:
		return statussync.LocalUID(op.Pod)
	case statussync.DeletePod:
		return op.UID
	case statussync.DeleteMirror:
		if o := w.objectNamed(op.Name.Name); o != nil {
			return o.of.uid
		}
	case statussync.Report:
		panic("a report is not a request")
	}
	return w.pods[0].uid
}

func (w *world) serve(p *pod, op statussync.Op, from *agent) (statussync.Outcome, *v1.Pod) {
	switch op := op.(type) {
	case statussync.WriteStatus:
		return w.writeStatus(op, from)
	case statussync.CreateMirror:
		if w.objectNamed(op.Pod.Name) != nil {
			return statussync.Conflict, nil
		}
		w.log(p, "API: the mirror is created")
		return statussync.OK, w.createObject(p, op.Pod).Pod
	case statussync.DeletePod:
		return w.finalDelete(op.Name.Name, op.UID), nil
	case statussync.DeleteMirror:
		return w.finalDelete(op.Name.Name, types.UID(op.UID)), nil
	case statussync.Report:
		panic("a report is not a request")
	}
	return statussync.Refused, nil
}

func (w *world) finalDelete(name string, uid types.UID) statussync.Outcome {
	o := w.objectNamed(name)
	switch {
	case o == nil:
		return statussync.NotFound
	case o.UID != uid:
		return statussync.Conflict
	}
	w.log(o.of, "API: %s is deleted by the agent", o.UID)
	w.note(finalDelete)
	if !statussync.IsMirror(o.Pod) && !terminal(o.Status.Phase) {
		w.note(deletedUnwritten)
		if o.of.refusedUntil == 0 {
			w.fail(TeardownOrder, "%v is deleted from the API server, which would have taken its terminal phase first", o.of)
		}
	}
	w.deleteObject(o)
	return statussync.OK
}

func (w *world) writeStatus(op statussync.WriteStatus, from *agent) (statussync.Outcome, *v1.Pod) {
	o := w.objectNamed(op.Base.Name)
	switch {
	case o == nil:
		return statussync.NotFound, nil
	case o.UID != op.Base.UID || o.ResourceVersion != op.Base.ResourceVersion:
		w.note(writeConflict)
		return statussync.Conflict, nil
	}
	if p := o.of; w.now < p.refusedUntil || p.refusedUntil != 0 && !p.wanted {
		w.log(p, "API: the status is refused")
		return statussync.Refused, nil
	}
	if w.tracing {
		w.log(o.of, "API: %s", statusText(op.Status))
	}
	if problem := o.invalid(op.Status); problem != "" {
		w.fail(WritesAreValid, "%v: the API server refuses the status: %s", o.of, problem)
		return statussync.Refused, nil
	}
	w.checkWrite(o, op.Status)
	// The next agent may have listed the pod already.
	o.tampered = o.tampered || from.dead && w.agent != nil
	w.update(o, true, func(pod *v1.Pod) { pod.Status = *op.Status })
	return statussync.OK, o.Pod
}

// invalid applies the API server's rules for a change of status. It returns "" if all are met.
func (o *object) invalid(status *v1.PodStatus) string {
	switch {
	case status.QOSClass != o.Status.QOSClass:
		return "qosClass may not change"
	case !validIPs(status):
		return "podIPs must hold one address of each family, and podIP first"
	}
	p := o.of
	for old := range entries(&o.Status) {
		m, end := p.container(old.Name), old.State.Terminated
		if now := entryOf(status, old.Name); end == nil || now == nil || now.State.Terminated != nil {
			continue
		}
		// Unlike the agent, validation makes no exception for an init container that succeeded.
		asRegular := *m.containerScenario
		asRegular.role = regular
		if m.role == ephemeral || !p.scenario.mayRestartAll() && p.scenario.afterExit(&asRegular, end.ExitCode) == noRestart {
			return old.Name + " may not leave the terminated state"
		}
	}
	return ""
}

func validIPs(status *v1.PodStatus) bool {
	var families []bool
	for _, entry := range status.PodIPs {
		ip, err := netip.ParseAddr(entry.IP)
		if err != nil || slices.Contains(families, ip.Is4()) {
			return false
		}
		families = append(families, ip.Is4())
	}
	return len(status.PodIPs) == 0 || status.PodIPs[0].IP == status.PodIP
}

func entries(s *v1.PodStatus) func(func(*v1.ContainerStatus) bool) {
	return func(yield func(*v1.ContainerStatus) bool) {
		for _, list := range [...][]v1.ContainerStatus{s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

func entryOf(s *v1.PodStatus, name string) *v1.ContainerStatus {
	for e := range entries(s) {
		if e.Name == name {
			return e
		}
	}
	return nil
}

// conditionOf returns "" for a condition that is not there.
func conditionOf(s *v1.PodStatus, kind v1.PodConditionType) v1.ConditionStatus {
	for i := range s.Conditions {
		if s.Conditions[i].Type == kind {
			return s.Conditions[i].Status
		}
	}
	return ""
}

func setCondition(s *v1.PodStatus, kind v1.PodConditionType, status v1.ConditionStatus) {
	s.Conditions = slices.DeleteFunc(slices.Clone(s.Conditions), func(c v1.PodCondition) bool { return c.Type == kind })
	s.Conditions = append(s.Conditions, v1.PodCondition{Type: kind, Status: status})
}
