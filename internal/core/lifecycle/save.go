package lifecycle

import "time"

const (
	// saveDelay gathers the changes that nothing waits for into one write.
	saveDelay = 500 * time.Millisecond
	// saveTimeout is how long a stop or a status waits for a write that hangs.
	saveTimeout = time.Second
)

// revision numbers the urgent changes of the record: those that must not wait for saveDelay.
// Code that needs a change to be on disk before it goes on waits for its revision.
type revision uint64

// saves tracks the writes of the pod's [Record].
type saves struct {
	// latest is the newest revision.
	latest revision
	// forStatus is the newest revision that must be on disk before the status changes.
	forStatus revision
	// writing is the revision that is being written, and stored the one on disk.
	writing, stored revision
	// onDisk is the last record that was stored.
	onDisk *Record
	// dueAt is when changes that are not urgent are written. It is zero if there are none.
	dueAt Instant
}

// requestSave has the record written at the end of this step, or after the write in flight. It
// returns the revision to wait for.
func (p *Pod) requestSave() revision {
	p.saves.latest++
	return p.saves.latest
}

// saveBeforeStatus is requestSave, and also delays the next status until the record is written.
// Otherwise the agent could crash, and its successor publish a status that contradicts this one.
func (p *Pod) saveBeforeStatus() { p.saves.forStatus = p.requestSave() }

// saveBeforeStatusUnlessFromAPI does nothing for a pod from the API server: the change is saved
// within saveDelay, and a later agent process can read it from the published status. Other pods
// have only the record, so their status waits for it.
func (p *Pod) saveBeforeStatusUnlessFromAPI() {
	if !p.fromAPI() {
		p.saveBeforeStatus()
	}
}

// saveFailing reports whether the last write of the record failed.
func (p *Pod) saveFailing() bool { return p.calls.failure(Save{}.key()) != nil }

// awaitSaved reports whether the wait for a revision is over: it is on disk, or writes fail, or
// the write has taken longer than saveTimeout. A broken disk must not keep a pod from stopping.
func (p *Pod) awaitSaved(rev revision) (over bool) {
	if p.saves.stored >= rev || p.saveFailing() || !p.keepsRecord() {
		return true
	}
	began := p.now.Mono // If no write is in flight, one is issued at the end of this step.
	if c := p.calls.find(Save{}.key()); c != nil {
		began = c.began.Mono
	}
	return p.awaitTime(began.Add(saveTimeout))
}

// keepsRecord reports whether the pod should have a record. The first one waits for the first
// inspection, because a later agent process takes what a record omits not to have happened.
func (p *Pod) keepsRecord() bool {
	switch {
	case p.state == StateInspecting:
		return p.restored
	case p.state >= StateRemoved:
		return false
	}
	return p.Admitted || p.ending()
}

// saveRecord writes the record if it has changed. Only one write is in flight at a time.
func (p *Pod) saveRecord() {
	p.keepCall(Save{}.key())
	if p.calls.has(Save{}) {
		return
	}
	if !p.keepsRecord() {
		return
	}
	s := &p.saves
	if urgent := s.stored != s.latest || p.saveFailing(); !urgent {
		if p.matches(s.onDisk) {
			s.dueAt = 0
			return
		}
		if s.dueAt == 0 {
			s.dueAt = p.after(saveDelay)
		}
		if !p.awaitTime(s.dueAt) {
			return
		}
	}
	if issued := p.ensureCall(Save{Record: p.record()}); issued {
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
