// Package diskusage counts the disk space and inodes that pods' files take. It caches each
// count and spaces out the next, because a pod decides how many files it has.
package diskusage

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

const (
	defaultPeriod = time.Minute
	// RestPerFile spaces out the counts of a tree, so that they take about 1% of a core.
	RestPerFile = 300 * time.Microsecond
	// headStart is how long a count runs before the next one starts beside it. Each that
	// runs takes a thread.
	headStart = 100 * time.Millisecond
	// A round waits reportTimeout for a count if it is for a report, and otherwise
	// evictionTimeout. One that takes longer goes on, for a later round.
	reportTimeout   = time.Second
	evictionTimeout = 5 * time.Second
	// unusedTTL is how long a result is kept after it was last asked for.
	unusedTTL = 10 * time.Minute
)

// Set is some files of a pod that are counted together.
type Set struct {
	Pod types.UID
	// Name tells it from the pod's other sets.
	Name  string
	Kind  Kind
	Paths []string
	// IsOwnMount is for DeletedFiles, as for [volume.Counter.CountDeleted].
	IsOwnMount func(root, mountPoint string) bool
}

// Kind says how a [Set] is counted, and how often.
type Kind int

// The kinds of set.
const (
	// FewFiles are those whose number the pod does not decide, such as logs.
	FewFiles Kind = iota
	// ManyFiles are a tree of any size, such as a writable layer.
	ManyFiles
	// VolumeFiles are ManyFiles, unless the volume is a whole file system.
	VolumeFiles
	// WholeFilesystem stands for all of the file system that holds the first path.
	WholeFilesystem
	// DeletedFiles are those that processes keep open. The paths are theirs in /proc.
	DeletedFiles
)

// Cache counts the files of pods. Each count has a goroutine of its own that no caller
// waits long for, since a pod can make one slow or block it for ever. A set has one count
// at a time, and none unless it is asked for.
type Cache struct {
	// period is how long a report may repeat a result.
	period time.Duration
	log    *slog.Logger
	// Measure does one count. A test may replace it before the first Read.
	Measure func(context.Context, Set, *volume.Counter) (*backend.FilesystemStats, error)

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
	// ended and stats are set under Cache.mu. There are no stats for absent files.
	ended time.Time
	stats *backend.FilesystemStats
}

// NewCache returns an empty Cache, whose reports may repeat a count for period. If that is
// not positive it is one minute.
func NewCache(period time.Duration, log *slog.Logger) *Cache {
	if period <= 0 {
		period = defaultPeriod
	}
	return &Cache{period: period, log: log, Measure: Measure, byPod: map[types.UID]map[string]*setCounts{}}
}

// Result is the usage of one set.
type Result struct {
	// Stats is nil if the files are absent, or if no count has got anywhere.
	Stats *backend.FilesystemStats
	// Complete is set if this comes from a count that reached its end.
	Complete bool
}

// Read returns a result for each set. Counts that it begins last until lifetime ends.
func (c *Cache) Read(ctx, lifetime context.Context, sets []Set, age backend.FileCounts) []Result {
	timeout := evictionTimeout
	if age == backend.CachedCounts {
		timeout = reportTimeout
	}
	c.prune()
	deadline := time.Now().Add(timeout)
	states, awaited := make([]*setCounts, len(sets)), make([]*count, 0, len(sets))
	for i, set := range sets {
		var running *count
		states[i], running = c.refresh(lifetime, set, age)
		if running != nil {
			awaited = append(awaited, running)
			running.await(ctx, min(headStart-time.Since(running.began), time.Until(deadline)))
		}
	}
	for _, running := range awaited {
		running.await(ctx, timeout-time.Since(running.began))
	}
	results := make([]Result, len(sets))
	for i, state := range states {
		results[i] = c.resultOf(state, age)
	}
	return results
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
func (c *Cache) rest(n *count) time.Duration {
	return min(time.Duration(n.progress.Visits())*RestPerFile, c.period)
}

// refresh begins a count if one is due, and returns the one that is worth waiting for.
func (c *Cache) refresh(lifetime context.Context, set Set, age backend.FileCounts) (*setCounts, *count) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byPod[set.Pod] == nil {
		c.byPod[set.Pod] = map[string]*setCounts{}
	}
	state := c.byPod[set.Pod][set.Name]
	if state == nil {
		state = &setCounts{}
		c.byPod[set.Pod][set.Name] = state
	}
	state.asked = time.Now()
	if c.isDue(state, set.Kind, age) {
		state.latest = c.begin(lifetime, set, state)
	}
	// A report does not wait for a large tree of which it has a result.
	large := state.complete != nil && c.rest(state.complete) > reportTimeout
	if age == backend.CachedCounts && large {
		return state, nil
	}
	if !state.latest.ended.IsZero() {
		return state, nil
	}
	return state, state.latest
}

func (c *Cache) isDue(state *setCounts, kind Kind, age backend.FileCounts) bool {
	last := state.latest
	switch {
	case last == nil:
		return true
	case last.ended.IsZero():
		return false
	case age == backend.FreshCounts:
		return true
	case age == backend.CachedCounts && kind != FewFiles && last.stats != nil:
		return time.Since(last.ended) >= c.period
	}
	isCheap := kind == FewFiles && c.rest(last) < headStart
	return isCheap || time.Since(last.ended) >= c.rest(last)
}

func (c *Cache) begin(lifetime context.Context, set Set, state *setCounts) *count {
	ctx, cancel := context.WithCancel(lifetime)
	n := &count{began: time.Now(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(n.done)
		defer cancel()
		stats, err := c.Measure(ctx, set, &n.progress)
		if err != nil {
			c.log.Debug("a pod's files could not all be counted", "uid", set.Pod, "error", err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		n.ended = time.Now()
		if err == nil {
			n.stats, state.complete = stats, n
		}
	}()
	return n
}

func (c *Cache) resultOf(state *setCounts, age backend.FileCounts) Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	var last Result
	if n := state.complete; n != nil {
		last.Complete = true
		if n.stats != nil {
			last.Stats = new(*n.stats)
			last.Stats.Time = n.ended
		}
	}
	if age == backend.CachedCounts || state.complete == state.latest {
		return last
	}
	progress := state.latest.progress.Usage()
	isRecent := last.Stats != nil && state.latest.began.Sub(last.Stats.Time) <= 2*c.period
	if isRecent && last.Stats.Used >= progress.Bytes {
		return last
	}
	if progress.Inodes == 0 {
		return Result{}
	}
	return Result{Stats: &backend.FilesystemStats{Used: progress.Bytes, InodesUsed: progress.Inodes, Partial: true}}
}

// prune drops old results. A count that hangs is kept, so that it is not begun again.
func (c *Cache) prune() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for pod, sets := range c.byPod {
		for name, state := range sets {
			if !state.latest.ended.IsZero() && time.Since(state.asked) > max(unusedTTL, c.period) {
				delete(sets, name)
			}
		}
		if len(sets) == 0 {
			delete(c.byPod, pod)
		}
	}
}

// Forget ends the counts of a pod whose files are about to go.
func (c *Cache) Forget(pod types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, state := range c.byPod[pod] {
		state.latest.cancel()
	}
	delete(c.byPod, pod)
}
