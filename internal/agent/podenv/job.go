package podenv

import (
	"context"
	"sync"
	"time"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = time.Minute
)

// job is background work of a pod that runs when asked, one run at a time. It
// has a goroutine only while it runs.
type job struct {
	pod *Pod
	// run is repeated, with back-off, until it succeeds.
	run func(ctx context.Context) error

	mu             sync.Mutex
	running, again bool
	timer          *time.Timer
	backOff        time.Duration
}

// trigger makes sure that a run begins after this call. It does not wait.
func (j *job) trigger() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.running {
		j.again = true
	} else if j.pod.enter() {
		j.running = true
		go j.loop()
	}
}

func (j *job) loop() {
	defer j.pod.work.Done()
	for again := true; again; {
		if err := j.run(j.pod.ctx); err != nil {
			j.retry()
		} else {
			j.mu.Lock()
			j.backOff = 0
			j.mu.Unlock()
		}
		j.mu.Lock()
		again = j.again && j.pod.ctx.Err() == nil
		j.running, j.again = again, false
		j.mu.Unlock()
	}
}

// retry plans a run after a failure.
func (j *job) retry() {
	j.mu.Lock()
	j.backOff = min(max(2*j.backOff, firstRetry), lastRetry)
	wait := j.backOff
	j.mu.Unlock()
	j.after(wait)
}

// after plans a run, in place of any that was planned before.
func (j *job) after(wait time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.timer == nil {
		j.timer = time.AfterFunc(wait, j.trigger)
	} else {
		j.timer.Reset(wait)
	}
}

func (j *job) stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.timer != nil {
		j.timer.Stop()
	}
}
