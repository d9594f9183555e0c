//go:build !linux

package podnet

import (
	"errors"
	"os"
)

// Within fails.
func Within(*os.File, func() error) error { return errors.ErrUnsupported }

func isNamespace(string) bool    { return false }
func raiseLoopback(string) error { return errors.ErrUnsupported }
