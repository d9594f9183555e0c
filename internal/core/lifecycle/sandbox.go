package lifecycle

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
)

// sandboxSpacing is the least time between the starts of two sandboxes of a pod.
const sandboxSpacing = time.Second

var errSandboxStoppedAtOnce = errors.New("the sandbox stopped as soon as it was made")

type sandboxStage int

const (
	sandboxReady sandboxStage = iota
	// sandboxDead runs nothing more, but holds its network until it is stopped.
	sandboxDead
	sandboxStopped
	sandboxRemoved
)

type sandbox struct {
	attempt uint32
	id      string
	stage   sandboxStage
	// knownAsOf is the last call issued before its stage last changed.
	knownAsOf CallID
	// duplicate marks one that landed beside a ready one, from a call long given up.
	duplicate bool
	// onNodeNetwork marks one that has no network of its own.
	onNodeNetwork bool
}

type sandboxes struct {
	// all are in the order of their attempts.
	all []*sandbox
	// mayAppear is set while a RunSandbox that gave no sandbox could yet land.
	mayAppear bool
	// notBefore is the earliest start of the next one.
	notBefore Instant
}

func (ss *sandboxes) get(attempt uint32) *sandbox {
	if i := slices.IndexFunc(ss.all, func(s *sandbox) bool { return s.attempt == attempt }); i >= 0 {
		return ss.all[i]
	}
	return nil
}

// current returns the sandbox that containers belong in, or nil if it is not ready.
func (ss *sandboxes) current() *sandbox {
	for _, s := range slices.Backward(ss.all) {
		switch {
		case s.duplicate:
		case s.stage == sandboxReady:
			return s
		default:
			return nil
		}
	}
	return nil
}

func (ss *sandboxes) allAtLeast(stage sandboxStage) bool {
	return !slices.ContainsFunc(ss.all, func(s *sandbox) bool { return s.stage < stage })
}

func (ss *sandboxes) matchRelist(listed []backend.Sandbox) bool {
	held := 0
	for _, s := range ss.all {
		if s.stage != sandboxRemoved {
			held++
		}
	}
	return held == len(listed) && !slices.ContainsFunc(listed, func(found backend.Sandbox) bool {
		s := ss.get(found.Attempt)
		return s == nil || s.stage == sandboxRemoved || s.id != found.ID || found.Ready != (s.stage == sandboxReady)
	})
}

// newestSandbox returns the attempt of the newest sandbox, whatever became of it.
func (p *Pod) newestSandbox() uint32 {
	if s := p.sandboxes.current(); s != nil {
		return s.attempt
	}
	return max(p.SandboxAttempts, 1) - 1
}

// wantedSandbox returns the attempt of the sandbox in which containers start next.
func (p *Pod) wantedSandbox() uint32 {
	if s := p.sandboxes.current(); s != nil {
		return s.attempt
	}
	return p.SandboxAttempts
}

func (p *Pod) inCurrentSandbox(r *run) bool {
	s := p.sandboxes.current()
	return s != nil && s.attempt == r.Sandbox
}

func (p *Pod) setSandboxStage(s *sandbox, stage sandboxStage) {
	s.stage, s.knownAsOf, p.statusCache.stale = stage, p.calls.last, true
}

func (p *Pod) addSandbox(found backend.Sandbox) *sandbox {
	ss := &p.sandboxes
	s := &sandbox{attempt: found.Attempt, id: found.ID, duplicate: p.state != StateInspecting && ss.current() != nil}
	ss.all = append(ss.all, s)
	slices.SortFunc(ss.all, func(a, b *sandbox) int { return cmp.Compare(a.attempt, b.attempt) })
	if found.Attempt >= p.SandboxAttempts {
		p.SandboxAttempts, ss.mayAppear = found.Attempt+1, false
	}
	if !found.Ready || s.duplicate {
		p.setSandboxStage(s, sandboxDead)
		return s
	}
	p.setSandboxStage(s, sandboxReady)
	// A failure in an earlier sandbox must not cost a container its turn in this one.
	if p.state != StateInspecting {
		for _, c := range p.containers {
			c.StartFailure = Problem{}
		}
	}
	return s
}

func (p *Pod) applyInspectedSandboxes(id CallID, all []backend.Sandbox) {
	for _, found := range all {
		s := p.sandboxes.get(found.Attempt)
		switch {
		case s == nil && !found.Ready && found.Attempt >= p.SandboxAttempts && p.calls.busy(verbRunSandbox):
			// containerd lists a sandbox as not ready while it builds it.
			continue
		case s == nil:
			s = p.addSandbox(found)
		case id <= s.knownAsOf:
			continue
		case s.stage == sandboxRemoved, s.id != found.ID, found.Ready != (s.stage == sandboxReady) && s.stage != sandboxDead:
			// It has died, or it has landed after it was given up.
			s.id = found.ID
			p.setSandboxStage(s, sandboxDead)
		}
		p.noteIPs(s, found)
	}
	for _, s := range p.sandboxes.all {
		listed := slices.ContainsFunc(all, func(found backend.Sandbox) bool { return found.Attempt == s.attempt })
		if !listed && id > s.knownAsOf && s.stage != sandboxRemoved {
			p.setSandboxStage(s, sandboxRemoved)
		}
	}
}

// sandboxEventNeedsInspection reports whether an event about a sandbox calls for a look.
func (p *Pod) sandboxEventNeedsInspection(found backend.Sandbox) bool {
	s := p.sandboxes.get(found.Attempt)
	if s == nil {
		return !p.calls.busy(verbRunSandbox)
	}
	return !found.Ready && s.stage == sandboxReady && !p.calls.busy(verbStopSandbox)
}

// runSandbox starts the next sandbox, once nothing is left running in any other.
func (p *Pod) runSandbox() {
	if !p.sandboxes.allAtLeast(sandboxStopped) || p.anyRun(mayBeAlive) || !p.due(p.sandboxes.notBefore) {
		return
	}
	retrying := p.calls.failure(RunSandbox{}.key()) != nil
	if p.ensureCall(RunSandbox{Attempt: p.SandboxAttempts}) {
		p.sandboxes.mayAppear = true
		if p.SandboxAttempts > 0 && !retrying {
			p.emitNormal(nil, "SandboxChanged", "The pod's sandbox has stopped and is being replaced")
		}
	}
}

func mayBeAlive(_ *container, r *run) bool { return r.mayBeAlive() }

func (p *Pod) handleRunSandbox(res Result) error {
	err := res.Err
	for _, found := range res.Found.Sandboxes {
		s := p.sandboxes.get(found.Attempt)
		if s == nil {
			s = p.addSandbox(found)
		}
		p.noteIPs(s, found)
		if !found.Ready {
			err = errSandboxStoppedAtOnce
		}
	}
	if err != nil {
		p.warn(nil, cmp.Or(backend.ReasonOf(err), "FailedCreatePodSandBox"), "Failed to create pod sandbox: %v", err)
		p.requestInspection()
		return err
	}
	p.sandboxes.notBefore = p.after(sandboxSpacing)
	return nil
}

// stopSandboxes stops each sandbox that is not wanted, once its containers have.
func (p *Pod) stopSandboxes() {
	ss := &p.sandboxes
	if !p.ending() && !p.specConfirmed || p.calls.busy(verbRunSandbox, verbCreate, verbStart) {
		return
	}
	if p.ending() && ss.mayAppear {
		p.addSandbox(backend.Sandbox{Attempt: p.SandboxAttempts})
		ss.mayAppear = false
	}
	for _, s := range ss.all {
		if s.stage >= sandboxStopped || s == ss.current() && !p.ending() {
			continue
		}
		if !p.anyRun(func(_ *container, r *run) bool { return r.Sandbox == s.attempt && r.mayBeAlive() }) {
			p.ensureCall(StopSandbox{Attempt: s.attempt})
		}
	}
}

func (p *Pod) handleStopSandbox(a StopSandbox, err error) error {
	if err != nil && backend.ClassOf(err) != backend.ErrAbsent {
		p.warn(nil, "FailedKillPod", "Failed to stop the pod's sandbox: %v", err)
		p.requestInspection()
		return err
	}
	if s := p.sandboxes.get(a.Attempt); s != nil && s.stage < sandboxStopped {
		p.setSandboxStage(s, sandboxStopped)
		p.volumesReleased = false
	}
	return nil
}

func (p *Pod) handleRemoveSandbox(a RemoveSandbox, err error) error {
	if err != nil && backend.ClassOf(err) != backend.ErrAbsent {
		p.warn(nil, "FailedKillPod", "Failed to remove the pod's sandbox: %v", err)
		p.requestInspection()
		return err
	}
	if s := p.sandboxes.get(a.Attempt); s != nil {
		p.setSandboxStage(s, sandboxRemoved)
	}
	for _, r := range p.runs {
		if r.Sandbox == a.Attempt {
			p.markRemoved(r)
		}
	}
	return nil
}
