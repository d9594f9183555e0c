package unixsock

import (
	"os"
	"path/filepath"
)

// shortAlias returns a short path that leads to dir until done is called.
func shortAlias(dir string) (alias string, done func(), err error) {
	// Not TMPDIR, which may itself be long, or missing.
	private, err := os.MkdirTemp("/tmp", "keelet")
	if err != nil {
		return "", nil, err
	}
	alias, done = filepath.Join(private, "d"), func() { _ = os.RemoveAll(private) }
	if err := os.Symlink(dir, alias); err != nil {
		done()
		return "", nil, err
	}
	return alias, done, nil
}
