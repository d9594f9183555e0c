package providersync

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
)

// world joins a Name to a model provider and a model API server. Names do not
// affect one another, so one is enough. It checks against the models' truth.
type world struct {
	now   time.Time
	story []string

	provider model
	// api is the server's pod, or nil. watch holds versions on their way, nil for a removal.
	api     *v1.Pod
	watch   []*v1.Pod
	created int
	// ran holds the pods that the API server has shown as run.
	ran map[types.UID]bool

	name      *Name
	wake      time.Time
	listed    bool
	published *Publish
	// call is in flight. Once it has landed it has a result.
	call      *Call
	result    *Result
	cancelled bool
	changes   int
}

func newWorld(seed uint64) *world {
	w := &world{
		now: time.Unix(1e9, 0), ran: map[types.UID]bool{},
		provider: model{notifies: seed%2 == 0, keepsUIDs: seed%8 < 6, succeeded: map[types.UID]bool{}},
	}
	w.say(fmt.Sprintf("the provider notifies: %t, keeps UIDs: %t", w.provider.notifies, w.provider.keepsUIDs))
	return w
}

type violation string

func (w *world) require(holds bool, rule string) {
	if !holds {
		panic(violation(rule))
	}
}

func (w *world) say(words ...string) { w.story = append(w.story, strings.Join(words, " ")) }

func (w *world) store(pod *v1.Pod) {
	w.api, w.watch = pod, append(w.watch, pod)
}

func (w *world) edit(what string, change func(*v1.Pod)) {
	if w.api != nil {
		w.say(what, string(w.api.UID))
		pod := w.api.DeepCopy()
		change(pod)
		w.store(pod)
	}
}

func (w *world) wanted(uid types.UID) bool {
	return w.api != nil && w.api.UID == uid && w.api.DeletionTimestamp == nil
}

// step carries out the Name's effects, and returns the call that it began, if any.
func (w *world) step() (began *Call) {
	var effects []Effect
	effects, w.wake = w.name.Next(w.now)
	w.require(w.wake.IsZero() || w.wake.After(w.now), "a wake-up is in the future")
	for _, effect := range effects {
		switch e := effect.(type) {
		case Call:
			w.say("  call", string(e.Verb), string(e.Pod.UID))
			w.require(w.call == nil, "one call at a time")
			w.call, w.result, w.cancelled, began = &e, nil, false, &e
		case Cancel:
			w.require(w.call != nil, "only a call in flight is cancelled")
			w.cancelled = true
		case Publish:
			w.publish(e)
		case Forget:
			// The model publisher keeps nothing for a pod.
		}
	}
	return began
}

func (w *world) publish(p Publish) {
	status, uid := p.Status, p.Pod.UID
	w.say("  publish", string(uid), string(status.Phase), status.Reason)
	w.require(status.PodIP == "" || status.PodIP == string(uid), "no pod inherits a status")
	w.require(conditionIn(status, gate) == nil, "another writer's condition is left alone")
	w.require(status.Phase != v1.PodSucceeded || w.provider.succeeded[uid], "success is a fact")
	w.require(!p.Stopped || podspec.Terminal(status.Phase), "a stopped pod has a terminal phase")
	// Without UIDs, a pod whose status was never written passes for an earlier one.
	w.require(!podspec.Terminal(status.Phase) || !w.provider.runs(uid) || !w.provider.keepsUIDs && status.PodIP == "", "terminal means stopped")
	if last := w.published; last != nil && last.Pod.UID == uid && podspec.Terminal(last.Status.Phase) {
		w.require(status.Phase == last.Status.Phase, "a terminal phase is never rewritten")
	}
	w.published = &p
}

// write is the publisher's part.
func (w *world) write() {
	p := w.published
	if p == nil || w.api == nil || w.api.UID != p.Pod.UID {
		return
	}
	w.require(!podspec.Terminal(w.api.Status.Phase) || w.api.Status.Phase == p.Status.Phase, "a stored terminal phase is never rewritten")
	if old := &w.api.Status; old.Phase != p.Status.Phase || old.Reason != p.Status.Reason || old.PodIP != p.Status.PodIP {
		w.edit("write the status of", func(pod *v1.Pod) {
			pod.Status = *p.Status
			pod.Status.Conditions = old.Conditions
		})
		w.ran[w.api.UID] = hasRun(p.Status)
	} else if p.Stopped && w.api.DeletionTimestamp != nil {
		w.say("final delete")
		w.store(nil)
	}
}

func (w *world) deliverVersion() {
	if len(w.watch) == 0 {
		return
	}
	pod := w.watch[0]
	w.watch = w.watch[1:]
	w.say("deliver a version")
	t := w.name.current
	onlyStatus := pod != nil && t != nil && t.pod.UID == pod.UID && maps.Equal(t.pod.Labels, pod.Labels) &&
		(t.pod.DeletionTimestamp == nil) == (pod.DeletionTimestamp == nil) &&
		(pod.DeletionTimestamp == nil || *t.pod.DeletionGracePeriodSeconds == *pod.DeletionGracePeriodSeconds)
	if pod == nil {
		w.name.Gone()
	} else {
		w.name.Observe(pod)
	}
	w.require(w.step() == nil || !onlyStatus, "a change of status alone causes no call")
}

// advanceCall lets the call in flight land, or return. It may fail at either point.
func (w *world) advanceCall(fails bool) {
	switch call, stored := w.call, w.provider.stored; {
	case call == nil:
	case fails || w.result != nil:
		result := Result{Outcome: Failed, Message: "a passing error"}
		if !fails {
			result = *w.result
		}
		w.say("return", strconv.Itoa(int(result.Outcome)))
		w.call = nil
		w.name.Done(w.now, result)
	default:
		w.say("land")
		switch call.Verb {
		case Create:
			w.require(stored == nil, "a name is free before it is used")
			w.require(!w.ran[call.Pod.UID] || call.Pod.Spec.RestartPolicy != v1.RestartPolicyNever, "a pod that may not restart runs once")
		case Update:
			w.require(stored == nil || stored.UID == call.Pod.UID, "an update reaches only its own pod")
		case Delete:
			w.require(stored == nil || !w.wanted(stored.UID) || !w.provider.keepsUIDs && w.api.Status.StartTime == nil, "a wanted pod is never deleted")
		case Get, Poll, Evict:
			// These change nothing in the provider.
		}
		if call.Verb != Get && call.Verb != Poll {
			w.changes++
		}
		w.result = new(w.provider.serve(*call))
	}
}

func (w *world) deliverReport(repeat bool) {
	if reports := w.provider.reports; len(reports) > 0 {
		w.say("report", reports[0].Status.PodIP, string(reports[0].Status.Phase))
		w.name.Reported(w.now, reports[0])
		if !repeat {
			w.provider.reports = reports[1:]
		}
	}
}

func (w *world) list() {
	if !w.listed && w.provider.stored != nil {
		w.say("list")
		w.name.Listed(w.provider.shown())
	}
	w.listed = true
}

func (w *world) restartAgent() {
	w.say("restart the agent")
	w.name, w.listed = New(w.provider.notifies), false
	w.call, w.watch, w.published, w.provider.reports = nil, nil, nil, nil
	if w.api != nil {
		w.name.Observe(w.api)
	}
}

func (w *world) act(chance *rand.Rand) {
	one := func(in int) bool { return chance.IntN(in) == 0 }
	switch roll := chance.IntN(100); {
	case roll < 30:
		w.advanceCall(one(6) || w.cancelled && one(2))
	case roll < 45:
		w.deliverVersion()
	case roll < 53:
		w.deliverReport(one(4))
	case roll < 62:
		w.write()
	case roll < 70:
		w.say("progress")
		w.provider.progress(one(4), []v1.PodPhase{v1.PodSucceeded, v1.PodFailed}[chance.IntN(2)])
	case roll < 80:
		w.say("wait")
		w.now = w.now.Add(time.Millisecond << chance.IntN(17))
	case roll < 87 && w.api == nil:
		w.say("create a pod")
		w.created++
		w.store(newPod(w.created, []v1.RestartPolicy{v1.RestartPolicyAlways, v1.RestartPolicyNever}[chance.IntN(2)], w.now))
	case roll < 87:
		w.list()
	case roll < 90:
		w.edit("label", func(pod *v1.Pod) { pod.Labels = map[string]string{"edit": strconv.Itoa(len(w.story))} })
	case roll < 93:
		w.edit("set the gate of", func(pod *v1.Pod) { pod.Status.Conditions[0].LastTransitionTime = metav1.NewTime(w.now) })
	case roll < 95:
		w.edit("delete", func(pod *v1.Pod) {
			pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = &metav1.Time{Time: w.now}, new(int64(1000-len(w.story)))
		})
	case roll < 97 && w.api != nil:
		w.say("force the delete")
		w.store(nil)
	case roll == 98 && !w.provider.notifies && w.provider.stored != nil && w.provider.stored.Status.Phase != v1.PodPending:
		w.say("the provider loses its pod")
		w.provider.stored = nil
	case roll == 99:
		w.restartAgent()
	}
	w.step()
}

// settle runs without faults for a while.
func (w *world) settle(d time.Duration) {
	w.say("settle")
	w.list()
	for end := w.now.Add(d); w.now.Before(end); w.step() {
		changes := len(w.story)
		w.step()
		w.deliverVersion()
		w.deliverReport(false)
		w.advanceCall(false)
		w.write()
		if w.provider.progress(false, v1.PodSucceeded); len(w.story) == changes {
			// The provider moves on by itself, and the Name is called only when it asked.
			if w.now = w.now.Add(pollPeriod); !w.wake.IsZero() && w.wake.After(w.now) {
				w.now = w.wake
			}
		}
		w.require(len(w.story) < 5000, "calls are spaced out")
	}
}

func (w *world) checkConvergence() {
	stored := w.provider.stored
	switch {
	case w.api == nil:
		w.require(stored == nil && w.name.Idle(), "a pod that has gone leaves nothing")
	case w.api.DeletionTimestamp != nil:
		w.require(false, "a deleted pod goes")
	case podspec.Terminal(w.api.Status.Phase):
		w.require(stored == nil || podspec.Terminal(stored.Status.Phase), "nothing runs behind a finished pod")
	default:
		w.require(w.provider.runs(w.api.UID), "a wanted pod runs")
		w.require(maps.Equal(stored.Labels, w.api.Labels), "an edit reaches the provider")
		w.require(w.api.Status.Phase == v1.PodRunning && w.api.Status.Reason == "", "the status converges")
		w.require(!w.provider.notifies || w.wake.IsZero(), "a provider that notifies is not polled")
	}
}

// finish ends the faults, after which all must come right and stay so.
func (w *world) finish() {
	w.settle(appearTimeout + maxRetry + pollPeriod)
	w.checkConvergence()
	before := w.changes
	w.settle(maxRetry + pollPeriod)
	w.require(w.changes == before, "calls that change something end")
}
