// Package rootless gives an ordinary user what containers need of root: a user namespace
// with the user's subordinate IDs, and a cgroup from the user's systemd. [Check] says what
// the host lacks for that.
//
// A Go program cannot move itself into a user namespace, so it starts itself again. It must
// therefore call [Main] before anything else.
package rootless

import (
	"fmt"
	"os"
	"sync"
)

// Active reports whether this process is uid 0 of a user namespace in which that ID stands
// for an ordinary user.
func Active() bool {
	uid, _ := HostIDs()
	return os.Geteuid() == 0 && uid != 0
}

// Needed reports whether this process is an ordinary user's, and not yet in such a namespace.
func Needed() bool { return os.Geteuid() != 0 }

// HostIDs returns the user and group of this process outside the namespace.
func HostIDs() (uid, gid int) {
	if Needed() {
		return os.Geteuid(), os.Getegid()
	}
	return ownerOfRoot()
}

var ownerOfRoot = sync.OnceValues(func() (uid, gid int) {
	// A kernel without user namespaces has no such files, and there root is root.
	uids, _ := os.ReadFile("/proc/self/uid_map")
	gids, _ := os.ReadFile("/proc/self/gid_map")
	return rootOutside(string(uids)), rootOutside(string(gids))
})

// rootOutside returns the ID that a map gives to 0, if it gives it a line of its own. A system
// container maps 0 as the first of a range, and its root is no ordinary user.
func rootOutside(idMap string) int {
	var inside, outside, count int
	if _, err := fmt.Sscan(idMap, &inside, &outside, &count); err != nil || inside != 0 || count != 1 {
		return 0
	}
	return outside
}
