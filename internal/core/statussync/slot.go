package statussync

import (
	"bytes"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// key identifies an API pod by its UID, or a mirror by its name: that is all
// that a static pod shares with the mirrors that come and go for it.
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

// versionOf returns 0 for a version that is no number, so that none is stale.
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

	// held is the server's copy, or nil; version is the newest seen under this key.
	held    *v1.Pod
	version uint64
	// deleted is an object that is known to be gone, whatever a late watch says.
	deleted  types.UID
	outdated MirrorUID
	history

	busy     bool
	failures int
	retryAt  Time
	// refused is set if the server turned down the last write, and reduced if that
	// write was only the essentials of a status.
	refused, reduced bool
	reports          []Op

	queued, timed bool
	wake          Time
	// owedSince is when the status began to differ, or Never.
	owedSince Time
	// crowd is the most pods that have waited at once since then.
	crowd int
}

// history is what is remembered of one object in the API server.
type history struct {
	// restarts holds the restart counts that it had at first sight.
	restarts map[string]int32
	// from and sent are the agent's status and the merged one, of the last write.
	// echo is what the server made of it, for it may drop fields.
	from, sent, echo *v1.PodStatus
	// touched is set when another writer changes the status.
	touched  bool
	reported []string
}

func (s *slot) find(uid types.UID) *local {
	if i := slices.IndexFunc(s.locals, func(l *local) bool { return l.pod.UID == uid }); i >= 0 {
		return s.locals[i]
	}
	return nil
}

// see takes a copy from the watch or from an answer, unless a newer one is known.
func (s *slot) see(pod *v1.Pod) {
	if versionOf(pod) < s.version || pod.UID == s.deleted {
		return
	}
	if s.held == nil || s.held.ResourceVersion != pod.ResourceVersion {
		s.retryAt = 0
	}
	s.hold(pod)
}

func (s *slot) hold(pod *v1.Pod) {
	old := s.held
	s.held = pod
	switch {
	case pod == nil:
		s.history, s.owedSince = history{}, Never
		return
	case old == nil || old.UID != pod.UID:
		s.history, s.owedSince = history{restarts: restartCounts(&pod.Status)}, Never
	case !same(&old.Status, &pod.Status) && !same(s.sent, &pod.Status):
		s.touched = true
	}
	s.version = versionOf(pod)
}

func (s *slot) drop(uid types.UID) {
	if s.held != nil && s.held.UID == uid {
		s.hold(nil)
		s.deleted = uid
	}
}

func (s *slot) retryNow() { s.failures, s.retryAt = 0, 0 }

func (s *slot) finish(now Time, op Op, outcome Outcome, answer *v1.Pod) {
	s.busy = false
	done := outcome == OK
	// For a delete, a conflict means that the name has passed to another pod.
	gone := done || outcome == NotFound || outcome == Conflict
	switch op := op.(type) {
	case WriteStatus:
		done = s.wrote(op, outcome, answer)
	case CreateMirror:
		if done {
			s.see(answer)
		}
		done = s.held != nil || done
	case DeleteMirror:
		if done = gone; done {
			s.drop(types.UID(op.UID))
		}
	case DeletePod:
		if done = gone; done {
			s.drop(op.UID)
		}
	}
	if done {
		s.retryNow()
		return
	}
	limit := maxRetry
	if outcome == Refused {
		limit = maxRefusedRetry
	}
	s.retryAt = now + min(firstRetry<<min(s.failures, 16), limit)
	s.failures++
}

// wrote takes the outcome of a status write, and reports whether the next
// request may follow at once.
func (s *slot) wrote(op WriteStatus, outcome Outcome, answer *v1.Pod) bool {
	if s.held == nil || s.held.UID != op.Base.UID {
		return true
	}
	s.refused = outcome == Refused
	switch outcome {
	case OK:
		s.see(answer)
		s.echo, s.owedSince = &answer.Status, Never
		s.touched = !same(s.echo, &s.held.Status)
		return true
	case NotFound:
		s.drop(op.Base.UID)
		return true
	case Conflict:
		// If the newer copy has not come yet, the watch will bring it.
		return s.held.ResourceVersion != op.Base.ResourceVersion
	default:
		return false
	}
}

// owed returns the status that the server should hold, or nil if it does.
func (s *slot) owed(l *local) *v1.PodStatus {
	if l.status == nil || same(l.status, s.from) && same(s.echo, &s.held.Status) {
		return nil
	}
	status, stuck := merge(l.status, s.held, s.restarts)
	for _, name := range stuck {
		if !slices.Contains(s.reported, name) {
			s.reported = append(s.reported, name)
			s.reports = append(s.reports, Report{request{s}, s.held, name})
		}
	}
	if same(status, &s.held.Status) {
		return nil
	}
	return status
}

func (s *slot) write(l *local, status *v1.PodStatus) Op {
	s.from, s.sent, s.echo, s.reduced = l.status, status, nil, false
	return WriteStatus{request{s}, s.held, status}
}

// writeEssentials writes no more than how the pod ended. The whole status stays owed.
func (s *slot) writeEssentials(status *v1.PodStatus) Op {
	s.from, s.sent, s.echo, s.reduced = nil, essentials(status, &s.held.Status), nil, true
	return WriteStatus{request{s}, s.held, s.sent}
}

// same compares the wire forms, which is many times faster than reflection.
func same(a, b *v1.PodStatus) bool {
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
