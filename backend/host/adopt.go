package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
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
		record, err := readJSON[podRecord](filepath.Join(p.dir, podFile))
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
	state, unreadable := readJSON[backend.Container](filepath.Join(dir, containerFile))
	b.warnOfDamage(unreadable)
	if _, noSocket := os.Lstat(filepath.Join(dir, socketFile)); notOurs != nil || unreadable != nil && noSocket != nil {
		return nil //nolint:nilerr // It is half made or half removed, and goes with its pod.
	}
	if unreadable != nil {
		state.ID = "host://" + newID()
	}
	state.Name, state.Attempt, state.State = filepath.Base(filepath.Dir(dir)), uint32(attempt), backend.Unknown
	c := newContainer(p, state)
	p.containers = append(p.containers, c)
	if _, ok := p.sandbox(c.sandbox); !ok {
		p.sandboxes = append(p.sandboxes, sandbox{Sandbox: backend.Sandbox{Attempt: c.sandbox, ID: newID()}})
	}

	// Ask first and read second: once the supervisor is gone, its file is final.
	conn, err := ask(c.dir, request{Verb: verbWatch})
	if err != nil && !isGone(err) {
		return err
	}
	last, noStatus := readJSON[status](c.path(statusFile))
	c.launched = true
	switch {
	case err == nil:
		if !last.StartedAt.IsZero() {
			b.update(c, last)
		}
		c.control = conn
		b.following.Go(func() { b.follow(c) })
	case errors.Is(noStatus, fs.ErrNotExist):
		c.launched, c.state.State = false, backend.Created
	case last.Exit != nil:
		b.update(c, last)
	default:
		b.following.Go(func() { b.settle(c, false) })
	}
	return nil
}

func (b *Backend) warnOfDamage(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		b.opts.Log.Warn("cannot read a record of the host backend", "error", err)
	}
}
