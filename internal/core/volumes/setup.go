package volumes

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const republishEvery = time.Minute

// setUp takes a publication one step towards being ready, or keeps it current. It returns
// what the pod is waiting for.
func (m *Machine) setUp(p *publication) wait {
	if p.state != up {
		return m.publish(p)
	}
	grouping, expanding := m.giveToGroup(p), m.expand(p)
	if !p.ready {
		if grouping.pending() {
			return grouping
		}
		if expanding.pending() {
			return expanding
		}
		p.ready = true
	}
	m.measure(p)
	if ptr.Deref(m.policy(p.volume).RequiresRepublish, false) && m.awaitTime(p.republishAt) {
		m.publish(p)
	}
	return wait{}
}

// publish issues the next call that leads to a [Publish].
func (m *Machine) publish(p *publication) wait {
	v := p.volume
	if p.undoMayLand {
		return m.unpublish(p)
	}
	if w := m.awaitPolicy(v); w.pending() {
		return w
	}
	if w := m.awaitOtherPods(p); w.pending() {
		return w
	}
	if w := m.awaitAttachment(p); w.pending() {
		return w
	}
	driver, registered := m.driver(v)
	if !registered {
		return missingDriver(v)
	}
	// A block volume has its file at the staging, whatever its driver does.
	if staged := driver.Stages && !v.Ephemeral || v.Block; staged && v.staging.state != up {
		return m.stage(p, driver)
	}
	if m.awaitSetUpTurn(v, &p.mount) {
		m.fixLabel(p)
		action := m.publishAction(p, driver)
		p.noteSetUp()
		m.callDriver(v, &p.task, action, func(r Result) { m.handlePublish(p, action, r) })
	}
	return waitFor("be published", &p.task)
}

func (m *Machine) stage(p *publication, driver Driver) wait {
	v := p.volume
	if v.staging.undoMayLand {
		return m.unstage(v)
	}
	if m.awaitSetUpTurn(v, &v.staging) {
		m.fixLabel(p)
		action := Stage{Subject{v.Volume, driver}, m.options(p, driver), v.staging.state == down, v.staging.mountPoint}
		v.staging.noteSetUp()
		m.callDriver(v, &v.staging.task, action, func(r Result) { v.staging.handleSetUp(action.First, r) })
	}
	return waitFor("be staged", &v.staging.task)
}

// awaitSetUpTurn reports whether a mount may be set up now. The back-off of a failed undo does not apply.
func (m *Machine) awaitSetUpTurn(v *volume, next *mount) bool {
	if next.state == maybeDown {
		next.task.retryNow()
	}
	return !m.discarding() && m.awaitDriverTurn(v, &next.task)
}

func (mo *mount) noteSetUp() {
	if mo.state == maybeDown {
		mo.task.failure = ""
	}
	if mo.state != up {
		mo.state = maybeUp
	}
}

// handleSetUp leaves a mount that was up as it is: a repeat that fails says nothing of the earlier success.
func (mo *mount) handleSetUp(first bool, r Result) {
	switch r.Outcome {
	case Succeeded:
		mo.state, mo.mountPoint = up, r.Target.MountPoint
	case NotSent, Refused:
		if first {
			mo.state = down
		}
	case Uncertain, Unanswered:
	}
}

func (m *Machine) handlePublish(p *publication, action Publish, r Result) {
	repeat := p.state == up
	p.handleSetUp(action.First, r)
	if r.Outcome != Succeeded {
		if staging := &p.volume.staging; r.Refusal == Unstaged && staging.state == up {
			staging.state = maybeUp
		}
		if repeat {
			m.warn(p, "FailedMount", "MountVolume.SetUp failed for volume %q : %s", p.name, r.Error)
		}
		return
	}
	p.target, p.republishAt = r.Target, m.now.Mono.Add(republishEvery)
	// A persistent volume keeps its owners. To apply them again would change modes under a running program.
	applied := repeat || p.request.InUse
	if m.appliesGroup(p, action.Capabilities) && (p.volume.Ephemeral || r.Target.Fresh || !applied) {
		p.needsGroup = true
	}
}

// awaitOtherPods keeps a new publication from a volume that another pod excludes it from.
func (m *Machine) awaitOtherPods(p *publication) wait {
	v := p.volume
	if p.state != down {
		return wait{}
	}
	inAnotherPod := slices.ContainsFunc(v.publications, func(other *publication) bool { return other.pod != p.pod && other.state != down })
	if inAnotherPod && p.request.hasMode(v1.ReadWriteOncePod) {
		return wait{to: "be released by another pod", detail: "volume uses the ReadWriteOncePod access mode and is already in use by another pod", quiet: shortWait}
	}
	if !m.labelFits(p) {
		return wait{to: "be unmounted", detail: "volume is already mounted with a different SELinux context", quiet: shortWait}
	}
	return wait{}
}

// labelFits reports whether a publication can have the SELinux label that the volume is mounted with.
func (m *Machine) labelFits(p *publication) bool {
	return p.state != down || !p.volume.mounted() || p.volume.label == m.labelFor(p)
}

// fixLabel lets a volume's first mount decide its label.
func (m *Machine) fixLabel(p *publication) {
	if !p.volume.mounted() {
		p.volume.label = m.labelFor(p)
	}
}

// mounted reports whether any mount of the volume may exist.
func (v *volume) mounted() bool { return v.staging.state != down || v.published() }

func (v *volume) published() bool {
	return slices.ContainsFunc(v.publications, func(p *publication) bool { return p.state != down })
}

func (m *Machine) giveToGroup(p *publication) wait {
	if !p.needsGroup {
		return wait{}
	}
	if m.awaitTurn(&p.grouping) {
		security := p.request.Pod.Spec.SecurityContext
		action := GiveToGroup{p.target.Path, *security.FSGroup, ptr.Deref(security.FSGroupChangePolicy, v1.FSGroupChangeAlways)}
		m.call(&p.grouping, action, func(r Result) { p.needsGroup = r.Outcome != Succeeded })
	}
	return waitFor("be given to the fsGroup", &p.grouping)
}

// measure does not take the driver's turn, since it changes nothing. A failure keeps the last figures.
func (m *Machine) measure(p *publication) {
	driver, registered := m.driver(p.volume)
	if !registered || !driver.Measures || m.config.MeasureEvery <= 0 || p.measuring.call != 0 || !m.awaitTime(p.measureAt) {
		return
	}
	m.call(&p.measuring, Measure{p.subject(driver), p.pod}, func(r Result) {
		p.measureAt = m.nextPeriod(m.config.MeasureEvery)
		if r.Outcome == Succeeded {
			p.usage = &r.Usage
		}
	})
}
