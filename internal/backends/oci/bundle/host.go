//go:build linux

package bundle

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/capability"
	"github.com/moby/sys/user"
	"github.com/moby/sys/userns"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/volume"
)

// maxOpenFiles keeps programs that size a table by the limit, as MySQL does, from running out of memory.
const maxOpenFiles = 1 << 20

// Host is what the machine lets this process give to containers.
type Host struct {
	// Unified is set on cgroup v2, and Rootless in a user namespace.
	Unified, Rootless bool
	// CgroupOptions are those of the host's mount of version 2, such as nsdelegate.
	CgroupOptions []string
	// Capabilities are this process's. A runtime fails if it is asked for another.
	Capabilities []string
	MinOOMScore  int
	OpenFiles    uint64
	// UIDs and GIDs are those that exist in this process's user namespace. They are nil if all do.
	UIDs, GIDs []user.IDMap
	SELinux    bool
	// DefaultAppArmor loads the default profile and returns its name. It is nil without AppArmor.
	DefaultAppArmor func() (string, error)
	// CDIDirs hold the specs of CDI devices.
	CDIDirs []string
}

// ThisHost describes this process and machine.
func ThisHost(unified bool) (Host, error) {
	h := Host{Unified: unified, Rootless: userns.RunningInUserNS(), MinOOMScore: -1000, CDIDirs: []string{"/etc/cdi", "/var/run/cdi"}}
	own, err := capability.NewPid2(0)
	if err == nil {
		err = own.Load()
	}
	if err != nil {
		return h, fmt.Errorf("reading the agent's capabilities: %w", err)
	}
	for _, c := range capability.ListKnown() {
		if own.Get(capability.EFFECTIVE, c) {
			h.Capabilities = append(h.Capabilities, "CAP_"+strings.ToUpper(c.String()))
		}
	}
	if h.Rootless || !own.Get(capability.EFFECTIVE, capability.CAP_SYS_RESOURCE) {
		score, _ := os.ReadFile("/proc/self/oom_score_adj") // It is 0 unless it was changed.
		h.MinOOMScore, _ = strconv.Atoi(strings.TrimSpace(string(score)))
	}
	if unified {
		mount, err := volume.MountOf("/sys/fs/cgroup")
		if err != nil {
			return h, err
		}
		h.CgroupOptions = slices.DeleteFunc(strings.Split(mount.VFSOptions, ","), func(option string) bool {
			return option != "nsdelegate" && option != "favordynmods" && !strings.HasPrefix(option, "memory_") && !strings.HasPrefix(option, "pids_")
		})
	}
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return h, err
	}
	h.OpenFiles = min(files.Max, maxOpenFiles)
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil {
		h.SELinux = true
	}
	if !h.Rootless {
		h.DefaultAppArmor = defaultAppArmor()
		return h, nil
	}
	if h.UIDs, err = user.CurrentProcessUIDMap(); err != nil {
		return h, err
	}
	h.GIDs, err = user.CurrentProcessGIDMap()
	return h, err
}

// checkMapped names the cause, where a runtime would say only "invalid argument".
func (h Host) checkMapped(u specs.User) error {
	if !isMapped(h.UIDs, u.UID) {
		return unmapped("user", u.UID, "/etc/subuid")
	}
	for _, gid := range u.AdditionalGids {
		if !isMapped(h.GIDs, gid) {
			return unmapped("group", gid, "/etc/subgid")
		}
	}
	return nil
}

func isMapped(ranges []user.IDMap, id uint32) bool {
	return ranges == nil || slices.ContainsFunc(ranges, func(r user.IDMap) bool { return r.ID <= int64(id) && int64(id) < r.ID+r.Count })
}

func unmapped(kind string, id uint32, file string) error {
	return fmt.Errorf("the container's %s %d is beyond your range in %s: choose a lower one, or make that range longer", kind, id, file)
}

// PingGroups returns the widest net.ipv4.ping_group_range that can be set. The kernel compares
// the IDs outside the user namespace, so those must rise from the first to the last.
func (h Host) PingGroups() string {
	last := int64(math.MaxInt32)
	if h.GIDs != nil {
		last = 0
		for _, r := range h.GIDs {
			if r.ParentID >= h.GIDs[0].ParentID {
				last = max(last, min(r.ID+r.Count-1, math.MaxInt32))
			}
		}
	}
	return fmt.Sprint("0 ", last)
}
