package cgroup

import (
	"cmp"
	"fmt"
	"path"
	"strconv"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs"
	"github.com/opencontainers/cgroups/fs2"
	"github.com/opencontainers/cgroups/systemd"
)

// manager returns the library's manager of a group. On version 1 it acts only in
// the hierarchies of the given controllers.
func (f *FS) manager(group string, asSlice bool, controllers ...string) (cgroups.Manager, error) {
	config := &cgroups.Cgroup{Path: group, Resources: &cgroups.Resources{SkipDevices: true}}
	if asSlice {
		config.Systemd, config.Path, config.Name, config.Parent = true, "", path.Base(group), "-.slice"
		if parent := path.Dir(group); parent != "/" {
			config.Parent = path.Base(parent)
		}
	}
	if f.unified {
		if asSlice {
			return systemd.NewUnifiedManager(config, f.path("", group))
		}
		return fs2.NewManager(config, f.path("", group))
	}
	// With the paths given, the library does not parse the mount table for each call.
	paths := map[string]string{}
	for _, controller := range controllers {
		paths[controller] = f.path(cmp.Or(hierarchyNames[controller], controller), group)
	}
	if asSlice {
		return systemd.NewLegacyManager(config, paths)
	}
	return fs.NewManager(config, paths)
}

// hierarchyNames holds the version 1 mounts that the library knows by another name.
var hierarchyNames = map[string]string{"name=systemd": "systemd", "": "unified"}

// set makes a group where it can take limits, and sets them. On version 1 the runtime
// makes it in the other hierarchies. Of a slice systemd is told too, or its next reload
// would undo the limits.
func (f *FS) set(group string, asSlice bool, limits Limits, mode setMode) error {
	if !f.Has("cpu") || !f.Has("memory") {
		return fmt.Errorf("%s lacks the cpu or the memory controller", f.mount)
	}
	manager, err := f.manager(group, asSlice, f.controllers...)
	if err != nil {
		return err
	}
	if f.Make != nil && f.unified {
		err = f.Make(f.path("", group))
	} else {
		const noProcess = -1
		err = manager.Apply(noProcess)
	}
	if err != nil {
		return err
	}
	resources := f.resources(limits)
	if mode == resetOthers {
		f.resetUnset(group, resources)
	}
	return manager.Set(resources)
}

// resources converts limits. The library leaves alone what is zero.
func (f *FS) resources(l Limits) *cgroups.Resources {
	r := &cgroups.Resources{SkipDevices: true, SkipFreezeOnSet: true, Memory: l.Memory}
	if l.Quota > 0 {
		r.CpuQuota, r.CpuPeriod = l.Quota, uint64(cmp.Or(l.Period, defaultPeriod))
	}
	if l.Pids > 0 && f.Has("pids") {
		r.PidsLimit = new(min(l.Pids, maxPids))
	}
	for size, limit := range l.HugePages {
		r.HugetlbLimit = append(r.HugetlbLimit, &cgroups.HugepageLimit{Pagesize: PageSizeName(size), Limit: uint64(limit)})
	}
	if !f.unified {
		r.CpuShares = uint64(min(l.Shares, maxShares))
		return r
	}
	if l.Shares > 0 {
		r.CpuWeight = uint64(weightOf(l.Shares))
	}
	r.Unified = map[string]string{}
	for file, bytes := range map[string]int64{"memory.min": l.MemoryMin, "memory.low": l.MemoryLow, "memory.high": l.MemoryHigh} {
		if bytes == Unbounded {
			r.Unified[file] = "max"
		} else if bytes > 0 {
			r.Unified[file] = strconv.FormatInt(bytes, 10)
		}
	}
	return r
}

// resetUnset adds the lifting of each limit that a group has and r does not name.
func (f *FS) resetUnset(group string, r *cgroups.Resources) {
	const none = -1
	has := f.Limits(group)
	if r.CpuQuota == 0 && has.Quota > 0 {
		r.CpuQuota = none
	}
	if r.Memory == 0 && has.Memory > 0 {
		r.Memory = none
	}
	if r.PidsLimit == nil && positive(readText(f.path("pids", group, "pids.max"))) > 0 {
		r.PidsLimit = new(int64(none))
	}
	for file, bytes := range map[string]int64{"memory.min": has.MemoryMin, "memory.low": has.MemoryLow} {
		if r.Unified[file] == "" && bytes > 0 {
			r.Unified[file] = "0"
		}
	}
}

// stopSlice has systemd stop a slice, and all that is in it.
func (f *FS) stopSlice(group string) error {
	manager, err := f.manager(group, true)
	if err != nil {
		return err
	}
	return manager.Destroy()
}

// Move puts a process into a group, which it makes if need be. systemd is not asked.
func (f *FS) Move(group string, pid int) error {
	var mounted []string
	for _, controller := range []string{
		"blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "hugetlb", "memory", "misc",
		"net_cls", "net_prio", "perf_event", "pids", "rdma", "name=systemd", "",
	} {
		if exists(f.path(cmp.Or(hierarchyNames[controller], controller), "/")) {
			mounted = append(mounted, controller)
		}
	}
	manager, err := f.manager(group, false, mounted...)
	if err != nil {
		return err
	}
	if err := manager.Apply(pid); err != nil {
		return fmt.Errorf("moving process %d to cgroup %s: %w", pid, group, err)
	}
	return nil
}

// GroupOf returns the group that a process is in.
func (f *FS) GroupOf(pid int) (string, error) {
	groups, err := cgroups.ParseCgroupFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return "", err
	}
	controller := "memory"
	if f.unified {
		controller = ""
	}
	group, ok := groups[controller]
	if !ok {
		return "", fmt.Errorf("process %d is in no cgroup that counts memory", pid)
	}
	return group, nil
}
