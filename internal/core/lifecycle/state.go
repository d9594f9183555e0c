package lifecycle

import (
	"fmt"
	"slices"
)

// State is where a pod is in its life. The package's documentation has the diagram.
type State int

// The states of a pod, in order.
const (
	// StateInspecting: the runtime has not yet said which sandboxes and containers the pod has.
	StateInspecting State = iota
	// StateActive: the pod runs, or will once it is admitted.
	StateActive
	// StateStopping: it starts nothing more, and its containers and sandbox are being stopped.
	StateStopping
	// StateEnded: its phase is Succeeded or Failed. Its exited containers are kept, for their logs.
	StateEnded
	// StateRemoving: it is deleted, and its containers, sandboxes and files are being removed.
	StateRemoving
	// StateRemoved: only the record is left, until the pod is gone from its source.
	StateRemoved
	// StateForgotten: nothing is left.
	StateForgotten
)

// stateTable gives each state's name, and the states that may follow it.
var stateTable = map[State]struct {
	name string
	next []State
}{
	StateInspecting: {"inspecting", []State{StateActive, StateStopping, StateEnded}},
	StateActive:     {"active", []State{StateStopping}},
	StateStopping:   {"stopping", []State{StateEnded}},
	StateEnded:      {"ended", []State{StateRemoving}},
	StateRemoving:   {"removing", []State{StateRemoved}},
	StateRemoved:    {"removed", []State{StateRemoving, StateForgotten}},
	StateForgotten:  {"forgotten", nil},
}

func (s State) String() string { return stateTable[s].name }

// become moves the pod to another state. A transition that stateTable does not list is
// a bug in this package, and panics: to go on could start a finished pod again.
func (p *Pod) become(next State) {
	if !slices.Contains(stateTable[p.state].next, next) {
		panic(fmt.Sprintf("lifecycle: pod %s cannot go from state %q to %q", p.describe(), p.state, next))
	}
	p.state = next
	p.statusCache.needsRebuild = true
}
