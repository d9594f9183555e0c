package claims

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Machine is the node's account of its claims. It is not safe for concurrent use.
type Machine struct {
	// claims and pods are in the order of arrival.
	claims []*claim
	pods   []*pod

	// revision counts the changes that must be saved, and saved is the one on disk.
	revision, saved uint64
	saving          task

	drivers drivers
	health  health

	lastCall CallID
	inFlight map[CallID]func(Result)

	now, wake lifecycle.Instant
	effects   []Effect
}

// claim is one that may be prepared, or is about to be.
type claim struct {
	Ref
	parts   []*part
	holders []*pod
	// allocated is what the scheduler chose. It is nil for a claim that was found, until a holder asks for it.
	allocated []Allocated
	// exclusive has the devices that no other claim may have at the same time.
	exclusive []deviceID
	// changed is the revision that has its last holder and answer.
	changed uint64
	// undoMayLand is set for a claim that was found, until a pod that held it asks for it again. An
	// earlier agent may have been unpreparing it.
	undoMayLand bool
}

type deviceID struct{ driver, pool, name string }

// part is one driver's share of a claim.
type part struct {
	driver  string
	state   state
	devices []Device
	// undoMayLand is set while an unprepare may be running in the driver.
	undoMayLand bool
	task        task
}

type state int

const (
	down state = iota
	maybeUp
	up
)

// pod is one that holds a claim, or wants one.
type pod struct {
	uid types.UID
	// spec is nil for one that was found, until it asks.
	spec     *v1.Pod
	wanted   []*Object
	released bool
	status   Status
	health   map[string][]v1.ResourceStatus
}

// New returns a machine with the claims that an earlier agent stored.
func New(found []Stored) *Machine {
	// The first step saves, so that a damaged file is replaced.
	m := &Machine{revision: 1, inFlight: map[CallID]func(Result){}, drivers: newDrivers(), health: health{reports: map[deviceID]report{}}}
	for _, stored := range found {
		c := &claim{Ref: stored.Ref, undoMayLand: true}
		for _, driver := range slices.Sorted(maps.Keys(stored.Drivers)) {
			c.parts = append(c.parts, &part{driver: driver, state: maybeUp, devices: stored.Drivers[driver]})
			for _, d := range stored.Drivers[driver] {
				if d.ShareID == "" {
					c.exclusive = append(c.exclusive, deviceID{driver, d.Pool, d.Name})
				}
			}
		}
		for _, uid := range stored.Pods {
			c.holders = append(c.holders, m.ensurePod(uid))
		}
		m.claims = append(m.claims, c)
	}
	return m
}

// Step applies an input, and returns the effects of all that is then due.
func (m *Machine) Step(now lifecycle.Instant, in Input) []Effect {
	m.now, m.wake = now, 0
	m.apply(in)
	m.dropUndone()
	for _, p := range m.pods {
		m.joinClaims(p)
	}
	m.dropReleasedHolders()
	m.unprepare()
	for _, p := range m.pods {
		m.prepare(p)
	}
	m.save()
	m.deleteSlices()
	m.reportStatuses()
	m.reportHealth()
	effects := m.effects
	m.effects = nil
	return effects
}

// Wake returns when the next [Tick] is due, if one is.
func (m *Machine) Wake() (lifecycle.Instant, bool) { return m.wake, m.wake != 0 }

func (m *Machine) apply(in Input) {
	switch in := in.(type) {
	case Want:
		if p := m.ensurePod(in.Pod.UID); p.spec == nil && !p.released {
			p.spec, p.wanted = in.Pod, in.Claims
		}
	case Release:
		if p := m.pod(in.Pod); p != nil {
			p.released = true
		}
	case Settled:
		for _, p := range m.pods {
			p.released = p.released || p.spec == nil && !slices.Contains(in.Pods, p.uid)
		}
	case Endpoints:
		m.setEndpoints(in)
	case Connected:
		m.setConnected(in)
	case Health:
		m.health.take(m.now, in)
	case Result:
		if handle := m.inFlight[in.ID]; handle != nil {
			delete(m.inFlight, in.ID)
			handle(in)
		}
	case Tick:
	default:
		panic(fmt.Sprintf("claims: no code for the input %T", in))
	}
}

func (m *Machine) pod(uid types.UID) *pod {
	if i := slices.IndexFunc(m.pods, func(p *pod) bool { return p.uid == uid }); i >= 0 {
		return m.pods[i]
	}
	return nil
}

func (m *Machine) ensurePod(uid types.UID) *pod {
	if m.pod(uid) == nil {
		m.pods = append(m.pods, &pod{uid: uid})
	}
	return m.pod(uid)
}

func (m *Machine) claim(uid types.UID) *claim {
	if i := slices.IndexFunc(m.claims, func(c *claim) bool { return c.UID == uid }); i >= 0 {
		return m.claims[i]
	}
	return nil
}

// heldBy returns the claims that a pod has joined.
func (m *Machine) heldBy(p *pod) (held []*claim) {
	for _, c := range m.claims {
		if slices.Contains(c.holders, p) {
			held = append(held, c)
		}
	}
	return held
}

// inUse reports whether a pod that holds the claim may have a process, or get one.
func (c *claim) inUse() bool {
	return slices.ContainsFunc(c.holders, func(p *pod) bool { return !p.released })
}

func (c *claim) stored() Stored {
	s := Stored{Ref: c.Ref, Drivers: map[string][]Device{}}
	for _, p := range c.holders {
		s.Pods = append(s.Pods, p.uid)
	}
	for _, part := range c.parts {
		s.Drivers[part.driver] = part.devices
	}
	return s
}

// noteChange has a claim saved before any pod goes on with it.
func (m *Machine) noteChange(c *claim) {
	m.revision++
	c.changed = m.revision
}

func (m *Machine) emit(effect Effect) { m.effects = append(m.effects, effect) }

// reached reports whether an instant has come. If not, it asks for a step then.
func (m *Machine) reached(at lifecycle.Instant) bool {
	if at > m.now && (m.wake == 0 || at < m.wake) {
		m.wake = at
	}
	return at <= m.now
}
