package volumes

import "slices"

// damaged is a mount on disk that cannot be undone until its volume is known.
type damaged struct {
	Damaged
	task     task
	released bool
	// unknown is set after an [Identify] that did not succeed, so that the next try is to discard it.
	unknown bool
	// hopeless is set if that was a clear answer. No driver will then ever be asked to unmount it.
	hopeless   bool
	discarding bool
}

func (m *Machine) addFound(found Found) {
	for _, mount := range found.Mounts {
		m.addFoundMount(mount)
	}
	for _, d := range found.Damaged {
		m.damaged = append(m.damaged, &damaged{Damaged: d})
	}
}

func (m *Machine) addFoundMount(mount Mount) {
	v := m.volumeOf(mount.Volume)
	if !v.mounted() || v.label == "" {
		v.label = mount.Label
	}
	v.found = true
	if mount.Pod == "" {
		if v.staging.state == down {
			// The earlier agent may have been unstaging it.
			v.staging.state, v.staging.undoMayLand = maybeDown, true
		}
		return
	}
	p := m.publications[Key{mount.Pod, mount.Plugin, mount.Name}]
	if p == nil {
		p = m.addPublication(mount.Pod, mount.Volume)
	}
	if p.state == down {
		p.state = maybeUp
	}
	// No agent unstages a volume that is published. A staging's own file may be lost.
	if !v.Ephemeral && v.Plugin != NFS && v.staging.state != up && v.staging.task.call == 0 {
		v.staging.state, v.staging.undoMayLand = maybeUp, false
	}
}

// identifyByRequest takes a damaged publication to be of the volume that its pod has under that name.
func (m *Machine) identifyByRequest(r *Request) {
	if i := slices.IndexFunc(m.damaged, func(d *damaged) bool { return d.Key == r.Key() && !d.released }); i >= 0 {
		m.resolve(m.damaged[i], &Mount{Pod: r.Pod.UID, Volume: r.Volume})
	}
}

// identifyStagings finds the damaged stagings of known volumes, before one of those is staged as if it were new.
func (m *Machine) identifyStagings() {
	for _, d := range slices.Clone(m.damaged) {
		if i := slices.IndexFunc(m.volumes, func(v *volume) bool { return d.IsStagingOf(v.Volume) }); i >= 0 && !d.discarding {
			m.resolve(d, &Mount{Volume: m.volumes[i].Volume})
		}
	}
}

// resolveDamaged tries in turn to identify each damaged mount and, if no pod may be using it, to discard it.
func (m *Machine) resolveDamaged() {
	m.identifyStagings()
	for _, d := range m.damaged {
		if !m.awaitTurn(&d.task) {
			continue
		}
		if unused := d.Pod == "" || d.released; d.unknown && unused {
			m.discard(d)
		} else {
			m.identify(d)
		}
	}
}

func (m *Machine) identify(d *damaged) {
	before := d.task
	m.call(&d.task, Identify{d.Damaged}, func(r Result) {
		if r.Mount != nil {
			m.resolve(d, r.Mount)
			return
		}
		// A staging is given up only on a clear answer. A pod's deletion must not wait for one.
		d.hopeless = r.Outcome == Succeeded
		d.unknown, d.task.delay = d.hopeless || d.released, before.delay
		if d.released {
			d.task.failure, d.task.retryAt = before.failure, 0 // It is discarded now, and backs off if that fails.
		} else {
			m.backOff(&d.task, before.failure, maxRetry)
		}
	})
}

func (m *Machine) discard(d *damaged) {
	d.discarding = true
	m.call(&d.task, Discard{Damaged: d.Damaged, Unmount: d.hopeless && d.released}, func(r Result) {
		d.discarding, d.unknown = false, false
		if r.Outcome == Succeeded {
			m.resolve(d, nil)
		} else if d.Pod != "" {
			m.emit(Changed{d.Pod})
		}
	})
}

// resolve replaces a damaged mount with what it has turned out to be, if anything.
func (m *Machine) resolve(d *damaged, mount *Mount) {
	i := slices.Index(m.damaged, d)
	if i < 0 {
		return
	}
	m.damaged = slices.Delete(m.damaged, i, i+1)
	if mount != nil {
		m.addFoundMount(*mount)
	}
	if d.released {
		m.release(d.Pod)
		m.emit(Changed{d.Pod})
	}
}

func (m *Machine) mayBeInDamagedPublication(v *volume) bool {
	return slices.ContainsFunc(m.damaged, func(d *damaged) bool { return d.Pod != "" && d.Plugin == v.Plugin && d.Block == v.Block })
}

// discarding reports whether files are being removed that a set-up might write too.
func (m *Machine) discarding() bool {
	return slices.ContainsFunc(m.damaged, func(d *damaged) bool { return d.discarding })
}
