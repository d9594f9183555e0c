package display

import "sync"

// lane runs tasks in order, without holding up whoever adds them.
type lane struct {
	running *sync.WaitGroup

	mu    sync.Mutex
	tasks []func()
}

func (l *lane) do(task func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tasks = append(l.tasks, task); len(l.tasks) == 1 {
		l.running.Go(func() {
			for next := task; next != nil; next = l.advance() {
				next()
			}
		})
	}
}

func (l *lane) advance() func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tasks = l.tasks[1:]; len(l.tasks) == 0 {
		l.tasks = nil
		return nil
	}
	return l.tasks[0]
}
