package unixsock

import (
	"fmt"
	"os"
)

// shortAlias returns a short path that leads to dir until done is called.
func shortAlias(dir string) (alias string, done func(), err error) {
	open, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", open.Fd()), func() { _ = open.Close() }, nil
}
