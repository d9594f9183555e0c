package claims

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Effect is work for the caller of [Machine.Step].
//
//sumtype:decl
type Effect interface{ effect() }

// CallID numbers the calls.
type CallID uint64

// Call asks the caller to run an action, concurrently with any others, and to send its [Result]. None
// is ever cancelled, since a call that is cut off could take effect after the one that undoes it.
type Call struct {
	ID     CallID
	Action Action
}

// Changed says that a pod's [Status] is new.
type Changed struct{ Pod types.UID }

// HealthChanged gives the health of a pod's devices, by container.
type HealthChanged struct {
	Pod         types.UID
	ByContainer map[string][]v1.ResourceStatus
}

func (Call) effect()          {}
func (Changed) effect()       {}
func (HealthChanged) effect() {}

// Action is what a call does.
//
//sumtype:decl
type Action interface{ action() }

// Save stores the claims so that they survive a loss of power.
type Save struct{ Claims []Stored }

// Prepare is the driver's NodePrepareResources.
type Prepare struct {
	Endpoint Endpoint
	Claims   []Ref
}

// Unprepare is its NodeUnprepareResources.
type Unprepare Prepare

// DeleteSlices deletes the node's ResourceSlices of one driver. Without one, it deletes those of all but some.
type DeleteSlices struct {
	Driver string
	Except []string
}

func (Save) action()         {}
func (Prepare) action()      {}
func (Unprepare) action()    {}
func (DeleteSlices) action() {}

// Ref names a claim.
type Ref struct {
	UID             types.UID
	Namespace, Name string
}

// Stored is what outlives the agent of a claim that may be prepared.
type Stored struct {
	Ref
	Pods []types.UID
	// Drivers has each one that is involved, with its devices once it has answered.
	Drivers map[string][]Device
}

// Device is one that a driver has prepared.
type Device struct {
	Pool, Name, ShareID string
	// Requests are those of the claim that it serves, and CDI the names under which a runtime knows it.
	Requests, CDI []string
}
