package cri

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

const (
	defaultCountPeriod = time.Minute
	// restPerFile spaces out the counts of a tree, so that they take about 1% of a core.
	restPerFile = 300 * time.Microsecond
	// countTurn is how long a count runs before the next one starts beside it. Each that
	// runs takes a thread.
	countTurn = 100 * time.Millisecond
	// A round waits reportPatience for a count if it is for a report, and otherwise
	// evictionPatience. One that takes longer goes on, for a later round.
	reportPatience   = time.Second
	evictionPatience = 5 * time.Second
	// unusedCountLife is how long a figure is kept that nobody asks for.
	unusedCountLife = 10 * time.Minute
)

// fileSet is some files of a pod that are counted together.
type fileSet struct {
	pod types.UID
	// name tells it from the pod's other sets.
	name  string
	kind  fileSetKind
	paths []string
	// isOwnMount is for deletedFiles, as for [volume.Counter.CountDeleted].
	isOwnMount func(root, mountPoint string) bool
}

type fileSetKind int

const (
	// fewFiles are those whose number the pod does not decide, such as logs.
	fewFiles fileSetKind = iota
	manyFiles
	// volumeFiles are manyFiles, unless the volume is a whole file system.
	volumeFiles
	wholeFilesystem
	// deletedFiles are those that processes keep open. The paths are theirs in /proc.
	deletedFiles
)

// fileCounts counts the files of pods. Each count has a goroutine of its own that nobody
// waits long for, since a pod can make one slow or block it for ever. A set has one count
// at a time, and none unless it is asked for.
type fileCounts struct {
	// period is how long a report may repeat a figure.
	period time.Duration
	log    *slog.Logger
	// measure does one count. Tests replace it.
	measure func(context.Context, fileSet, *volume.Counter) (*backend.FilesystemStats, error)

	mu    sync.Mutex
	byPod map[types.UID]map[string]*setCounts
}

// setCounts is what is known of one set.
type setCounts struct {
	asked time.Time
	// complete is the last count that reached its end, and may be latest.
	latest, complete *count
}

type count struct {
	began    time.Time
	progress volume.Counter
	cancel   context.CancelFunc
	done     chan struct{}
	// ended and stats are set under fileCounts.mu. There are no stats for absent files.
	ended time.Time
	stats *backend.FilesystemStats
}

func newFileCounts(opts Options) *fileCounts {
	c := &fileCounts{period: opts.VolumeStatsPeriod, log: opts.Log, measure: measureSet, byPod: map[types.UID]map[string]*setCounts{}}
	if c.period <= 0 {
		c.period = defaultCountPeriod
	}
	return c
}

// figure is the answer for one set. Without known, nothing can be said of it.
type figure struct {
	stats *backend.FilesystemStats
	known bool
}

// read returns a figure for each set. Counts that it begins last until life ends.
func (c *fileCounts) read(ctx, life context.Context, sets []fileSet, age backend.FileCounts) []figure {
	patience := evictionPatience
	if age == backend.CachedCounts {
		patience = reportPatience
	}
	c.prune()
	turnsEnd := time.Now().Add(patience)
	states, awaited := make([]*setCounts, len(sets)), make([]*count, 0, len(sets))
	for i, set := range sets {
		var running *count
		if states[i], running = c.refresh(life, set, age); running != nil {
			awaited = append(awaited, running)
			running.await(ctx, min(countTurn-time.Since(running.began), time.Until(turnsEnd)))
		}
	}
	for _, running := range awaited {
		running.await(ctx, patience-time.Since(running.began))
	}
	figures := make([]figure, len(sets))
	for i, state := range states {
		figures[i] = c.figureOf(state, age)
	}
	return figures
}

func (n *count) await(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-n.done:
	case <-timer.C:
	case <-ctx.Done():
	}
}

// rest returns how long to wait after a count before the next one.
func (c *fileCounts) rest(n *count) time.Duration {
	return min(time.Duration(n.progress.Visits())*restPerFile, c.period)
}

// refresh begins a count if one is due, and returns the one that is worth waiting for.
func (c *fileCounts) refresh(life context.Context, set fileSet, age backend.FileCounts) (*setCounts, *count) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byPod[set.pod] == nil {
		c.byPod[set.pod] = map[string]*setCounts{}
	}
	state := c.byPod[set.pod][set.name]
	if state == nil {
		state = &setCounts{}
		c.byPod[set.pod][set.name] = state
	}
	state.asked = time.Now()
	if c.isDue(state, set.kind, age) {
		state.latest = c.begin(life, set, state)
	}
	// A report does not wait for a large tree of which it has a figure.
	large := state.complete != nil && c.rest(state.complete) > reportPatience
	if !state.latest.ended.IsZero() || age == backend.CachedCounts && large {
		return state, nil
	}
	return state, state.latest
}

func (c *fileCounts) isDue(state *setCounts, kind fileSetKind, age backend.FileCounts) bool {
	last := state.latest
	switch {
	case last == nil:
		return true
	case last.ended.IsZero():
		return false
	case age == backend.FreshCounts:
		return true
	case age == backend.CachedCounts && kind != fewFiles && last.stats != nil:
		return time.Since(last.ended) >= c.period
	}
	return kind == fewFiles && c.rest(last) < countTurn || time.Since(last.ended) >= c.rest(last)
}

func (c *fileCounts) begin(life context.Context, set fileSet, state *setCounts) *count {
	ctx, cancel := context.WithCancel(life)
	n := &count{began: time.Now(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(n.done)
		defer cancel()
		stats, err := c.measure(ctx, set, &n.progress)
		if err != nil {
			c.log.Debug("a pod's files could not all be counted", "uid", set.pod, "error", err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if n.ended = time.Now(); err == nil {
			n.stats, state.complete = stats, n
		}
	}()
	return n
}

func (c *fileCounts) figureOf(state *setCounts, age backend.FileCounts) figure {
	c.mu.Lock()
	defer c.mu.Unlock()
	var last figure
	if n := state.complete; n != nil {
		if last.known = true; n.stats != nil {
			last.stats = new(*n.stats)
			last.stats.Time = n.ended
		}
	}
	if age == backend.CachedCounts || state.complete == state.latest {
		return last
	}
	progress := state.latest.progress.Usage()
	if last.stats != nil && state.latest.began.Sub(last.stats.Time) <= 2*c.period && last.stats.Used >= progress.Bytes {
		return last
	}
	if progress.Inodes == 0 {
		return figure{}
	}
	return figure{stats: &backend.FilesystemStats{Used: progress.Bytes, InodesUsed: progress.Inodes, Partial: true}}
}

// prune drops old figures. A count that hangs is kept, so that it is not begun again.
func (c *fileCounts) prune() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for pod, sets := range c.byPod {
		for name, state := range sets {
			if !state.latest.ended.IsZero() && time.Since(state.asked) > max(unusedCountLife, c.period) {
				delete(sets, name)
			}
		}
		if len(sets) == 0 {
			delete(c.byPod, pod)
		}
	}
}

// forget ends the counts of a pod whose files are about to go.
func (c *fileCounts) forget(pod types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, state := range c.byPod[pod] {
		state.latest.cancel()
	}
	delete(c.byPod, pod)
}

// measureSet returns a set's share of the file system of the first of its paths that exists.
func measureSet(ctx context.Context, set fileSet, counter *volume.Counter) (*backend.FilesystemStats, error) {
	if set.kind == deletedFiles {
		err := counter.CountDeleted(ctx, set.paths, set.isOwnMount)
		return &backend.FilesystemStats{Used: counter.Usage().Bytes, InodesUsed: counter.Usage().Inodes}, err
	}
	var stats *backend.FilesystemStats
	for i := 0; stats == nil && i < len(set.paths); i++ {
		stats = measureFilesystem(set.paths[i])
	}
	if stats == nil || set.kind == wholeFilesystem {
		return stats, nil
	}
	if set.kind == volumeFiles {
		if whole, err := volume.IsFileSystemRoot(set.paths[0]); whole || err != nil {
			return stats, err
		}
	}
	var errs []error
	for _, path := range set.paths {
		errs = append(errs, counter.Count(ctx, path))
	}
	usage := counter.Usage()
	stats.Used, stats.InodesUsed = usage.Bytes, usage.Inodes
	return stats, errors.Join(errs...)
}
