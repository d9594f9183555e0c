package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// measure takes one round of measurements, with each pod's usage filled in. Of
// pods that share a name only the newest is kept, since most series know no UID.
func (s *Server) measure(ctx context.Context, opts backend.StatsOptions) (backend.Stats, error) {
	if s.config.Meter == nil {
		return backend.Stats{}, fmt.Errorf("stats: %w by this node's backend", backend.ErrUnsupported)
	}
	stats, err := s.config.Meter.Stats(ctx, opts)
	if err != nil {
		return backend.Stats{}, fmt.Errorf("measuring: %w", err)
	}
	newestFirst := slices.SortedFunc(slices.Values(stats.Pods), func(a, b backend.PodStats) int { return b.StartedAt.Compare(a.StartedAt) })
	stats.Pods = nil
	seen := map[string]bool{}
	for _, pod := range newestFirst {
		if seen[pod.Ref.String()] {
			continue
		}
		seen[pod.Ref.String()] = true
		if pod.CPU == nil && pod.Memory == nil {
			pod.Usage = sumOf(pod.Containers)
		}
		stats.Pods = append(stats.Pods, pod)
	}
	return stats, nil
}

func sumOf(containers []backend.ContainerStats) backend.Usage {
	var (
		sum    backend.Usage
		cpu    backend.CPUStats
		memory backend.MemoryStats
	)
	for _, c := range containers {
		if c.Time.After(sum.Time) {
			sum.Time = c.Time
		}
		if c.CPU != nil {
			sum.CPU = &cpu
			cpu.Total += c.CPU.Total
			cpu.User += c.CPU.User
			cpu.System += c.CPU.System
		}
		if m := c.Memory; m != nil {
			sum.Memory = &memory
			memory.Usage += m.Usage
			memory.WorkingSet += m.WorkingSet
			memory.RSS += m.RSS
			memory.Cache += m.Cache
			memory.Swap += m.Swap
			memory.PageFaults += m.PageFaults
			memory.MajorPageFaults += m.MajorPageFaults
		}
	}
	return sum
}

// claimOf names a pod's volume.
type claimOf struct {
	pod    types.UID
	volume string
}

// claims returns the name of the claim behind each volume that has one.
func (s *Server) claims() map[claimOf]string {
	claims := map[claimOf]string{}
	for _, pod := range s.config.Pods.Pods() {
		for _, volume := range pod.Pod.Spec.Volumes {
			if name := podspec.ClaimName(pod.Pod, &volume); name != "" {
				claims[claimOf{pod.Pod.UID, volume.Name}] = name
			}
		}
	}
	return claims
}

// minRateWindow keeps two requests in quick succession from giving noise.
const minRateWindow = time.Second

// cpuRates turns totals into rates without a loop: a rate is the average since
// the previous request, or for the first one since the start.
type cpuRates struct {
	mu sync.Mutex
	// A sample that a whole round has not touched is dropped.
	earlier, current map[string]cpuSample
}

type cpuSample struct {
	at        time.Time
	total     time.Duration
	nanoCores *uint64
}

// round begins a round of calls to nanoCores, which end ends.
func (r *cpuRates) round() (end func()) {
	r.mu.Lock()
	r.earlier, r.current = r.current, map[string]cpuSample{}
	return r.mu.Unlock
}

// nanoCores returns nil if there is nothing to compare with.
func (r *cpuRates) nanoCores(id string, started time.Time, usage backend.Usage) *uint64 {
	last, ok := r.earlier[id]
	if !ok || usage.CPU.Total < last.total {
		last = cpuSample{at: started}
	}
	window := usage.Time.Sub(last.at)
	if last.nanoCores == nil || window >= minRateWindow || window < 0 {
		now := cpuSample{at: usage.Time, total: usage.CPU.Total}
		if !last.at.IsZero() && window > 0 {
			now.nanoCores = new(uint64(float64(now.total-last.total) / window.Seconds()))
		}
		last = now
	}
	r.current[id] = last
	return last.nanoCores
}
