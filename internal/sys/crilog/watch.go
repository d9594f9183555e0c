package crilog

import (
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// watches serves all followers of the process. A user has few inotify instances, by
// default 128, and other programs need them too.
var watches sharedWatcher

// sharedWatcher has a watcher for as long as it has subscribers.
type sharedWatcher struct {
	// changing orders calls to the watcher. They may wait for dispatch, which takes only mu.
	changing   sync.Mutex
	watcher    *fsnotify.Watcher
	dispatcher sync.WaitGroup

	// Changing subscribers takes both locks.
	mu          sync.Mutex
	subscribers map[string]map[chan struct{}]bool
}

// subscribe returns a channel that holds a token when a directory's files may have
// changed. It is nil if the system has no watch to spare.
func (w *sharedWatcher) subscribe(dir string) (changes <-chan struct{}, stop func()) {
	w.changing.Lock()
	defer w.changing.Unlock()
	if w.watcher == nil {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return nil, func() {}
		}
		w.watcher, w.subscribers = watcher, map[string]map[chan struct{}]bool{}
		w.dispatcher.Go(func() { w.dispatch(watcher) })
	}
	// It is added again for each, since the directory may have been made anew.
	if err := w.watcher.Add(dir); err != nil {
		w.closeIfUnused()
		return nil, func() {}
	}
	tokens := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.subscribers[dir] == nil {
		w.subscribers[dir] = map[chan struct{}]bool{}
	}
	w.subscribers[dir][tokens] = true
	return tokens, func() { w.unsubscribe(dir, tokens) }
}

func (w *sharedWatcher) unsubscribe(dir string, tokens chan struct{}) {
	w.changing.Lock()
	defer w.changing.Unlock()
	w.mu.Lock()
	delete(w.subscribers[dir], tokens)
	last := len(w.subscribers[dir]) == 0
	if last {
		delete(w.subscribers, dir)
	}
	w.mu.Unlock()
	if last {
		_ = w.watcher.Remove(dir) // It fails only if the directory has gone.
		w.closeIfUnused()
	}
}

func (w *sharedWatcher) closeIfUnused() {
	if len(w.subscribers) == 0 {
		_ = w.watcher.Close() // Nothing was written.
		w.dispatcher.Wait()
		w.watcher = nil
	}
}

func (w *sharedWatcher) dispatch(watcher *fsnotify.Watcher) {
	for {
		select {
		case event, open := <-watcher.Events:
			if !open {
				return
			}
			w.mu.Lock()
			wake(w.subscribers[event.Name])
			wake(w.subscribers[filepath.Dir(event.Name)])
			w.mu.Unlock()
		case <-watcher.Errors: //nolint:errcheck // Whatever it is, events may have been lost.
			w.mu.Lock()
			for _, subscribers := range w.subscribers {
				wake(subscribers)
			}
			w.mu.Unlock()
		}
	}
}

func wake(subscribers map[chan struct{}]bool) {
	for tokens := range subscribers {
		select {
		case tokens <- struct{}{}:
		default:
		}
	}
}
