package lifecycle

import "time"

const (
	// saveDelay gathers the changes that nothing waits for into one write.
	saveDelay = 500 * time.Millisecond
	// saveTimeout is how long a stop or a status waits for a write that hangs.
	saveTimeout = time.Second
)

// revision counts the changes of the record that must not wait for saveDelay.
type revision uint64

type saves struct {
	// latest is the newest revision, history the newest that the status waits for,
	// writing the one in flight and stored the one on disk.
	latest, forStatus, writing, stored revision
	// onDisk is the last record that was stored.
	onDisk *Record
	// dueAt is set while onDisk is out of date.
	dueAt Instant
}

// saveSoon has the record written at once, and returns the revision to wait for.
func (p *Pod) saveSoon() revision {
	p.saves.latest++
	return p.saves.latest
}

// saveBeforeStatus holds the status back until the record has what just changed,
// so that no later agent can contradict it.
func (p *Pod) saveBeforeStatus() { p.saves.forStatus = p.saveSoon() }

// saveUnlessAPIHasIt is saveBeforeShowing for what a later agent could read back from the
// API server, if the pod came from there.
func (p *Pod) saveUnlessAPIHasIt() {
	if !p.fromAPI() {
		p.saveBeforeStatus()
	}
}

func (p *Pod) saveFailing() bool { return p.calls.failure(Save{}.key()) != nil }

// storedOrHopeless reports whether there is no more point in waiting for a revision.
func (p *Pod) storedOrHopeless(rev revision) bool {
	if p.saves.stored >= rev || p.saveFailing() || !p.keepsRecord() {
		return true
	}
	if c := p.calls.find(Save{}.key()); c != nil {
		return p.due(c.began.Mono.Add(saveTimeout))
	}
	// The write is issued at the end of this step.
	return p.due(p.after(saveTimeout))
}

// keepsRecord reports whether there is anything to write. A first record waits
// for the first look, since what a record omits is taken not to have happened.
func (p *Pod) keepsRecord() bool {
	switch {
	case p.state == StateInspecting:
		return p.restored
	case p.state >= StateRemoved:
		return false
	}
	return p.Admitted || p.ending()
}

func (p *Pod) saveRecord() {
	s := &p.saves
	if p.keepCall(Save{}.key()) {
		return
	}
	if !p.keepsRecord() {
		return
	}
	if s.stored == s.latest && !p.saveFailing() {
		if p.matches(s.onDisk) {
			s.dueAt = 0
			return
		}
		if s.dueAt == 0 {
			s.dueAt = p.after(saveDelay)
		}
		if !p.due(s.dueAt) {
			return
		}
	}
	if p.ensureCall(Save{Record: p.record()}) {
		s.writing, s.dueAt = s.latest, 0
	}
}

// Unsaved returns the record if the stored one is out of date, or else nil. It is
// for an agent that is about to exit.
func (p *Pod) Unsaved() *Record {
	if !p.keepsRecord() || p.matches(p.saves.onDisk) {
		return nil
	}
	return p.record()
}

func (p *Pod) handleSave(a Save, err error) error {
	if err != nil {
		p.warn(nil, "FailedRecord", "No container of this pod starts until its record can be written: %v", err)
		return err
	}
	p.saves.stored, p.saves.onDisk = p.saves.writing, a.Record
	return nil
}
