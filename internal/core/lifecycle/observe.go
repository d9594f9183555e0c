package lifecycle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

const (
	// settleTime is how long the exit of a vanished run is waited for. Its event may
	// still be on the way, and is better than a presumption.
	settleTime = 250 * time.Millisecond
	// maxExitLag is the most by which news of an exit is backdated.
	maxExitLag = time.Second

	codeKilled = 137

	reasonCompleted = "Completed"
	reasonError     = "Error"
	reasonOOM       = "OOMKilled"
	reasonUnknown   = "ContainerStatusUnknown"

	// maxDetail bounds the text of an event, an error or a probe's output.
	maxDetail = 1024
	// maxMessages bounds the termination messages of a pod's containers together.
	maxMessages = 12 << 10
)

// discover adds a run that the runtime holds.
func (p *Pod) discover(c *container, found backend.Container) *run {
	r := c.put(&run{
		Run:   Run{Attempt: found.Attempt, Sandbox: found.Sandbox, Stage: StageCreated, ID: found.ID},
		known: p.calls.last, adopted: p.state == StateLooking,
	})
	p.Sandboxes = max(p.Sandboxes, found.Sandbox+1)
	if found.State != backend.Exited {
		r.Unsized, c.Resized = c.Resized, false
	}
	if creating := p.calls.find(Create{RunID: c.id(r)}.key()); creating != nil {
		create := creating.action.(Create)
		r.Resources, r.PodResources = create.Resources, create.PodResources
	}
	return r
}

// observe moves a run forward to where the runtime saw it.
func (p *Pod) observe(c *container, r *run, found backend.Container) {
	if c.role == stray && found.PreStop != nil {
		c.spec.Lifecycle = &v1.Lifecycle{PreStop: found.PreStop}
	}
	r.Hash = cmp.Or(r.Hash, found.Hash)
	if r.Image == "" && r.Hash == c.hash {
		r.Image = shownImage(found.Image, c.spec.Image)
	}
	r.Image = cmp.Or(r.Image, found.Image)
	r.ImageID = cmp.Or(r.ImageID, found.ImageID)
	r.User = cmp.Or(r.User, found.User)
	if found.State != backend.Running && found.State != backend.Exited {
		return
	}
	if found.Exit != nil && found.Exit.NeverRan {
		p.voidInterrupted(c, r, found.Exit)
		return
	}
	if r.Stage < StageRunning {
		p.begin(c, r, found)
	}
	if found.State == backend.Exited {
		p.observeExit(c, r, cmp.Or(found.Exit, &backend.Exit{Code: codeKilled, Reason: reasonUnknown}))
	}
}

func (p *Pod) begin(c *container, r *run, found backend.Container) {
	r.Stage, r.StartedAt, r.Since = StageRunning, storable(found.StartedAt), p.now.Mono
	c.ImageFailure, c.StartFailure, c.interruptions = Problem{}, Problem{}, BackOff{}
	switch {
	case r.adopted && r.marked == 0:
		r.Since = p.now.Mono.Add(-p.now.age(found.StartedAt))
		// Whatever the wall clock says, it is younger than a run that the record has.
		if i, _ := c.index(r.Attempt); i > 0 {
			r.Since = max(r.Since, c.runs[i-1].Since)
		}
	case found.Exit != nil && found.Exit.Reason == "StartError":
		p.warn(c, "Failed", "Error: %s", found.Exit.Message)
	default:
		p.inform(c, "Started", "Container started")
	}
	if r.Attempt > 0 {
		p.saveBeforeShowing()
	}
}

func (p *Pod) observeExit(c *container, r *run, exit *backend.Exit) {
	message := clip(exit.Message, maxMessages/len(p.containers))
	if r.ended() && !r.provisional {
		p.reviseExit(c, r, exit, message)
		return
	}
	p.conclusion(r, Outcome{
		Basis: Observed, Code: exit.Code, Reason: clip(exit.Reason, maxDetail), FinishedAt: storable(exit.FinishedAt),
		Message: message, MessageUnread: exit.MessageUnread,
	})
	// Runtimes learn of an OOM kill apart from the exit, and send no event for it.
	if exit.Code == codeKilled && exit.Reason == reasonError && !p.deleted() && c.role != stray {
		p.doubtAfter(50 * time.Millisecond)
		p.doubtAfter(time.Second)
	}
}

// reviseExit adds what the runtime could not say when it first reported an exit.
func (p *Pod) reviseExit(c *container, r *run, exit *backend.Exit, message string) {
	known := &r.Outcome
	if known.Basis != Observed || known.Code != exit.Code {
		return
	}
	if exit.Reason == reasonOOM && (known.Reason == reasonError || known.Reason == reasonCompleted) {
		known.Reason = reasonOOM
		p.saveBeforeShowing()
		p.logExit(c, r)
	}
	if known.MessageUnread && !exit.MessageUnread {
		known.Message, known.MessageUnread = message, false
		p.saveSoon()
	}
}

// conclusion ends a run.
func (p *Pod) conclusion(r *run, outcome Outcome) {
	r.Stage, r.Outcome, r.known = StageEnded, outcome, p.calls.last
	r.Started, r.Ready = false, false
	r.vanished, r.unknown, r.verdict = 0, 0, nil
	r.provisional = outcome.Basis == Presumed
	p.saveBeforeShowing()
}

// vanish notes that the runtime no longer holds a run.
func (p *Pod) vanish(r *run) {
	r.litter = false
	if r.removed {
		return
	}
	r.removed, r.known, p.view.stale = true, p.calls.last, true
	switch r.Stage {
	case StageCreated:
		p.conclusion(r, Outcome{Basis: Void})
	case StageStarting, StageRunning:
		r.vanished = p.now.Mono
	case StageEnded:
	}
}

// settle draws the conclusions that need no new fact, only time or one another.
func (p *Pod) settle() {
	for c, r := range p.runs {
		if r.vanished != 0 && p.due(r.vanished.Add(settleTime)) {
			p.presume(c, r)
		}
	}
	for _, c := range p.containers {
		p.countExits(c)
	}
}

// presume ends a run whose exit nobody saw. That is a failure, unless a container
// has run that could only follow its success.
func (p *Pod) presume(c *container, r *run) {
	outcome := Outcome{
		Basis: Presumed, Code: codeKilled, Reason: reasonUnknown,
		Message: "The container went from the runtime before its exit was seen",
	}
	if c.role == initial && r == c.newest() && slices.Index(p.containers, c) < p.reached(p.newestSandbox()) {
		outcome.Code, outcome.Reason = 0, reasonCompleted
		outcome.Message += ", but the containers after it have run"
	}
	p.conclusion(r, outcome)
}

// clip cuts text to at most n bytes of valid UTF-8, as the API server stores it.
func clip(text string, n int) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= n {
		return text
	}
	return strings.ToValidUTF8(text[:n], "")
}
