package cri

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
)

// followCheck is how often a container whose log is followed is asked after.
const followCheck = time.Second

// Logs implements [backend.Logger].
func (b *Backend) Logs(ctx context.Context, key backend.ContainerKey, opts backend.LogOptions, stdout, stderr io.Writer) error {
	if err := checkNames(key.Pod, key.Name); err != nil {
		return err
	}
	k := containerKey(key)
	exited := make(chan struct{})
	if opts.Follow {
		var watcher sync.WaitGroup
		defer watcher.Wait()
		watch, cancel := context.WithCancel(ctx)
		defer cancel()
		watcher.Go(func() {
			if b.awaitExit(watch, k) {
				close(exited)
			}
		})
	}
	return crilog.Read(ctx, b.logFile(key.Pod, k), opts, exited, stdout, stderr)
}

// awaitExit reports whether the container exited or vanished before ctx ended.
// It does not depend on anyone calling Watch or List, but wakes early if they do.
func (b *Backend) awaitExit(ctx context.Context, k key) bool {
	for {
		o, err := b.find(ctx, k)
		var c backend.Container
		if err == nil {
			c, err = b.containerStatus(ctx, o)
		}
		if c.State == backend.Exited || is(err, backend.ErrAbsent) {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-b.rotator.Dropped(o.id):
		case <-time.After(followCheck):
		}
	}
}

func (b *Backend) reopenLog(ctx context.Context, id string) error {
	_, err := b.runtime.ReopenContainerLog(ctx, &runtimeapi.ReopenContainerLogRequest{ContainerId: id})
	if says(err, "not running", "not created or running") {
		return as(backend.ErrAbsent, err)
	}
	return err
}

// linkStem cuts the start of a link's name to leave room for ".log".
func linkStem(stem string) string { return cut(stem, maxFileName-len(".log")) }

// linkLog makes the link from which log shippers learn a container's identity.
func (b *Backend) linkLog(o object) {
	if b.opts.LogLinkDir == "" {
		return
	}
	name := linkStem(o.ref.Name+"_"+o.ref.Namespace+"_"+o.name+"-"+o.id) + ".log"
	link := func() error { return os.Symlink(b.logFile(o.ref, o.key), filepath.Join(b.opts.LogLinkDir, name)) }
	err := link()
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(b.opts.LogLinkDir, 0o755) == nil {
		err = link()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		b.opts.Log.Warn("cannot link a container's log", "pod", o.ref, "container", o.name, "error", err)
	}
}

// unlinkLogs removes those of a pod's links whose targets match. It goes by the
// target because the ID in the name is not known once the container has gone.
func (b *Backend) unlinkLogs(pod backend.PodRef, matches func(target string) bool) error {
	if b.opts.LogLinkDir == "" {
		return nil
	}
	links, err := readDir(b.opts.LogLinkDir)
	prefix := linkStem(pod.Name)
	for _, link := range links {
		if strings.HasPrefix(link.Name(), prefix) {
			path := filepath.Join(b.opts.LogLinkDir, link.Name())
			if target, _ := os.Readlink(path); target != "" && matches(target) {
				err = errors.Join(err, ignoreAbsent(os.Remove(path)))
			}
		}
	}
	return err
}
