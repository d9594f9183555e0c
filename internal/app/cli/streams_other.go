//go:build !linux

package cli

import "errors"

func memoryFile() (int, error) { return 0, errors.ErrUnsupported }
