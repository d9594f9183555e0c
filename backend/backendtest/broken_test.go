package backendtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// broken is a simulated runtime with at most one fault.
type broken struct {
	*simulated
	fault fault
}

func (b broken) Close() error {
	pods, err := b.simulated.List(context.Background())
	for _, p := range pods {
		if b.fault == "stops pods when it closes" {
			b.Exit(backend.ContainerKey{Pod: p.Ref, Name: containerName}, backend.Exit{})
		}
	}
	return err
}

func (b broken) List(ctx context.Context) ([]backend.Pod, error) {
	if b.fault == "lists nothing" {
		return nil, nil
	}
	return b.simulated.List(ctx)
}

func (b broken) Inspect(ctx context.Context, ref backend.PodRef) (backend.Pod, error) {
	p, err := b.simulated.Inspect(ctx, ref)
	for i, c := range p.Containers {
		if b.fault == "reports every exit as success" && c.Exit != nil {
			p.Containers[i].Exit = &backend.Exit{Reason: "Completed", FinishedAt: c.Exit.FinishedAt}
		}
	}
	return p, err
}

func (b broken) RunSandbox(ctx context.Context, spec backend.SandboxSpec) (backend.Sandbox, error) {
	if b.fault == "modifies the pod" {
		spec.Pod.Annotations["seen"] = "yes"
	}
	s, err := b.simulated.RunSandbox(ctx, spec)
	s.Ready = s.Ready || b.fault == "revives a stopped sandbox"
	return s, err
}

func (b broken) StopSandbox(ctx context.Context, key backend.SandboxKey) error {
	if b.fault == "leaves containers running" {
		b.KillSandbox(key)
		return nil
	}
	return b.simulated.StopSandbox(ctx, key)
}

func (b broken) CreateContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	switch b.fault {
	case "drops the hash":
		spec.Hash = ""
	case "creates again":
		b.Vanish(spec.Key)
	}
	if err := b.announce(ctx, spec.Key); err != nil {
		return backend.Container{}, err
	}
	return b.simulated.CreateContainer(ctx, spec)
}

func (b broken) StartContainer(ctx context.Context, key backend.ContainerKey) (backend.Container, error) {
	c, err := b.simulated.StartContainer(ctx, key)
	switch {
	case b.fault == "does not class errors" && err != nil:
		err = errors.New(err.Error())
	case b.fault == "fails a bad command's start" && c.Exit != nil:
		err = errors.New(c.Exit.Message)
	}
	return c, err
}

func (b broken) StopContainer(ctx context.Context, key backend.ContainerKey, deadline time.Time) (backend.Container, error) {
	switch b.fault {
	case "kills at once":
		deadline = time.Now()
	case "never kills":
		deadline = deadline.Add(time.Hour)
	case "waits out the deadline":
		wait, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		<-wait.Done()
	case "kills when cancelled":
		defer b.Exit(key, backend.Exit{Code: killedCode})
	}
	return b.simulated.StopContainer(ctx, key, deadline)
}

func (b broken) RemoveContainer(ctx context.Context, key backend.ContainerKey) error {
	if b.fault == "only pretends to remove" {
		return nil
	}
	return b.simulated.RemoveContainer(ctx, key)
}

func (b broken) RemovePod(ctx context.Context, ref backend.PodRef) error {
	if b.fault == "never removes a pod" {
		return nil
	}
	return b.simulated.RemovePod(ctx, ref)
}

func (b broken) Watch(ctx context.Context, subscribed func(), changed func(backend.Change)) error {
	b.SetMuted(b.fault == "reports no change")
	return b.simulated.Watch(ctx, subscribed, changed)
}

func (b broken) Logs(ctx context.Context, key backend.ContainerKey, opts backend.LogOptions, stdout, stderr io.Writer) error {
	switch b.fault {
	case "ignores log options":
		opts = backend.LogOptions{}
	case "does not follow":
		opts.Follow = false
	case "merges a stream that is left out":
		if stdout == nil {
			stdout = stderr
		}
	case "calls the lines before a tail lost":
		if w, ok := stdout.(backend.LossWriter); ok && opts.TailLines != nil {
			w.Lost(0)
		}
	}
	return b.simulated.Logs(ctx, key, opts, stdout, stderr)
}

func (b broken) Command(ctx context.Context, key backend.ContainerKey, argv []string, timeout time.Duration) (backend.CommandResult, error) {
	result, err := b.simulated.Command(ctx, key, argv, timeout)
	if b.fault == "fails a command that is slow" && result.TimedOut {
		err = context.DeadlineExceeded
	}
	return result, err
}

func (b broken) Admit(pod *v1.Pod) error {
	if b.fault == "makes a pod as it admits it" {
		return b.SetVolume(context.Background(), backend.VolumeSpec{Pod: pod, Volume: &v1.Volume{}})
	}
	return b.simulated.Admit(pod)
}

func (b broken) FindImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	if b.fault == "finds every image" {
		return b.PullImage(ctx, spec)
	}
	return b.simulated.FindImage(ctx, spec)
}

func (b broken) Probe(ctx context.Context, key backend.ContainerKey, kind backend.ProbeKind, probe *v1.Probe) (backend.ProbeResult, error) {
	if b.fault == "passes every probe" {
		return backend.ProbeResult{Passed: true}, nil
	}
	return b.simulated.Probe(ctx, key, kind, probe)
}

func (b broken) Exec(ctx context.Context, key backend.ContainerKey, argv []string, streams backend.Streams) (int32, error) {
	if b.fault == "gives a command no input" {
		streams.Stdin = nil
	}
	return b.simulated.Exec(ctx, key, argv, streams)
}

// uncancelled returns a context that ends only well after the case's timeout.
func uncancelled(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), time.Hour)
}

func (b broken) Attach(ctx context.Context, key backend.ContainerKey, streams backend.Streams) error {
	switch b.fault {
	case "attaches no input":
		streams.Stdin = nil
	case "kills as it detaches":
		defer b.Exit(key, backend.Exit{Code: killedCode})
	case "stays attached after the exit":
		defer func() { <-ctx.Done() }()
	case "stays attached when cancelled":
		var cancel context.CancelFunc
		ctx, cancel = uncancelled(ctx)
		defer cancel()
	}
	return b.simulated.Attach(ctx, key, streams)
}

func (b broken) PortForward(ctx context.Context, key backend.SandboxKey, port int32, conn io.ReadWriteCloser) error {
	switch b.fault {
	case "forwards to any sandbox":
		key.Attempt = 0
	case "forwards text only":
		conn = textOnly{conn}
	case "forwards on when cancelled":
		var cancel context.CancelFunc
		ctx, cancel = uncancelled(ctx)
		defer cancel()
	}
	err := b.simulated.PortForward(ctx, key, port, conn)
	if b.fault == "hides a closed port" && errors.Is(err, backend.ErrRetry) {
		return nil
	}
	return err
}

func (b broken) DialPod(ctx context.Context, network, address string) (net.Conn, error) {
	if b.fault == "dials one port only" {
		address = fmt.Sprint(":", echoPort)
	}
	return b.simulated.DialPod(ctx, network, address)
}

type textOnly struct{ io.ReadWriteCloser }

func (c textOnly) Write(p []byte) (int, error) {
	return c.ReadWriteCloser.Write(bytes.ReplaceAll(p, []byte{0}, []byte{' '}))
}

func (b broken) AttachURL(ctx context.Context, key backend.ContainerKey, opts backend.StreamOptions) (*url.URL, error) {
	if b.fault == "gives a relative URL" {
		return &url.URL{Path: "/attach"}, nil
	}
	return b.simulated.AttachURL(ctx, key, opts)
}

func (b broken) Stats(ctx context.Context, opts backend.StatsOptions) (backend.Stats, error) {
	if b.fault == "measures no selected pod" && opts.Pods != nil {
		return backend.Stats{}, nil
	}
	return b.simulated.Stats(ctx, opts)
}

func (b broken) Resize(ctx context.Context, pod *v1.Pod, containers []backend.ContainerKey) error {
	switch b.fault {
	case "only pretends to resize":
		return nil
	case "kills to resize":
		b.Exit(containers[0], backend.Exit{Code: killedCode})
	case "resizes nothing if a container has gone":
		for _, key := range containers {
			if _, err := b.running(ctx, key); err != nil {
				return err
			}
		}
	}
	return b.simulated.Resize(ctx, pod, containers)
}

func (b broken) ResizePinned(ctx context.Context, pod *v1.Pod, containers []backend.ContainerKey, _ []string) error {
	return b.Resize(ctx, pod, containers)
}

func (b broken) SetCPUs(ctx context.Context, key backend.ContainerKey, cpus string) error {
	switch b.fault {
	case "kills to move":
		defer b.Exit(key, backend.Exit{Code: killedCode})
	case "moves any attempt":
		key.Attempt = 0
	}
	return b.simulated.SetCPUs(ctx, key, cpus)
}

func (b broken) ListImages(ctx context.Context) ([]backend.StoredImage, error) {
	images, err := b.simulated.ListImages(ctx)
	stats, _ := b.Stats(ctx, backend.StatsOptions{})
	for i := range images {
		switch b.fault {
		case "counts only running containers as use":
			images[i].InUse = len(stats.Pods) > 0
		case "calls every image used":
			images[i].InUse = true
		}
	}
	return images, err
}

func (b broken) RemoveImage(ctx context.Context, id string) error {
	switch {
	case b.fault == "only pretends to remove an image":
		return nil
	case b.fault == "fails to remove an absent image" && b.images[id] == "":
		return backend.ErrAbsent
	}
	return b.simulated.RemoveImage(ctx, id)
}

func (b broken) DescribeNode(ctx context.Context) (backend.NodeFacts, error) {
	facts, err := b.simulated.DescribeNode(ctx)
	switch b.fault {
	case "puts tags first":
		slices.Reverse(facts.Images[0].Names)
	case "omits an image":
		facts.Images[0].Names = []string{"another"}
	case "repeats a handler":
		facts.Handlers = append(facts.Handlers, facts.Handlers...)
	case "renames its handlers":
		facts.Handlers[0].Name = rand.Text()
	}
	return facts, err
}

func (b broken) SetPodCIDRs(ctx context.Context, cidrs []string) error {
	switch b.fault {
	case "ignores the ranges":
		return nil
	case "starts afresh with each range":
		b.cidrs = nil
	}
	return b.simulated.SetPodCIDRs(ctx, cidrs)
}

func (b broken) Checkpoint(ctx context.Context, key backend.ContainerKey, timeout time.Duration) (string, error) {
	switch b.fault {
	case "writes no archive":
		_, err := b.running(ctx, key)
		return "/no/such/archive", err
	case "kills to checkpoint":
		defer b.Exit(key, backend.Exit{Code: killedCode})
	case "checkpoints any attempt":
		key.Attempt = 0
	}
	return b.simulated.Checkpoint(ctx, key, timeout)
}

func (b broken) MountsClaim(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	if b.fault == "modifies the claim" {
		claim.Status.Phase = v1.ClaimLost
	}
	if b.fault == "changes its mind about a claim" {
		return b.claimsSeen.Add(1) == 1
	}
	return b.simulated.MountsClaim(claim, volume)
}
