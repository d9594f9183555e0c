// Package realuser remembers who started an agent that has since become root of a user namespace.
// Its host processes must still see themselves as that user, since some refuse to run as root.
package realuser

import (
	"os"
	"sync/atomic"
)

type ids struct{ uid, gid int }

var outside atomic.Pointer[ids]

// Set says that this process is root of a namespace that it has entered as the given user.
func Set(uid, gid int) { outside.Store(&ids{uid, gid}) }

// IDs returns those that were set, or else this process's.
func IDs() (uid, gid int) {
	if user := outside.Load(); user != nil {
		return user.uid, user.gid
	}
	return os.Geteuid(), os.Getegid()
}
