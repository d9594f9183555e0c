package runnet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

// The entries of a [directory].
const (
	socketFile = "holder.sock"
	logFile    = "holder.log"
	// markerFile has the user namespace mounted on it, in the mount namespace of a run without root.
	markerFile = "userns"
)

// errGone says that a directory has no holder, or that it ended before it answered.
var errGone = errors.New("the process that holds the run's network has ended")

// directory is a holder's own. Its mode is what keeps other users from the socket.
type directory string

func makeDirectory(path string) (directory, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	// The holder is known by this path, so every way to spell it must give the same.
	path, err = filepath.EvalSymlinks(path)
	return directory(path), err
}

func (d directory) path(entry string) string { return filepath.Join(string(d), entry) }

func (d directory) dial() (*net.UnixConn, error) {
	conn, err := unixsock.Dial(d.path(socketFile))
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, errGone
	case err != nil:
		return nil, fmt.Errorf("connecting to %s: %w", d.path(socketFile), err)
	}
	return conn, nil
}

// listen replaces the socket of a holder that has gone.
func (d directory) listen() (*os.File, error) {
	socket, err := unixsock.ListenFor(d.path(socketFile))
	if err != nil {
		return nil, fmt.Errorf("making %s: %w", d.path(socketFile), err)
	}
	if err := os.Chmod(d.path(socketFile), 0o600); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// lock keeps two agents from starting a holder each. Closing the file releases it.
func (d directory) lock(ctx context.Context) (*os.File, error) {
	open, err := os.Open(string(d))
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(open.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return open, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || !wait.For(ctx, 5*time.Millisecond) {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", d, err), ctx.Err(), open.Close())
		}
	}
}

// explain adds the holder's log to an error that says that it has ended.
func (d directory) explain(err error) error {
	text, _ := os.ReadFile(d.path(logFile)) // A holder that was killed has written nothing.
	if !errors.Is(err, errGone) || len(text) == 0 {
		return err
	}
	first, _, _ := strings.Cut(string(text), "\n")
	return fmt.Errorf("%w; %s begins: %s", err, d.path(logFile), first)
}
