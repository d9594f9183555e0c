//go:build !linux

package hostsetup

import (
	"context"
	"errors"
)

// OnContention needs Linux.
func OnContention(context.Context, string, func()) error { return errors.ErrUnsupported }
