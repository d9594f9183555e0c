package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/supervisor"
)

// adopt reads what earlier instances left. It finds every process even if records are damaged,
// because the names of the directories are enough to stop one.
func (b *Backend) adopt() error {
	if err := supervisor.StopAbandoned(b.podsDir()); err != nil {
		return err
	}
	entries, err := os.ReadDir(b.podsDir())
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		p := &pod{dir: filepath.Join(b.podsDir(), entry.Name())}
		record, err := jsonfile.Read[podRecord](filepath.Join(p.dir, podFile))
		b.warnIfDamaged(err)
		p.ref = record.Ref
		p.ref.UID = types.UID(entry.Name())
		for _, s := range record.Sandboxes {
			s.Ready = s.Ready && s.BootID == b.bootID
			p.sandboxes = append(p.sandboxes, s)
		}
		dirs, err := fs.Glob(os.DirFS(p.dir), containersDir+"/*/*")
		if err != nil {
			return err
		}
		for _, dir := range dirs {
			if err := b.adoptContainer(p, filepath.Join(p.dir, dir)); err != nil {
				return err
			}
		}
		b.pods[p.ref.UID] = p
	}
	return nil
}

func (b *Backend) adoptContainer(p *pod, dir string) error {
	c, ok := b.readContainer(p, dir)
	if !ok {
		return nil // It is half made or half removed, and is removed with its pod.
	}
	// Connect before reading the status: once the supervisor has gone, its files are final.
	client, err := supervisor.Connect(c.dir)
	if err != nil && !errors.Is(err, supervisor.ErrGone) {
		return err
	}
	supervised := err == nil
	last, statusErr := c.dir.ReadStatus()
	_, socketErr := os.Lstat(c.dir.SocketFile())
	// The first release made no marker of an unstarted container, and no socket before the start.
	neverSupervised := errors.Is(socketErr, fs.ErrNotExist) && errors.Is(statusErr, fs.ErrNotExist)
	unstarted := last.Exit == nil && (c.dir.IsUnstarted() || neverSupervised)
	if s, _ := p.sandbox(c.sandbox); s.Ready && unstarted && !supervised {
		return nil // Its spec was lost with its supervisor, so it must be created again.
	}
	p.containers = append(p.containers, c)
	b.restoreSandbox(p, c.sandbox, supervised)

	c.launched = !unstarted
	switch {
	case unstarted:
		c.state.State = backend.Created
	case last.Exit != nil, supervised && !last.StartedAt.IsZero():
		b.update(c, last)
	}
	// These goroutines fail only when the backend is closed.
	switch {
	case supervised:
		c.control = client
		b.following.Go(func() { _ = b.follow(c) })
	case unstarted, last.Exit != nil:
		close(c.unsupervised)
	default:
		b.following.Go(func() {
			defer close(c.unsupervised)
			_ = b.endUnsupervised(c, false)
		})
	}
	return nil
}

// readContainer returns the container of a directory, in the state Unknown. It reports false
// if the directory has neither a record nor a socket, or is not named after an attempt.
func (b *Backend) readContainer(p *pod, dir string) (*container, bool) {
	attempt, err := strconv.ParseUint(filepath.Base(dir), 10, 32)
	if err != nil {
		return nil, false
	}
	state, err := jsonfile.Read[backend.Container](filepath.Join(dir, containerFile))
	if err != nil {
		b.warnIfDamaged(err)
		if _, err := os.Lstat(supervisor.Dir(dir).SocketFile()); err != nil {
			return nil, false
		}
		state.ID = "host://" + newID()
	}
	state.Name, state.Attempt, state.State = filepath.Base(filepath.Dir(dir)), uint32(attempt), backend.Unknown
	return newContainer(p, state), true
}

// restoreSandbox rebuilds the lost record of a container's sandbox. If the container has a
// supervisor the sandbox is ready, because a reboot or a stop would have ended that.
func (b *Backend) restoreSandbox(p *pod, attempt uint32, supervised bool) {
	s, recorded := p.sandbox(attempt)
	// One that was restored for an earlier container, which had no supervisor, has no boot ID.
	restoredAsStopped := s.BootID == ""
	if recorded && (!supervised || !restoredAsStopped) {
		return
	}
	s.Attempt, s.ID, s.Ready = attempt, newID(), supervised
	if supervised {
		s.BootID = b.bootID
	}
	p.sandboxes = append(p.sandboxesExcept(attempt), s)
}

func (b *Backend) warnIfDamaged(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		b.opts.Log.Warn("cannot read a record of the host backend", "error", err)
	}
}
