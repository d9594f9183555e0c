package supervisor

import (
	"os"
	"path/filepath"

	"github.com/keelet/keelet/internal/sys/jsonfile"
)

// The entries of a [Dir].
const (
	unstartedFile = "unstarted"   // empty; while it is there nothing has run
	statusFile    = "status.json" // a Status
	socketFile    = "control.sock"
	logFile       = "output.log"
)

// Dir is the directory of one container, which holds its supervisor's socket, status and
// log. The caller makes it, and may keep other files there.
type Dir string

func (d Dir) path(entry string) string { return filepath.Join(string(d), entry) }

// Init makes an empty log, and marks the container as not started.
func (d Dir) Init() error {
	for _, name := range []string{unstartedFile, logFile} {
		if err := os.WriteFile(d.path(name), nil, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// LogFile returns the path of the container's log, which package crilog reads.
func (d Dir) LogFile() string { return d.path(logFile) }

// SocketFile returns the path of the supervisor's socket. It is made before the supervisor
// starts, and stays after its exit.
func (d Dir) SocketFile() string { return d.path(socketFile) }

// IsUnstarted reports whether there is proof that nothing has run.
func (d Dir) IsUnstarted() bool {
	_, err := os.Lstat(d.path(unstartedFile))
	return err == nil
}

// ReadStatus returns the last status that was recorded. It is final once the supervisor has gone.
func (d Dir) ReadStatus() (Status, error) { return jsonfile.Read[Status](d.path(statusFile)) }

// WriteStatus records a status. Only the supervisor may do so while it lives.
func (d Dir) WriteStatus(status Status) error { return jsonfile.Write(d.path(statusFile), status) }
