package cri

import (
	"context"
	"io"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// followCheck is how often a container whose log is followed is asked after.
const followCheck = time.Second

// Logs implements [backend.Logger].
func (b *Backend) Logs(ctx context.Context, key backend.ContainerKey, opts backend.LogOptions, stdout, stderr io.Writer) error {
	if err := poddir.CheckNames(key.Pod, key.Name); err != nil {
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
	return crilog.Read(ctx, b.logs.File(key), opts, exited, stdout, stderr)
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
		if c.State == backend.Exited || hasClass(err, backend.ErrAbsent) {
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
	if runtimeSays(err, "not running", "not created or running") {
		return withClass(backend.ErrAbsent, err)
	}
	return err
}
