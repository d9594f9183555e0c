//go:build linux

package service

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/sys/process"
)

// StopAbandoned stops the containers of a directory that has been deleted under them. Nothing could
// reach them again, and their pods would run twice. No service may be open on the directory.
func StopAbandoned(dir string) error {
	if hasRecords(dir) {
		return nil
	}
	supervisors := slices.DeleteFunc(process.All(), func(p process.Process) bool {
		if theirs, ok := p.Argument(tasks.ProgramName); !ok || theirs != dir {
			return true
		}
		// Another user or mount namespace may have a directory of this name.
		_, err := os.Stat(p.Path("/."))
		return err != nil || hasRecords(p.Path(dir))
	})
	if len(supervisors) == 0 {
		return nil
	}
	containers := process.ChildrenOf(supervisors)
	if len(containers) == 0 {
		return nil
	}
	for _, first := range containers {
		_ = first.Signal(syscall.SIGTERM) // It is killed in the end.
	}
	if !process.AwaitSupervisors(supervisors) {
		return fmt.Errorf("%s was deleted while it had containers, and those of process %d cannot be stopped", dir, supervisors[0].PID)
	}
	return nil
}

// removeAbandoned removes the pods of a deleted directory that are still known from the copies of
// their records in memory. They have lost their files, so they cannot be taken up.
func (s *Service) removeAbandoned() {
	if hasRecords(s.config.Dir) {
		return
	}
	for _, box := range selectFrom(s, s.sandboxes, func(*sandbox) bool { return true }) {
		ctx, cancel := context.WithTimeout(s.lifetime, leftoverTimeout)
		s.reportLeftover(box.dirs, s.removeSandbox(ctx, box))
		cancel()
	}
}

// hasRecords also reports true if it cannot tell.
func hasRecords(dir string) bool {
	return slices.ContainsFunc([]string{sandboxesDir, containersDir}, func(kind string) bool {
		ids, err := os.ReadDir(filepath.Join(dir, kind))
		if err != nil {
			return !os.IsNotExist(err)
		}
		return slices.ContainsFunc(ids, func(id os.DirEntry) bool {
			_, err := os.Lstat(filepath.Join(dir, kind, id.Name(), recordFile))
			return !os.IsNotExist(err)
		})
	})
}
