package statussync

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
)

const (
	firstRetry = 50 * time.Millisecond
	// An outage may end at any moment, so it is retried sooner than a refusal, which tends to last.
	maxRetry        = 2 * time.Second
	maxRefusedRetry = 10 * time.Second
)

// Machine holds the publisher's state. It is not safe for concurrent use.
type Machine struct {
	node     string
	nodeUID  types.UID
	parallel int

	slots map[key]*slot
	// statics finds the slot of a static pod.
	statics map[types.UID]key
	// queue holds the slots to sync, oldest first. timed holds those that have a wake-up time.
	queue, timed []*slot
	inFlight     int

	apiListed bool
	// listed holds the sources of static pods that have delivered a full list.
	listed map[podspec.Source]bool
}

// New returns a machine for the named node that keeps at most parallel requests
// in flight.
func New(node string, parallel int) *Machine {
	return &Machine{node: node, parallel: parallel, slots: map[key]*slot{}, statics: map[types.UID]key{}, listed: map[podspec.Source]bool{}}
}

// SetNodeUID gives the UID of the Node. No mirror is made without it.
func (m *Machine) SetNodeUID(uid types.UID) {
	if uid != m.nodeUID {
		m.nodeUID = uid
		m.retryAll()
	}
}

// Expect announces a pod that has no status yet, so that its mirror is kept.
func (m *Machine) Expect(pod *v1.Pod, origin podspec.Source) {
	if l := m.local(pod, origin); l != nil {
		l.pod = pod
	}
}

// Publish gives the newest status of a pod, with only the fields that the agent owns.
func (m *Machine) Publish(pod *v1.Pod, origin podspec.Source, status *v1.PodStatus, deletable bool) {
	l := m.local(pod, origin)
	if l == nil {
		return
	}
	// The back-off after a refusal of an earlier status must not delay the pod's end.
	ends := deletable && !l.deletable || isTerminal(status) && !isTerminal(l.status)
	if s := m.slots[key{uid: pod.UID}]; s != nil && s.refused && ends {
		s.retryNow()
	}
	*l = local{pod: pod, status: status, deletable: deletable}
}

func isTerminal(status *v1.PodStatus) bool { return status != nil && podspec.Terminal(status.Phase) }

// local returns the entry for a pod on the node, and queues its slot, since the caller will change it.
func (m *Machine) local(pod *v1.Pod, origin podspec.Source) *local {
	var k key
	switch origin {
	case podspec.SourceAPI:
		k.uid = pod.UID
	case podspec.SourceFile, podspec.SourceURL:
		k.mirror = nameOf(pod)
		m.statics[pod.UID] = k
	case podspec.SourceRun:
		return nil
	default:
		// An orphan may have no known source.
		return nil
	}
	s := m.slot(k)
	m.enqueue(s)
	if l := s.find(pod.UID); l != nil {
		return l
	}
	s.locals = append(s.locals, &local{pod: pod})
	s.retryNow()
	return s.locals[len(s.locals)-1]
}

// Forget says that a pod is wholly gone from the node.
func (m *Machine) Forget(uid types.UID) {
	k, static := m.statics[uid]
	if !static {
		k = key{uid: uid}
	}
	delete(m.statics, uid)
	s := m.slots[k]
	if s == nil {
		return
	}
	s.locals = slices.DeleteFunc(s.locals, func(l *local) bool { return l.pod.UID == uid })
	if static && s.stored != nil && LocalUID(s.stored) == uid {
		// If the UID comes back it is a new pod, which must not inherit this mirror's status.
		s.outdated = MirrorUID(s.stored.UID)
	}
	s.retryNow()
	m.enqueue(s)
}

// Listed says that each pod of a source's first full list has been announced.
// Until then a mirror without a static pod is left alone.
func (m *Machine) Listed(origin podspec.Source) {
	if origin.IsStatic() && !m.listed[origin] {
		m.listed[origin] = true
		m.retryAll()
	}
}

// SawAll gives a full list of the node's pods in the API server, mirrors
// included. The watch goes on from it.
func (m *Machine) SawAll(pods []*v1.Pod) {
	listed := make(map[key]*v1.Pod, len(pods))
	for _, pod := range pods {
		k := keyOf(pod)
		listed[k] = pod
		m.slot(k)
	}
	// A list is trusted even where the response to a write was newer. That costs one
	// conflict at worst, and recovers from a server that was restored from a backup.
	for k, s := range m.slots {
		s.version, s.deleted = 0, ""
		s.store(listed[k])
	}
	m.apiListed = true
	m.retryAll()
}

// Saw gives a pod or a mirror that the watch showed as added or changed.
func (m *Machine) Saw(pod *v1.Pod) {
	s := m.slot(keyOf(pod))
	s.observe(pod)
	m.enqueue(s)
}

// SawGone gives a pod or a mirror that the watch showed as deleted.
func (m *Machine) SawGone(pod *v1.Pod) {
	s := m.slots[keyOf(pod)]
	if s == nil || s.stored != nil && s.stored.UID != pod.UID {
		return
	}
	s.version = max(s.version, versionOf(pod))
	s.store(nil)
	s.retryNow()
	m.enqueue(s)
}

// Done gives the outcome of a request, and the pod that the server returned.
func (m *Machine) Done(now Time, op Op, outcome Outcome, answer *v1.Pod) {
	s := op.owner()
	m.inFlight--
	s.finish(now, op, outcome, answer)
	m.enqueue(s)
}

// Next returns the requests to make now, and when to call it again.
func (m *Machine) Next(now Time) (ops []Op, wake Time) {
	for _, s := range m.timed {
		if s.wake <= now {
			m.enqueue(s)
		}
	}
	for len(m.queue) > 0 && m.inFlight < m.parallel {
		s := m.queue[0]
		m.queue[0], m.queue = nil, m.queue[1:]
		s.queued = false
		ops = m.sync(now, s, ops)
	}
	// A slot that is still queued needs no timer: it is synced when a request ends.
	for _, s := range m.timed {
		s.timed = s.wake != Never && !s.queued
	}
	m.timed = slices.DeleteFunc(m.timed, func(s *slot) bool { return !s.timed })
	wake = Never
	for _, s := range m.timed {
		wake = min(wake, s.wake)
	}
	return ops, wake
}

// Drained reports whether every API pod has ended and no request is pending.
func (m *Machine) Drained() bool {
	for k, s := range m.slots {
		if !k.isMirror() && len(s.locals) > 0 && !isTerminal(s.locals[0].status) {
			return false
		}
	}
	return m.inFlight+len(m.queue)+len(m.timed) == 0
}

// sync appends to ops what one slot needs now, and sets the slot's wake-up time.
func (m *Machine) sync(now Time, s *slot, ops []Op) []Op {
	s.wake = Never
	if s.busy {
		return ops
	}
	if s.stored == nil && len(s.locals) == 0 {
		delete(m.slots, s.key)
		return ops
	}
	if now < s.retryAt {
		s.wake = s.retryAt
	} else {
		var op Op
		if s.key.isMirror() {
			op = m.nextForMirror(s)
		} else {
			op = s.nextForPod(now, len(m.timed))
		}
		ops, s.reports = append(ops, s.reports...), nil
		if op != nil {
			s.busy = true
			m.inFlight++
			ops = append(ops, op)
		}
	}
	if s.wake != Never && !s.timed {
		s.timed = true
		m.timed = append(m.timed, s)
	}
	return ops
}

func (m *Machine) slot(k key) *slot {
	s := m.slots[k]
	if s == nil {
		s = &slot{key: k, wake: Never, pendingSince: Never}
		m.slots[k] = s
	}
	return s
}

func (m *Machine) enqueue(s *slot) {
	if !s.queued {
		s.queued = true
		m.queue = append(m.queue, s)
	}
}

// retryAll queues every slot, in a fixed order.
func (m *Machine) retryAll() {
	for _, k := range slices.SortedFunc(maps.Keys(m.slots), func(a, b key) int {
		return cmp.Or(cmp.Compare(a.uid, b.uid), cmp.Compare(a.mirror.Namespace, b.mirror.Namespace), cmp.Compare(a.mirror.Name, b.mirror.Name))
	}) {
		m.slots[k].retryNow()
		m.enqueue(m.slots[k])
	}
}
