package claims_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/testing/transcript"
)

const start = lifecycle.Instant(time.Hour)

// world is a node with an agent, two drivers and a scheduler. Commands change it, and after each
// it runs until nothing more can happen.
type world struct {
	now lifecycle.Instant
	// machine is nil while the agent is down.
	machine *claims.Machine
	quiet   bool
	transcript.Log

	pods       map[types.UID]*pod
	checkpoint []claims.Stored
	apiDown    bool
	// settled is set once this agent has been told which pods there are.
	settled bool
	drivers
}

type pod struct {
	spec   *v1.Pod
	claims []*claims.Object
	// recorded is what its record says of its claims.
	recorded *lifecycle.Claims
	// inAPI is false once the control plane has forgotten it.
	inAPI, running, ended bool
	// asked is set once this agent has been asked for the claims, or for their release.
	asked bool
	told  string
}

func newWorld() *world {
	w := &world{now: start, pods: map[types.UID]*pod{}, drivers: newDrivers(), quiet: true}
	w.startAgent()
	w.settle()
	w.quiet = false
	return w
}

func (w *world) print(format string, args ...any) {
	if !w.quiet {
		fmt.Fprintf(&w.Out, "  %7.2f %s\n", w.now.Sub(start).Seconds(), fmt.Sprintf(format, args...))
	}
}

// parseClaim takes a text such as "gpu2=d0,other0".
func parseClaim(text string) *claims.Object {
	uid, devices, _ := strings.Cut(text, "=")
	c := &claims.Object{ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid), Name: strings.TrimRight(uid, "0123456789")}}
	c.Status.Allocation = &claims.Allocation{}
	for name := range strings.SplitSeq(devices, ",") {
		d := claims.Allocated{Driver: driverOf(name), Pool: "pool", Device: name}
		if strings.HasPrefix(name, "shared") {
			d.ShareID = uid
		}
		c.Status.Allocation.Devices.Results = append(c.Status.Allocation.Devices.Results, d)
	}
	return c
}

func devicesOf(c *claims.Object) []claims.Allocated { return c.Status.Allocation.Devices.Results }

// compatible reports whether the API server could have both at once.
func compatible(a, b *claims.Object) bool {
	if a.Name == b.Name {
		return a.UID == b.UID && slices.Equal(devicesOf(a), devicesOf(b))
	}
	return !slices.ContainsFunc(devicesOf(a), func(d claims.Allocated) bool { return slices.Contains(devicesOf(b), d) })
}

// addPod is the scheduler, which knows only the pods that the API server has.
func (w *world) addPod(uid types.UID, texts []string) {
	p := &pod{inAPI: true, spec: &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app"}}}}}
	var taken []*claims.Object
	for _, other := range w.pods {
		if other.inAPI {
			taken = append(taken, other.claims...)
		}
	}
	for _, text := range texts {
		c := parseClaim(text)
		if slices.ContainsFunc(slices.Concat(taken, p.claims), func(other *claims.Object) bool { return !compatible(c, other) }) {
			w.print("%s: cannot be scheduled", uid)
			return
		}
		if slices.ContainsFunc(p.claims, func(other *claims.Object) bool { return other.UID == c.UID }) {
			continue
		}
		spec := &p.spec.Spec
		p.claims, spec.ResourceClaims = append(p.claims, c), append(spec.ResourceClaims, v1.PodResourceClaim{Name: c.Name, ResourceClaimName: &c.Name})
		spec.Containers[0].Resources.Claims = append(spec.Containers[0].Resources.Claims, v1.ResourceClaim{Name: c.Name})
	}
	w.pods[uid] = p
}

func (w *world) startAgent() {
	w.machine, w.settled = claims.New(w.checkpoint), false
	for _, p := range w.pods {
		p.asked, p.told = false, ""
	}
	w.registerDrivers()
}

// loseCheckpoint leaves only what the records say. No agent can undo a claim that none of them names.
func (w *world) loseCheckpoint() {
	var records []*lifecycle.Record
	for _, uid := range w.sortedPods() {
		records = append(records, &lifecycle.Record{Identity: lifecycle.Identity{UID: uid}, Progress: lifecycle.Progress{Claims: w.pods[uid].recorded}})
	}
	parts := sortedParts(w.owed)
	for _, job := range w.late {
		parts = append(parts, job.part)
	}
	for _, at := range parts {
		named := slices.ContainsFunc(records, func(r *lifecycle.Record) bool {
			return r.Claims != nil && slices.ContainsFunc(*r.Claims, func(c lifecycle.Claim) bool { return c.UID == at.claim && slices.Contains(c.Drivers, at.driver) })
		})
		if !named {
			w.landLate(at)
			delete(w.owed, at)
			delete(w.prepared, at)
		}
	}
	w.checkpoint = claims.FromRecords(records)
}

func (w *world) send(in claims.Input) {
	if w.machine == nil {
		return
	}
	for _, effect := range w.machine.Step(w.now, in) {
		switch e := effect.(type) {
		case claims.Call:
			w.begin(e)
		case claims.HealthChanged:
			w.printHealth(e)
		case claims.Changed:
		}
	}
}

func (w *world) printHealth(e claims.HealthChanged) {
	for _, status := range e.ByContainer["app"] {
		for _, r := range status.Resources {
			if w.showsHealth {
				w.print("%s: %s %s is %s", e.Pod, status.Name, r.ResourceID, r.Health)
			}
		}
	}
}

// settle lets each part of the world act until none can.
func (w *world) settle() {
	for steps := 0; w.Broken == "" && (w.stepPods() || w.stepCalls()); steps++ {
		w.check()
		w.Require(steps < 1000, "converges", "the calls never end, though no time passes")
	}
	w.check()
	w.showWaits()
}

func (w *world) sortedPods() []types.UID { return slices.Sorted(maps.Keys(w.pods)) }

func (w *world) stepPods() (acted bool) {
	if w.machine == nil {
		return false
	}
	if !w.settled && !w.apiDown {
		w.settled = true
		w.send(claims.Settled{Pods: w.sortedPods()})
		return true
	}
	// The newest goes first, so that after a restart it asks before the pods that it must wait for.
	for _, uid := range slices.Backward(w.sortedPods()) {
		switch p := w.pods[uid]; {
		case !p.asked && p.ended:
			p.asked = true
			w.send(claims.Release{Pod: uid})
		case !p.asked && p.inAPI && !w.apiDown:
			p.asked = true
			w.send(claims.Want{Pod: p.spec, Claims: p.claims})
		case p.ended && w.machine.Status(uid).Done:
			w.print("%s: released", uid)
			delete(w.pods, uid)
			w.checkReleased(uid, p)
		case p.asked && !p.ended && p.told != "ready" && w.machine.Status(uid).Done:
			w.startPod(uid, p)
		default:
			continue
		}
		return true
	}
	return false
}

func (w *world) startPod(uid types.UID, p *pod) {
	got, _ := w.machine.CDIDevices(p.spec, &p.spec.Spec.Containers[0])
	w.print("%s: ready with %v", uid, got)
	var want []string
	for _, c := range p.claims {
		for _, d := range devicesOf(c) {
			want = append(want, cdiName(d))
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	w.Require(w.usable(p) && slices.Equal(got, want), "ready-before-use", "%s starts with %v, and needs %v to be prepared", uid, got, want)
	p.running, p.told, p.recorded = true, "ready", new(w.machine.Claims(uid))
}

// showWaits prints what each pod that waits would be told now, if that is new.
func (w *world) showWaits() {
	for _, uid := range w.sortedPods() {
		p := w.pods[uid]
		if w.machine == nil || !p.asked {
			continue
		}
		if p.told == "ready" {
			_, ready := w.machine.CDIDevices(p.spec, &p.spec.Spec.Containers[0])
			w.Require(ready, "plugin-only-delays", "%s can no longer restart a container", uid)
		} else if text := cmp.Or(w.machine.Status(uid).Problem, "a call is under way"); text != p.told {
			p.told = text
			w.print("%s: waits: %s", uid, text)
		}
	}
}

// wait passes time, and stops at each of the machine's timers.
func (w *world) wait(d time.Duration) {
	for end := w.now.Add(d); w.now < end && w.Broken == ""; {
		next := end
		if w.machine != nil {
			if at, ok := w.machine.Wake(); ok {
				next = min(at, end)
			}
		}
		w.now = next
		w.send(claims.Tick{})
		w.settle()
	}
}
