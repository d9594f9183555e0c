package sim

import (
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	forever time.Duration = math.MaxInt64 / 2
	// faultTail is how long random faults go on after the script's last step.
	faultTail = 5 * time.Second
	// maxSteps ends a run that spins.
	maxSteps = 200_000
)

type period int

const (
	faulty period = iota
	settling
	quiet
	restarting
	over
)

// world is one run: the clock, the models and the agent between them.
type world struct {
	schedule *Schedule
	period   period
	queue    eventQueue
	// now is the true time. The agent sees only the two clocks that follow from it.
	now, bootedAt, skew time.Duration
	boots               int
	clockStepped        bool

	pods    []*pod
	runtime runtimeModel
	api     apiServer
	disk    outage
	// diskFilled is set once a layer has filled the disk. The pressure outlasts that layer and its pod.
	diskFilled bool
	// driver is the absence of the DRA driver.
	driver     outage
	plugin     pluginModel
	checkpoint checkpointModel
	// agent is nil while none runs.
	agent *agent
	// armed holds the steps of the script that wait for effects.
	armed []*scriptStep
	rngs  rngSource
	// excused is until when a fault of the whole node may delay any pod.
	excused time.Duration

	Result
	tracing bool
}

// Result is what came of a run.
type Result struct {
	// Broken is the first check that failed, and Detail says how. It is empty if none did.
	Broken Check
	Detail string
	// Seen names the kinds of fault and outcome that occurred. See [Kinds].
	Seen []string

	faultIDs []uint64
	// performedAt holds when each step of the script was performed.
	performedAt []time.Duration
	transcript  []string
}

// Run plays the schedule.
func (s Schedule) Run() Result { return s.run(false) }

func (s Schedule) run(tracing bool) (result Result) {
	w := &world{schedule: &s, tracing: tracing, plugin: pluginModel{failed: map[string]time.Duration{}, allocated: map[string]*pod{}}}
	defer func() {
		if cause := recover(); cause != nil {
			w.fail(NoPanic, "%v\n%s", cause, debug.Stack())
		}
		result = w.Result
	}()
	for i := range s.pods {
		w.pods = append(w.pods, newPod(i, &s.pods[i]))
	}
	w.performedAt = make([]time.Duration, len(s.script))
	for i, c := range s.script {
		c.line = i
		w.after(c.at, func() { w.arm(&c) })
	}
	w.after(s.lastStepAt()+faultTail, w.endFaults)
	w.startAgent()
	for steps := 0; w.period != over && w.Broken == ""; steps++ {
		if steps == maxSteps {
			w.fail(GoesQuiet, "the run has taken %d steps", steps)
		}
		next := w.queue.pop()
		w.now = next.at
		next.do()
	}
	return w.Result
}

func (w *world) arm(c *scriptStep) {
	if c.effects == 0 {
		w.perform(c)
		return
	}
	w.armed = append(w.armed, c)
}

// countEffect performs the steps that have waited for this effect.
func (w *world) countEffect() {
	for _, c := range slices.Clone(w.armed) {
		c.effects--
		if c.effects == 0 {
			w.armed = slices.DeleteFunc(w.armed, func(other *scriptStep) bool { return other == c })
			w.perform(c)
		}
	}
}

func (w *world) perform(c *scriptStep) {
	w.performedAt[c.line] = w.now
	applied := c.op.do(w, w.pods[c.pod], &c.rng)
	if applied {
		w.note(c.op.name)
	}
}

func (w *world) after(d time.Duration, do func()) { w.queue.push(w.now+d, do) }

func (w *world) wall() time.Time {
	return time.Unix(2_000_000_000, 0).UTC().Add(w.now + w.skew)
}

// uptimeAtStart keeps the agent's instants away from zero, which means none.
const uptimeAtStart = 5 * time.Second

func (w *world) time() lifecycle.Time {
	return lifecycle.Time{Wall: w.wall(), Mono: lifecycle.Instant(w.now - w.bootedAt + uptimeAtStart)}
}

// when returns the true time of one of the agent's instants.
func (w *world) when(i lifecycle.Instant) time.Duration {
	return time.Duration(i) + w.bootedAt - uptimeAtStart
}

// rngSource counts the generators that have been made, for each stream of one owner.
type rngSource struct {
	owner uint64
	drawn [streams]uint64
}

type stream int

const (
	inspectStream stream = iota
	sandboxStream
	imageStream
	createStream
	startStream
	stopStream
	removeStream
	probeStream
	hookStream
	volumeStream
	recordStream
	eventStream
	processStream
	requestStream
	watchStream
	agentStream
	deviceStream
	streams
)

func (w *world) dice(l *rngSource, s stream) dice {
	l.drawn[s]++
	return newDice(w.schedule.Seed, l.owner, uint64(s), l.drawn[s])
}

// strikes decides whether a random fault happens now.
func (w *world) strikes(d *dice, kind randomFault) bool {
	id := d.next()
	if w.period != faulty || id%100 >= w.schedule.rates[kind] || w.schedule.only != nil && !slices.Contains(w.schedule.only, id) {
		return false
	}
	w.faultIDs = append(w.faultIDs, id)
	w.note(kind.String())
	return true
}

// outage is a time during which something does not answer.
type outage struct{ until time.Duration }

func (w *world) out(o outage) bool { return w.now < o.until }

// extend makes a time that is kept as its end last for at least d more.
func (w *world) extend(until *time.Duration, d time.Duration) { *until = max(*until, w.now+d) }

func (w *world) note(kind string) {
	if !slices.Contains(w.Seen, kind) {
		w.Seen = append(w.Seen, kind)
	}
}

func (w *world) log(who any, format string, args ...any) {
	if w.tracing {
		w.transcript = append(w.transcript, fmt.Sprintf("%8.3f  %-7v %s", w.now.Seconds(), who, fmt.Sprintf(format, args...)))
	}
}

func (w *world) fail(check Check, format string, args ...any) {
	if w.Broken == "" {
		w.Broken, w.Detail = check, fmt.Sprintf(format, args...)
		w.log("BROKEN", "%s: %s", check, w.Detail)
		w.tracing = false
	}
}

// eventQueue is a heap of what is to happen, by time and then by order of entry.
type eventQueue struct {
	entries []entry
	entered uint64
}

type entry struct {
	at    time.Duration
	order uint64
	do    func()
}

func (e *entry) before(other *entry) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

func (a *eventQueue) push(at time.Duration, do func()) {
	a.entered++
	a.entries = append(a.entries, entry{at, a.entered, do})
	for h, i := a.entries, len(a.entries)-1; i > 0 && h[i].before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (a *eventQueue) pop() entry {
	first, last := a.entries[0], len(a.entries)-1
	a.entries[0] = a.entries[last]
	a.entries = a.entries[:last]
	for h, i := a.entries, 0; ; {
		child := 2*i + 1
		if child+1 < last && h[child+1].before(&h[child]) {
			child++
		}
		if child >= last || !h[child].before(&h[i]) {
			return first
		}
		h[i], h[child], i = h[child], h[i], child
	}
}
