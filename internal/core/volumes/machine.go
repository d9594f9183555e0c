package volumes

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Config describes the node.
type Config struct {
	// MeasureEvery is the period of volume stats. Unless it is positive, there are none.
	MeasureEvery time.Duration
	// NoController says that no attach and detach controller serves the node. Built-in drivers then do without.
	NoController bool
}

// Machine is the node's account of its volumes. It is not safe for concurrent use.
type Machine struct {
	config Config
	// volumes are in the order of arrival.
	volumes      []*volume
	publications map[Key]*publication
	damaged      []*damaged

	drivers Drivers
	// policies is nil until the CSIDrivers have been listed.
	policies Policies
	node     nodeLists
	calls    calls

	now     lifecycle.Time
	wake    lifecycle.Instant
	effects []Effect
}

// volume is one staging, with the publications that are made from it.
type volume struct {
	Volume
	staging      mount
	publications []*publication
	// label is the SELinux label of all its mounts.
	label string
	// found is set if an earlier agent left it.
	found      bool
	attachment attachment
	expansion  expansion
	flex       flexState
}

// publication is a volume in one pod.
type publication struct {
	mount
	pod    types.UID
	volume *volume
	// name may differ from the volume's, if two PersistentVolumes have one handle.
	name string
	// request is nil for one that was found, until its pod asks for it.
	request   *Request
	requested lifecycle.Instant
	released  bool

	target Target
	// ready is set once the pod may use it.
	ready       bool
	needsGroup  bool
	grouping    task
	republishAt lifecycle.Instant
	measuring   task
	measureAt   lifecycle.Instant
	usage       *backend.FilesystemStats

	// waiting is why it is not ready or, once released, not gone.
	waiting wait
}

func (p *publication) key() Key { return Key{p.pod, p.volume.Plugin, p.name} }

// mount is a staging or a publication, as far as its driver is concerned.
type mount struct {
	state state
	// undoMayLand is set while an undo may be running in the driver.
	undoMayLand bool
	// mountPoint is set from when a set-up has left a mount point until it is undone.
	mountPoint bool
	task       task
}

// state is explained in the package's documentation.
type state int

const (
	down state = iota
	maybeUp
	up
	maybeDown
)

// New returns a machine that knows of no volume.
func New(config Config) *Machine {
	return &Machine{
		config: config, publications: map[Key]*publication{},
		calls: calls{inFlight: map[CallID]func(Result){}, busy: map[ID]bool{}},
	}
}

// Step applies an input, and returns the effects of all that is then due.
func (m *Machine) Step(now lifecycle.Time, in Input) []Effect {
	m.now, m.wake = now, 0
	m.apply(in)
	m.resolveDamaged()
	for _, v := range m.volumes {
		m.advance(v)
	}
	m.volumes = slices.DeleteFunc(m.volumes, func(v *volume) bool { return len(v.publications) == 0 && v.staging.state == down })
	m.reportInUse()
	effects := m.effects
	m.effects = nil
	return effects
}

// Wake returns when the next [Tick] is due, if one is.
func (m *Machine) Wake() (lifecycle.Instant, bool) { return m.wake, m.wake != 0 }

func (m *Machine) apply(in Input) {
	switch in := in.(type) {
	case Found:
		m.addFound(in)
	case Want:
		m.want(in.Request)
	case Release:
		m.release(in.Pod)
	case Unmounted:
		m.noteUnmounted(in.Key)
	case Drivers:
		m.setDrivers(in)
	case Policies:
		m.setPolicies(in)
	case NodeStatus:
		m.setNodeStatus(in)
	case Result:
		m.handleResult(in)
	case Tick:
	default:
		panic(fmt.Sprintf("volumes: no code for the input %T", in))
	}
}

// advance asks for every call that a volume needs now. Undoing comes first, so that a pod that
// is leaving gets the driver's attention before one that may be waiting for it.
func (m *Machine) advance(v *volume) {
	m.markInUse(v)
	for _, p := range v.publications {
		if p.released {
			m.setWait(p, m.unpublish(p))
		}
	}
	v.publications = slices.DeleteFunc(v.publications, m.forgetIfUndone)
	if m.mustUnstage(v) {
		m.unstage(v)
	}
	for _, p := range v.publications {
		if p.request != nil && !p.released {
			m.setWait(p, m.setUp(p))
		}
	}
}

// volumeOf returns the entry of a volume, which it adds if there is none. A CSI block volume is
// staged under its PersistentVolume's name, and so has an entry for each name.
func (m *Machine) volumeOf(wanted Volume) *volume {
	i := slices.IndexFunc(m.volumes, func(v *volume) bool {
		return v.ID == wanted.ID && v.Block == wanted.Block && (!v.Block || v.Plugin != CSI || v.Name == wanted.Name)
	})
	if i >= 0 {
		return m.volumes[i]
	}
	v := &volume{Volume: wanted}
	if v.Plugin == CSI {
		v.attachment.name = v1.UniqueVolumeName(v.String())
	}
	if v.Plugin == Flex {
		v.attachment.name = flexNameInNode(v.ID)
	}
	m.volumes = append(m.volumes, v)
	return v
}

func (m *Machine) addPublication(pod types.UID, of Volume) *publication {
	v := m.volumeOf(of)
	p := &publication{pod: pod, volume: v, name: of.Name}
	v.publications, m.publications[p.key()] = append(v.publications, p), p
	return p
}

func (m *Machine) want(r *Request) {
	m.identifyByRequest(r)
	p := m.publications[r.Key()]
	if p == nil {
		p = m.addPublication(r.Pod.UID, r.Volume)
	}
	if p.released || !p.isOf(r) || p.request == r || p.request != nil && p.state == up {
		return
	}
	if p.request == nil {
		p.requested = m.now.Mono
	} else if p.request.Spec.ResourceVersion != r.Spec.ResourceVersion {
		// Someone may have corrected the PersistentVolume.
		p.task.retryNow()
		p.volume.staging.task.retryNow()
	}
	p.request = r
	p.volume.attachment.name = cmp.Or(p.volume.attachment.name, nameInNode(r.Spec))
	p.volume.expansion.noteRequest(r)
}

// isOf reports whether a request means the volume that is at the publication's path.
func (p *publication) isOf(r *Request) bool { return p.volume.ID == r.ID && p.volume.Block == r.Block }

func (m *Machine) noteUnmounted(key Key) {
	p := m.publications[key]
	if p == nil || p.state != up {
		return
	}
	p.state, p.ready = maybeUp, false
	if staging := &p.volume.staging; staging.state == up {
		staging.state = maybeUp
	}
}

// setDrivers ends the back-off of all that has waited for a driver which is new.
func (m *Machine) setDrivers(drivers Drivers) {
	for _, v := range m.volumes {
		if v.Plugin != CSI || drivers[v.Driver] == m.drivers[v.Driver] {
			continue
		}
		v.staging.task.retryNow()
		v.expansion.task.retryNow()
		for _, p := range v.publications {
			p.task.retryNow()
		}
	}
	m.drivers = drivers
}

func (m *Machine) setPolicies(policies Policies) {
	m.policies = policies
	if policies == nil {
		m.policies = Policies{}
	}
}

func (m *Machine) emit(effect Effect) { m.effects = append(m.effects, effect) }

func (m *Machine) warn(p *publication, reason, format string, args ...any) {
	m.emit(Event{Pod: p.request.Pod, Type: v1.EventTypeWarning, Reason: reason, Message: fmt.Sprintf(format, args...)})
}
