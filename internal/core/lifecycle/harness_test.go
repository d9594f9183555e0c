package lifecycle_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/statussync"
)

const relistPeriod = 14 * time.Second

// harness is a node whose every part does as a script says, at once and in order.
type harness struct {
	t     *testing.T
	out   strings.Builder
	quiet bool
	// shown holds the routine calls that the script wants to see.
	shown map[string]bool

	now     lifecycle.Time
	elapsed time.Duration
	config  lifecycle.Config
	// queue holds what happens next, with no time passing.
	queue []func()

	node    *v1.Node
	files   map[podspec.Source]map[string]*v1.Pod
	records map[types.UID][]byte
	runtime
	server
	usage
	devices
	// agent is nil while it is dead.
	agent *agent
}

type agent struct {
	ledger           *ledger.Ledger
	publisher        *statussync.Machine
	publishAt        statussync.Time
	relistAt, tickAt time.Duration
	pods             map[types.UID]*pod
	sawOutage        bool
	listedPods       bool
}

type pod struct {
	*lifecycle.Pod
	status  *v1.PodStatus
	summary string
}

func newHarness(t *testing.T) *harness {
	s := &harness{
		t: t, shown: map[string]bool{}, records: map[types.UID][]byte{},
		now:    lifecycle.Time{Wall: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), Mono: lifecycle.Instant(time.Hour)},
		config: lifecycle.Config{Boot: "boot"},
		files:  map[podspec.Source]map[string]*v1.Pod{podspec.SourceFile: {}, podspec.SourceRun: {}},
		usage:  usage{uses: map[string]uint64{}}, runtime: newRuntime(), server: server{objects: map[string]*v1.Pod{}},
		node: &v1.Node{Status: v1.NodeStatus{
			Allocatable: v1.ResourceList{v1.ResourceCPU: resource.MustParse("2")},
			Addresses:   []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.0.2.1"}},
		}},
	}
	s.startAgent()
	s.runUntilIdle()
	return s
}

func (s *harness) print(who any, format string, args ...any) {
	if !s.quiet {
		fmt.Fprintf(&s.out, "  %7.2f %s: %s\n", s.elapsed.Seconds(), who, fmt.Sprintf(format, args...))
	}
}

func (s *harness) later(f func()) { s.queue = append(s.queue, f) }

// updateLedger queues an input for the ledger, which gets it unless the agent dies first.
func (s *harness) updateLedger(input func(*ledger.Ledger) []ledger.Order) {
	a := s.agent
	s.later(func() {
		if a != nil && a == s.agent {
			s.carryOut(input(a.ledger))
		}
	})
}

func (s *harness) startAgent() {
	var records []*lifecycle.Record
	for _, uid := range slices.Sorted(maps.Keys(s.records)) {
		r, err := record.Decode(s.records[uid])
		if err != nil {
			s.t.Fatal(err)
		}
		records = append(records, r)
	}
	config := ledger.Config{
		Sources:    []podspec.Source{podspec.SourceAPI, podspec.SourceFile, podspec.SourceRun},
		Backends:   map[string]ledger.Backend{"": {CanResize: true, CollectsImages: true}},
		Protection: s.protection,
	}
	s.readCheckpoints(&config)
	l, orders := ledger.New(config, records)
	s.agent = &agent{ledger: l, publisher: statussync.New("node", 8), publishAt: statussync.Never, pods: map[types.UID]*pod{}}
	s.agent.publisher.SetNodeUID("node")
	s.carryOut(orders)
	s.carryOut(l.SetNode(s.node))
	s.relist()
	s.readFiles(podspec.SourceFile)
	s.readFiles(podspec.SourceRun)
	s.listPods()
}

func (s *harness) readFiles(kind podspec.Source) {
	var pods []*v1.Pod
	for _, name := range slices.Sorted(maps.Keys(s.files[kind])) {
		pods = append(pods, s.files[kind][name])
	}
	s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Replace(kind, pods) })
}

func (s *harness) relist() {
	a := s.agent
	a.relistAt = s.elapsed + relistPeriod
	if s.runtimeDown {
		a.sawOutage = true
		return
	}
	if s.listingLags {
		return
	}
	if a.sawOutage {
		a.sawOutage = false
		s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Recovered("") })
	}
	listing := s.list()
	s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Listed("", listing) })
}

func (s *harness) carryOut(orders []ledger.Order) {
	a := s.agent
	for _, order := range orders {
		switch o := order.(type) {
		case ledger.Spawn:
			if a.pods[o.UID] = (&pod{Pod: lifecycle.New(s.config, o.Identity)}); o.Record != nil {
				a.pods[o.UID].Pod = lifecycle.Restore(s.config, s.now, o.Record)
			}
		case ledger.Tell:
			s.send(a.pods[o.UID], o.Input)
		case ledger.Expect:
			a.publisher.Expect(o.Pod, o.Origin)
		case ledger.SourceListed:
			a.publisher.Listed(o.Origin)
		case ledger.Forget:
			delete(a.pods, o.UID)
			a.publisher.Forget(o.UID)
		case ledger.Pressure:
			s.print("node", "conditions %v", o.Conditions)
		case ledger.Warn:
			s.print("node", "event %s: %s", o.Reason, o.Message)
		case ledger.Measure:
			s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Measured(s.now.Mono, o.Scope, s.stats()) })
		case ledger.ListImages:
			s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.ImagesListed(s.now.Mono, s.images, false) })
		case ledger.RemoveImages:
			s.removeImages(o.IDs)
		case ledger.AskPlugin:
			s.ask(o)
		case ledger.GrantsChanged:
			s.writeCheckpoints()
		case ledger.NoPressure, ledger.WatchMemory, ledger.ReadNode, ledger.Settled:
			// Transcripts do not show these.
		}
	}
}

func (s *harness) alive(p *pod) bool { return s.agent != nil && s.agent.pods[p.Identity().UID] == p }

func (s *harness) send(p *pod, in lifecycle.Input) {
	s.later(func() {
		if s.alive(p) {
			s.step(p, in)
		}
	})
}

func (s *harness) step(p *pod, in lifecycle.Input) {
	id := p.Identity()
	if pending, ok := in.(lifecycle.AdmissionPending); ok {
		s.print(id.UID, "admission pending: %s", pending.Message)
	}
	for _, effect := range p.Step(s.now, in) {
		switch e := effect.(type) {
		case lifecycle.Call:
			s.begin(&call{pod: p, Call: e})
		case lifecycle.Cancel:
			s.cancel(p, e.ID)
		case lifecycle.Event:
			if e.Type == v1.EventTypeWarning && !s.shown["log"] || s.shown["events"] {
				s.print(id.UID, "event %s: %s", e.Reason, e.Message)
			}
		case lifecycle.Log:
			if s.shown["log"] {
				s.print(id.UID, "log %s: %s", e.Reason, e.Message)
			}
		case lifecycle.Notice:
			if e == lifecycle.Forgotten {
				s.print(id.UID, "forgotten")
			}
			s.carryOut(s.agent.ledger.Notice(id.UID, e))
		}
	}
	if p.Status() != p.status {
		p.status = p.Status()
		if summary := summarize(p.status); summary != p.summary {
			p.summary = summary
			s.print(id.UID, "status %s", summary)
		}
	}
	if s.alive(p) && p.Publishable() {
		s.agent.publisher.Publish(p.Spec(), id.Origin, p.status, p.Deletable())
	}
}

// runUntilIdle lets all happen that needs no time to pass.
func (s *harness) runUntilIdle() {
	for steps := 0; ; steps++ {
		if steps > 10000 {
			s.t.Fatalf("no rest without time passing:\n%s", s.out.String())
		}
		if len(s.queue) == 0 && !s.publish() {
			return
		}
		if len(s.queue) > 0 {
			next := s.queue[0]
			s.queue = s.queue[1:]
			next()
		}
	}
}

func (s *harness) wait(d time.Duration) {
	for end := s.elapsed + d; s.elapsed < end; {
		gap := end - s.elapsed
		for _, c := range s.pending {
			if stop, ok := c.Action.(lifecycle.Stop); ok && c.signalled {
				gap = min(gap, stop.Deadline.Sub(s.now.Mono))
			}
		}
		if a := s.agent; a != nil {
			gap = min(gap, a.relistAt-s.elapsed, a.tickAt-s.elapsed, a.publishAt-s.elapsed)
			for _, p := range a.pods {
				if wake, ok := p.Wake(); ok {
					gap = min(gap, wake.Sub(s.now.Mono))
				}
			}
		}
		gap = max(gap, 0)
		s.elapsed, s.now = s.elapsed+gap, lifecycle.Time{Wall: s.now.Wall.Add(gap), Mono: s.now.Mono.Add(gap)}
		s.killOverdue()
		if a := s.agent; a != nil {
			for _, uid := range slices.Sorted(maps.Keys(a.pods)) {
				if wake, ok := a.pods[uid].Wake(); ok && wake <= s.now.Mono {
					s.send(a.pods[uid], lifecycle.Tick{})
				}
			}
			if a.tickAt <= s.elapsed {
				a.tickAt = s.elapsed + eviction.TickPeriod
				s.carryOut(a.ledger.Tick(s.now.Mono))
			}
			if a.relistAt <= s.elapsed {
				s.relist()
			}
		}
		s.runUntilIdle()
	}
}

// summarize gives what matters of a status in one line.
func summarize(status *v1.PodStatus) string {
	words := []string{string(status.Phase), status.Reason, status.PodIP}
	for _, c := range status.Conditions {
		switch holds := c.Status == v1.ConditionTrue; c.Type {
		case v1.PodScheduled, v1.ContainersReady, v1.PodReadyToStartContainers:
		case v1.PodInitialized:
			if !holds {
				words = append(words, "uninitialized")
			}
		default:
			if holds {
				words = append(words, string(c.Type), c.Reason)
			}
		}
	}
	parts := []string{strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), " ")}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses) {
		text := fmt.Sprintf("%s#%d ", c.Name, c.RestartCount)
		switch state := c.State; {
		case state.Terminated != nil:
			text += fmt.Sprintf("%s(%d)", cmp.Or(state.Terminated.Reason, "terminated"), state.Terminated.ExitCode)
		case state.Waiting != nil:
			text += state.Waiting.Reason
		case c.Ready:
			text += "ready"
		case c.Started != nil && *c.Started:
			text += "running"
		default:
			text += "starting"
		}
		if last := c.LastTerminationState.Terminated; last != nil {
			text += fmt.Sprintf(" after %s(%d)", last.Reason, last.ExitCode)
		}
		if r := c.Resources; r != nil && !r.Requests.Cpu().IsZero() {
			text += " cpu=" + r.Requests.Cpu().String()
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}
