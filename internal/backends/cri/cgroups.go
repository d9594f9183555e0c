package cri

import (
	"context"
	"errors"
	"os"
	"path"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/sys/cgroup"
)

func (b *Backend) cgroupTree(driver string) *cgroup.Tree {
	config := cgroup.Config{
		Root: b.opts.CgroupRoot, Name: "kubepods", Systemd: driver == driverSystemd,
		Limits: groupLimits(b.opts.Allocatable), HugePageSizes: b.machine.hugePageSizes,
		ProtectRequests: b.hasMemoryQoS() && b.opts.Memory.ProtectRequests,
		Reserved:        map[string]cgroup.Limits{},
		Observe:         b.opts.ObserveCgroup,
	}
	if b.opts.Standalone {
		config.Name = b.standaloneCgroup()
	}
	if percent := b.opts.Memory.ReservePercent; percent != nil {
		config.ReservePercent, config.ReserveFrom = *percent, b.unreservedMemory()
	}
	for name, reserved := range b.opts.ReservedCgroups {
		limits := groupLimits(reserved)
		if b.hasMemoryQoS() {
			limits.MemoryMin = limits.Memory
		}
		config.Reserved[name] = limits
	}
	return cgroup.NewTree(b.machine.cgroups, config)
}

// groupLimits converts cpu, memory and pid. The CPU is a weight, and not a quota.
func groupLimits(list v1.ResourceList) cgroup.Limits {
	limits := cgroup.Limits{Memory: quantity.Value(list.Memory()), Pids: quantity.Value(amount(list, "pid"))}
	if cpu, ok := list[v1.ResourceCPU]; ok {
		limits.Shares = cgroup.Shares(quantity.Milli(&cpu))
	}
	return limits
}

// prepareCgroups sets up a node's cgroups, and later repairs them. Once all is in
// place, and unless there are processes to move, it reads no file.
func (b *Backend) prepareCgroups(ctx context.Context, tree *cgroup.Tree) error {
	b.moveProcesses()
	if tree == nil {
		return nil
	}
	if err := tree.Prepare(ctx); err != nil || b.opts.Pods == nil || !tree.HasEstimates() {
		return err
	}
	for _, pod := range b.opts.Pods() {
		tree.Adopt(pod.UID, b.podLimits(pod).Requests)
	}
	return tree.Prepare(ctx)
}

// moveProcesses puts the agent, and the host's processes that have no cgroup, where the
// options say. Pods do not depend on it, so a failure is only logged, once for each cause.
func (b *Backend) moveProcesses() {
	var errs []error
	fs := b.machine.cgroups
	if b.opts.KubeletCgroups != "" {
		group := path.Join("/", b.opts.KubeletCgroups)
		if current, _ := fs.GroupOf(os.Getpid()); current != group {
			errs = append(errs, fs.Move(group, os.Getpid()))
		}
	}
	if b.opts.SystemCgroups != "" {
		errs = append(errs, fs.MoveUngrouped(path.Join("/", b.opts.SystemCgroups), b.machine.path("proc")))
	}
	if err := errors.Join(errs...); err != nil {
		if last := b.moveFailure.Swap(new(err.Error())); last == nil || *last != err.Error() {
			b.opts.Log.Warn("cannot apply kubeletCgroups or systemCgroups", "error", err)
		}
	}
}
