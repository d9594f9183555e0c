// Package host runs containers as plain processes of the agent's user, on the
// host's network, on Linux and macOS. It needs no privilege, runtime or image,
// and isolates nothing; [Backend.Admit] refuses a pod that asks for more.
//
// Each container has a supervisor: a second run of the agent's binary, which
// must therefore call [Supervise] first of all. The supervisor is the parent of
// the container's processes. It writes their log, passes on signals, kills what
// is left when the first process ends, and records the exit. It does not need
// the agent, which finds it again through a socket.
//
// A container's mounts are symbolic links under a directory of its own, which
// is named in $KEELET_ROOT. All state is in files:
//
//	pods/UID/pod.json                 names and sandboxes
//	pods/UID/volumes/NAME/
//	pods/UID/memory                   a link to a tmpfs, for volumes with secrets
//	pods/UID/containers/NAME/ATTEMPT/ see files.go
package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/bootid"
	"github.com/keelet/keelet/internal/sys/supervisor"
)

const (
	// rootEnv names the variable that holds a container's root directory. A
	// volume mounted at /data is at $KEELET_ROOT/data. The root is the default
	// working directory, and $(KEELET_ROOT) stands for it in the command, the
	// arguments and the environment.
	rootEnv = "KEELET_ROOT"
	// idEnv marks a container's processes, for when their ancestry is lost.
	idEnv = "KEELET_CONTAINER_ID"
)

// Options configures a [Backend].
type Options struct {
	// RootDir is the backend's own directory. It is made if it is missing.
	RootDir string
	// LogMaxSize and LogMaxFiles bound each container's logs. Default 10 MiB, 5.
	LogMaxSize  int64
	LogMaxFiles int
	// Log defaults to no logging.
	Log *slog.Logger
}

// Backend runs containers as host processes.
type Backend struct {
	opts     Options
	bootID   string
	lock     *os.File
	launcher *supervisor.Launcher

	// lifetime ends with Close, and with it the goroutines in following.
	lifetime  context.Context
	cancel    context.CancelFunc
	following sync.WaitGroup

	mu       sync.Mutex
	pods     map[types.UID]*pod
	watchers map[*func(backend.Change)]bool
}

var _ interface {
	backend.Backend
	backend.Admitter
	backend.Watcher
	backend.Commander
	backend.Execer
	backend.Logger
	backend.Recaller
	backend.VolumeReader
} = (*Backend)(nil)

// New returns a backend that has adopted whatever its directory holds. Only one
// at a time can have a directory.
func New(opts Options) (*Backend, error) {
	if supervisor.IsSupervisor() {
		return nil, errors.New("this program must call host.Supervise before anything else")
	}
	if opts.RootDir == "" {
		return nil, errors.New("the host backend needs a directory")
	}
	var err error
	if opts.RootDir, err = filepath.Abs(opts.RootDir); err != nil {
		return nil, err
	}
	opts.LogMaxSize = cmp.Or(opts.LogMaxSize, 10<<20)
	opts.LogMaxFiles = cmp.Or(opts.LogMaxFiles, 5)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))

	b := &Backend{opts: opts, pods: map[types.UID]*pod{}, watchers: map[*func(backend.Change)]bool{}}
	if b.bootID, err = bootid.Read(); err != nil {
		return nil, err
	}
	if b.lock, err = lockDir(b.podsDir()); err != nil {
		return nil, err
	}
	if b.launcher, err = supervisor.NewLauncher(opts.RootDir); err != nil {
		return nil, errors.Join(err, b.lock.Close())
	}
	b.lifetime, b.cancel = context.WithCancel(context.Background())
	if err := b.adopt(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func lockDir(path string) (*os.File, error) {
	if err := os.MkdirAll(path, privateDir); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot lock %s; is another agent using it? %w", path, err), dir.Close())
	}
	return dir, nil
}

// Close unlocks the directory, and leaves every container running. No other
// call may be in progress.
func (b *Backend) Close() error {
	b.cancel()
	b.following.Wait()
	// Closing alone would leave the lock to a child that is between fork and exec.
	return errors.Join(unix.Flock(int(b.lock.Fd()), unix.LOCK_UN), b.lock.Close(), b.launcher.Close())
}

// Info implements [backend.Backend].
func (*Backend) Info(context.Context) (backend.Info, error) {
	return backend.Info{Name: "host", Version: runtime.GOOS}, nil
}

// List implements [backend.Backend].
func (b *Backend) List(context.Context) ([]backend.Pod, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	pods := make([]backend.Pod, 0, len(b.pods))
	for _, p := range b.pods {
		pods = append(pods, p.describe())
	}
	return pods, nil
}

// Inspect implements [backend.Backend].
func (b *Backend) Inspect(_ context.Context, ref backend.PodRef) (backend.Pod, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.pods[ref.UID]; p != nil {
		return p.describe(), nil
	}
	return backend.Pod{Ref: ref}, nil
}

// Watch implements [backend.Watcher]. It reports what no call's result shows:
// containers that start or exit. The callbacks must not call the backend.
func (b *Backend) Watch(ctx context.Context, subscribed func(), changed func(backend.Change)) error {
	b.mu.Lock()
	b.watchers[&changed] = true
	subscribed()
	b.mu.Unlock()

	<-ctx.Done()
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.watchers, &changed)
	return ctx.Err()
}

func (b *Backend) podsDir() string { return filepath.Join(b.opts.RootDir, "pods") }

// Supervise returns at once, unless this process was started by a [Backend] as
// a container's supervisor. Then it does that job and exits. A program that uses
// this package must call it at the top of main, and a test at the top of TestMain.
func Supervise() { supervisor.Main() }
