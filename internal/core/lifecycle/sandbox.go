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
	// sandboxDead is not ready, and can run nothing more. It keeps its network until it is stopped.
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
	// duplicate marks one that appeared beside a ready one, because a call that had timed
	// out took effect late.
	duplicate bool
	// onNodeNetwork marks one that has no network of its own.
	onNodeNetwork bool
}

type sandboxes struct {
	// all are in the order of their attempts.
	all []*sandbox
	// mayAppear is set from the issue of a RunSandbox until its sandbox is known. Even a call
	// that has failed or timed out may still make one.
	mayAppear bool
	// notBefore is the earliest start of the next one.
	notBefore Instant
	// handler is the runtime's handler of the last one found.
	handler string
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
		if s.duplicate {
			continue
		}
		if s.stage != sandboxReady {
			return nil
		}
		return s
	}
	return nil
}

func (ss *sandboxes) allAtLeast(stage sandboxStage) bool {
	return !slices.ContainsFunc(ss.all, func(s *sandbox) bool { return s.stage < stage })
}

// matchRelist reports whether a relist shows the sandboxes as they are known.
func (ss *sandboxes) matchRelist(listed []backend.Sandbox) bool {
	for _, found := range listed {
		if s := ss.get(found.Attempt); s == nil || !s.matches(found) {
			return false
		}
	}
	expected := 0
	for _, s := range ss.all {
		if s.stage != sandboxRemoved {
			expected++
		}
	}
	return expected == len(listed)
}

// matches reports whether the runtime shows the sandbox as it is known.
func (s *sandbox) matches(found backend.Sandbox) bool {
	ready := s.stage == sandboxReady
	return s.stage != sandboxRemoved && s.id == found.ID && found.Ready == ready
}

// newestSandboxAttempt returns the attempt of the newest sandbox, whatever became of it.
func (p *Pod) newestSandboxAttempt() uint32 {
	if s := p.sandboxes.current(); s != nil {
		return s.attempt
	}
	return max(p.SandboxAttempts, 1) - 1
}

// sandboxAttemptForStart returns the attempt of the sandbox in which containers start next.
func (p *Pod) sandboxAttemptForStart() uint32 {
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
	s.stage, s.knownAsOf = stage, p.calls.last
	p.statusCache.needsRebuild = true
}

func (p *Pod) addSandbox(found backend.Sandbox) *sandbox {
	ss := &p.sandboxes
	s := &sandbox{attempt: found.Attempt, id: found.ID, duplicate: p.state != StateInspecting && ss.current() != nil}
	ss.all, ss.handler = append(ss.all, s), cmp.Or(found.Handler, ss.handler)
	slices.SortFunc(ss.all, func(a, b *sandbox) int { return cmp.Compare(a.attempt, b.attempt) })
	if found.Attempt >= p.SandboxAttempts {
		p.SandboxAttempts, ss.mayAppear = found.Attempt+1, false
	}
	if !found.Ready || s.duplicate {
		p.setSandboxStage(s, sandboxDead)
		return s
	}
	p.setSandboxStage(s, sandboxReady)
	// Later containers do not wait for one that has failed to start. Forget the failures in
	// earlier sandboxes, so that the start order holds in this one.
	if p.state != StateInspecting {
		for _, c := range p.containers {
			c.StartFailure = Problem{}
		}
	}
	return s
}

func (p *Pod) applyInspectedSandboxes(inspection CallID, all []backend.Sandbox) {
	for _, found := range all {
		p.applyInspectedSandbox(inspection, found)
	}
	for _, s := range p.sandboxes.all {
		listed := slices.ContainsFunc(all, func(found backend.Sandbox) bool { return found.Attempt == s.attempt })
		if !listed && inspection > s.knownAsOf && s.stage != sandboxRemoved {
			p.setSandboxStage(s, sandboxRemoved)
		}
	}
}

func (p *Pod) applyInspectedSandbox(inspection CallID, found backend.Sandbox) {
	s := p.sandboxes.get(found.Attempt)
	if s == nil {
		beingMade := found.Attempt >= p.SandboxAttempts && p.calls.busy(verbRunSandbox)
		if beingMade && !found.Ready {
			return // containerd lists a sandbox as not ready while it builds it.
		}
		s = p.addSandbox(found)
		p.noteIPs(s, found)
		return
	}
	if inspection <= s.knownAsOf {
		return // The inspection may be older than what is known.
	}
	knownDead := s.stage == sandboxDead && s.id == found.ID
	if !knownDead && !s.matches(found) {
		// It has died, or a call that timed out has made it after all. Either way it must be stopped.
		s.id = found.ID
		p.setSandboxStage(s, sandboxDead)
	}
	p.noteIPs(s, found)
}

// sandboxEventNeedsInspection reports whether an event shows a change that no call in flight explains.
func (p *Pod) sandboxEventNeedsInspection(found backend.Sandbox) bool {
	s := p.sandboxes.get(found.Attempt)
	if s == nil {
		return !p.calls.busy(verbRunSandbox)
	}
	return !found.Ready && s.stage == sandboxReady && !p.calls.busy(verbStopSandbox)
}

// runSandbox starts the next sandbox, once nothing is left running in any other.
func (p *Pod) runSandbox() {
	if !p.sandboxes.allAtLeast(sandboxStopped) || p.anyRunMayBeAlive() {
		return
	}
	if !p.awaitTime(p.sandboxes.notBefore) {
		return
	}
	if issued := p.ensureCall(RunSandbox{Attempt: p.SandboxAttempts, Grant: p.Grant}); !issued {
		return
	}
	p.sandboxes.mayAppear = true
	retrying := p.calls.failure(RunSandbox{}.key()) != nil
	if p.SandboxAttempts > 0 && !retrying {
		p.emitNormal(nil, "SandboxChanged", "The pod's sandbox has stopped and is being replaced")
	}
}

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

// stopSandboxes stops each sandbox that is not wanted, once its containers have stopped.
func (p *Pod) stopSandboxes() {
	if !p.mayStop() || p.startInFlight() {
		return
	}
	ss := &p.sandboxes
	if p.ending() && ss.mayAppear {
		// A RunSandbox that failed may have left a sandbox behind. Add a placeholder with no ID.
		// It is not ready, so it counts as dead, and the loop below stops it.
		p.addSandbox(backend.Sandbox{Attempt: p.SandboxAttempts})
		ss.mayAppear = false
	}
	for _, s := range ss.all {
		wanted := s == ss.current() && !p.ending()
		if wanted || s.stage >= sandboxStopped {
			continue
		}
		inUse := p.anyRun(func(_ *container, r *run) bool { return r.Sandbox == s.attempt && r.mayBeAlive() })
		if !inUse {
			p.ensureCall(StopSandbox{Attempt: s.attempt})
		}
	}
}

func (p *Pod) handleStopSandbox(a StopSandbox, err error) error {
	if err != nil && !isAbsent(err) {
		p.warn(nil, "FailedKillPod", "Failed to stop the pod's sandbox: %v", err)
		p.requestInspection()
		return err
	}
	if s := p.sandboxes.get(a.Attempt); s != nil && s.stage < sandboxStopped {
		p.setSandboxStage(s, sandboxStopped)
		// If this sandbox appeared after the pod's volumes were released, the release must be repeated.
		p.volumesReleased = false
	}
	return nil
}

func (p *Pod) handleRemoveSandbox(a RemoveSandbox, err error) error {
	if err != nil && !isAbsent(err) {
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
