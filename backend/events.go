package backend

import (
	"errors"
	"fmt"
	"strings"
	"sync"
)

// EventSource is optional. It raises Kubernetes events. Embed an [EventQueue] to have it.
type EventSource interface {
	// Events returns the same channel at each call. keelet reads it only while it runs, so
	// a sender must not wait for room.
	Events() <-chan Event
}

// Event is about a container, a pod or the Node. It is counted and rate limited as keelet's
// own are, by its object and its reason. One about a pod that has left the node is dropped,
// and so is one that fails [Event.Validate].
type Event struct {
	// Pod is zero for the Node.
	Pod PodRef
	// Container is empty for the pod as a whole.
	Container string
	// Warning gives the event the type Warning, and not Normal.
	Warning bool
	// Reason is one word that programs can match, such as MachineStarted.
	Reason string
	// Message is for people. The values of the pod's Secrets are hidden in it, and for the
	// Node those of every pod.
	Message string
}

// maxReason is the longest reason that the API server takes.
const maxReason = 128

// Validate says why the event cannot be raised, if it cannot.
func (e Event) Validate() error {
	isOther := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') }
	switch {
	case e.Reason == "" || len(e.Reason) > maxReason || strings.ContainsFunc(e.Reason, isOther):
		// The reason is not quoted, since it may be a message with a Secret in it.
		return fmt.Errorf("an event's Reason must be 1 to %d letters and digits, such as MachineStarted", maxReason)
	case e.Pod.UID == "" && (e.Pod != PodRef{} || e.Container != ""):
		return errors.New("an event about a pod or a container needs Pod.UID")
	}
	return nil
}

// queuedEvents is the room in an [EventQueue].
const queuedEvents = 512

// EventQueue makes a backend that embeds it an [EventSource]. Its zero value is ready, and must
// not be copied after use, so give keelet a pointer to the backend.
type EventQueue struct {
	once   sync.Once
	events chan Event
}

// Raise queues an event. It never blocks, so it may be called under any lock, and before the
// node runs. It drops the event if 512 others are waiting.
func (q *EventQueue) Raise(event Event) {
	select {
	case q.channel() <- event:
	default:
	}
}

// Events implements [EventSource].
func (q *EventQueue) Events() <-chan Event { return q.channel() }

func (q *EventQueue) channel() chan Event {
	q.once.Do(func() { q.events = make(chan Event, queuedEvents) })
	return q.events
}
