//go:build !linux

package rootless

import (
	"context"
	"errors"
)

// Main does nothing.
func Main() {}

// Reexec fails.
func Reexec(context.Context) (exitCode int, err error) {
	return 1, errors.New("user namespaces need Linux")
}
