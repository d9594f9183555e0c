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

// adopt reads what earlier instances left. A damaged record hides no process:
// what is needed to stop one is in the names of the directories.
func (b *Backend) adopt() error {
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
		b.warnOfDamage(err)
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
	attempt, notOurs := strconv.ParseUint(filepath.Base(dir), 10, 32)
	state, unreadable := jsonfile.Read[backend.Container](filepath.Join(dir, containerFile))
	b.warnOfDamage(unreadable)
	_, noSocket := os.Lstat(supervisor.Dir(dir).SocketFile())
	if notOurs != nil || unreadable != nil && noSocket != nil {
		return nil //nolint:nilerr // It is half made or half removed, and goes with its pod.
	}
	if unreadable != nil {
		state.ID = "host://" + newID()
	}
	state.Name, state.Attempt, state.State = filepath.Base(filepath.Dir(dir)), uint32(attempt), backend.Unknown
	c := newContainer(p, state)

	// Ask first and read second: once the supervisor is gone, its files are final.
	client, err := supervisor.Connect(c.dir)
	if err != nil && !errors.Is(err, supervisor.ErrGone) {
		return err
	}
	supervised := err == nil
	last, noStatus := c.dir.ReadStatus()
	// No supervisor has run without a socket.
	unstarted := last.Exit == nil && (c.dir.IsUnstarted() || errors.Is(noSocket, fs.ErrNotExist) && errors.Is(noStatus, fs.ErrNotExist))
	s, recorded := p.sandbox(c.sandbox)
	if unstarted && !supervised && s.Ready {
		return nil // Its spec went with its supervisor, so it must be created again.
	}
	p.containers = append(p.containers, c)
	if !recorded || supervised && s.BootID == "" {
		// The sandbox's record is lost. A supervisor outlives neither a reboot nor a stop.
		s.Attempt, s.ID, s.Ready = c.sandbox, newID(), supervised
		if supervised {
			s.BootID = b.bootID
		}
		p.sandboxes = append(p.sandboxesBut(s.Attempt), s)
	}

	c.launched = !unstarted
	switch {
	case unstarted:
		c.state.State = backend.Created
	case last.Exit != nil, supervised && !last.StartedAt.IsZero():
		b.update(c, last)
	}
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

func (b *Backend) warnOfDamage(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		b.opts.Log.Warn("cannot read a record of the host backend", "error", err)
	}
}
