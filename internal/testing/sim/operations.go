package sim

import (
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// operation is something that a user or a fault does. It reports whether it applied.
type operation struct {
	name string
	do   func(w *world, p *pod, d *dice) bool
}

const addPod = "pod added"

// commonOperations is how many operations after the first are picked more often than the rest.
const commonOperations = 3

func allOperations() []*operation {
	return []*operation{
		{addPod, (*world).add},
		{"pod deleted", (*world).delete},
		{"agent killed", (*world).kill},
		{"container exits", (*world).crash},
		{"pod added again", (*world).add},
		{"image changed", (*world).changeImage},
		{"pod resized", (*world).resize},
		{"ephemeral container added", (*world).debug},
		{"restart asked for", (*world).askRestart},
		{"container fails its probes", (*world).failProbes},
		{"readiness flips", (*world).flipReadiness},
		{"container removed behind the agent's back", (*world).prune},
		{"sandbox removed behind the agent's back", (*world).pruneSandbox},
		{"images removed", (*world).pruneImages},
		{"sandbox dies", (*world).killSandbox},
		{"container state unknown", (*world).makeStateUnknown},
		{"agent stopped", (*world).shutDown},
		{"record lost", (*world).loseRecord},
		{"reboot", (*world).reboot},
		{"graceful shutdown", (*world).powerOff},
		{memoryHog, (*world).hog},
		{deadLayer, (*world).fillDisk},
		{"runtime outage", (*world).runtimeOutage},
		{"runtime frozen", (*world).freezeRuntime},
		{"status refused", (*world).refuseStatus},
		{"API outage", (*world).apiOutage},
		{"disk outage", (*world).diskOutage},
		{"clock stepped", (*world).stepClock},
		{"foreign condition", (*world).writeCondition},
		{"foreign damage", (*world).damageStatus},
		{"foreign terminated", (*world).forgeExit},
		{"foreign terminal phase", (*world).forgeTerminalPhase},
		{"mirror deleted", (*world).deleteMirror},
	}
}

// deviceOperations are for a node with the managers on. They repeat the others that move grants.
func deviceOperations() []*operation {
	return []*operation{
		{"plugin away", (*world).stopPlugin},
		{"plugin hangs", (*world).hangPlugin},
		{"device unhealthy", (*world).failDevice},
		{"DRA driver away", (*world).stopDriver},
		{"checkpoint damaged", (*world).damageCheckpoint},
		{"pod deleted by force", (*world).forceDelete},
		{"agent killed", (*world).kill},
		{"reboot", (*world).reboot},
	}
}

// add creates a pod, in place of any other with its name. Only a static UID can return.
func (w *world) add(p *pod, _ *dice) bool {
	if p.wanted || p.spec != nil && !p.scenario.static {
		return false
	}
	if p.spec != nil {
		w.note(uidReturned)
	}
	p.spec, p.readded = p.scenario.build(p.uid), w.now
	if p.scenario.static {
		if old := first(w.pods, func(other *pod) bool { return other.wanted && other.scenario.name == p.scenario.name }); old != nil {
			w.log(old, "USER: its manifest is overwritten")
			w.note(nameReused)
			w.drop(old, old.scenario.grace)
		}
		w.log(p, "USER: adds the manifest")
		p.wanted = true
		w.manifestsChanged()
		return true
	}
	if old := w.objectNamed(p.scenario.name); old != nil {
		w.log(old.of, "USER: deletes it by force, to reuse its name")
		w.note(nameReused)
		w.deleteGracefully(old, 0)
	}
	w.log(p, "USER: creates the pod")
	p.wanted = true
	w.createObject(p, p.spec)
	return true
}

func (w *world) manifestsChanged() {
	if a := w.agent; a != nil && a.manifestsRead {
		a.after(0, a.readManifests)
	}
}

func (w *world) delete(p *pod, d *dice) bool {
	if p.scenario.static && p.wanted {
		w.log(p, "USER: removes the manifest")
		w.drop(p, p.scenario.grace)
		w.manifestsChanged()
		return true
	}
	o := w.objectOf(p)
	if o == nil || p.scenario.static {
		return false
	}
	grace := pick(d, p.scenario.grace, p.scenario.grace, 0, 3, 40)
	w.log(p, "USER: deletes it with a grace period of %ds", grace)
	w.deleteGracefully(o, grace)
	return true
}

func (w *world) forceDelete(p *pod, _ *dice) bool {
	o := w.objectOf(p)
	if o == nil || p.scenario.static {
		return false
	}
	w.log(p, "USER: deletes it by force")
	w.deleteGracefully(o, 0)
	return true
}

// edit changes the spec of an API pod.
func (w *world) edit(p *pod, change func(*v1.Pod)) {
	w.update(w.objectOf(p), false, func(pod *v1.Pod) {
		pod.Generation++
		pod.Spec = *pod.Spec.DeepCopy()
		change(pod)
	})
}

func (p *pod) editable() bool { return p.wanted && !p.scenario.static }

func (w *world) changeImage(p *pod, d *dice) bool {
	m := pick(d, p.containers...)
	if !p.editable() || m.role == ephemeral {
		return false
	}
	image := "image:" + strconv.Itoa(d.below(3))
	w.log(p, "USER: gives %s the image %s", m.name, image)
	p.irregular = true
	w.edit(p, func(pod *v1.Pod) { specOf(pod, m.name).Image = image })
	return true
}

func (w *world) resize(p *pod, d *dice) bool {
	m := pick(d, p.containers...)
	if !p.editable() || m.milliCPU == 0 || m.guaranteed {
		return false
	}
	cpu := pick[int64](d, 100, 400, 800, 1200)
	w.log(p, "USER: gives %s %dm CPU", m.name, cpu)
	p.irregular, m.leastCPU, m.mostCPU = true, min(m.leastCPU, cpu), max(m.mostCPU, cpu)
	w.edit(p, func(pod *v1.Pod) { specOf(pod, m.name).Resources = m.resources(cpu) })
	return true
}

func (w *world) debug(p *pod, d *dice) bool {
	if !p.editable() {
		return false
	}
	c := generateContainer(d, ephemeral, len(p.containers))
	w.log(p, "USER: adds the ephemeral container %s", c.name)
	p.addContainer(&c)
	w.edit(p, func(pod *v1.Pod) {
		pod.Spec.EphemeralContainers = append(pod.Spec.EphemeralContainers, v1.EphemeralContainer{EphemeralContainerCommon: v1.EphemeralContainerCommon(c.build())})
	})
	return true
}

func (w *world) askRestart(p *pod, d *dice) bool {
	m := pick(d, p.containers...)
	if w.agent == nil || w.agent.worker(p.uid) == nil {
		return false
	}
	w.log(p, "USER: asks for a restart of %s", m.name)
	w.agent.worker(p.uid).send(lifecycle.Restart{Container: m.name})
	return true
}

// pickRun picks one of a pod's runs that the runtime has and that passes a test, or nil.
func pickRun(p *pod, d *dice, test func(*run) bool) *run {
	var runs []*run
	for r := range p.runs {
		if !r.removed && test(r) {
			runs = append(runs, r)
		}
	}
	if len(runs) == 0 {
		return nil
	}
	return pick(d, runs...)
}

func (w *world) crash(p *pod, d *dice) bool {
	r := pickRun(p, d, (*run).alive)
	if r == nil {
		return false
	}
	switch code := pick[int32](d, 0, 1, codeRule, codeKilled); code {
	case 0:
		w.exit(r, code, "Completed")
	case codeKilled:
		// The runtime learns of an OOM kill a moment later, and sends no event for it.
		w.exit(r, code, "Error")
		w.after(d.latency(), func() {
			oom := *r.exit
			oom.Reason, r.exit = "OOMKilled", &oom
		})
	default:
		w.exit(r, code, "Error")
	}
	return true
}

func (w *world) failProbes(p *pod, d *dice) bool {
	r := pickRun(p, d, func(r *run) bool { return r.alive() && (r.container.liveness || r.container.startup) })
	if r != nil {
		w.log(p, "FAULT: %v begins to fail its liveness and startup probes", r)
		r.sick = true
	}
	return r != nil
}

func (w *world) flipReadiness(p *pod, d *dice) bool {
	r := pickRun(p, d, func(r *run) bool { return r.container.readiness && r.exit == nil })
	if r != nil {
		r.unready = !r.unready
		w.log(p, "FAULT: %v passes its readiness probe: %v", r, !r.unready)
	}
	return r != nil
}

func (w *world) prune(p *pod, d *dice) bool {
	r := pickRun(p, d, func(*run) bool { return true })
	if r != nil {
		w.log(p, "FAULT: something removes %v", r)
		w.remove(r)
		w.extend(&p.quietAt, relistPeriod+time.Second)
	}
	return r != nil
}

func (w *world) pruneSandbox(p *pod, _ *dice) bool {
	s := first(p.sandboxes, func(s *sandbox) bool { return !s.removed })
	if s != nil {
		w.log(p, "FAULT: something removes sandbox %d and all in it", s.attempt)
		w.removeSandbox(p, s)
		w.extend(&p.quietAt, relistPeriod+time.Second)
	}
	return s != nil
}

func (w *world) pruneImages(*pod, *dice) bool {
	w.log("runtime", "FAULT: something removes all images")
	w.runtime.images = nil
	w.extend(&w.excused, time.Second)
	return true
}

func (w *world) killSandbox(p *pod, d *dice) bool {
	s := first(p.sandboxes, func(s *sandbox) bool { return s.ready })
	if s != nil {
		w.log(p, "FAULT: sandbox %d dies", s.attempt)
		w.endSandbox(p, s, d.oneIn(2))
	}
	return s != nil
}

func (w *world) makeStateUnknown(p *pod, d *dice) bool {
	r := pickRun(p, d, (*run).alive)
	if r == nil {
		return false
	}
	lasts := d.span(100*time.Millisecond, 20*time.Second)
	w.log(p, "FAULT: the state of %v is unknown for %v", r, lasts)
	r.stateUnknown, r.wasUnknown = true, true
	w.extend(&p.excused, lasts+relistPeriod)
	w.extend(&p.quietAt, lasts+relistPeriod+time.Second)
	w.announceRun(r)
	w.after(lasts, func() { r.stateUnknown = false })
	return true
}

const foreignType = v1.PodConditionType("example.com/foreign")

// writeCondition sets a readiness gate, or another condition that is not the agent's.
func (w *world) writeCondition(p *pod, d *dice) bool {
	o := w.objectOf(p)
	if o == nil {
		return false
	}
	kind, status := foreignType, pick(d, v1.ConditionTrue, v1.ConditionTrue, v1.ConditionFalse)
	if p.scenario.gate {
		kind = gateType
	}
	w.log(p, "OTHER WRITER: sets %s=%s", kind, status)
	w.update(o, false, func(pod *v1.Pod) { setCondition(&pod.Status, kind, status) })
	return true
}

// damageStatus does what the node controller does, or wipes the agent's fields.
func (w *world) damageStatus(p *pod, d *dice) bool {
	o := w.objectOf(p)
	if o == nil || len(o.Status.ContainerStatuses) == 0 {
		return false
	}
	wipe := d.oneIn(2) && !terminal(o.Status.Phase)
	w.log(p, "OTHER WRITER: sets Ready=False%s", word(wipe, "and wipes the containers' entries"))
	w.update(o, false, func(pod *v1.Pod) {
		s := &pod.Status
		setCondition(s, v1.PodReady, v1.ConditionFalse)
		if wipe {
			o.tampered = true
			s.Phase, s.PodIP, s.PodIPs = v1.PodPending, "", nil
			s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses = nil, nil, nil
		}
	})
	w.promiseRepair(o)
	return true
}

const forgedReason = "Forged"

// forgeExit marks a container as having exited 0, with its ID or without.
func (w *world) forgeExit(p *pod, d *dice) bool {
	o := w.objectOf(p)
	if o == nil || len(o.Status.ContainerStatuses) == 0 {
		return false
	}
	list := slices.Clone(o.Status.ContainerStatuses)
	e := &list[d.below(len(list))]
	if e.State.Terminated != nil {
		return false
	}
	e.State, e.Ready = v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Reason: forgedReason}}, false
	if r := p.find(func(r *run) bool { return r.id == e.ContainerID }); r != nil && d.oneIn(2) {
		e.State.Terminated.ContainerID, r.forgedExit = r.id, true
	}
	w.log(p, "OTHER WRITER: marks %s as terminated, with the ID %q", e.Name, e.State.Terminated.ContainerID)
	o.tampered = true
	w.update(o, false, func(pod *v1.Pod) { pod.Status.ContainerStatuses = list })
	return true
}

func (w *world) forgeTerminalPhase(p *pod, d *dice) bool {
	o := w.objectOf(p)
	if o == nil || terminal(o.Status.Phase) {
		return false
	}
	phase := pick(d, v1.PodFailed, v1.PodSucceeded)
	w.log(p, "OTHER WRITER: sets the phase %s", phase)
	p.foreignTerminal, p.damaged, o.tampered = p.foreignTerminal || !p.scenario.static, w.now, true
	w.update(o, false, func(pod *v1.Pod) { pod.Status.Phase = phase })
	return true
}

func (w *world) deleteMirror(p *pod, _ *dice) bool {
	o := w.objectOf(p)
	if o == nil || !p.scenario.static {
		return false
	}
	w.log(p, "USER: deletes the mirror")
	w.deleteObject(o)
	w.promiseRepair(o)
	return true
}
