//go:build linux

package service

import (
	"context"
	"sync"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// ListContainerStats implements CRI. Package cri asks only when pods have no cgroups, in which it
// would find their containers' itself.
func (s *Service) ListContainerStats(_ context.Context, request *runtimeapi.ListContainerStatsRequest) (*runtimeapi.ListContainerStatsResponse, error) {
	filter, reply := request.Filter, &runtimeapi.ListContainerStatsResponse{}
	measure := s.newMeter()
	for _, c := range selectFrom(s, s.containers, func(c *container) bool { return c.matches(filter.GetId(), filter.GetLabelSelector()) }) {
		if c.process.Status().IsRunning() {
			reply.Stats = append(reply.Stats, statsOf(c, measure(c)))
		}
	}
	return reply, nil
}

// ContainerStats implements CRI. It waits for the supervisor, so that package cri can tell one
// that is stalled from a command that hangs.
func (s *Service) ContainerStats(ctx context.Context, request *runtimeapi.ContainerStatsRequest) (*runtimeapi.ContainerStatsResponse, error) {
	c, err := s.runningContainer(request.ContainerId)
	if err == nil {
		err = c.Task.Ping(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ContainerStatsResponse{Stats: statsOf(c, s.newMeter()(c))}, nil
}

// newMeter returns a function for one round of measurements.
func (s *Service) newMeter() func(*container) backend.Usage {
	sums := sync.OnceValue(usageByMountNamespace)
	return func(c *container) backend.Usage {
		if c.Task.Cgroup == "" {
			return sums()[mountNamespaceOf(c.process.Status().PID)]
		}
		return s.cgroups.Usage(c.Task.Cgroup)
	}
}

func statsOf(c *container, usage backend.Usage) *runtimeapi.ContainerStats {
	stats := &runtimeapi.ContainerStats{Attributes: &runtimeapi.ContainerAttributes{Id: c.ID, Metadata: c.Metadata, Labels: c.Labels}}
	value := func(n uint64) *runtimeapi.UInt64Value { return &runtimeapi.UInt64Value{Value: n} }
	if usage.CPU != nil {
		stats.Cpu = &runtimeapi.CpuUsage{Timestamp: usage.Time.UnixNano(), UsageCoreNanoSeconds: value(uint64(usage.CPU.Total))}
	}
	if m := usage.Memory; m != nil {
		stats.Memory = &runtimeapi.MemoryUsage{
			Timestamp: usage.Time.UnixNano(), UsageBytes: value(m.Usage), WorkingSetBytes: value(m.WorkingSet), RssBytes: value(m.RSS),
			AvailableBytes: value(m.Limit - min(m.Limit, m.WorkingSet)), PageFaults: value(m.PageFaults), MajorPageFaults: value(m.MajorPageFaults),
		}
		stats.Swap = &runtimeapi.SwapUsage{Timestamp: usage.Time.UnixNano(), SwapUsageBytes: value(m.Swap)}
	}
	return stats
}
