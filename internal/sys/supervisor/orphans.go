package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/process"
)

// KillOrphans kills the processes of a container whose supervisor was killed. It fails only
// if the context ends first.
//
// It recognises them by [Spec.Marker], and by the supervisor's session if that number cannot
// have been reused: either the supervisor has only just died, or a marked process is still
// in the session.
func KillOrphans(ctx context.Context, marker string, session int, justDied bool) error {
	isMarkedMember := func(p process.Process) bool { return p.Session == session && p.HasInEnv(marker) }
	sessionIsOurs := session != 0 && (justDied || slices.ContainsFunc(process.All(), isMarkedMember))
	isOrphan := func(p process.Process) bool {
		inSession := sessionIsOurs && p.Session == session
		return !p.Dead && (inSession || p.HasInEnv(marker))
	}
	done, _ := wait.Retry(ctx, killDelays, func() (bool, error) {
		killed, _ := process.KillEach(isOrphan)
		return killed == 0, nil
	})
	if !done {
		return ctx.Err()
	}
	return nil
}

// StopAbandoned stops the containers below a directory whose own directories have been deleted.
// Nothing could reach them again, and their pods would run twice.
func StopAbandoned(below string) error {
	var abandoned []process.Process
	for _, p := range process.All() {
		dir, ok := p.Argument(programName)
		if !ok || !strings.HasPrefix(dir, below+"/") {
			continue
		}
		// A supervisor passes the signal on as its container's own. Another user's refuses it.
		if _, err := os.Lstat(p.Path(Dir(dir).SocketFile())); errors.Is(err, fs.ErrNotExist) && p.Signal(syscall.SIGTERM) == nil {
			abandoned = append(abandoned, p)
		}
	}
	if !process.AwaitSupervisors(abandoned) {
		return fmt.Errorf("%s was deleted while it had containers, and that of process %d cannot be stopped", below, abandoned[0].PID)
	}
	return nil
}
