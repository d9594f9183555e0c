//go:build !linux

package runnet

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/keelet/keelet/internal/sys/rootless"
)

var errNeedsLinux = errors.New("containers need Linux")

// Main does nothing.
func Main() {}

// Enter fails.
func Enter(context.Context, string) error { return errNeedsLinux }

// Check has one fatal problem.
func Check() []rootless.Problem {
	return []rootless.Problem{{What: errNeedsLinux.Error(), Fatal: true}}
}

// TryListeners has no failure to report, since no port is opened here.
func TryListeners([]Service, bool) []ListenerFailure { return nil }

func launch(context.Context, directory) (int, error) { return 0, errNeedsLinux }
func (directory) clear()                             {}

func replaceSocket(func(socketKind) (*os.File, error)) func(string, string, syscall.RawConn) error {
	return func(string, string, syscall.RawConn) error { return errNeedsLinux }
}
