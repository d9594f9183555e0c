//go:build linux

package bundle

import (
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// InitialResources is [Resources] for a new cgroup, which has no quota to lift.
func InitialResources(r *runtimeapi.LinuxContainerResources) *specs.LinuxResources {
	resources := Resources(r)
	if r.GetCpuQuota() < 0 {
		resources.CPU.Quota = nil
	}
	return resources
}

// Resources converts limits, for an update. What is zero is left out.
func Resources(r *runtimeapi.LinuxContainerResources) *specs.LinuxResources {
	resources := &specs.LinuxResources{
		CPU: &specs.LinuxCPU{
			Shares: unlessZero(uint64(r.GetCpuShares())), Quota: unlessZero(r.GetCpuQuota()), Period: unlessZero(uint64(r.GetCpuPeriod())),
			Cpus: r.GetCpusetCpus(), Mems: r.GetCpusetMems(),
		},
		Memory:  &specs.LinuxMemory{Limit: unlessZero(r.GetMemoryLimitInBytes()), Swap: unlessZero(r.GetMemorySwapLimitInBytes())},
		Unified: r.GetUnified(),
	}
	for _, limit := range r.GetHugepageLimits() {
		resources.HugepageLimits = append(resources.HugepageLimits, specs.LinuxHugepageLimit{Pagesize: limit.PageSize, Limit: limit.Limit})
	}
	return resources
}

func unlessZero[T int64 | uint64](value T) *T {
	if value == 0 {
		return nil
	}
	return &value
}
