package cgrouptest

import (
	"os"
	"path/filepath"

	"github.com/opencontainers/cgroups"
)

// AllowPlainFiles stops the library from checking that what it opens is a cgroup's.
// It holds for the whole process, so it belongs in TestMain.
func AllowPlainFiles() { cgroups.TestMode = true }

// Make is a value for the field of cgroup.FS of that name.
func Make(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.controllers"), []byte("cpu memory pids hugetlb"), 0o644)
}
