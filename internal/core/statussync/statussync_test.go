package statussync_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/statussync"
)

// world is a machine and a server that holds one pod, called web.
type world struct {
	*testing.T
	*statussync.Machine
	now     statussync.Time
	version int
	stored  *v1.Pod
	// late holds the watch's events while lagging is set.
	late    []func()
	lagging bool
	// fail is the outcome of every request, unless it is OK.
	fail statussync.Outcome
	// normalize is what the server does to a status before it stores it.
	normalize func(*v1.PodStatus)
	log       []string
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, normalize: func(*v1.PodStatus) {}}
	w.restart()
	return w
}

func (w *world) restart() {
	w.Machine = statussync.New("node", 4)
	w.SetNodeUID("node-uid")
	if w.stored == nil {
		w.SawAll(nil)
	} else {
		w.SawAll([]*v1.Pod{w.stored})
	}
}

func (w *world) watch(event func()) {
	if w.late = append(w.late, event); !w.lagging {
		w.catchUp()
	}
}

func (w *world) catchUp() {
	for _, event := range w.late {
		event()
	}
	w.late, w.lagging = nil, false
}

func (w *world) stamped(pod *v1.Pod) *v1.Pod {
	w.version++
	pod = pod.DeepCopy()
	pod.ResourceVersion = strconv.Itoa(w.version)
	return pod
}

func (w *world) store(pod *v1.Pod) {
	pod = w.stamped(pod)
	w.stored = pod
	w.watch(func() { w.Saw(pod) })
}

func (w *world) edit(change func(*v1.Pod)) {
	pod := w.stored.DeepCopy()
	change(pod)
	w.store(pod)
}

func (w *world) remove() {
	pod := w.stamped(w.stored)
	w.stored = nil
	w.watch(func() { w.SawGone(pod) })
}

func (w *world) perform(op statussync.Op) (what string, _ statussync.Outcome) {
	remove := func(what string, uid types.UID) (string, statussync.Outcome) {
		if w.stored == nil || w.stored.UID != uid {
			return what, statussync.Conflict
		}
		w.remove()
		return what, statussync.OK
	}
	if w.fail != statussync.OK {
		if _, deleting := op.(statussync.DeletePod); !deleting || w.fail != statussync.Refused {
			return "try", w.fail
		}
	}
	switch op := op.(type) {
	case statussync.WriteStatus:
		if w.stored == nil {
			return "write", statussync.NotFound
		} else if w.stored.UID != op.Base.UID || w.stored.ResourceVersion != op.Base.ResourceVersion {
			return "write", statussync.Conflict
		}
		w.edit(func(p *v1.Pod) {
			p.Status = *op.Status.DeepCopy()
			w.normalize(&p.Status)
		})
		return string(op.Status.Phase), statussync.OK
	case statussync.CreateMirror:
		if w.stored != nil {
			return "create", statussync.Conflict
		}
		mirror := op.Pod.DeepCopy()
		mirror.UID, mirror.Status.Phase = types.UID(fmt.Sprint("mirror-", w.version)), v1.PodPending
		w.store(mirror)
		return "create", statussync.OK
	case statussync.DeleteMirror:
		return remove("unmirror", types.UID(op.UID))
	case statussync.DeletePod:
		return remove("delete", op.UID)
	case statussync.Report:
	}
	panic("a report is not a request")
}

// pass lets time go by, and returns the requests. One that failed ends in "!".
func (w *world) pass(d time.Duration) string {
	w.log = nil
	for end := w.now + d; ; {
		ops, wake := w.Next(w.now)
		for _, op := range ops {
			if report, ok := op.(statussync.Report); ok {
				w.log = append(w.log, "report:"+report.Container)
				continue
			}
			what, outcome := w.perform(op)
			if outcome != statussync.OK {
				what += "!"
			}
			w.log = append(w.log, what)
			w.Done(w.now, op, outcome, w.stored)
		}
		if len(w.log) > 1000 {
			w.Fatalf("requests do not stop: %v", w.log[:10])
		}
		if len(ops) == 0 {
			if w.now = min(wake, end); wake > end {
				return strings.Join(w.log, " ")
			}
		}
	}
}

func (w *world) expect(d time.Duration, want string) {
	w.Helper()
	if got := w.pass(d); got != want {
		w.Fatalf("within %v: got requests %q, want %q", d, got, want)
	}
}

func newPod(uid types.UID, policy v1.RestartPolicy) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web", UID: uid, Generation: 1},
		Spec:       v1.PodSpec{RestartPolicy: policy, Containers: []v1.Container{{Name: "app"}}},
		Status:     v1.PodStatus{Phase: v1.PodPending},
	}
}

// moment has a fraction of a second, which the server would not store.
func moment() metav1.Time { return metav1.NewTime(time.Unix(1000, 5e8)) }

func waiting(reason string) v1.ContainerState {
	return v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: reason}}
}

func running() v1.ContainerState {
	return v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: moment()}}
}

func exited(code int32) v1.ContainerState {
	return v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: code, FinishedAt: moment()}}
}

func status(phase v1.PodPhase, state v1.ContainerState) *v1.PodStatus {
	ready := v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionFalse, LastTransitionTime: moment(), ObservedGeneration: 1}
	if state.Running != nil {
		ready.Status = v1.ConditionTrue
	}
	return &v1.PodStatus{
		Phase: phase, ObservedGeneration: 1, StartTime: new(moment()), Conditions: []v1.PodCondition{ready},
		ContainerStatuses: []v1.ContainerStatus{{Name: "app", State: state, Ready: state.Running != nil}},
	}
}

func withRunningPod(t *testing.T, policy v1.RestartPolicy) (*world, *v1.Pod) {
	w, pod := newWorld(t), newPod("a", policy)
	w.normalize = func(s *v1.PodStatus) { s.StartTime = new(s.StartTime.Rfc3339Copy()) }
	w.store(pod)
	w.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, running()), false)
	w.expect(0, "Running")
	return w, pod
}

func markDeleted(p *v1.Pod) { p.DeletionTimestamp, p.Generation = new(moment()), p.Generation+1 }

func TestOrdinaryPodCostsThreeWritesAndNoDelay(t *testing.T) {
	w, pod := newWorld(t), newPod("a", v1.RestartPolicyAlways)
	w.store(pod)
	w.Publish(pod, podspec.SourceAPI, status(v1.PodPending, waiting("ContainerCreating")), false)
	w.expect(time.Second, "")
	w.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, running()), false)
	w.expect(0, "Running")
	w.expect(time.Hour, "")

	w.edit(markDeleted)
	seen := status(v1.PodRunning, running())
	seen.ObservedGeneration, seen.Conditions[0].ObservedGeneration = 2, 2
	w.Publish(pod, podspec.SourceAPI, seen, false)
	w.expect(100*time.Millisecond, "")
	w.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, exited(0)), false)
	w.expect(300*time.Millisecond, "")
	w.Publish(pod, podspec.SourceAPI, status(v1.PodSucceeded, exited(0)), false)
	w.expect(0, "Succeeded")
	w.expect(time.Hour, "")
	w.Publish(pod, podspec.SourceAPI, status(v1.PodSucceeded, exited(0)), true)
	w.expect(0, "delete")
	w.expect(time.Hour, "")
}

func TestDelaysEnd(t *testing.T) {
	w, pod := newWorld(t), newPod("a", v1.RestartPolicyAlways)
	w.store(pod)
	// A stream of changes does not put the write off.
	var requests string
	for i := range 4 {
		s := status(v1.PodPending, waiting("ContainerCreating"))
		s.ContainerStatuses[0].Image = strconv.Itoa(i)
		w.Publish(pod, podspec.SourceAPI, s, false)
		requests += w.pass(500 * time.Millisecond)
	}
	if requests != "Pending" {
		t.Fatalf("got %q in 2 s", requests)
	}
	w.Publish(pod, podspec.SourceAPI, status(v1.PodPending, waiting("ErrImagePull")), false)
	w.expect(250*time.Millisecond, "Pending")

	w.edit(func(p *v1.Pod) { p.Status.ContainerStatuses = nil })
	w.expect(0, "Pending")

	w.edit(markDeleted)
	w.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, exited(0)), false)
	w.expect(time.Second, "Running")
}

func TestExitBesideARunningContainerIsNotDelayed(t *testing.T) {
	w, pod := withRunningPod(t, v1.RestartPolicyAlways)
	w.edit(markDeleted)
	s := status(v1.PodRunning, exited(0))
	s.ContainerStatuses = append(s.ContainerStatuses, v1.ContainerStatus{Name: "stubborn", State: running()})
	w.Publish(pod, podspec.SourceAPI, s, false)
	w.expect(0, "Running")
}

func TestRestartWritesNothing(t *testing.T) {
	w, pod := withRunningPod(t, v1.RestartPolicyAlways)
	w.restart()
	again := status(v1.PodRunning, running())
	again.StartTime, again.Conditions[0].LastTransitionTime = new(metav1.Unix(2000, 0)), metav1.Unix(2000, 0)
	w.Publish(pod, podspec.SourceAPI, again, false)
	w.expect(time.Hour, "")
}

func TestDamageIsRepairedAndForeignPartsSurvive(t *testing.T) {
	w, _ := withRunningPod(t, v1.RestartPolicyAlways)
	w.edit(func(p *v1.Pod) {
		s := &p.Status
		s.Conditions[0].Status, s.ContainerStatuses[0].RestartCount, s.ObservedGeneration = v1.ConditionFalse, 99, 99
		s.Conditions = append(s.Conditions, v1.PodCondition{Type: "example.com/gate"}, v1.PodCondition{Type: v1.DisruptionTarget}, v1.PodCondition{Type: v1.PodResizePending})
		s.ResourceClaimStatuses = []v1.PodResourceClaimStatus{{Name: "gpu"}}
	})
	w.expect(0, "Running")
	s := w.stored.Status
	var conditions []string
	for _, c := range s.Conditions {
		conditions = append(conditions, string(c.Type)+"="+string(c.Status))
	}
	if !slices.Equal(conditions, []string{"Ready=True", "example.com/gate=", "DisruptionTarget="}) ||
		s.ContainerStatuses[0].RestartCount != 0 || s.ObservedGeneration != 1 || len(s.ResourceClaimStatuses) != 1 {
		t.Errorf("got %+v", s)
	}
	w.edit(func(p *v1.Pod) { p.Status.Conditions[1].Status = v1.ConditionTrue })
	w.expect(time.Hour, "")
}

func TestHistoryOnlyGrows(t *testing.T) {
	w, pod := withRunningPod(t, v1.RestartPolicyAlways)
	w.edit(func(p *v1.Pod) {
		p.Status.Phase, p.Status.Reason, p.Status.PodIP = v1.PodFailed, "Evicted", "10.0.0.2"
		p.Status.ContainerStatuses[0].RestartCount = 3
	})
	w.restart()
	w.Publish(pod, podspec.SourceAPI, status(v1.PodSucceeded, exited(0)), false)
	w.expect(time.Hour, "Failed")
	if s := w.stored.Status; s.Reason != "Evicted" || s.PodIP == "" || s.ContainerStatuses[0].RestartCount != 3 || s.ContainerStatuses[0].State.Terminated == nil {
		t.Errorf("got %+v", s)
	}
}

func TestForeignTerminated(t *testing.T) {
	rule := func(action v1.ContainerRestartRuleAction, op v1.ContainerRestartRuleOnExitCodesOperator) []v1.ContainerRestartRule {
		return []v1.ContainerRestartRule{{Action: action, ExitCodes: &v1.ContainerRestartRuleOnExitCodes{Operator: op, Values: []int32{42}}}}
	}
	never, always := new(v1.ContainerRestartPolicyNever), new(v1.ContainerRestartPolicyAlways)
	const carried, repaired = "report:app", "Running"
	for name, c := range map[string]struct {
		pod   v1.RestartPolicy
		own   *v1.ContainerRestartPolicy
		rules []v1.ContainerRestartRule
		code  int32
		want  string
	}{
		"Always":            {"Always", nil, nil, 0, repaired},
		"Never":             {"Never", nil, nil, 1, carried},
		"OnFailure, 0":      {"OnFailure", nil, nil, 0, carried},
		"OnFailure, 1":      {"OnFailure", nil, nil, 1, repaired},
		"own Never":         {"Always", never, nil, 1, carried},
		"own Always":        {"Never", always, nil, 0, repaired},
		"rule matches":      {"Never", never, rule("Restart", "In"), 42, repaired},
		"rule misses":       {"Never", never, rule("Restart", "In"), 1, carried},
		"NotIn matches":     {"Never", never, rule("Restart", "NotIn"), 1, repaired},
		"all could restart": {"Never", never, rule("RestartAllContainers", "In"), 1, repaired},
	} {
		t.Run(name, func(t *testing.T) {
			w, pod := withRunningPod(t, c.pod)
			w.edit(func(p *v1.Pod) {
				p.Spec.Containers[0].RestartPolicy, p.Spec.Containers[0].RestartPolicyRules = c.own, c.rules
				p.Status.ContainerStatuses[0].State = exited(c.code)
			})
			w.expect(time.Hour, c.want)
			w.edit(func(p *v1.Pod) { p.Status.Message = "damage" })
			w.expect(time.Hour, "Running")
			w.Publish(pod, podspec.SourceAPI, status(v1.PodFailed, exited(7)), false)
			w.expect(0, "Failed")
			if code := w.stored.Status.ContainerStatuses[0].State.Terminated.ExitCode; code != 7 {
				t.Errorf("the true exit was published as %d", code)
			}
		})
	}
}

func TestFinishedEntriesStayWhereValidationDemands(t *testing.T) {
	for policy, stays := range map[v1.RestartPolicy]bool{"Always": false, "OnFailure": true} {
		w, pod := withRunningPod(t, policy)
		w.edit(func(p *v1.Pod) {
			p.Spec.InitContainers = []v1.Container{{Name: "init"}}
			p.Status.InitContainerStatuses = []v1.ContainerStatus{{Name: "init", ContainerID: "first", State: exited(0)}}
			p.Status.EphemeralContainerStatuses = []v1.ContainerStatus{{Name: "debug", State: exited(1)}}
		})
		s := status(v1.PodPending, waiting("PodInitializing"))
		s.InitContainerStatuses = []v1.ContainerStatus{{Name: "init", ContainerID: "second", RestartCount: 1, State: running()}}
		s.EphemeralContainerStatuses = []v1.ContainerStatus{{Name: "debug", State: running()}}
		w.Publish(pod, podspec.SourceAPI, s, false)
		w.expect(0, "report:debug Pending")
		got := w.stored.Status
		if (got.InitContainerStatuses[0].ContainerID == "first") != stays || got.EphemeralContainerStatuses[0].State.Terminated == nil {
			t.Errorf("%s: got %+v", policy, got)
		}
	}
}

func TestServerThatDropsAFieldIsNotFought(t *testing.T) {
	w, pod := withRunningPod(t, v1.RestartPolicyAlways)
	w.normalize = func(s *v1.PodStatus) { s.ContainerStatuses[0].User = nil }
	s := status(v1.PodRunning, running())
	s.ContainerStatuses[0].User = &v1.ContainerUser{}
	w.Publish(pod, podspec.SourceAPI, s, false)
	w.expect(time.Hour, "Running")
}

func TestLateWatch(t *testing.T) {
	w, pod := withRunningPod(t, v1.RestartPolicyAlways)
	w.lagging = true
	w.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, exited(1)), false)
	w.expect(0, "Running")
	w.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, running()), false)
	w.expect(0, "Running")
	w.late[0]()
	w.expect(time.Hour, "")

	w.edit(func(p *v1.Pod) { p.Labels = map[string]string{"n": "1"} })
	w.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, exited(2)), false)
	w.expect(0, "write!")
	w.catchUp()
	w.expect(0, "Running")
}

func TestOutageIsRetriedWithTheNewestStatus(t *testing.T) {
	w, pod := withRunningPod(t, v1.RestartPolicyNever)
	w.fail = statussync.Failed
	w.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, exited(0)), false)
	if tries := strings.Count(w.pass(time.Minute), "try!"); tries < 30 || tries > 40 {
		t.Errorf("%d tries in a minute", tries)
	}
	w.Publish(pod, podspec.SourceAPI, status(v1.PodSucceeded, exited(0)), false)
	w.fail = statussync.OK
	w.expect(2*time.Second, "Succeeded")
}

func TestFinalDelete(t *testing.T) {
	t.Run("spares a new pod of the same name", func(t *testing.T) {
		w, pod := withRunningPod(t, v1.RestartPolicyAlways)
		w.edit(markDeleted)
		w.Publish(pod, podspec.SourceAPI, status(v1.PodSucceeded, exited(0)), false)
		w.expect(0, "Succeeded")
		w.lagging = true
		w.remove()
		w.store(newPod("b", v1.RestartPolicyAlways))
		w.Publish(pod, podspec.SourceAPI, status(v1.PodSucceeded, exited(0)), true)
		w.expect(time.Hour, "delete!")
	})
	t.Run("follows the status", func(t *testing.T) {
		w, pod := withRunningPod(t, v1.RestartPolicyAlways)
		w.Publish(pod, podspec.SourceAPI, status(v1.PodFailed, exited(1)), true)
		w.expect(time.Hour, "Failed")
		w.edit(markDeleted)
		w.expect(0, "delete")
	})
	t.Run("does not wait on a refused status", func(t *testing.T) {
		w, pod := withRunningPod(t, v1.RestartPolicyAlways)
		w.edit(func(p *v1.Pod) { markDeleted(p); p.Status.Phase = v1.PodFailed })
		w.fail = statussync.Refused
		w.Publish(pod, podspec.SourceAPI, status(v1.PodFailed, exited(1)), true)
		w.expect(time.Second, "try! delete")
	})
	t.Run("leaves finalizers to their owners", func(t *testing.T) {
		w, pod := withRunningPod(t, v1.RestartPolicyAlways)
		w.edit(func(p *v1.Pod) {
			markDeleted(p)
			p.Finalizers, p.DeletionGracePeriodSeconds = []string{"job"}, new(int64(0))
		})
		w.Publish(pod, podspec.SourceAPI, status(v1.PodFailed, exited(1)), true)
		w.expect(time.Hour, "Failed")
	})
}

func withMirror(t *testing.T) (*world, *v1.Pod) {
	w, pod := newWorld(t), newPod("static", v1.RestartPolicyAlways)
	w.Publish(pod, podspec.SourceFile, status(v1.PodRunning, running()), false)
	w.Listed(podspec.SourceFile)
	w.expect(0, "create Running")
	return w, pod
}

func TestMirrorComesBack(t *testing.T) {
	w, _ := withMirror(t)
	if m := w.stored; m.OwnerReferences[0].UID != "node-uid" || m.Spec.NodeName != "node" || statussync.LocalUID(m) != "static" || m.Status.ObservedGeneration != 0 {
		t.Errorf("got %+v", m)
	}
	w.edit(func(p *v1.Pod) { p.Status.Conditions[0].Status = v1.ConditionFalse })
	w.expect(0, "Running")
	w.remove()
	w.expect(0, "create Running")
	w.edit(func(p *v1.Pod) { p.Status.Phase = v1.PodFailed })
	w.expect(0, "unmirror create Running")

	w.edit(markDeleted)
	w.lagging = true
	w.expect(0, "unmirror create Running")
	for _, event := range w.late {
		event()
		w.expect(time.Hour, "")
	}
}

func TestMirrorAcrossARestart(t *testing.T) {
	w, pod := withMirror(t)
	w.restart()
	w.expect(time.Hour, "")
	w.Expect(pod, podspec.SourceFile)
	w.Listed(podspec.SourceFile)
	w.expect(time.Hour, "")
	w.Publish(pod, podspec.SourceFile, status(v1.PodRunning, running()), false)
	w.expect(time.Hour, "")

	w.restart()
	w.Listed(podspec.SourceFile)
	w.expect(0, "unmirror")
}

func TestMirrorOfAURLsPodWaitsForThatSource(t *testing.T) {
	w, pod := newWorld(t), newPod("static", v1.RestartPolicyAlways)
	pod.Annotations = map[string]string{"kubernetes.io/config.source": "http"}
	w.Publish(pod, podspec.SourceURL, status(v1.PodRunning, running()), false)
	w.expect(0, "create Running")
	w.restart()
	w.Listed(podspec.SourceFile)
	w.expect(time.Hour, "")
	w.Listed(podspec.SourceURL)
	w.expect(0, "unmirror")
}

func TestMirrorOfAnEarlierPodWithTheUIDIsReplaced(t *testing.T) {
	w, pod := withMirror(t)
	w.edit(func(p *v1.Pod) { p.Status.ContainerStatuses[0].RestartCount = 3 })
	w.restart()
	w.Publish(pod, podspec.SourceFile, status(v1.PodRunning, running()), false)
	w.expect(0, "unmirror create Running")
}

func TestMirrorWithTheEndOfAnEarlierPodsContainerIsReplaced(t *testing.T) {
	w, pod := newWorld(t), newPod("static", v1.RestartPolicyNever)
	before, after := status(v1.PodRunning, exited(0)), status(v1.PodRunning, running())
	before.ContainerStatuses[0].ContainerID, after.ContainerStatuses[0].ContainerID = "first", "second"
	w.Publish(pod, podspec.SourceFile, before, false)
	w.expect(0, "create Running")
	w.restart()
	w.Publish(pod, podspec.SourceFile, after, false)
	w.expect(0, "unmirror create Running")
}

func TestMirrorFollowsItsStaticPod(t *testing.T) {
	w, _ := withMirror(t)
	edited := newPod("edited", v1.RestartPolicyAlways)
	w.Publish(edited, podspec.SourceFile, status(v1.PodPending, waiting("ContainerCreating")), false)
	w.expect(time.Hour, "")
	w.Forget("static")
	w.expect(0, "unmirror create Pending")

	w.Forget("edited")
	w.Publish(edited, podspec.SourceFile, status(v1.PodPending, waiting("ContainerCreating")), false)
	w.expect(0, "unmirror create Pending")
	w.Forget("edited")
	w.expect(time.Hour, "unmirror")
}

func TestRequestsAreBoundedAndFair(t *testing.T) {
	m := statussync.New("node", 2)
	for _, uid := range []types.UID{"c", "a", "b"} {
		pod := newPod(uid, v1.RestartPolicyAlways)
		m.Saw(pod)
		m.Publish(pod, podspec.SourceAPI, status(v1.PodRunning, running()), false)
	}
	ops, wake := m.Next(0)
	if len(ops) != 2 || wake != statussync.Never {
		t.Fatalf("got %d requests, wake %v", len(ops), wake)
	}
	m.Done(0, ops[0], statussync.Failed, nil)
	if ops, _ = m.Next(time.Hour); len(ops) != 1 || ops[0].(statussync.WriteStatus).Base.UID != "b" {
		t.Errorf("got %v, want the pod that has waited", ops)
	}
}

func TestDelayGrowsWithTheBacklog(t *testing.T) {
	m := statussync.New("node", 100)
	publish := func(i int, s *v1.PodStatus) {
		pod := newPod(types.UID(strconv.Itoa(i)), v1.RestartPolicyAlways)
		m.Saw(pod)
		m.Publish(pod, podspec.SourceAPI, s, false)
	}
	for i := range 50 {
		publish(i, status(v1.PodPending, waiting("ContainerCreating")))
	}
	publish(50, status(v1.PodPending, waiting("ErrImagePull")))
	publish(51, status(v1.PodRunning, running()))
	written := 0
	for now := range 12 {
		ops, _ := m.Next(time.Duration(now) * time.Second)
		written += len(ops)
		if want, ok := map[int]int{0: 1, 1: 2, 8: 2, 11: 52}[now]; ok && written != want {
			t.Errorf("%d writes by %d s, want %d", written, now, want)
		}
	}
}

func TestMatters(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*v1.Pod)
		want   bool
	}{
		"container status": {func(p *v1.Pod) { p.Status.ContainerStatuses[0].State = exited(0) }, false},
		"other condition":  {func(p *v1.Pod) { p.Status.Conditions[2].Status = "True" }, false},
		"finalizer":        {func(p *v1.Pod) { p.Finalizers = []string{"x"} }, false},
		"Pending":          {func(p *v1.Pod) { p.Status.Phase = v1.PodPending }, false},
		"terminal":         {func(p *v1.Pod) { p.Status.Phase = v1.PodFailed }, true},
		"unready":          {func(p *v1.Pod) { p.Status.Conditions[0].Status = "False" }, true},
		"gate":             {func(p *v1.Pod) { p.Status.Conditions[1].Status = "True" }, true},
		"label":            {func(p *v1.Pod) { p.Labels = map[string]string{"a": ""} }, true},
		"annotation":       {func(p *v1.Pod) { p.Annotations = map[string]string{"a": ""} }, true},
		"image":            {func(p *v1.Pod) { p.Spec.Containers[0].Image = "new" }, true},
		"deletion":         {func(p *v1.Pod) { p.DeletionTimestamp = new(moment()) }, true},
		"grace":            {func(p *v1.Pod) { p.DeletionGracePeriodSeconds = new(int64(1)) }, true},
	} {
		old := newPod("a", v1.RestartPolicyAlways)
		old.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: "gate"}}
		old.Status = *status(v1.PodRunning, running())
		old.Status.Conditions = append(old.Status.Conditions, v1.PodCondition{Type: "gate"}, v1.PodCondition{Type: "other"})
		pod := old.DeepCopy()
		c.change(pod)
		if got := statussync.Matters(old, pod); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
