package claims

import (
	"maps"
	"slices"
	"time"
)

// absenceGrace is how long a driver may be without a connection before its ResourceSlices are deleted. That spans an upgrade.
const absenceGrace = 30 * time.Second

type drivers struct {
	endpoints []Endpoint
	connected map[uint64]bool
	complete  bool
	// absent has the drivers that have registered and now have no connection, until their slices are deleted.
	absent map[string]*task
	// unknown is the deletion of the slices of all that did not register again when the agent started. It is nil once that is done.
	unknown *task
}

func newDrivers() drivers {
	return drivers{connected: map[uint64]bool{}, absent: map[string]*task{}, unknown: &task{}}
}

// endpointOf returns a driver's newest endpoint that is connected.
func (d *drivers) endpointOf(driver string) (Endpoint, bool) {
	for _, e := range slices.Backward(d.endpoints) {
		if e.Driver == driver && d.connected[e.ID] {
			return e, true
		}
	}
	return Endpoint{}, false
}

func (m *Machine) setEndpoints(in Endpoints) {
	d := &m.drivers
	old := d.endpoints
	d.endpoints, d.complete = in.All, in.Complete
	for _, e := range old {
		if !slices.Contains(in.All, e) {
			delete(d.connected, e.ID)
			m.health.take(m.now, Health{Endpoint: e, Ended: true})
			m.noteConnections(e.Driver)
		}
	}
	for _, e := range in.All {
		if !slices.Contains(old, e) {
			m.noteConnections(e.Driver)
		}
	}
}

func (m *Machine) setConnected(in Connected) {
	d := &m.drivers
	if i := slices.IndexFunc(d.endpoints, func(e Endpoint) bool { return e.ID == in.Endpoint }); i >= 0 && d.connected[in.Endpoint] != in.Is {
		d.connected[in.Endpoint] = in.Is
		m.noteConnections(d.endpoints[i].Driver)
	}
}

// noteConnections follows a change of a driver's endpoints. One that has a connection is tried again at once.
func (m *Machine) noteConnections(driver string) {
	d := &m.drivers
	if _, connected := d.endpointOf(driver); !connected {
		if d.absent[driver] == nil {
			d.absent[driver] = &task{retryAt: m.now.Add(absenceGrace)}
		}
		return
	}
	delete(d.absent, driver)
	for _, c := range m.claims {
		for _, part := range c.parts {
			if part.driver == driver {
				part.task.retryAt, part.task.delay = 0, 0
			}
		}
	}
}

// deleteSlices keeps the scheduler from devices whose driver has gone. A driver that outlives
// a restart of the agent keeps its slices, so the scheduler sees no restart.
func (m *Machine) deleteSlices() {
	d := &m.drivers
	issue := func(del *task, action DeleteSlices, done func()) {
		del.busy = true
		m.call(action, func(r Result) {
			if m.end(del, r.Error); r.Error == "" {
				done()
			}
		})
	}
	if d.unknown != nil && d.complete && m.due(d.unknown) {
		known := slices.Collect(maps.Keys(d.absent))
		for _, e := range d.endpoints {
			known = append(known, e.Driver)
		}
		slices.Sort(known)
		issue(d.unknown, DeleteSlices{Except: slices.Compact(known)}, func() { d.unknown = nil })
	}
	for _, driver := range slices.Sorted(maps.Keys(d.absent)) {
		if del := d.absent[driver]; m.due(del) {
			issue(del, DeleteSlices{Driver: driver}, func() {
				if d.absent[driver] == del {
					delete(d.absent, driver)
				}
			})
		}
	}
}
