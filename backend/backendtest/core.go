package backendtest

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func coreCases() []testCase {
	return []testCase{
		{"Info", info},
		{"Sandbox", sandboxLife},
		{"Container", containerLife},
		{"Exit", exits},
		{"StartError", startError},
		{"StartInAStoppedSandbox", startInAStoppedSandbox},
		{"Repeats", repeats},
		{"ConcurrentRepeats", concurrentRepeats},
		{"Attempts", attempts},
		{"Absent", absent},
		{"Adoption", adoption},
		{"ExitDuringRestart", exitDuringRestart},
		{"VolumeAlone", volumeAlone},
		{"TeardownByUID", teardownByUID},
	}
}

func info(h *harness) {
	info, err := h.b.Info(h.ctx)
	h.succeeds("Info", err)
	h.require(info.Name != "" && info.Version != "" && info.NotReady == "", "Info gave %+v, want a ready runtime with a name and version", info)
}

func sandboxLife(h *harness) {
	p := h.newPod(Program{})
	p.sandbox = 3
	s := p.runSandbox()
	h.require(s.Ready && s.ID != "" && s.Attempt == 3 && s.Origin == origin && !s.CreatedAt.IsZero(), "RunSandbox gave %+v", s)
	other := h.newPod(Program{}).runSandbox()
	h.require(other.ID != s.ID, "two sandboxes have the ID %s", s.ID)
	for _, ip := range s.IPs {
		_, err := netip.ParseAddr(ip)
		h.require(err == nil && !slices.Contains(other.IPs, ip), "%q is no address, or that of two pods", ip)
	}

	seen := p.inspect()
	h.require(len(seen.Sandboxes) == 1 && seen.Sandboxes[0].ID == s.ID && slices.Equal(seen.Sandboxes[0].IPs, s.IPs), "Inspect shows %+v, want %+v", seen.Sandboxes, s)
	requireListed := func(ready bool) {
		listed, _ := p.listed()
		h.require(listed.Ref == p.ref && len(listed.Sandboxes) == 1, "List shows %+v, want pod %+v with one sandbox", listed, p.ref)
		got := listed.Sandboxes[0]
		h.require(got.ID == s.ID && got.Attempt == 3 && got.Origin == origin && got.Ready == ready, "List shows %+v, want %+v and ready: %t", got, s, ready)
	}
	requireListed(true)

	p.stopSandbox()
	p.stopSandbox()
	requireListed(false)
	again := p.runSandbox()
	h.require(again.ID == s.ID && !again.Ready && len(again.IPs) == 0, "RunSandbox of a stopped sandbox gave %+v, want %s, stopped and without addresses", again, s.ID)
}

func containerLife(h *harness) {
	p := h.newPod(Program{})
	p.sandbox = 2
	p.runSandbox()
	created := p.create(5)
	h.require(strings.Contains(created.ID, "://"), "the ID %q lacks the form runtime://id", created.ID)
	check := func(source string, c backend.Container, state backend.State) {
		h.require(c.ID == created.ID && c.Name == containerName && c.Attempt == 5 && c.Sandbox == 2 && c.State == state && c.Exit == nil,
			"%s gave %+v, want %s, attempt 5 in sandbox 2, %s", source, c, created.ID, state)
	}
	check("CreateContainer", created, backend.Created)
	check("Inspect", p.inspectOne(), backend.Created)

	for source, c := range map[string]backend.Container{"StartContainer": p.start(5), "Inspect": p.inspectOne()} {
		check(source, c, backend.Running)
		h.require(c.Hash == p.containerSpec(5).Hash && c.Image != "" && !c.StartedAt.IsZero() && (c.Grace == 0 || c.Grace == grace), "%s lacks detail: %+v", source, c)
	}
	listed, _ := p.listed()
	h.require(len(listed.Containers) == 1, "List shows %d containers, want 1", len(listed.Containers))
	check("List", listed.Containers[0], backend.Running)
}

func exits(h *harness) {
	for code, reason := range map[int32]string{0: "Completed", 42: "Error"} {
		p := h.newPod(Program{Exits: true, Code: code})
		p.launch()
		p.exitedWith(p.awaitExit(), code, reason)
		listed, _ := p.listed()
		h.require(len(listed.Containers) == 1 && listed.Containers[0].State == backend.Exited, "List shows %+v after the exit", listed.Containers)
		p.exitedWith(p.stop(0), code, reason)

		p.stopSandbox()
		h.succeeds("ReleasePod", h.b.ReleasePod(h.ctx, p.ref))
		p.exitedWith(p.inspectOne(), code, reason)
	}
}

func startError(h *harness) {
	p := h.newPod(Program{Unstartable: true})
	c := p.launch()
	p.exitedWith(c, 128, "StartError")
	h.require(c.Exit.Message != "", "the StartError has no message")
	p.exitedWith(p.start(0), 128, "StartError")
}

func startInAStoppedSandbox(h *harness) {
	p := h.newPod(Program{})
	p.runSandbox()
	p.create(0)
	p.stopSandbox()
	p.exitedWith(p.start(0), 128, "StartError")
}

func repeats(h *harness) {
	p, first := h.running(Program{Code: 3})
	p.requireRepeatsReport(first)
	p.requireRepeatsReport(p.stop(time.Hour))
}

// requireRepeatsReport makes every call of a launch again, which must change nothing.
func (p *pod) requireRepeatsReport(want backend.Container) {
	got := p.launch()
	p.require(got.ID == want.ID && got.State == want.State && got.StartedAt.Equal(want.StartedAt), "a repeated StartContainer gave %+v, want %+v", got, want)
	got = p.create(0)
	p.require(got.ID == want.ID && got.State == want.State, "a repeated CreateContainer gave %+v, want %+v", got, want)
	p.requireOneRun()
}

func (p *pod) requireOneRun() {
	seen := p.inspect()
	p.require(len(seen.Sandboxes) == 1 && len(seen.Containers) == 1, "repeated calls left %+v, want one sandbox and one container", seen)
	if _, ok := backend.As[backend.Logger](p.b); ok {
		p.awaitOutput(startedLine)
		stdout, _ := p.logs(backend.LogOptions{})
		p.require(stdout == startedLine, "the container printed %q, want one start", stdout)
	}
}

func concurrentRepeats(h *harness) {
	p := h.newPod(Program{Stdout: startedLine})
	spec := p.containerSpec(0)
	h.concurrently("RunSandbox", func() (string, error) {
		s, err := h.b.RunSandbox(h.ctx, spec.Sandbox)
		return s.ID, err
	})
	idOf := func(c backend.Container, err error) (string, error) { return c.ID, err }
	h.concurrently("CreateContainer", func() (string, error) { return idOf(h.b.CreateContainer(h.ctx, spec)) })
	h.concurrently("StartContainer", func() (string, error) { return idOf(h.b.StartContainer(h.ctx, spec.Key)) })
	p.requireOneRun()
	h.concurrently("StopContainer", func() (string, error) { return idOf(h.b.StopContainer(h.ctx, spec.Key, time.Now().Add(time.Hour))) })
	h.concurrently("RemoveContainer", func() (string, error) { return "", h.b.RemoveContainer(h.ctx, spec.Key) })
}

func attempts(h *harness) {
	p, first := h.running(Program{})
	p.stopSandbox()
	p.sandbox = 1
	p.runSandbox()
	p.create(1)
	second := p.start(1)
	h.require(second.ID != first.ID && second.State == backend.Running, "the second attempt is %+v; the first was %s", second, first.ID)
	seen := p.inspect()
	h.require(len(seen.Sandboxes) == 2 && len(seen.Containers) == 2, "Inspect shows %+v, want both attempts", seen)
	if trace, ok := seen.Traces[containerName]; ok {
		h.require(trace == 1, "the trace is of attempt %d, want 1", trace)
	}

	h.succeeds("RemoveSandbox", h.b.RemoveSandbox(h.ctx, backend.SandboxKey{Pod: p.ref}))
	left := p.inspectOne()
	h.require(left.ID == second.ID && left.State == backend.Running, "removing the old sandbox left %+v, want the second attempt running", left)
}

func absent(h *harness) {
	p := h.newPod(Program{})
	p.requireGone()
	spec := p.containerSpec(0)
	check := func() {
		_, err := h.b.StartContainer(h.ctx, spec.Key)
		h.failsWith(backend.ErrAbsent, "StartContainer of an absent container", err)
		_, err = h.b.StopContainer(h.ctx, spec.Key, time.Now())
		h.failsWith(backend.ErrAbsent, "StopContainer of an absent container", err)
		_, err = h.b.CreateContainer(h.ctx, spec)
		h.failsWith(backend.ErrAbsent, "CreateContainer in an absent sandbox", err)
		h.succeeds("RemoveContainer of an absent container", h.b.RemoveContainer(h.ctx, spec.Key))
		h.succeeds("StopSandbox of an absent sandbox", h.b.StopSandbox(h.ctx, spec.Sandbox.Key))
		h.succeeds("RemoveSandbox of an absent sandbox", h.b.RemoveSandbox(h.ctx, spec.Sandbox.Key))
		p.tearDown()
	}
	check()
	p.launch()
	p.tearDown()
	check()
}

func adoption(h *harness) {
	p, before := h.running(Program{Code: 5})
	sandbox := p.inspect().Sandboxes[0]
	waiting := h.newPod(Program{})
	waiting.runSandbox()
	created := waiting.create(0)

	h.restart()
	listed, _ := p.listed()
	h.require(len(listed.Containers) == 1 && listed.Containers[0].State == backend.Running, "a new instance lists %+v, want the running container", listed)
	h.require(p.inspectOne().Hash == before.Hash, "a new instance has lost the container's hash")
	got := p.runSandbox()
	h.require(got.ID == sandbox.ID && got.Ready && got.Origin == origin && slices.Equal(got.IPs, sandbox.IPs), "a new instance sees the sandbox as %+v, want %+v", got, sandbox)

	h.restart()
	p.requireRepeatsReport(before)
	h.restart()
	p.exitedWith(p.stop(time.Hour), 5, "Error")
	started := waiting.start(0)
	h.require(started.ID == created.ID && started.State == backend.Running, "a new instance started %s as %+v", created.ID, started)
}

func exitDuringRestart(h *harness) {
	p := h.newPod(Program{Exits: true, RunFor: 200 * time.Millisecond, Code: 9})
	p.launch()
	h.close()
	time.Sleep(400 * time.Millisecond)
	h.b = h.open()
	p.exitedWith(p.awaitExit(), 9, "Error")
}

func volumeAlone(h *harness) {
	p := h.newPod(Program{}, withVolume("config", configMapSource()))
	for range 2 {
		p.setVolume("config", backend.File{Path: "key", Data: []byte("value"), Mode: 0o644})
	}
	h.restart()
	_, listed := p.listed()
	h.require(listed, "List omits a pod of which a volume is left")
	p.runSandbox()
	named, _ := p.listed()
	h.require(named.Ref == p.ref, "List names a pod that has a sandbox %+v, want %+v", named.Ref, p.ref)
}

// teardownByUID is how an orphan goes: all that is known of it comes from List.
func teardownByUID(h *harness) {
	p := h.newPod(Program{}, withScratch())
	p.setVolume("scratch")
	p.launch()
	p.stopSandbox()
	h.succeeds("RemoveSandbox", h.b.RemoveSandbox(h.ctx, p.sandboxSpec().Key))
	h.restart()
	listed, ok := p.listed()
	h.require(ok && len(listed.Sandboxes)+len(listed.Containers) == 0, "List shows %+v, want a pod with only its volume left", listed)
	p.ref = listed.Ref
	p.tearDown()
}

func configMapSource() v1.VolumeSource {
	return v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "config"}}}
}

// withVolume mounts a volume at /mnt/NAME.
func withVolume(name string, source v1.VolumeSource) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
		c := &pod.Spec.Containers[0]
		c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: "/mnt/" + name})
	}
}

func (p *pod) setVolume(name string, files ...backend.File) {
	i := slices.IndexFunc(p.spec.Spec.Volumes, func(v v1.Volume) bool { return v.Name == name })
	p.succeeds("SetVolume", p.b.SetVolume(p.ctx, backend.VolumeSpec{Pod: p.spec, Volume: &p.spec.Spec.Volumes[i], Files: files}))
}
