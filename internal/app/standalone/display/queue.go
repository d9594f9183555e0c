package display

import "sync"

// taskQueue runs tasks in order, without blocking whoever adds them.
type taskQueue struct {
	running *sync.WaitGroup

	mu    sync.Mutex
	tasks []func()
}

func (q *taskQueue) do(task func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tasks = append(q.tasks, task)
	if len(q.tasks) == 1 {
		q.running.Go(func() {
			for next := task; next != nil; next = q.advance() {
				next()
			}
		})
	}
}

func (q *taskQueue) advance() func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tasks = q.tasks[1:]
	if len(q.tasks) == 0 {
		q.tasks = nil
		return nil
	}
	return q.tasks[0]
}
