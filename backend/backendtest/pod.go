package backendtest

import (
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

const (
	// containerName is that of each test pod's one container.
	containerName = "main"
	origin        = "run"
	grace         = 17 * time.Second
	// startedLine is printed once a program has set its reaction to the signal.
	startedLine = "started\n"
)

// pod is a test pod. Its methods end the case if a call fails.
type pod struct {
	*harness
	// pristine is a copy of spec that the backend never sees.
	spec, pristine *v1.Pod
	ref            backend.PodRef
	env            []backend.EnvVar
	hosts          []byte
	// sandbox is the attempt that calls refer to.
	sandbox uint32
}

// newPod makes a spec and nothing else.
func (h *harness) newPod(program Program, edits ...func(*v1.Pod)) *pod {
	uid := types.UID(strings.ToLower(rand.Text()))
	spec := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: uid, Namespace: "backendtest", Name: "pod-" + string(uid[:8]), Annotations: map[string]string{}},
		Spec: v1.PodSpec{
			RestartPolicy:                 v1.RestartPolicyAlways,
			TerminationGracePeriodSeconds: new(int64(grace.Seconds())),
			SecurityContext:               &v1.PodSecurityContext{},
			Containers: []v1.Container{{
				Name: containerName, Image: h.cfg.Image, Command: program.command(), Stdin: program.Echoes,
				TerminationMessagePath:   v1.TerminationMessagePathDefault,
				TerminationMessagePolicy: v1.TerminationMessageReadFile,
			}},
		},
		Status: v1.PodStatus{QOSClass: v1.PodQOSBestEffort},
	}
	if h.cfg.Emulate != nil {
		h.cfg.Emulate(spec, &spec.Spec.Containers[0], program)
	}
	for _, edit := range edits {
		edit(spec)
	}
	if h.cfg.Prepare != nil {
		h.cfg.Prepare(spec)
	}
	p := &pod{harness: h, spec: spec, pristine: spec.DeepCopy(), ref: backend.RefOf(spec)}
	h.pods = append(h.pods, p)
	return p
}

// running returns a pod whose first container has begun its program.
func (h *harness) running(program Program, edits ...func(*v1.Pod)) (*pod, backend.Container) {
	program.Stdout = startedLine
	p := h.newPod(program, edits...)
	return p, p.begin()
}

// begin launches a container that runs on, and waits until it has printed startedLine.
func (p *pod) begin() backend.Container {
	c := p.launch()
	p.require(c.State == backend.Running, "a long-running container was started and is %s: %+v", c.State, c.Exit)
	if _, ok := backend.As[backend.Logger](p.b); ok {
		p.awaitOutput(startedLine)
	} else {
		time.Sleep(time.Second)
	}
	return c
}

func (p *pod) sandboxSpec() backend.SandboxSpec {
	spec := backend.SandboxSpec{Key: backend.SandboxKey{Pod: p.ref, Attempt: p.sandbox}, Pod: p.spec, Origin: origin}
	if !p.spec.Spec.HostNetwork {
		spec.Hostname = p.spec.Name
	}
	return spec
}

func (p *pod) key(attempt uint32) backend.ContainerKey {
	return backend.ContainerKey{Pod: p.ref, Name: containerName, Attempt: attempt}
}

func (p *pod) containerSpec(attempt uint32) backend.ContainerSpec {
	container := &p.spec.Spec.Containers[0]
	spec := backend.ContainerSpec{
		Key: p.key(attempt), Sandbox: p.sandboxSpec(), Container: container,
		Env: p.env, Hosts: p.hosts, Hash: backend.Hash(container), Volumes: map[string]*v1.Volume{},
	}
	for _, volume := range p.spec.Spec.Volumes {
		spec.Volumes[volume.Name] = &volume
	}
	spec.Image = p.image(container.Image)
	return spec
}

// image makes an image present. It is zero if the backend is no Imager.
func (p *pod) image(name string) backend.Image {
	images, ok := backend.As[backend.Imager](p.b)
	if !ok {
		return backend.Image{}
	}
	wanted := backend.ImageSpec{Name: name, Sandbox: p.sandboxSpec()}
	image, err := images.FindImage(p.ctx, wanted)
	if errors.Is(err, backend.ErrAbsent) {
		image, err = images.PullImage(p.ctx, wanted)
	}
	p.succeeds("FindImage or PullImage", err)
	return image
}

func (p *pod) runSandbox() backend.Sandbox {
	s, err := p.b.RunSandbox(p.ctx, p.sandboxSpec())
	p.succeeds("RunSandbox", err)
	return s
}

func (p *pod) stopSandbox() {
	p.succeeds("StopSandbox", p.b.StopSandbox(p.ctx, p.sandboxSpec().Key))
}

func (p *pod) create(attempt uint32) backend.Container {
	c, err := p.b.CreateContainer(p.ctx, p.containerSpec(attempt))
	p.succeeds("CreateContainer", err)
	return c
}

func (p *pod) start(attempt uint32) backend.Container {
	c, err := p.b.StartContainer(p.ctx, p.key(attempt))
	p.succeeds("StartContainer", err)
	return c
}

// launch runs the sandbox and the first container.
func (p *pod) launch() backend.Container {
	p.runSandbox()
	p.create(0)
	return p.start(0)
}

// stop stops the first container.
func (p *pod) stop(within time.Duration) backend.Container {
	c, err := p.b.StopContainer(p.ctx, p.key(0), time.Now().Add(within))
	p.succeeds("StopContainer", err)
	return c
}

func (p *pod) inspect() backend.Pod {
	seen, err := p.b.Inspect(p.ctx, p.ref)
	p.succeeds("Inspect", err)
	return seen
}

// inspectOne returns the pod's container, of which there must be just one.
func (p *pod) inspectOne() backend.Container {
	seen := p.inspect().Containers
	p.require(len(seen) == 1, "Inspect shows %d containers, want 1", len(seen))
	return seen[0]
}

func (p *pod) listed() (backend.Pod, bool) {
	pods, err := p.b.List(p.ctx)
	p.succeeds("List", err)
	i := slices.IndexFunc(pods, func(other backend.Pod) bool { return other.Ref.UID == p.ref.UID })
	if i < 0 {
		return backend.Pod{}, false
	}
	return pods[i], true
}

func (p *pod) awaitExit() backend.Container {
	p.eventually("Inspect shows the container's exit", func() bool { return p.inspectOne().State == backend.Exited })
	return p.inspectOne()
}

// logs reads the first container's output. The backend must be a Logger.
func (p *pod) logs(opts backend.LogOptions) (stdout, stderr string) {
	var out, errOut strings.Builder
	logger, _ := backend.As[backend.Logger](p.b)
	p.succeeds("Logs", logger.Logs(p.ctx, p.key(0), opts, &out, &errOut))
	return out.String(), errOut.String()
}

func (p *pod) awaitOutput(text string) {
	p.eventually("the log holds "+text, func() bool {
		stdout, _ := p.logs(backend.LogOptions{})
		return strings.Contains(stdout, text)
	})
}

func (p *pod) exitedWith(c backend.Container, code int32, reason string) {
	p.require(c.State == backend.Exited && c.Exit != nil, "the container is %s with exit %+v, want it exited", c.State, c.Exit)
	p.require(c.Exit.Code == code && c.Exit.Reason == reason, "the exit is %+v, want code %d and reason %s", *c.Exit, code, reason)
	p.require(!c.Exit.FinishedAt.IsZero(), "the exit has no time")
}

// tearDown removes the pod in the order that the agent uses.
func (p *pod) tearDown() {
	sandboxes := p.inspect().Sandboxes
	for _, s := range sandboxes {
		p.succeeds("StopSandbox", p.b.StopSandbox(p.ctx, backend.SandboxKey{Pod: p.ref, Attempt: s.Attempt}))
	}
	p.succeeds("ReleasePod", p.b.ReleasePod(p.ctx, p.ref))
	for _, s := range sandboxes {
		p.succeeds("RemoveSandbox", p.b.RemoveSandbox(p.ctx, backend.SandboxKey{Pod: p.ref, Attempt: s.Attempt}))
	}
	p.succeeds("RemovePod", p.b.RemovePod(p.ctx, p.ref))
	p.requireGone()
}

func (p *pod) requireGone() {
	left := p.inspect()
	p.require(len(left.Sandboxes)+len(left.Containers)+len(left.Traces) == 0, "Inspect shows %+v of a pod that is gone", left)
	_, listed := p.listed()
	p.require(!listed, "List names a pod that is gone")
}
