package wait

import (
	"context"
	"math"
	"sync"
	"time"
)

// What a step of a [Job] may return in place of a delay.
const (
	// UntilWoken leaves the next step to [Job.Wake].
	UntilWoken time.Duration = math.MaxInt64
	// Finished ends the job.
	Finished time.Duration = math.MinInt64
)

// Job is a loop that has no goroutine while it waits. An idle goroutine keeps several
// KiB of stack, which adds up with thousands of pods or nodes in one process.
//
// The zero value is ready for use, and can be started once.
type Job struct {
	mu sync.Mutex
	// step is nil before the start and after the end.
	step         func() time.Duration
	end          func()
	due, running bool
	timer        *time.Timer
}

// Start takes a step at once, again after each [Job.Wake], and when the delay has passed
// that the last step returned. Steps never overlap. When the context ends there is one
// last step, which sees that it has. The group counts the job until it is over.
func (j *Job) Start(ctx context.Context, group *sync.WaitGroup, step func(context.Context) time.Duration) {
	group.Add(1)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.step = func() time.Duration {
		last := ctx.Err() != nil
		if delay := step(ctx); !last {
			return delay
		}
		return Finished
	}
	stop := context.AfterFunc(ctx, j.Wake)
	j.end = func() {
		stop()
		group.Done()
	}
	j.wakeLocked()
}

// Wake asks for a step that begins after this call. It never blocks.
func (j *Job) Wake() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.wakeLocked()
}

func (j *Job) wakeLocked() {
	j.due = true
	if j.step != nil && !j.running {
		j.running = true
		go j.run()
	}
}

func (j *Job) run() {
	j.mu.Lock()
	defer j.mu.Unlock()
	delay := UntilWoken
	for j.due && delay != Finished {
		j.due = false
		j.mu.Unlock()
		delay = j.step()
		j.mu.Lock()
	}
	j.running = false
	j.setTimerLocked(delay)
	if delay == Finished {
		j.step = nil
		j.end()
	}
}

func (j *Job) setTimerLocked(delay time.Duration) {
	switch timed := delay != UntilWoken && delay != Finished; {
	case timed && j.timer == nil:
		j.timer = time.AfterFunc(delay, j.Wake)
	case timed:
		j.timer.Reset(delay)
	case j.timer != nil:
		j.timer.Stop()
		j.timer = nil
	}
}
