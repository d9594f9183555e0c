package volumes

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

func (m *Machine) release(pod types.UID) {
	for _, v := range m.volumes {
		for _, p := range v.publications {
			if p.pod == pod && !p.released {
				p.released, p.ready = true, false
				if p.grouping.call != 0 {
					m.emit(Cancel{p.grouping.call})
				}
			}
		}
	}
	for _, d := range m.damaged {
		if d.Pod == pod && !d.released {
			d.released = true
			d.task.retryNow()
		}
	}
}

// unpublish undoes a publication, once no other work on it is in flight.
func (m *Machine) unpublish(p *publication) wait {
	v := p.volume
	if p.state == down {
		return wait{}
	}
	driver, registered := m.driver(v)
	if !registered {
		return missingDriver(v)
	}
	if p.grouping.call == 0 && m.awaitUndoTurn(v, &p.mount) {
		p.noteUndo()
		m.callDriver(v, &p.task, Unpublish{p.subject(driver), p.pod}, p.handleUndo)
	}
	return waitFor("be unpublished", &p.task)
}

// forgetIfUndone drops a publication that nothing is left of, and reports whether it did.
func (m *Machine) forgetIfUndone(p *publication) (forgotten bool) {
	if !p.released || p.state != down {
		return false
	}
	delete(m.publications, p.key())
	m.emit(Changed{p.pod})
	return true
}

// mustUnstage reports whether a volume is staged, and no pod has it or could have it as it is.
func (m *Machine) mustUnstage(v *volume) bool {
	if v.staging.state == down || v.published() {
		return false
	}
	return !slices.ContainsFunc(v.publications, m.labelFits)
}

func (m *Machine) unstage(v *volume) wait {
	if v.found && m.mayBeInDamagedPublication(v) {
		return wait{to: "be unstaged", detail: "it may be the volume of a pod whose vol_data.json is damaged", quiet: shortWait}
	}
	driver, registered := m.driver(v)
	if !registered {
		return missingDriver(v)
	}
	if m.awaitUndoTurn(v, &v.staging) {
		v.staging.noteUndo()
		m.callDriver(v, &v.staging.task, Unstage{Subject{v.Volume, driver}}, v.staging.handleUndo)
	}
	return waitFor("be unstaged", &v.staging.task)
}

// awaitUndoTurn reports whether a mount may be undone now. The back-off of a failed set-up does not apply.
func (m *Machine) awaitUndoTurn(v *volume, next *mount) bool {
	if next.state != maybeDown {
		next.task.retryNow()
	}
	return m.awaitDriverTurn(v, &next.task)
}

func (mo *mount) noteUndo() {
	if mo.state != maybeDown {
		mo.state, mo.task.failure = maybeDown, ""
	}
}

func (mo *mount) handleUndo(r Result) {
	switch r.Outcome {
	case Succeeded:
		mo.state, mo.undoMayLand, mo.mountPoint = down, false, false
	case Refused:
		mo.undoMayLand = false
	case Unanswered:
		mo.undoMayLand = true
	case NotSent, Uncertain:
		// These say nothing of an earlier call.
	}
}
