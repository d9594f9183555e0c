package lifecycle_test

import (
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/statussync"
)

// server is the harness's API server.
type server struct {
	objects            map[string]*v1.Pod
	version, mirrors   int
	apiDown, watchLags bool
	// backlog holds what the watch has yet to deliver.
	backlog []func()
	// refuses says which statuses it turns down: "all", or those with "addresses".
	refuses string
}

func (s *harness) listPods() {
	if s.apiDown || s.agent == nil {
		return
	}
	var all, own []*v1.Pod
	for _, name := range slices.Sorted(maps.Keys(s.objects)) {
		all = append(all, s.objects[name])
		if !statussync.IsMirror(s.objects[name]) {
			own = append(own, s.objects[name])
		}
	}
	s.agent.listedPods, s.backlog = true, nil
	s.agent.publisher.SawAll(all)
	s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Replace(podspec.SourceAPI, own) })
}

func (s *harness) watch(deliver func()) {
	if s.agent == nil || s.apiDown || !s.agent.listedPods {
		return
	}
	if s.watchLags {
		s.backlog = append(s.backlog, deliver)
		return
	}
	deliver()
}

func (s *harness) store(pod *v1.Pod) *v1.Pod {
	old := s.objects[pod.Name]
	s.version++
	pod.ResourceVersion, s.objects[pod.Name] = strconv.Itoa(s.version), pod
	s.watch(func() {
		s.agent.publisher.Saw(pod)
		if !statussync.IsMirror(pod) && (old == nil || statussync.Matters(old, pod)) {
			s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Put(podspec.SourceAPI, pod) })
		}
	})
	return pod
}

func (s *harness) erase(name string, uid types.UID) statussync.Outcome {
	pod := s.objects[name]
	if pod == nil || pod.UID != uid {
		return statussync.Conflict
	}
	delete(s.objects, name)
	s.watch(func() {
		s.agent.publisher.SawGone(pod)
		s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Gone(podspec.SourceAPI, uid) })
	})
	return statussync.OK
}

// publish makes the publisher's requests, and reports whether there were any.
func (s *harness) publish() bool {
	a := s.agent
	if a == nil {
		return false
	}
	var ops []statussync.Op
	ops, a.publishAt = a.publisher.Next(s.elapsed)
	for _, op := range ops {
		if report, ok := op.(statussync.Report); ok {
			s.print("api", "event: another writer terminated %s of %s", report.Container, report.Pod.Name)
			continue
		}
		outcome, answer := statussync.Failed, (*v1.Pod)(nil)
		if !s.apiDown {
			outcome, answer = s.serve(op)
		}
		a.publisher.Done(s.elapsed, op, outcome, answer)
	}
	return len(ops) > 0
}

func (s *harness) serve(op statussync.Op) (statussync.Outcome, *v1.Pod) {
	switch op := op.(type) {
	case statussync.WriteStatus:
		stored := s.objects[op.Base.Name]
		if stored == nil || stored.UID != op.Base.UID || stored.ResourceVersion != op.Base.ResourceVersion {
			s.print("api", "write to %s refused: conflict", op.Base.UID)
			return statussync.Conflict, nil
		}
		badAddress := s.refuses == "addresses" && op.Status.PodIP != ""
		if s.refuses == "all" || badAddress {
			s.print("api", "write of %s to %s refused", op.Status.Phase, op.Base.UID)
			return statussync.Refused, nil
		}
		text := "write to " + string(stored.UID)
		if p := s.agent.pods[statussync.LocalUID(stored)]; p == nil || summarize(op.Status) != p.summary {
			text += ": " + summarize(op.Status)
		}
		s.print("api", "%s", text)
		pod := *stored
		pod.Status = *op.Status
		return statussync.OK, s.store(&pod)
	case statussync.CreateMirror:
		if s.objects[op.Pod.Name] != nil {
			return statussync.Conflict, nil
		}
		s.mirrors++
		pod := *op.Pod
		pod.UID, pod.Status.Phase = types.UID("mirror"+strconv.Itoa(s.mirrors)), v1.PodPending
		s.print("api", "create %s for %s", pod.UID, statussync.LocalUID(&pod))
		return statussync.OK, s.store(&pod)
	case statussync.DeleteMirror:
		s.print("api", "delete %s", op.UID)
		return s.erase(op.Name.Name, types.UID(op.UID)), nil
	case statussync.DeletePod:
		s.print("api", "delete %s", op.UID)
		return s.erase(op.Name.Name, op.UID), nil
	case statussync.Report:
		s.t.Fatal("a report is an event, which publish prints")
	}
	return statussync.Refused, nil
}
