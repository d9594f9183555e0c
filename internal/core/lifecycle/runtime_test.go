package lifecycle_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// runtime is the harness's container runtime and disk.
type runtime struct {
	pods   map[types.UID]*backend.Pod
	lastID int
	// history holds every event, even those that were lost.
	history                              []backend.Change
	eventsLost, runtimeDown, listingLags bool

	// hangs and faults are by a call's verb, or its verb and container.
	hangs  map[string]bool
	faults map[string]error
	// pending are the calls that have not returned, and lateCalls those that timed out
	// and have yet to take effect.
	pending, lateCalls []*call

	missingImages, ignoresSignals map[string]bool
	// results are by container and kind of probe. The default is a pass.
	results map[string]string
	// addresses are what the network plugin gives each sandbox, if they are set.
	addresses []string
}

func newRuntime() runtime {
	return runtime{
		pods: map[types.UID]*backend.Pod{}, hangs: map[string]bool{}, faults: map[string]error{},
		missingImages: map[string]bool{}, ignoresSignals: map[string]bool{}, results: map[string]string{},
	}
}

type call struct {
	lifecycle.Call
	pod *pod
	// seen is what an inspection found when it began, and signalled marks a stop that waits.
	seen      backend.Pod
	signalled bool
}

// words returns a call's verb, the container that it is about, and how it is printed.
func (s *harness) words(c *call) (verb, container, text string) {
	of := func(verb string, id lifecycle.RunID) (string, string, string) {
		return verb, id.Name, fmt.Sprintf("%s %s#%d", verb, id.Name, id.Attempt)
	}
	switch a := c.Action.(type) { //nolint:gochecksumtype // Any other action is printed as the name of its type.
	case lifecycle.RunSandbox:
		return "run-sandbox", "", fmt.Sprint("run-sandbox ", a.Attempt)
	case lifecycle.StopSandbox:
		return "stop-sandbox", "", fmt.Sprint("stop-sandbox ", a.Attempt)
	case lifecycle.RemoveSandbox:
		return "remove-sandbox", "", fmt.Sprint("remove-sandbox ", a.Attempt)
	case lifecycle.FindImage:
		return "find", a.Container, "find " + a.Image
	case lifecycle.PullImage:
		return "pull", a.Container, "pull " + a.Image
	case lifecycle.FindVolumeImage:
		return "find", a.Volume, "find " + a.Image + " for " + a.Volume
	case lifecycle.PullVolumeImage:
		return "pull", a.Volume, "pull " + a.Image + " for " + a.Volume
	case lifecycle.MountImage:
		return "mount-image", a.Volume, "mount-image " + a.ID + " as " + a.Volume
	case lifecycle.RefreshVolume:
		return "refresh", a.Name, "refresh " + a.Name
	case lifecycle.RefreshHosts:
		return "refresh-hosts", "", "refresh-hosts"
	case lifecycle.Create:
		verb, container, text = of("create", a.RunID)
		if s.shown["addresses"] {
			text += fmt.Sprintf(" with pod %v, host %v", a.IPs, a.HostIPs)
		}
		return verb, container, text + describeAssignment(a.Grant.Of(a.Name), a.CPUs)
	case lifecycle.Allocate:
		return "allocate", a.Container, fmt.Sprintf("allocate %v to %s", a.Devices.IDs(), a.Container)
	case lifecycle.PreStart:
		return "pre-start", a.Container, fmt.Sprintf("pre-start %v for %s", a.Devices.IDs(), a.Container)
	case lifecycle.PrepareClaims:
		return "prepare-claims", "", "prepare-claims"
	case lifecycle.ReleaseClaims:
		return "release-claims", "", "release-claims"
	case lifecycle.SetCPUs:
		verb, container, text = of("set-cpus", a.RunID)
		return verb, container, text + " to " + a.CPUs
	case lifecycle.Start:
		return of("start", a.RunID)
	case lifecycle.Remove:
		return of("remove", a.RunID)
	case lifecycle.Stop:
		verb, container, text = of("stop", a.RunID)
		return verb, container, fmt.Sprintf("%s, kill at %.2f", text, (s.elapsed + a.Deadline.Sub(s.now.Mono)).Seconds())
	case lifecycle.Probe:
		return of(strings.ToLower(string(a.Kind)), a.RunID)
	case lifecycle.Hook:
		if a.Kind == backend.PreStop {
			return of("pre-stop", a.RunID)
		}
		return of("post-start", a.RunID)
	case lifecycle.Resize:
		return "resize", "", fmt.Sprint("resize ", a.Containers)
	case lifecycle.RemovePod:
		return "remove-pod", "", "remove-pod"
	}
	verb = strings.ToLower(strings.TrimPrefix(fmt.Sprintf("%T", c.Action), "lifecycle."))
	return verb, "", verb
}

// routine calls are printed only if the script asks, or makes them fail or hang.
var routine = []string{"inspect", "mount", "find", "save", "erase", "release", "checkpoint", "startup", "liveness", "readiness"}

// needNoRuntime are the calls that work while the runtime is down.
var needNoRuntime = []string{"save", "erase", "mount", "startup", "liveness", "readiness"}

func (s *harness) matches(c *call, pattern string) bool {
	verb, container, _ := s.words(c)
	return pattern == verb || pattern == verb+" "+container
}

func (s *harness) begin(c *call) {
	verb, container, text := s.words(c)
	uid := c.pod.Identity().UID
	c.seen = s.inspect(uid)
	s.pending = append(s.pending, c)
	err := s.faults[verb]
	if own, ok := s.faults[verb+" "+container]; ok {
		err = own
	}
	if s.runtimeDown && !slices.Contains(needNoRuntime, verb) {
		err = backend.Errorf(backend.ErrRetry, "the runtime is down")
	}
	switch {
	case err != nil:
		s.print(uid, "%s: %v", text, err)
		s.answer(c, lifecycle.Result{Err: err})
	case s.hangs[verb] || s.hangs[verb+" "+container]:
		s.print(uid, "%s (hangs)", text)
	default:
		if s.shown[verb] || !slices.Contains(routine, verb) {
			s.print(uid, "%s", text)
		}
		s.later(func() { s.proceed(c) })
	}
}

func (s *harness) answer(c *call, result lifecycle.Result) {
	if i := slices.Index(s.pending, c); i >= 0 {
		s.pending = slices.Delete(s.pending, i, i+1)
		result.ID = c.ID
		s.send(c.pod, result)
	}
}

func (s *harness) cancel(p *pod, id lifecycle.CallID) {
	s.later(func() {
		if i := slices.IndexFunc(s.pending, func(c *call) bool { return c.pod == p && c.ID == id }); i >= 0 {
			verb, container, _ := s.words(s.pending[i])
			s.print(p.Identity().UID, "cancel %s", strings.TrimSpace(verb+" "+container))
			s.answer(s.pending[i], lifecycle.Result{Err: context.Canceled})
		}
	})
}

// proceed lets a call take effect and return, but for a stop that is ignored.
func (s *harness) proceed(c *call) {
	if !slices.Contains(s.pending, c) {
		return
	}
	if stop, ok := c.Action.(lifecycle.Stop); ok && s.ignoresSignals[stop.Name] && stop.Deadline > s.now.Mono {
		if found := s.find(c.pod.Identity().UID, stop.RunID); found != nil && found.State == backend.Running {
			c.signalled = true
			return
		}
	}
	s.answer(c, s.perform(c))
}

func (s *harness) killOverdue() {
	for _, c := range slices.Clone(s.pending) {
		if c.signalled {
			s.proceed(c)
		}
	}
}

func (s *harness) perform(c *call) (r lifecycle.Result) {
	id := c.pod.Identity()
	switch a := c.Action.(type) {
	case lifecycle.Inspect:
		r.Found = c.seen
	case lifecycle.RunSandbox:
		r.Found.Sandboxes = []backend.Sandbox{s.runSandbox(id, a.Attempt)}
	case lifecycle.StopSandbox:
		s.stopSandbox(id.UID, a.Attempt)
	case lifecycle.RemoveSandbox:
		if p := s.pods[id.UID]; p != nil {
			p.Sandboxes = slices.DeleteFunc(p.Sandboxes, func(b backend.Sandbox) bool { return b.Attempt == a.Attempt })
			p.Containers = slices.DeleteFunc(p.Containers, func(c backend.Container) bool { return c.Sandbox == a.Attempt })
		}
	case lifecycle.FindImage:
		if r.Image.ID = a.Image; s.missingImages[a.Image] {
			r.Err = backend.ErrAbsent
		}
	case lifecycle.PullImage:
		r.Image.ID, s.missingImages[a.Image] = a.Image, false
	case lifecycle.FindVolumeImage:
		if r.Image.ID = "id-" + a.Image; s.missingImages[a.Image] {
			r.Err = backend.ErrAbsent
		}
	case lifecycle.PullVolumeImage:
		r.Image.ID, s.missingImages[a.Image] = "id-"+a.Image, false
	case lifecycle.Create:
		return returning(s.create(c.pod, a))
	case lifecycle.Start:
		return returning(s.start(id.UID, a.RunID))
	case lifecycle.Stop:
		found := s.find(id.UID, a.RunID)
		if found != nil && (found.State == backend.Running || found.State == backend.Unknown) {
			s.exit(id.UID, found, map[bool]int32{true: 137}[s.ignoresSignals[a.Name]], "")
		}
		return returning(found)
	case lifecycle.Remove:
		if found := s.find(id.UID, a.RunID); found != nil && found.Exit != nil && found.Exit.NeverRan {
			delete(s.pods[id.UID].Traces, a.Name)
		}
		s.remove(id.UID, a.RunID)
	case lifecycle.Probe:
		scripted := s.results[a.Name+" "+strings.ToLower(string(a.Kind))]
		found := s.find(id.UID, a.RunID)
		if r.Probe.Passed = scripted != "fail" && found != nil && found.State == backend.Running; !r.Probe.Passed {
			r.Probe.Output = "connection refused"
		}
		if stall, err := time.ParseDuration(scripted); err == nil {
			r.Probe = backend.ProbeResult{Output: "command timed out", Stalled: stall}
		}
	case lifecycle.Hook:
		if s.results[a.Name+" hook"] == "fail" {
			r.HookOutput, r.Err = "token=hunter2\n", backend.Errorf(backend.ErrPermanent, "command exited with 1")
		}
	case lifecycle.RemovePod:
		delete(s.pods, id.UID)
	case lifecycle.Save:
		s.records[id.UID], r.Err = record.Encode(a.Record)
	case lifecycle.Erase:
		delete(s.records, id.UID)
	case lifecycle.Allocate:
		return s.callPlugin(a.Devices)
	case lifecycle.PreStart:
		return s.callPlugin(a.Devices)
	case lifecycle.Checkpoint:
		s.carryOut(s.agent.ledger.Allocated(id.UID, a.Grant))
	case lifecycle.Mount, lifecycle.MountImage, lifecycle.RefreshVolume, lifecycle.RefreshHosts, lifecycle.Resize, lifecycle.Release,
		lifecycle.PrepareClaims, lifecycle.ReleaseClaims, lifecycle.SetCPUs:
		// These succeed, and change nothing that the harness models.
	}
	return r
}

func returning(c *backend.Container) lifecycle.Result {
	if c == nil {
		return lifecycle.Result{Err: backend.ErrAbsent}
	}
	return lifecycle.Result{Found: backend.Pod{Containers: []backend.Container{*c}}}
}

func (s *harness) newID() string {
	s.lastID++
	return fmt.Sprint("test://", s.lastID)
}

func (s *harness) inspect(uid types.UID) backend.Pod {
	p := s.pods[uid]
	if p == nil {
		return backend.Pod{}
	}
	return backend.Pod{Ref: p.Ref, Sandboxes: slices.Clone(p.Sandboxes), Containers: slices.Clone(p.Containers), Traces: maps.Clone(p.Traces)}
}

func (s *harness) list() (pods []backend.Pod) {
	for _, uid := range slices.Sorted(maps.Keys(s.pods)) {
		pods = append(pods, s.inspect(uid))
	}
	return pods
}

func (s *harness) changed(uid types.UID, suspect string) {
	change := backend.Change{Pod: s.inspect(uid), Suspect: suspect}
	s.history = append(s.history, change)
	if !s.eventsLost && !s.runtimeDown {
		s.deliverEvent(change)
	}
}

func (s *harness) deliverEvent(change backend.Change) {
	s.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Changed("", change) })
}

func (s *harness) runSandbox(id lifecycle.Identity, attempt uint32) backend.Sandbox {
	if s.pods[id.UID] == nil {
		s.pods[id.UID] = &backend.Pod{Ref: id.Ref(), Traces: map[string]uint32{}}
	}
	p := s.pods[id.UID]
	if i := slices.IndexFunc(p.Sandboxes, func(b backend.Sandbox) bool { return b.Attempt == attempt }); i >= 0 {
		return p.Sandboxes[i]
	}
	sandbox := backend.Sandbox{Attempt: attempt, ID: s.newID(), Ready: true, Origin: string(id.Origin), IPs: []string{fmt.Sprint("10.0.0.", s.lastID)}}
	if pod := s.objects[id.Name]; pod != nil && pod.Spec.RuntimeClassName != nil {
		sandbox.Handler = *pod.Spec.RuntimeClassName
	}
	if s.addresses != nil {
		sandbox.IPs = s.addresses
	}
	p.Sandboxes = append(p.Sandboxes, sandbox)
	s.changed(id.UID, "")
	return sandbox
}

func (s *harness) killSandbox(uid types.UID, attempt uint32) {
	for i := range s.inspect(uid).Sandboxes {
		if b := &s.pods[uid].Sandboxes[i]; b.Attempt == attempt && b.Ready {
			b.Ready, b.IPs = false, nil
			s.changed(uid, "")
		}
	}
}

func (s *harness) stopSandbox(uid types.UID, attempt uint32) {
	for _, c := range s.inspect(uid).Containers {
		if c.Sandbox == attempt && c.State == backend.Running {
			s.t.Errorf("sandbox %d of %s is stopped under %s#%d", attempt, uid, c.Name, c.Attempt)
		}
	}
	s.killSandbox(uid, attempt)
}

func (s *harness) find(uid types.UID, id lifecycle.RunID) *backend.Container {
	for i, c := range s.inspect(uid).Containers {
		if c.Name == id.Name && c.Attempt == id.Attempt {
			return &s.pods[uid].Containers[i]
		}
	}
	return nil
}

func (s *harness) create(of *pod, a lifecycle.Create) *backend.Container {
	uid, spec := of.Identity().UID, &of.Spec().Spec
	ready := slices.ContainsFunc(s.inspect(uid).Sandboxes, func(b backend.Sandbox) bool { return b.Attempt == a.Sandbox && b.Ready })
	if s.find(uid, a.RunID) == nil && ready {
		c := backend.Container{
			Name: a.Name, Attempt: a.Attempt, Sandbox: a.Sandbox, ID: s.newID(), State: backend.Created,
			Grace: time.Duration(*spec.TerminationGracePeriodSeconds) * time.Second,
		}
		for _, candidate := range slices.Concat(spec.InitContainers, spec.Containers) {
			if candidate.Name == a.Name {
				c.Hash, c.PreStop = backend.Hash(&candidate), podspec.PreStop(&candidate)
			}
		}
		s.pods[uid].Containers = append(s.pods[uid].Containers, c)
		s.changed(uid, "")
	}
	return s.find(uid, a.RunID)
}

func (s *harness) start(uid types.UID, id lifecycle.RunID) *backend.Container {
	c := s.find(uid, id)
	if c == nil || c.State != backend.Created {
		return c
	}
	for _, other := range s.pods[uid].Containers {
		if other.Name == id.Name && (other.State == backend.Running || other.State == backend.Unknown) {
			s.t.Errorf("%s#%d of %s is started beside #%d", id.Name, id.Attempt, uid, other.Attempt)
		}
	}
	if s.results[id.Name+" start"] == "fail" {
		s.interrupt(uid, c)
		return c
	}
	c.State, c.StartedAt, s.pods[uid].Traces[id.Name] = backend.Running, s.now.Wall, id.Attempt
	if s.results[id.Name+" command"] == "fail" {
		s.exit(uid, c, 128, "StartError")
		c.Exit.Message = "no such file"
	}
	s.changed(uid, "")
	return c
}

// interrupt does what containerd does when the caller of a start goes away. It sends no event.
func (s *harness) interrupt(uid types.UID, c *backend.Container) {
	c.State, s.pods[uid].Traces[c.Name] = backend.Exited, c.Attempt
	c.Exit = &backend.Exit{Code: 128, Reason: "StartError", Message: "context canceled", NeverRan: true, FinishedAt: s.now.Wall}
}

func (s *harness) exit(uid types.UID, c *backend.Container, code int32, reason string) {
	if reason == "" {
		reason = backend.ReasonFor(code)
	}
	c.State, c.Exit = backend.Exited, &backend.Exit{Code: code, Reason: reason, FinishedAt: s.now.Wall}
	if s.results[c.Name+" message"] == "fail" {
		c.Exit.MessageUnread = true
	}
	s.changed(uid, "")
}

func (s *harness) remove(uid types.UID, id lifecycle.RunID) {
	if found := s.find(uid, id); found != nil {
		gone := found.ID
		s.pods[uid].Containers = slices.DeleteFunc(s.pods[uid].Containers, func(c backend.Container) bool { return c.ID == gone })
		s.changed(uid, gone)
	}
}
