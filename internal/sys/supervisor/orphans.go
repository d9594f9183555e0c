package supervisor

import (
	"context"
	"slices"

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
