package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// podMetrics turns one pod's statuses and calls into measurements.
type podMetrics struct {
	metrics Metrics
	// seen is when the agent first saw the pod.
	seen time.Time

	mu     sync.Mutex
	spec   *v1.Pod
	status *v1.PodStatus
	// timed is set once the pod's start has been reported, or is known to have been missed.
	timed               bool
	firstPull, lastPull time.Time
}

// newPodMetrics does not time the start of a recorded pod, which another agent began.
func newPodMetrics(metrics Metrics, recorded bool) *podMetrics {
	return &podMetrics{metrics: metrics, seen: time.Now(), timed: recorded}
}

// show takes each new spec and status. Either may be nil.
func (m *podMetrics) show(spec *v1.Pod, status *v1.PodStatus) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if spec == nil {
		return
	}
	if m.spec == nil {
		m.metrics.PodAdded(len(spec.Spec.Containers), time.Since(m.seen))
	}
	m.spec = spec
	if status == nil {
		return
	}
	before := m.status
	m.status = status
	if before == nil {
		// What the first status shows happened before this agent started.
		m.timed = m.timed || status.Phase != v1.PodPending
		return
	}
	m.countExits(before.InitContainerStatuses, status.InitContainerStatuses)
	m.countExits(before.ContainerStatuses, status.ContainerStatuses)
	m.countExits(before.EphemeralContainerStatuses, status.EphemeralContainerStatuses)
	if m.timed {
		return
	}
	if before.Phase == v1.PodPending && status.Phase == v1.PodRunning {
		m.metrics.PodStarted(time.Since(m.seen))
	}
	if status.Phase == v1.PodRunning && !slices.ContainsFunc(status.ContainerStatuses, neverRan) {
		m.timed = true
		m.timeStart()
	}
}

func neverRan(c v1.ContainerStatus) bool {
	return c.State.Waiting != nil && c.LastTerminationState.Terminated == nil
}

func (m *podMetrics) timeStart() {
	total := time.Since(m.seen)
	if created := m.spec.CreationTimestamp; !created.IsZero() {
		// The API server's clock may be ahead.
		total = max(total, time.Since(created.Time))
	}
	if slices.ContainsFunc(m.spec.Spec.Volumes, holdsState) {
		m.metrics.PodRunning(total, nil)
		return
	}
	own := total - m.lastPull.Sub(m.firstPull)
	for _, c := range m.status.InitContainerStatuses {
		if exit := c.State.Terminated; exit != nil && !exit.StartedAt.IsZero() {
			own -= max(0, exit.FinishedAt.Sub(exit.StartedAt.Time))
		}
	}
	m.metrics.PodRunning(total, new(max(0, own)))
}

// holdsState reports whether a volume makes its pod stateful. The kubelet's start-up SLI leaves such pods out.
func holdsState(v v1.Volume) bool {
	return v.Secret == nil && v.ConfigMap == nil && v.DownwardAPI == nil && v.EmptyDir == nil && v.Projected == nil
}

// countExits counts each run once. The exit of a container that restarts shows only as its
// last state.
func (m *podMetrics) countExits(before, after []v1.ContainerStatus) {
	for _, c := range after {
		var counted []*v1.ContainerStateTerminated
		if i := slices.IndexFunc(before, func(old v1.ContainerStatus) bool { return old.Name == c.Name }); i >= 0 {
			counted = exitsOf(&before[i])
		}
		for _, exit := range exitsOf(&c) {
			if !slices.ContainsFunc(counted, func(old *v1.ContainerStateTerminated) bool { return old.ContainerID == exit.ContainerID }) {
				m.metrics.ContainerTerminated(m.kindOf(c.Name), exit.ExitCode, exit.Reason)
				counted = append(counted, exit)
			}
		}
	}
}

func exitsOf(c *v1.ContainerStatus) (exits []*v1.ContainerStateTerminated) {
	for _, exit := range [...]*v1.ContainerStateTerminated{c.LastTerminationState.Terminated, c.State.Terminated} {
		if exit != nil {
			exits = append(exits, exit)
		}
	}
	return exits
}

func (m *podMetrics) kindOf(container string) string {
	switch spec := &m.spec.Spec; {
	case slices.ContainsFunc(spec.InitContainers, func(c v1.Container) bool { return c.Name == container }):
		return "init_container"
	case slices.ContainsFunc(spec.EphemeralContainers, func(c v1.EphemeralContainer) bool { return c.Name == container }):
		return "ephemeral_container"
	}
	return "container"
}

// called takes each call as it ends.
func (m *podMetrics) called(action lifecycle.Action, result lifecycle.Result, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.spec == nil || errors.Is(result.Err, context.Canceled) {
		return
	}
	countFailure := func(container, reason string) {
		if result.Err != nil {
			m.metrics.ContainerStarted(m.spec, m.kindOf(container), cmp.Or(backend.ReasonOf(result.Err), reason))
		}
	}
	switch a := action.(type) { //nolint:gochecksumtype // Other actions have no metric.
	case lifecycle.RunSandbox:
		m.metrics.SandboxRan(m.spec, took, result.Err)
	case lifecycle.PullImage:
		countFailure(a.Container, "ErrImagePull")
		m.lastPull = time.Now()
		if began := m.lastPull.Add(-took); m.firstPull.IsZero() || began.Before(m.firstPull) {
			m.firstPull = began
		}
		if result.Err == nil {
			m.metrics.ImagePulled(result.Image.Size, took)
		}
	case lifecycle.Create:
		countFailure(a.Name, "CreateContainerError")
	case lifecycle.Start:
		failure := ""
		if result.Err != nil || slices.ContainsFunc(result.Found.Containers, failedToStart) {
			failure = "RunContainerError"
		}
		m.metrics.ContainerStarted(m.spec, m.kindOf(a.Name), failure)
	}
}

func failedToStart(c backend.Container) bool { return c.Exit != nil && c.Exit.Reason == "StartError" }
