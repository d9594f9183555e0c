package crilog

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/keelet/keelet/backend"
)

// RotatorConfig configures a [Rotator]. Every field is required.
type RotatorConfig struct {
	// MaxSize is the size at which a log is rotated. See [Rotate] for MaxFiles.
	MaxSize  int64
	MaxFiles int
	// Interval is how often a log that is being written is measured.
	Interval time.Duration
	// Reopen makes the writer of a container's log start a new file. It fails with
	// [backend.ErrAbsent] if the container no longer runs.
	Reopen func(ctx context.Context, id string) error
	Log    *slog.Logger
}

// Rotator keeps the logs that other processes write within their bounds.
//
// A log that is being written is measured at intervals. One that has not grown is
// watched instead, until its next write. So a quiet log costs nothing, and a busy
// one does not wake the agent for each line.
type Rotator struct {
	config RotatorConfig
	// wake says that a log has been added or dropped.
	wake chan struct{}

	mu sync.Mutex
	// logs is keyed by container ID.
	logs map[string]*trackedLog
}

type trackedLog struct {
	id, path string
	dropped  chan struct{}
	// pending is set while a measurement that was left behind may still run. It belongs
	// to the goroutine of Run, and size and failing to the measurement.
	pending chan bool
	size    int64
	failing bool
}

// NewRotator returns a Rotator that tracks no log. It does nothing until [Rotator.Run].
func NewRotator(config RotatorConfig) *Rotator {
	return &Rotator{config: config, wake: make(chan struct{}, 1), logs: map[string]*trackedLog{}}
}

// Track starts to rotate a container's log, unless it does already.
func (r *Rotator) Track(id string, path func() string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logs[id] == nil {
		r.logs[id] = &trackedLog{id: id, path: path(), dropped: make(chan struct{})}
		r.notify()
	}
}

// Drop stops rotating a container's log.
func (r *Rotator) Drop(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.logs[id]; l != nil {
		delete(r.logs, id)
		close(l.dropped)
		r.notify()
	}
}

// Dropped returns a channel that is closed when a running container is seen to
// have stopped. For any other container it is nil.
func (r *Rotator) Dropped(id string) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.logs[id]; l != nil {
		return l.dropped
	}
	return nil
}

func (r *Rotator) notify() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *Rotator) tracked() map[string]*trackedLog {
	r.mu.Lock()
	defer r.mu.Unlock()
	byPath := make(map[string]*trackedLog, len(r.logs))
	for _, l := range r.logs {
		byPath[l.path] = l
	}
	return byPath
}

// Run rotates the tracked logs until the context ends.
func (r *Rotator) Run(ctx context.Context) {
	var (
		quiet quietLogs
		due   <-chan time.Time
	)
	defer quiet.close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case event := <-quiet.events:
			quiet.remove(event.Name)
		case err := <-quiet.failures:
			r.config.Log.Debug("events of logs were lost, so all are measured", "error", err)
			quiet.close()
		case <-due:
			due = nil
			if busy := r.measureAll(ctx, &quiet); !busy {
				continue
			}
		}
		if due == nil {
			due = time.After(r.config.Interval)
		}
	}
}

// measureAll measures each log that is not watched, and reports whether any remains so.
func (r *Rotator) measureAll(ctx context.Context, quiet *quietLogs) (busy bool) {
	tracked := r.tracked()
	for path, l := range quiet.watched {
		if tracked[path] != l {
			quiet.remove(path)
		}
	}
	for path, l := range tracked {
		if quiet.watched[path] != nil {
			continue
		}
		if watched := r.measureAndWatch(ctx, l, quiet); !watched {
			busy = true
		}
	}
	return busy
}

// measureAndWatch measures a log, and begins to watch it if it has not changed.
func (r *Rotator) measureAndWatch(ctx context.Context, l *trackedLog, quiet *quietLogs) (watched bool) {
	if changed := r.measureBriefly(ctx, l); changed {
		return false
	}
	if added := quiet.add(l); !added {
		return false
	}
	// A second measurement finds a write that came just before the watch.
	if changed := r.measureBriefly(ctx, l); changed {
		quiet.remove(l.path)
		return false
	}
	return true
}

// measureTimeout is how long one log holds up the others.
const measureTimeout = 2 * time.Second

// measureBriefly leaves a measurement behind if it is slow or hangs, and begins no other
// of that log until it has ended.
func (r *Rotator) measureBriefly(ctx context.Context, l *trackedLog) (changed bool) {
	stillRunning := l.pending != nil && len(l.pending) == 0
	if stillRunning || ctx.Err() != nil {
		return true
	}
	done := make(chan bool, 1)
	go func() { done <- r.measure(ctx, l) }()
	select {
	case changed = <-done:
		l.pending = nil
		return changed
	case <-time.After(measureTimeout):
		l.pending = done
		return true
	}
}

// measure rotates a log that is full, and reports whether it must be measured again.
func (r *Rotator) measure(ctx context.Context, l *trackedLog) (changed bool) {
	reopen := func() error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		return r.config.Reopen(ctx, l.id)
	}
	info, err := os.Stat(l.path)
	switch {
	case errors.Is(err, fs.ErrNotExist): // A rotation was cut short, or someone removed it.
		err = reopen()
	case err == nil && info.Size() >= r.config.MaxSize:
		if err = Rotate(l.path, r.config.MaxFiles, reopen); err == nil {
			l.size, err = 0, Compress(l.path)
		}
	case err == nil:
		changed, l.size = info.Size() != l.size, info.Size()
		return changed
	}
	switch {
	case backend.ClassOf(err) == backend.ErrAbsent:
		r.Drop(l.id)
	case err != nil && !l.failing && ctx.Err() == nil:
		r.config.Log.Warn("cannot rotate a container's log", "path", l.path, "error", err)
	}
	l.failing = err != nil
	return true
}

// quietLogs watches files for their next change. The zero value watches none.
type quietLogs struct {
	watcher  *fsnotify.Watcher
	events   <-chan fsnotify.Event
	failures <-chan error
	watched  map[string]*trackedLog
}

// add reports false if the kernel has no watch to spare.
func (q *quietLogs) add(l *trackedLog) bool {
	if q.watcher == nil {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return false
		}
		*q = quietLogs{watcher, watcher.Events, watcher.Errors, map[string]*trackedLog{}}
	}
	if q.watcher.Add(l.path) != nil {
		return false
	}
	q.watched[l.path] = l
	return true
}

func (q *quietLogs) remove(path string) {
	if q.watched[path] != nil {
		delete(q.watched, path)
		_ = q.watcher.Remove(path) // The watch may have gone with its file.
	}
}

func (q *quietLogs) close() {
	if q.watcher != nil {
		_ = q.watcher.Close() // Nothing was written.
	}
	*q = quietLogs{}
}
