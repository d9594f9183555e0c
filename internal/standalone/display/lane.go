package display

import "sync"

// lane runs tasks in order, without holding up whoever adds them. A reader that
// stalls the output must not stall a pod.
type lane struct {
	running *sync.WaitGroup

	mu    sync.Mutex
	tasks []func()
}

// maxBacklog is where a lane starts to drop the tasks that it may drop.
const maxBacklog = 1000

func (l *lane) do(task func()) { l.add(task, false) }

func (l *lane) doUnlessBehind(task func()) { l.add(task, true) }

func (l *lane) add(task func(), optional bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if optional && len(l.tasks) >= maxBacklog {
		return
	}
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
