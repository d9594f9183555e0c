package workloads_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

const contentAnnotation = "keelet.io/content"

// world is a controller with its surroundings: the manifests, the disk, and an agent whose
// pods change only on command.
type world struct {
	now           time.Time
	controller    *workloads.Controller
	config        workloads.Config
	machine       workloads.Machine
	starts, steps int

	// objects are the manifests, in the order in which they were first applied.
	objects []*manifest.Object
	// unreadable makes every manifest look broken.
	unreadable bool
	saved      []byte
	pods       []*agentPod
	made       int
	last       workloads.Output
	// shown has what was last printed of each workload and Service.
	shown map[string]string
	// dieAt is "save" or "delivery" if the next step that saves is to be cut off before that.
	dieAt string

	history
	out         strings.Builder
	broken, why string
}

type agentPod struct {
	*v1.Pod
	status *v1.PodStatus
	// unreported is set while a new controller has not been told the status.
	unreported bool
}

func (p *agentPod) version() string { return p.Spec.Containers[0].Image }
func (p *agentPod) ended() bool     { return podspec.Terminal(p.status.Phase) }
func (p *agentPod) stopping() bool  { return p.DeletionTimestamp != nil && !p.ended() }
func (p *agentPod) ready() bool {
	return len(p.status.Conditions) > 0 && p.status.Conditions[0].Status == v1.ConditionTrue
}

func newWorld() *world {
	w := &world{
		now: time.Date(2030, 3, 30, 12, 0, 0, 0, time.UTC), machine: workloads.Machine{OS: "linux", Arch: "amd64"},
		shown: map[string]string{}, history: newHistory(),
	}
	w.start(true)
	return w
}

func (w *world) printf(format string, args ...any) { fmt.Fprintf(&w.out, "  "+format+"\n", args...) }

func (w *world) require(ok bool, check, format string, args ...any) {
	if !ok && w.broken == "" {
		w.broken, w.why = check, fmt.Sprintf(format, args...)
	}
}

// start makes a controller from what is on disk and in the agent.
func (w *world) start(withStatuses bool) {
	var earlier workloads.Earlier
	if w.saved != nil {
		earlier.Record = new(workloads.Record)
		w.require(json.Unmarshal(w.saved, earlier.Record) == nil && earlier.Record.Validate() == nil, "record", "it cannot be read")
	}
	for _, p := range w.pods {
		earlier.Pods = append(earlier.Pods, workloads.EarlierPod{Pod: p.Pod, Revision: p.Annotations[contentAnnotation], File: "f"})
	}
	w.starts++
	w.config.Seed = fmt.Sprint(w.starts)
	w.controller = workloads.NewController(w.now, w.config, earlier)
	for _, p := range w.pods {
		if p.unreported = !withStatuses; withStatuses {
			w.controller.Observe(p.UID, p.status)
		}
	}
	w.apply()
}

// stamp does to a set what package standalone does.
func stamp(set *workloads.Set) *workloads.Set {
	for _, w := range set.Workloads {
		w.Revision, w.File = manifest.Fingerprint(w.Template), "f"
		w.Template.Annotations[contentAnnotation] = w.Revision
	}
	return set
}

func (w *world) apply() {
	objects := w.objects
	if w.unreadable {
		objects = nil
	}
	w.controller.Apply(stamp(workloads.New(objects, w.machine)), func(string) bool { return w.unreadable })
}

// step does what the session does, and returns whether the pods changed.
func (w *world) step() (changed bool) {
	out := w.controller.Step(w.now)
	record := w.saved
	if out.Save || w.steps%5 == 0 { // To encode it each time would take most of a schedule's time.
		var err error
		record, err = json.Marshal(w.controller.Record())
		w.require(err == nil && (out.Save || string(record) == string(w.saved)), "record", "it changed with no request to save it: %v", err)
	}
	w.steps++
	if dieAt := w.dieAt; out.Save && dieAt != "" {
		if w.dieAt = ""; dieAt == "delivery" {
			w.saved = record
		}
		w.printf("the agent dies before the %s", dieAt)
		w.start(true)
		return w.step()
	}
	w.saved = record
	for _, event := range out.Events {
		w.printf("say: %s %s", event.Key.Name, event.Message)
	}
	w.checkEndpoints(out)
	w.showServices(out.State.Services)
	changed = w.deliver(out)
	w.checkCounts(out.State)
	for _, s := range out.State.Workloads {
		w.show(s.String(), describeStatus(s))
	}
	if out.Finished && !w.last.Finished {
		w.printf("finished; unsuccessful: %v", w.controller.Unsuccessful())
	}
	w.last = out
	return changed
}

func (w *world) deliver(out workloads.Output) (changed bool) {
	listed := map[types.UID]*v1.Pod{}
	for _, pod := range out.Pods {
		listed[pod.UID] = pod
	}
	w.checkDeletions(out.State)
	var kept []*agentPod
	for _, p := range w.pods {
		pod := listed[p.UID]
		delete(listed, p.UID)
		if changed = changed || pod != p.Pod; pod == nil {
			w.require(p.ended(), "stops-first", "%s was dropped before it ended", p.Name)
			w.printf("remove %s", p.Name)
			continue
		}
		if pod != p.Pod {
			w.printf("stop %s within %ds", p.Name, *pod.DeletionGracePeriodSeconds)
		}
		p.Pod, kept = pod, append(kept, p)
	}
	w.pods = kept
	for _, pod := range out.Pods {
		if listed[pod.UID] == nil {
			continue
		}
		w.made++
		p := &agentPod{Pod: pod, status: &v1.PodStatus{Phase: v1.PodPending, PodIP: fmt.Sprint("10.0.0.", w.made), StartTime: new(metav1.NewTime(w.now))}}
		w.printf("start %s %s%s", p.Name, p.version(), details(pod))
		w.checkStart(p)
		w.pods, changed = append(w.pods, p), true
	}
	return changed
}

func details(pod *v1.Pod) (text string) {
	if pod.Spec.Hostname != "" && pod.Spec.Hostname != pod.Name {
		text += ", hostname " + pod.Spec.Hostname
	}
	for _, v := range pod.Spec.Volumes {
		text += ", claim " + v.PersistentVolumeClaim.ClaimName
	}
	return text
}

func (w *world) show(what, text string) {
	if w.shown[what] != text {
		w.shown[what] = text
		w.printf("%s: %s", what, text)
	}
}

func describeStatus(s workloads.Status) string {
	text := strings.TrimSpace(string(s.Condition) + " " + s.Reason)
	switch j := s.Job; {
	case s.Kind == "CronJob" && !s.NextSchedule.IsZero():
		return text + ", next " + s.NextSchedule.UTC().Format("Jan 2 15:04 MST")
	case j != nil:
		return text + fmt.Sprintf(", %d active, %d/%d succeeded, %d failed", j.Active, j.Succeeded, j.Completions, j.Failed)
	case s.Kind == "Job" || s.Kind == "CronJob":
		return text
	}
	return text + fmt.Sprintf(", %d/%d available, %d updated", s.Available, s.Wanted, s.Updated)
}

func (w *world) showServices(services []workloads.Service) {
	for _, s := range services {
		text := s.ClusterIP + s.ExternalName
		if s.Headless {
			text = "headless"
		}
		for i, port := range s.Ports {
			var targets []string
			for _, e := range s.Targets(i) {
				targets = append(targets, strings.TrimSuffix(fmt.Sprintf("%s:%d as %s", e.Pod, e.Ports[i], e.Hostname), " as "))
			}
			text += strings.Replace(fmt.Sprintf(", port %d (node %d) to %v", port.Port, port.NodePort, targets), " (node 0)", "", 1)
		}
		w.show("Service "+s.Name, text)
	}
}

// settle steps, and checks that a step leaves no work for which nothing would ask.
func (w *world) settle() {
	w.step()
	shown := maps.Clone(w.shown)
	changed := w.step()
	w.require(!changed && maps.Equal(shown, w.shown), "one-step", "a second step did more")
}

// wait steps only when the controller has asked for it.
func (w *world) wait(d time.Duration) {
	began := w.now
	for end := w.now.Add(d); w.broken == ""; {
		if wake := w.last.Wake; wake.IsZero() || wake.After(end) {
			w.now = end
			changed := w.step()
			w.require(!changed, "wakes", "work was due, and no step had been asked for")
			return
		}
		w.require(w.last.Wake.After(w.now), "wakes", "a step is asked for in the past")
		w.now = w.last.Wake
		w.printf("after %v:", w.now.Sub(began))
		w.settle()
	}
}

func (w *world) object(kind, name string) int {
	return slices.IndexFunc(w.objects, func(o *manifest.Object) bool { return o.Kind == kind && o.Name == name })
}
