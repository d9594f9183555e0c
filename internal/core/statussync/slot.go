package statussync

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/backoff"
)

// key identifies an API pod by its UID, and a mirror by its name, since a static pod
// may have several mirrors in turn, each with a new UID.
type key struct {
	uid    types.UID
	mirror types.NamespacedName
}

func keyOf(pod *v1.Pod) key {
	if IsMirror(pod) {
		return key{mirror: nameOf(pod)}
	}
	return key{uid: pod.UID}
}

func (k key) isMirror() bool { return k.uid == "" }

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// versionOf returns 0 for a version that is not a number, so that no copy counts as stale.
func versionOf(pod *v1.Pod) uint64 {
	version, _ := strconv.ParseUint(pod.ResourceVersion, 10, 64)
	return version
}

// local is a pod on the node. Its status is nil until it is published.
type local struct {
	pod       *v1.Pod
	status    *v1.PodStatus
	deletable bool
}

// slot pairs what the node knows with one object in the API server.
type slot struct {
	key key
	// locals has two pods while a static pod waits for the one that it replaces.
	locals []*local

	// stored is the server's copy, or nil. version is the newest seen under this key.
	stored  *v1.Pod
	version uint64
	// deleted is an object that is known to be gone, whatever a late watch event says.
	deleted types.UID
	// outdated is a mirror whose static pod has gone.
	outdated MirrorUID
	history

	// busy is set while a request is in flight.
	busy bool
	// retryDelay is the back-off after the last failure, and retryAt its end.
	retryDelay time.Duration
	retryAt    Time
	// refused is set if the server refused the last write, and reduced if that
	// write had only the essentials of a status.
	refused, reduced bool
	reports          []Op

	queued, timed bool
	wake          Time
	// pendingSince is when the status began to differ from the stored one, or Never.
	pendingSince Time
	// backlog is the most pods whose writes have been delayed at once since then.
	backlog int
}

// history is what is remembered of one object in the API server.
type history struct {
	// restarts holds the restart counts that it had when it was first seen.
	restarts map[string]int32
	// These describe the last write: the agent's status, the merged one that was sent, and
	// the one in the response, from which the server may have dropped fields.
	from, sent, echo *v1.PodStatus
	// changedByOthers is set when another writer changes the status.
	changedByOthers bool
	reported        []string
}

func (s *slot) find(uid types.UID) *local {
	if i := slices.IndexFunc(s.locals, func(l *local) bool { return l.pod.UID == uid }); i >= 0 {
		return s.locals[i]
	}
	return nil
}

// observe takes a copy from the watch or from a response, unless a newer one is known.
func (s *slot) observe(pod *v1.Pod) {
	if versionOf(pod) < s.version || pod.UID == s.deleted {
		return
	}
	if s.stored == nil || s.stored.ResourceVersion != pod.ResourceVersion {
		s.retryAt = 0
	}
	s.store(pod)
}

func (s *slot) store(pod *v1.Pod) {
	old := s.stored
	s.stored = pod
	switch {
	case pod == nil:
		s.history, s.pendingSince = history{}, Never
		return
	case old == nil || old.UID != pod.UID:
		s.history, s.pendingSince = history{restarts: restartCounts(&pod.Status)}, Never
	case !same(&old.Status, &pod.Status) && !same(s.sent, &pod.Status):
		s.changedByOthers = true
	}
	s.version = versionOf(pod)
	s.shareStatuses()
}

// shareStatuses lets the stored status stand for those of the history that equal it, as
// they mostly do. Each would keep a copy of the status, or of the whole pod, in memory.
func (s *slot) shareStatuses() {
	for _, status := range []**v1.PodStatus{&s.sent, &s.echo} {
		if same(*status, &s.stored.Status) {
			*status = &s.stored.Status
		}
	}
}

func (s *slot) drop(uid types.UID) {
	if s.stored != nil && s.stored.UID == uid {
		s.store(nil)
		s.deleted = uid
	}
}

func (s *slot) retryNow() { s.retryDelay, s.retryAt = 0, 0 }

func (s *slot) finish(now Time, op Op, outcome Outcome, answer *v1.Pod) {
	s.busy = false
	done := outcome == OK
	// For a delete, a conflict means that the name has passed to another pod.
	gone := done || outcome == NotFound || outcome == Conflict
	switch op := op.(type) {
	case WriteStatus:
		done = s.finishWrite(op, outcome, answer)
	case CreateMirror:
		if done {
			s.observe(answer)
		}
		done = s.stored != nil || done
	case DeleteMirror:
		done = gone
		if gone {
			s.drop(types.UID(op.UID))
		}
	case DeletePod:
		done = gone
		if gone {
			s.drop(op.UID)
		}
	case Report:
		// A report is not a request, and has no outcome.
	}
	if done {
		s.retryNow()
		return
	}
	limit := maxRetry
	if outcome == Refused {
		limit = maxRefusedRetry
	}
	s.retryDelay = backoff.Next(s.retryDelay, firstRetry, limit)
	s.retryAt = now + s.retryDelay
}

// finishWrite takes the outcome of a status write, and reports whether the next
// request may follow at once.
func (s *slot) finishWrite(op WriteStatus, outcome Outcome, answer *v1.Pod) bool {
	if s.stored == nil || s.stored.UID != op.Base.UID {
		return true
	}
	s.refused = outcome == Refused
	switch outcome {
	case OK:
		// The watch's copy is the one to keep, since the watch holds it anyway.
		if answer.ResourceVersion != s.stored.ResourceVersion {
			s.observe(answer)
		}
		s.echo, s.pendingSince = &answer.Status, Never
		s.shareStatuses()
		s.changedByOthers = !same(s.echo, &s.stored.Status)
		return true
	case NotFound:
		s.drop(op.Base.UID)
		return true
	case Conflict:
		// If the newer copy has not come yet, the watch will bring it.
		return s.stored.ResourceVersion != op.Base.ResourceVersion
	case Refused, Failed:
		// The caller backs off.
	}
	return false
}

// pendingStatus returns the status that the server should have, or nil if it has it.
func (s *slot) pendingStatus(l *local) *v1.PodStatus {
	if l.status == nil || same(l.status, s.from) && same(s.echo, &s.stored.Status) {
		return nil
	}
	status, stuck := merge(l.status, s.stored, s.restarts)
	for _, name := range stuck {
		if !slices.Contains(s.reported, name) {
			s.reported = append(s.reported, name)
			s.reports = append(s.reports, Report{request{s}, s.stored, name})
		}
	}
	if same(status, &s.stored.Status) {
		return nil
	}
	return status
}

func (s *slot) write(l *local, status *v1.PodStatus) Op {
	s.from, s.sent, s.echo, s.reduced = l.status, status, nil, false
	return WriteStatus{request{s}, s.stored, status}
}

// writeEssentials writes only how the pod ended. The full status stays pending.
func (s *slot) writeEssentials(status *v1.PodStatus) Op {
	s.from, s.sent, s.echo, s.reduced = nil, essentials(status, &s.stored.Status), nil, true
	return WriteStatus{request{s}, s.stored, s.sent}
}

// message is a pointer to an API type.
type message[T any] interface {
	*T
	Size() int
	MarshalToSizedBuffer(buffer []byte) (int, error)
}

// same compares the wire forms, which is many times faster than reflection.
func same[T any, M message[T]](a, b M) bool {
	if a == nil || b == nil || a == b {
		return a != nil && a == b
	}
	size := a.Size()
	if size != b.Size() {
		return false
	}
	both := make([]byte, 2*size)
	_, errA := a.MarshalToSizedBuffer(both[:size])
	_, errB := b.MarshalToSizedBuffer(both[size:])
	return errA == nil && errB == nil && bytes.Equal(both[:size], both[size:])
}
