package differ

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// addInside adds what a running container sees. It is read from outside, through /proc,
// so it costs no exec and works for any user.
func (s *side) addInside(ctx context.Context, f facts, status v1.ContainerStatus) error {
	_, id, _ := strings.Cut(status.ContainerID, "://")
	reply, err := s.CRI.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return err
	}
	var info struct{ Pid int }
	if err := json.Unmarshal([]byte(reply.Info["info"]), &info); err != nil {
		return err
	}
	v := view{facts: f, prefix: "sees[" + status.Name + "]", proc: fmt.Sprint("/proc/", info.Pid)}
	if err := errors.Join(v.readFirstID(), v.addProcess(), v.addMounts(), v.addLimits()); err != nil {
		return err
	}
	for _, file := range []string{"/etc/hosts", "/etc/resolv.conf", "/etc/hostname"} {
		v.addTree(file, true)
	}
	for _, mount := range reply.Status.Mounts {
		v.addTree(path.Join("/", mount.ContainerPath), mount.Image == nil)
	}
	separateHostsOrder(f, v.prefix+".file[/etc/hosts]")
	separateOwnAnnotations(f, v.prefix+".file[")
	resolver := v.prefix + ".file[/etc/resolv.conf].content"
	f[resolver] = resolverOptions.ReplaceAllStringFunc(f[resolver], func(line string) string {
		return "options " + strings.Join(slices.Sorted(slices.Values(strings.Fields(line)[1:])), " ")
	})
	return nil
}

// ipv6First matches a pod's own two lines in /etc/hosts, if they are in that order.
var ipv6First = regexp.MustCompile(`(?m)^(fd00:88:.*\n)(10\..*\n)`)

// separateHostsOrder makes the order of those lines a fact apart from what they say.
func separateHostsOrder(f facts, file string) {
	if text := f[file+".content"]; ipv6First.MatchString(text) {
		f[file+".content"], f[file+".ipv6First"] = ipv6First.ReplaceAllString(text, "$2$1"), "true"
	}
}

// ownAnnotation matches a line that a static pod's downward API file has only under keelet.
var ownAnnotation = regexp.MustCompile(`(?m)^keelet\.io/.*\n`)

// separateOwnAnnotations makes those lines a fact apart from the rest of each file.
func separateOwnAnnotations(f facts, files string) {
	for path, text := range maps.Clone(f) {
		if strings.HasPrefix(path, files) && strings.HasSuffix(path, "/annotations].content") && ownAnnotation.MatchString(text) {
			f[path], f[path+".annotations.keelet.io/lines"] = ownAnnotation.ReplaceAllString(text, ""), "true"
		}
	}
}

// resolverOptions is the line whose words the kubelet writes in no fixed order.
var resolverOptions = regexp.MustCompile(`(?m)^options .*`)

// view collects the facts of one container's first process.
type view struct {
	facts        facts
	prefix, proc string
	// firstID is the host's ID for root in the container's user namespace.
	firstID uint32
}

func (v *view) readFirstID() error {
	text, err := os.ReadFile(v.proc + "/uid_map")
	if err != nil {
		return err
	}
	var inside uint32
	_, err = fmt.Sscan(string(text), &inside, &v.firstID)
	return err
}

// id returns a user or group as the container sees it.
func (v *view) id(onHost uint32) string {
	if onHost < v.firstID {
		return "unmapped"
	}
	return fmt.Sprint(onHost - v.firstID)
}

// processFields are the lines of /proc/PID/status that a spec decides.
var processFields = []string{"Uid", "Gid", "Groups", "Umask", "CapPrm", "CapEff", "CapBnd", "CapAmb", "NoNewPrivs", "Seccomp", "Cpus_allowed_list"}

func (v *view) addProcess() error {
	f, prefix, proc := v.facts, v.prefix, v.proc
	read := map[string]string{}
	for _, name := range []string{"environ", "cmdline", "status", "oom_score_adj"} {
		text, err := os.ReadFile(filepath.Join(proc, name))
		if err != nil {
			return err
		}
		read[name] = string(text)
	}
	for variable := range strings.SplitSeq(strings.TrimSuffix(read["environ"], "\x00"), "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		f[prefix+".env["+name+"]"] = value
	}
	f[prefix+".command"], f[prefix+".oomScore"] = read["cmdline"], read["oom_score_adj"]
	f[prefix+".directory"], _ = os.Readlink(proc + "/cwd") // It is empty if the process has just gone.
	for line := range strings.Lines(read["status"]) {
		name, value, _ := strings.Cut(line, ":")
		words := strings.Fields(value)
		if name == "Uid" || name == "Gid" || name == "Groups" {
			for i, word := range words {
				onHost, _ := strconv.ParseUint(word, 10, 32) // The kernel wrote it.
				words[i] = v.id(uint32(onHost))
			}
		}
		if slices.Contains(processFields, name) {
			f[prefix+".process."+name] = strings.Join(words, " ")
		}
	}
	return nil
}

func (v *view) addMounts() error {
	table, err := os.Open(v.proc + "/mountinfo")
	if err != nil {
		return err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("tmpfs", "ramfs", "overlay", "ext4", "xfs", "btrfs", "proc", "sysfs", "hugetlbfs"))
	for _, m := range mounts {
		if strings.Contains(m.Mountpoint, "/sys/fs/cgroup") {
			continue
		}
		propagation, _, _ := strings.Cut(m.Optional, ":")
		key := v.prefix + ".mount[" + m.Mountpoint + "]"
		options, idmapped := strings.CutSuffix(m.Options, ",idmapped")
		v.facts[key] = strings.Join([]string{m.FSType, options, propagation}, " ")
		if idmapped {
			v.facts[key+".idmapped"] = "true"
		}
		for option := range strings.SplitSeq(m.VFSOptions, ",") {
			if name, value, _ := strings.Cut(option, "="); name == "size" || name == "noswap" {
				v.facts[key+"."+name] = value
			}
		}
	}
	return err
}

// addTree adds the kind, mode, owner and content of a file, or of all in a directory.
// What cannot be read is left out, and so differs unless it is the same on both sides.
func (v *view) addTree(name string, deep bool) {
	f, root := v.facts, v.proc+"/root"
	info, err := os.Lstat(root + name)
	if err != nil {
		return
	}
	key, owner := v.prefix+".file["+name+"]", info.Sys().(*syscall.Stat_t)
	f[key] = fmt.Sprintf("%v %s:%s", info.Mode(), v.id(owner.Uid), v.id(owner.Gid))
	switch {
	case info.Mode().IsRegular():
		text, _ := os.ReadFile(root + name)
		f[key+".content"] = string(text)
	case info.Mode()&fs.ModeSymlink != 0:
		// A link's own mode and owner decide nothing.
		target, _ := os.Readlink(root + name)
		f[key] = "link to " + target
	case info.IsDir() && deep:
		entries, _ := os.ReadDir(root + name)
		for _, entry := range entries {
			v.addTree(path.Join(name, entry.Name()), true)
		}
	}
}

// limitFiles are those of either version of cgroups.
var limitFiles = []string{
	"cpu.shares", "cpu.cfs_quota_us", "cpu.cfs_period_us", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "pids.max",
	"cpu.weight", "cpu.max", "memory.max", "memory.high", "memory.min", "memory.low", "memory.swap.max", "memory.oom.group", "hugetlb.2MB.max",
}

// addLimits adds the limits of a process's cgroup and of its pod's.
func (v *view) addLimits() error {
	text, err := os.ReadFile(v.proc + "/cgroup")
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(text)) {
		if parts := strings.SplitN(strings.TrimSpace(line), ":", 3); strings.Contains(parts[2], "/kubepods/") {
			v.facts[v.prefix+".cgroup"] = parts[2]
			addCgroup(v.facts, v.prefix+".cgroup", parts[2])
			addCgroup(v.facts, "cgroup", path.Dir(parts[2]))
			break
		}
	}
	return nil
}

func addCgroup(f facts, prefix, cgroup string) {
	for _, dir := range lab.CgroupDirs(cgroup) {
		for _, name := range limitFiles {
			if value, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				f[prefix+"."+name] = strings.TrimSpace(string(value))
			}
		}
	}
	// Without a quota, the period means nothing.
	if f[prefix+".cpu.cfs_quota_us"] == "-1" || strings.HasPrefix(f[prefix+".cpu.max"], "max") {
		delete(f, prefix+".cpu.cfs_period_us")
		delete(f, prefix+".cpu.max")
	}
}
