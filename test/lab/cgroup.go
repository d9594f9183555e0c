package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	cgroupMount = "/sys/fs/cgroup"
	// cgroupList is the file in a lab's directory that names its cgroups.
	cgroupList = "cgroups.json"
)

// hierarchy is the lab's cgroup in one of the host's hierarchies.
type hierarchy struct {
	// Controllers is as in /proc/self/cgroup: "cpu,cpuacct", "name=systemd", or empty on v2.
	Controllers string
	Dir         string
}

func unified() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupMount, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

// planCgroups places the lab below the caller on v1, and at the top on v2, where
// a cgroup that holds processes cannot hand controllers down.
func planCgroups(name string) ([]hierarchy, error) {
	if unified() {
		return []hierarchy{{Dir: filepath.Join(cgroupMount, name)}}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	if err != nil {
		return nil, err
	}
	var plan []hierarchy
	for line := range strings.Lines(string(own)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(line, ":")
		first, _, _ := strings.Cut(controllers, ",")
		for _, m := range slices.Backward(mounts) {
			if slices.Contains(strings.Split(m.VFSOptions, ","), first) && strings.HasPrefix(path, m.Root) {
				plan = append(plan, hierarchy{controllers, filepath.Join(m.Mountpoint, strings.TrimPrefix(path, m.Root), name)})
				break
			}
		}
	}
	return plan, nil
}

func makeCgroups(dir string) error {
	plan, err := planCgroups(filepath.Base(dir))
	if err != nil {
		return err
	}
	if err := writeJSON(filepath.Join(dir, cgroupList), plan); err != nil {
		return err
	}
	for _, h := range plan {
		if err := os.Mkdir(h.Dir, 0o755); err != nil {
			return err
		}
		if err := h.prepare(); err != nil {
			return err
		}
	}
	return nil
}

func (h hierarchy) prepare() error {
	// Tests check time bounds, so the lab gets more CPU weight than other work on the machine.
	for file, weight := range map[string]string{"cpu.shares": "20480", "cpu.weight": "2000"} {
		if err := h.set(file, weight); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if !slices.Contains(strings.Split(h.Controllers, ","), "cpuset") {
		return nil
	}
	// A new v1 cpuset is empty, and can hold no process.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(h.Dir, "..", file))
		if err != nil {
			return err
		}
		if err := h.set(file, string(value)); err != nil {
			return err
		}
	}
	return h.set("cgroup.clone_children", "1")
}

func (h hierarchy) set(file, value string) error {
	f, err := os.OpenFile(filepath.Join(h.Dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func readCgroups(dir string) (plan []hierarchy, err error) {
	text, err := os.ReadFile(filepath.Join(dir, cgroupList))
	if err != nil {
		return nil, err
	}
	return plan, json.Unmarshal(text, &plan)
}

// enterCgroups makes the lab's cgroups the root of all that the calling thread
// and its children can see.
func enterCgroups(dir string) error {
	plan, err := readCgroups(dir)
	if err != nil {
		return err
	}
	for _, h := range plan {
		if err := h.set("cgroup.procs", "0"); err != nil {
			return err
		}
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("unshare the cgroup namespace: %w", err)
	}
	mountTree := mountV1
	if unified() {
		mountTree = mountV2
	}
	if err := mount("sysfs", "/sys", "sysfs", 0, ""); err != nil {
		return err
	}
	return mountTree(plan)
}

func mountV1(plan []hierarchy) error {
	if err := mount("tmpfs", cgroupMount, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, h := range plan {
		name, named := strings.CutPrefix(h.Controllers, "name=")
		target, options := filepath.Join(cgroupMount, name), h.Controllers
		if named {
			options = "none," + options
		}
		if err := os.Mkdir(target, 0o755); err != nil {
			return err
		}
		if err := mount("cgroup", target, "cgroup", 0, options); err != nil {
			return err
		}
		for controller := range strings.SplitSeq(name, ",") {
			if controller == name {
				continue
			}
			if err := os.Symlink(name, filepath.Join(cgroupMount, controller)); err != nil {
				return err
			}
		}
	}
	return nil
}

func mountV2([]hierarchy) error {
	if err := mount("cgroup2", cgroupMount, "cgroup2", 0, ""); err != nil {
		return err
	}
	// The lab's root must be empty of processes before it can hand controllers down.
	root, leaf := hierarchy{Dir: cgroupMount}, hierarchy{Dir: filepath.Join(cgroupMount, "lab")}
	if err := os.Mkdir(leaf.Dir, 0o755); err != nil {
		return err
	}
	if err := leaf.set("cgroup.procs", "0"); err != nil {
		return err
	}
	controllers, err := os.ReadFile(filepath.Join(root.Dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for controller := range strings.FieldsSeq(string(controllers)) {
		if err := root.set("cgroup.subtree_control", "+"+controller); err != nil {
			return err
		}
	}
	return nil
}

func removeCgroups(dir string) error {
	plan, err := readCgroups(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, h := range plan {
		err = errors.Join(err, removeTree(h.Dir))
	}
	return err
}

// removeTree removes a tree of cgroups. A cgroup stays busy for a moment after its last process has died.
func removeTree(top string) error {
	return Poll(context.Background(), 30*time.Second, func(context.Context) error {
		for _, dir := range slices.Backward(subdirectories(top)) {
			if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	})
}

// subdirectories lists a tree that may be changing, parents first.
func subdirectories(top string) (dirs []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// CgroupDirs returns the directories of one of the lab's cgroups, one for each hierarchy.
func CgroupDirs(path string) (dirs []string) {
	if unified() {
		return []string{filepath.Join(cgroupMount, path)}
	}
	entries, _ := os.ReadDir(cgroupMount)
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(cgroupMount, entry.Name(), path))
		}
	}
	return dirs
}

// RemoveCgroup removes one of the lab's cgroups, and those below it, from each hierarchy.
func RemoveCgroup(path string) (err error) {
	for _, dir := range CgroupDirs(path) {
		err = errors.Join(err, removeTree(dir))
	}
	return err
}

// ShareCPUAsOne puts this program, and all that it starts from now on, in one cgroup that
// competes with the pods', as a host's daemons are. Otherwise each busy thread would
// weigh half as much as all the pods. On cgroup v2 the lab is like that from the start.
func ShareCPUAsOne() error {
	if unified() {
		return nil
	}
	daemons := hierarchy{Dir: filepath.Join(cgroupMount, "cpu", "daemons")}
	if err := os.Mkdir(daemons.Dir, 0o755); err != nil {
		return err
	}
	return errors.Join(daemons.set("cpu.shares", "4096"), daemons.set("cgroup.procs", "0"))
}
