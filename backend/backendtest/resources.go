package backendtest

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

func resourceCases() []testCase {
	return []testCase{
		{"Meter", meter},
		{"Resizer", resizer},
		{"Assigner", assigner},
	}
}

// measured returns what a Meter shows of the pod's one container, or nil.
func (p *pod) measured(opts backend.StatsOptions) *backend.ContainerStats {
	stats, err := need[backend.Meter](p.harness).Stats(p.ctx, opts)
	p.succeeds("Stats", err)
	for _, pod := range stats.Pods {
		if pod.Ref == p.ref && len(pod.Containers) > 0 {
			p.require(len(pod.Containers) == 1, "Stats shows %d containers, want 1", len(pod.Containers))
			return &pod.Containers[0]
		}
	}
	return nil
}

func meter(h *harness) {
	meter := need[backend.Meter](h)
	p, c := h.running(Program{})
	for _, opts := range []backend.StatsOptions{{OnlyCPUAndMemory: true}, {}, {Pods: []types.UID{p.ref.UID}}} {
		h.eventually("Stats shows the container's CPU and memory", func() bool {
			s := p.measured(opts)
			return s != nil && s.ID == c.ID && s.Name == c.Name && !s.Time.IsZero() && s.CPU != nil && s.Memory != nil && s.Memory.WorkingSet > 0
		})
	}
	_, err := meter.Stats(h.ctx, backend.StatsOptions{OnlyNode: true})
	h.succeeds("Stats of the node alone", err)
	p.stop(time.Hour)
	h.eventually("Stats drops a container that has exited", func() bool { return p.measured(backend.StatsOptions{OnlyCPUAndMemory: true}) == nil })
}

func withSize(milliCPU, memory int64) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		pod.Status.QOSClass = v1.PodQOSBurstable
		pod.Spec.Containers[0].Resources = v1.ResourceRequirements{
			Requests: v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m"), v1.ResourceMemory: resource.MustParse("32Mi")},
			Limits: v1.ResourceList{
				v1.ResourceCPU:    *resource.NewMilliQuantity(milliCPU, resource.DecimalSI),
				v1.ResourceMemory: *resource.NewQuantity(memory, resource.BinarySI),
			},
		}
	}
}

// The memory limits between which a pod is resized.
const smallMemory, largeMemory = 64 << 20, 128 << 20

func resizer(h *harness) {
	need[backend.Resizer](h)
	p, before := h.running(Program{}, withSize(500, smallMemory))
	p.checkResizes(before, "Resize", func(resized *v1.Pod, containers []backend.ContainerKey) error {
		return need[backend.Resizer](h).Resize(h.ctx, resized, containers)
	})
}

// assigner uses CPU 0 alone, since a machine may have no other.
func assigner(h *harness) {
	need[backend.Assigner](h)
	p, before := h.running(Program{}, withSize(500, smallMemory))
	for range 2 {
		h.succeeds("SetCPUs", need[backend.Assigner](h).SetCPUs(h.ctx, p.key(0), "0"))
		p.requireUndisturbed("SetCPUs", before)
		p.requireMemoryLimit(smallMemory)
		h.restart()
	}
	h.failsWith(backend.ErrAbsent, "SetCPUs of an attempt that was never created", need[backend.Assigner](h).SetCPUs(h.ctx, p.key(1), "0"))
	p.checkResizes(before, "ResizePinned", func(resized *v1.Pod, containers []backend.ContainerKey) error {
		return need[backend.Assigner](h).ResizePinned(h.ctx, resized, containers, []string{containerName})
	})
}

// checkResizes grows and shrinks a pod whose container runs.
func (p *pod) checkResizes(before backend.Container, call string, do func(*v1.Pod, []backend.ContainerKey) error) {
	resize := func(milliCPU, memory int64, containers ...backend.ContainerKey) {
		resized := p.spec.DeepCopy()
		withSize(milliCPU, memory)(resized)
		p.succeeds(call, do(resized, containers))
		p.requireUndisturbed(call, before)
		p.requireMemoryLimit(memory)
	}
	resize(1000, largeMemory, p.key(0))
	resize(1000, largeMemory, p.key(0))
	p.restart()
	// A container may go at any moment, which must not keep the others from their size.
	resize(500, smallMemory, backend.ContainerKey{Pod: p.ref, Name: "gone"}, p.key(0))
	p.requireOneRun()
}

func (p *pod) requireUndisturbed(call string, before backend.Container) {
	now := p.inspectOne()
	p.require(now.ID == before.ID && now.State == backend.Running && now.StartedAt.Equal(before.StartedAt) && now.Hash == before.Hash,
		"%s left %+v, want %+v undisturbed", call, now, before)
}

// requireMemoryLimit can see a size only through a Meter that shows limits.
func (p *pod) requireMemoryLimit(memory int64) {
	if _, ok := backend.As[backend.Meter](p.b); ok {
		p.eventually("Stats shows the memory limit that the pod now has", func() bool {
			s := p.measured(backend.StatsOptions{OnlyCPUAndMemory: true})
			return s != nil && s.Memory != nil && (s.Memory.Limit == 0 || s.Memory.Limit == uint64(memory))
		})
	}
}
