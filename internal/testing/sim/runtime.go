package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/keelet/keelet/backend"
)

// runtimeModel is what the runtime has beside its pods.
type runtimeModel struct {
	outage
	// freeze is a time during which it takes calls and answers none.
	freeze outage
	images []string
	serial int
}

// relistPeriod is the longest that a lost event goes unnoticed.
const relistPeriod = 14 * time.Second

func (s *sandbox) report(p *pod) backend.Sandbox {
	found := backend.Sandbox{Attempt: s.attempt, ID: s.id, Ready: s.ready, Origin: string(p.origin())}
	if s.ready {
		found.IPs = []string{s.ip}
	}
	if s.ready && s.surplusIPs {
		found.IPs = []string{"FD00::1", "fd00::2", s.ip, "10.1.0.1"}
	}
	return found
}

func (r *run) report() backend.Container {
	found := backend.Container{
		Name: r.container.name, Attempt: r.attempt, Sandbox: r.sandbox.attempt, ID: r.id, State: r.state, Hash: r.hash,
		PreStop: r.container.preStop.build(),
		Image:   r.image, Grace: time.Duration(r.pod.scenario.grace) * time.Second, StartedAt: r.startedWall, Exit: r.exit,
	}
	if r.stateUnknown {
		found.State, found.Exit = backend.Unknown, nil
	}
	return found
}

// list returns a pod's part of a listing.
func (p *pod) list() backend.Pod {
	found := backend.Pod{Ref: p.ref()}
	for _, s := range p.sandboxes {
		if !s.removed {
			found.Sandboxes = append(found.Sandboxes, s.report(p))
		}
	}
	for r := range p.runs {
		if !r.removed {
			found.Containers = append(found.Containers, r.report())
		}
	}
	return found
}

func (p *pod) inspect() backend.Pod {
	found := p.list()
	for r := range p.runs {
		if r.logged {
			if found.Traces == nil {
				found.Traces = map[string]uint32{}
			}
			found.Traces[r.container.name] = max(found.Traces[r.container.name], r.attempt)
		}
	}
	return found
}

// inRuntime reports whether anything is left of a pod, if only a directory.
func (p *pod) inRuntime() bool {
	return p.directory || slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return !s.removed }) ||
		p.find(func(r *run) bool { return !r.removed }) != nil
}

func (w *world) runSandbox(p *pod, attempt uint32, late bool) *sandbox {
	if s := p.existingSandbox(attempt); s != nil {
		return s
	}
	w.runtime.serial++
	n := strconv.Itoa(w.runtime.serial)
	s := &sandbox{attempt: attempt, id: "s" + n, ip: "10.0.0." + n, ready: true, late: late, surplusIPs: w.runtime.serial%4 == 0}
	p.sandboxes, p.directory = append(p.sandboxes, s), true
	if late {
		w.log(p, "runtime: sandbox %d appears, after its call was given up", attempt)
	}
	w.announceSandbox(p, s)
	return s
}

// endSandbox ends a sandbox's own process, and perhaps those in it.
func (w *world) endSandbox(p *pod, s *sandbox, withContainers bool) {
	if s.ready {
		s.ready, p.lostSandbox = false, true
		w.announceSandbox(p, s)
	}
	for r := range p.runs {
		if r.sandbox != s {
			continue
		}
		r.outlivedSandbox = r.outlivedSandbox || !r.exitKnown
		if withContainers {
			w.exit(r, codeKilled, "Error")
		}
	}
}

func (w *world) removeSandbox(p *pod, s *sandbox) {
	if s.removed {
		return
	}
	w.endSandbox(p, s, true)
	for r := range p.runs {
		if r.sandbox == s {
			w.remove(r)
		}
	}
	s.stopped, s.removed = true, true
	w.announce(p, backend.Change{Suspect: s.id})
}

func (w *world) create(r *run) {
	w.runtime.serial++
	r.serial, r.id, r.state = w.runtime.serial, "c"+strconv.Itoa(w.runtime.serial), backend.Created
	r.container.runs, r.pod.directory = append(r.container.runs, r), true
	if r.late {
		w.log(r.pod, "runtime: %v appears, after its call was given up", r)
	}
	w.announceRun(r)
}

func (w *world) start(r *run) {
	w.checkProcess(r)
	r.state, r.started, r.startedWall, r.logged = backend.Running, w.now, w.wall(), true
	if w.tracing {
		w.log(r.pod, "runtime: %v runs", r)
	}
	w.announceRun(r)
	if m := r.container; m.lifetime != 0 {
		w.after(m.lifetime, func() { w.endOfWork(r) })
	}
}

// interruptStart is what containerd makes of a start whose caller has gone. It sends no event.
func (w *world) interruptStart(r *run) {
	w.log(r.pod, "FAULT: the start of %v is given up before its command runs", r)
	w.note(startInterrupted)
	r.state, r.interrupted, r.logged = backend.Exited, true, true
	r.exit = &backend.Exit{Code: codeStartError, Reason: "StartError", NeverRan: true, FinishedAt: w.wall()}
	r.pod.irregular = true
	w.extend(&r.pod.excused, retryTime+relistPeriod)
	w.extend(&r.pod.quietAt, relistPeriod+time.Second)
}

// endOfWork lets a container exit by itself. Once the faults have ended, none crash-loops.
func (w *world) endOfWork(r *run) {
	switch m := r.container; {
	case w.period == faulty || r.pod.scenario.afterExit(m.containerScenario, m.code) == noRestart:
		w.exit(r, m.code, backend.ReasonFor(m.code))
	case m.role == initial:
		w.exit(r, 0, backend.ReasonFor(0))
	}
}

func (w *world) exit(r *run, code int32, reason string) {
	if !r.alive() {
		return
	}
	r.state, r.exited = backend.Exited, w.now
	r.exit = &backend.Exit{Code: code, Reason: reason, FinishedAt: w.wall()}
	if w.tracing {
		w.log(r.pod, "runtime: %v exits %d", r, code)
	}
	w.announceRun(r)
	for _, c := range r.stops {
		c.stopped()
	}
	r.stops = nil
	w.promiseAfterExit(r)
}

// signal sends the stop signal, which a container gets only once.
func (w *world) signal(r *run) {
	if r.signalled || r.container.stubborn {
		return
	}
	r.signalled = true
	d := w.dice(&r.pod.rngs, processStream)
	code := pick[int32](&d, 0, 143)
	w.after(d.span(time.Millisecond, 1500*time.Millisecond), func() { w.exit(r, code, backend.ReasonFor(code)) })
}

func (w *world) remove(r *run) {
	if r.removed {
		return
	}
	w.exit(r, codeKilled, "Error")
	r.removed = true
	r.pod.irregular = r.pod.irregular || !r.exitKnown
	w.announce(r.pod, backend.Change{Suspect: r.id})
}

func (w *world) announceRun(r *run) {
	w.announce(r.pod, backend.Change{Pod: backend.Pod{Containers: []backend.Container{r.report()}}})
}

func (w *world) announceSandbox(p *pod, s *sandbox) {
	w.announce(p, backend.Change{Pod: backend.Pod{Sandboxes: []backend.Sandbox{s.report(p)}}})
}

// announce sends an event. A late one overtakes none and is overtaken by many, and
// may reach a later agent.
func (w *world) announce(p *pod, change backend.Change) {
	if w.schedule.node.polled {
		return
	}
	change.Pod.Ref = p.ref()
	boot := w.boots
	deliver := func() {
		if a := w.agent; a != nil && a.listed && boot == w.boots && !w.out(w.runtime.outage) {
			a.execute(a.ledger.Changed("", change))
		}
	}
	d := w.dice(&p.rngs, eventStream)
	usual, long := d.latency(), d.span(50*time.Millisecond, 20*time.Second)
	lost, late, repeated := w.strikes(&d, eventLost), w.strikes(&d, eventLate), w.strikes(&d, eventRepeated)
	if lost || late || repeated {
		w.extend(&p.quietAt, max(long, relistPeriod)+time.Second)
	}
	switch {
	case lost:
		w.log(p, "FAULT: the event is lost: %v", changeText(change))
		w.extend(&p.excused, relistPeriod+time.Second)
	case late:
		w.log(p, "FAULT: the event is %v late: %v", long, changeText(change))
		w.extend(&p.excused, long)
		w.after(long, deliver)
	case repeated:
		w.log(p, "FAULT: the event comes again after %v: %v", long, changeText(change))
		w.after(long, deliver)
		fallthrough
	default:
		w.after(usual, deliver)
	}
}
