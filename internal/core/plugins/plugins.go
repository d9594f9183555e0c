// Package plugins is the state machine of the plugins that register with the node, each through
// a socket in its plugins_registry. Like package lifecycle, it has no goroutine, clock or I/O.
//
// What is registered follows from the sockets that exist now, and never from the order of file
// events. A socket that is made again is a new plugin. Nothing is stored, so each start of the
// agent registers every socket anew.
//
// A plugin is told of a failure only if trying again cannot help, because the usual registrar
// exits when it hears of one.
//
// Most device plugins register through a socket of their own instead. [DevicePlugins] follows what they list.
package plugins

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/nodelabel"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/volumes"
)

// The types of plugin.
const (
	CSIPlugin    = "CSIPlugin"
	DRAPlugin    = "DRAPlugin"
	DevicePlugin = "DevicePlugin"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 2 * time.Minute
	// The API server's limits.
	maxName, maxNodeID = 63, 256
)

// Socket is one incarnation of a socket file.
type Socket struct {
	Path string
	// Inode and Made tell it from an earlier file of the same path.
	Inode uint64
	Made  int64
}

// Plugin is what a plugin says of itself.
type Plugin struct {
	Type, Name string
	Versions   []string
	// Endpoint is the socket of its service.
	Endpoint string

	// The rest is a CSI driver's. Limit is the most volumes that it can attach, if it is positive.
	NodeID   string
	Limit    int64
	Topology map[string]string
	Driver   volumes.Driver
}

// Effect is work for the machine's caller.
//
//sumtype:decl
type Effect interface{ effect() }

// Describe asks a socket's plugin about itself. The caller answers with [Machine.Described].
type Describe struct{ Socket }

// Notify tells a plugin that it is registered, or else why not. If that fails, the caller says so with [Machine.NotNotified].
type Notify struct {
	Socket
	Error string
}

// Registered gives the plugins whenever they change.
type Registered struct {
	// Drivers are the CSI drivers, sorted by name.
	Drivers []Plugin
	// DRA and Devices have the other two types, oldest first.
	DRA, Devices []Endpoint
	// Complete says that each socket which was there at the start has been tried. Until
	// then, what the API server has of other drivers may still be true.
	Complete bool
}

// Warn is a line for the log.
type Warn struct{ Path, Problem string }

func (Describe) effect()   {}
func (Notify) effect()     {}
func (Registered) effect() {}
func (Warn) effect()       {}

// Machine is the node's account of its plugins. It is not safe for concurrent use.
type Machine struct {
	entries []*entry
	listed  bool
	// node is nil until it is known. No plugin is registered before.
	node          *v1.Node
	policies      map[string]*storagev1.CSIDriverSpec
	registrations uint64
	complete      bool
	changed       bool

	wake    lifecycle.Instant
	effects []Effect
}

type entry struct {
	socket Socket
	// plugin is nil unless it is registered.
	plugin                       *Plugin
	describing, tried, unhandled bool
	describedAt, retryAt         lifecycle.Instant
	delay                        time.Duration
	// stale asks for another description of a plugin that is registered.
	stale   bool
	problem string
	// notifyAt is zero unless the plugin is still to be told that it is registered.
	notifyAt    lifecycle.Instant
	notifyDelay time.Duration
}

// Wake returns when [Machine.Tick] is due, if it is.
func (m *Machine) Wake() (lifecycle.Instant, bool) { return m.wake, m.wake != 0 }

// Listed takes the sockets that exist.
func (m *Machine) Listed(now lifecycle.Instant, sockets []Socket) []Effect {
	m.listed = true
	m.entries = slices.DeleteFunc(m.entries, func(e *entry) bool {
		gone := !slices.Contains(sockets, e.socket)
		m.changed = m.changed || gone && e.plugin != nil
		return gone
	})
	for _, socket := range sockets {
		if m.entry(socket) == nil {
			m.entries = append(m.entries, &entry{socket: socket})
		}
	}
	return m.Tick(now)
}

// SetNode takes the Node, whose labels a driver's topology must agree with.
func (m *Machine) SetNode(now lifecycle.Instant, node *v1.Node) []Effect {
	m.node = node
	return m.Tick(now)
}

// SetPolicies takes the specs of the CSIDrivers, which say how often a volume limit is read.
func (m *Machine) SetPolicies(now lifecycle.Instant, policies map[string]*storagev1.CSIDriverSpec) []Effect {
	m.policies = policies
	return m.Tick(now)
}

// Refresh has a driver's volume limit read again.
func (m *Machine) Refresh(now lifecycle.Instant, driver string) []Effect {
	for _, e := range m.entries {
		e.stale = e.stale || e.plugin != nil && e.plugin.Type == CSIPlugin && e.plugin.Name == driver
	}
	return m.Tick(now)
}

// Described ends a [Describe]. A plugin that is registered stays so if that has failed.
func (m *Machine) Described(now lifecycle.Instant, socket Socket, plugin Plugin, err error) []Effect {
	e := m.entry(socket)
	if e == nil {
		return m.Tick(now)
	}
	e.describing, e.tried = false, true
	if err == nil && !slices.Contains([]string{CSIPlugin, DRAPlugin, DevicePlugin}, plugin.Type) {
		e.unhandled = true
		m.warn(e, fmt.Sprintf("plugins of the type %q are not supported", plugin.Type))
		return m.Tick(now)
	}
	if err == nil {
		if err = m.check(plugin); err != nil && e.plugin == nil {
			m.effects = append(m.effects, Notify{socket, err.Error()})
		}
	}
	if err != nil {
		e.delay = backoff.Next(e.delay, firstRetry, maxRetry)
		e.retryAt = now.Add(e.delay)
		m.warn(e, err.Error())
	} else {
		m.register(now, e, plugin)
	}
	return m.Tick(now)
}

// NotNotified has a plugin told again that it is registered. Some are not ready until they know.
func (m *Machine) NotNotified(now lifecycle.Instant, socket Socket) []Effect {
	if e := m.entry(socket); e != nil && e.plugin != nil {
		e.notifyDelay = backoff.Next(e.notifyDelay, firstRetry, maxRetry)
		e.notifyAt = now.Add(e.notifyDelay)
	}
	return m.Tick(now)
}

func (m *Machine) register(now lifecycle.Instant, e *entry, plugin Plugin) {
	if e.plugin == nil {
		m.registrations++
		plugin.Driver.Registration, m.changed = m.registrations, true
		m.effects = append(m.effects, Notify{Socket: e.socket})
	} else {
		plugin.Driver.Registration = e.plugin.Driver.Registration
		m.changed = m.changed || !plugin.equal(e.plugin)
	}
	e.plugin, e.describedAt, e.stale, e.delay, e.problem = &plugin, now, false, 0, ""
}

func (p *Plugin) equal(other *Plugin) bool {
	return p.Name == other.Name && p.NodeID == other.NodeID && p.Limit == other.Limit && p.Driver == other.Driver && maps.Equal(p.Topology, other.Topology)
}

// warn logs each problem once.
func (m *Machine) warn(e *entry, problem string) {
	if e.problem != problem {
		e.problem = problem
		m.effects = append(m.effects, Warn{e.socket.Path, problem})
	}
}

// check refuses a driver that the API server would refuse, since that would block the others' entries too.
func (m *Machine) check(p Plugin) error {
	switch {
	case p.Type == DRAPlugin:
		return checkDRADriver(p)
	case p.Type == DevicePlugin:
		return CheckDevicePlugin(p.Name, p.Versions)
	case !isDriverName(p.Name):
		return fmt.Errorf("%.100q is no name of a CSI driver", p.Name)
	case p.version() == nil:
		return fmt.Errorf("the driver %s has no version 1 of CSI among %.40q", p.Name, p.Versions)
	case p.NodeID == "" || len(p.NodeID) > maxNodeID:
		return fmt.Errorf("the node ID of the driver %s must have from 1 to %d bytes", p.Name, maxNodeID)
	}
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(p.Topology)) {
		value := p.Topology[key]
		if len(content.IsLabelKey(key))+len(content.IsLabelValue(value)) > 0 {
			errs = append(errs, fmt.Errorf("the topology %.100q=%.100q is no label", key, value))
		} else if has, ok := m.node.Labels[key]; ok && has != value {
			errs = append(errs, fmt.Errorf("detected topology value collision: the driver has %s=%s, and the Node %q", key, value, has))
		} else if !ok && !nodelabel.MaySetItself(key) {
			errs = append(errs, fmt.Errorf("a node may not give itself the label %s", key))
		}
	}
	return errors.Join(errs...)
}

// version returns the plugin's highest version 1, or nil.
func (p *Plugin) version() (highest *version.Version) {
	for _, text := range p.Versions {
		if v, err := version.ParseGeneric(text); err == nil && v.Major() == 1 && (highest == nil || highest.LessThan(v)) {
			highest = v
		}
	}
	return highest
}

// Tick asks for all that is due.
func (m *Machine) Tick(now lifecycle.Instant) []Effect {
	m.wake = 0
	for _, e := range m.entries {
		if at, due := m.nextDescription(e); due && m.awaitTime(now, at) {
			e.describing = true
			m.effects = append(m.effects, Describe{e.socket})
		}
		if e.notifyAt != 0 && m.awaitTime(now, e.notifyAt) {
			e.notifyAt = 0
			m.effects = append(m.effects, Notify{Socket: e.socket})
		}
	}
	if !m.complete && m.listed && !slices.ContainsFunc(m.entries, func(e *entry) bool { return !e.tried }) {
		m.complete, m.changed = true, true
	}
	effects := m.effects
	if m.changed {
		// A driver is in use before it is told so.
		effects = slices.Insert(effects, 0, Effect(Registered{Drivers: m.drivers(), DRA: m.endpoints(DRAPlugin), Devices: m.endpoints(DevicePlugin), Complete: m.complete}))
	}
	m.effects, m.changed = nil, false
	return effects
}

// awaitTime reports whether an instant has been reached, and else asks for a tick then.
func (m *Machine) awaitTime(now, at lifecycle.Instant) bool {
	if at > now && (m.wake == 0 || at < m.wake) {
		m.wake = at
	}
	return at <= now
}

func (m *Machine) nextDescription(e *entry) (at lifecycle.Instant, due bool) {
	switch {
	case m.node == nil || e.describing || e.unhandled:
		return 0, false
	case e.plugin == nil || e.stale:
		return e.retryAt, true
	case e.plugin.Type != CSIPlugin:
		return 0, false
	}
	policy := cmp.Or(m.policies[e.plugin.Name], &storagev1.CSIDriverSpec{})
	period := podspec.Seconds(ptr.Deref(policy.NodeAllocatableUpdatePeriodSeconds, 0))
	return max(e.describedAt.Add(period), e.retryAt), period > 0
}

// drivers returns one plugin for each name: the one of the highest version, and of those the newest.
// During an upgrade the old socket may outlive its process.
func (m *Machine) drivers() (drivers []Plugin) {
	registered := m.registered(CSIPlugin)
	slices.SortFunc(registered, func(a, b *entry) int {
		byVersion, _ := b.plugin.version().Compare(a.plugin.version().String()) // A version's own text parses.
		return cmp.Or(cmp.Compare(a.plugin.Name, b.plugin.Name), byVersion, cmp.Compare(b.socket.Made, a.socket.Made))
	})
	for _, e := range slices.CompactFunc(registered, func(a, b *entry) bool { return a.plugin.Name == b.plugin.Name }) {
		drivers = append(drivers, *e.plugin)
	}
	return drivers
}

func (m *Machine) entry(socket Socket) *entry {
	if i := slices.IndexFunc(m.entries, func(e *entry) bool { return e.socket == socket }); i >= 0 {
		return m.entries[i]
	}
	return nil
}
