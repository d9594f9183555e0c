package ledger

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// Order is work for the ledger's caller, who carries orders out in the sequence given.
//
//sumtype:decl
type Order interface{ order() }

// Spawn makes a pod's state machine, from its record if it has one.
type Spawn struct {
	lifecycle.Identity
	Record *lifecycle.Record
}

// Tell gives an input to a pod's state machine.
type Tell struct {
	UID   types.UID
	Input lifecycle.Input
}

// Expect tells the status publisher about a pod that has no status yet.
type Expect struct {
	Pod    *v1.Pod
	Origin podspec.Source
}

// Forget drops a pod's state machine, which has finished.
type Forget struct{ UID types.UID }

// SourceListed says that there has been an [Expect] for each pod of a source's first list.
type SourceListed struct{ Origin podspec.Source }

// ReadNode asks for the Node as the API server has it now. The caller gives any change to
// [Ledger.SetNode], and then calls [Ledger.NodeRead], even if the read failed.
type ReadNode struct{}

// AskPlugin asks a device plugin which devices it prefers. The caller answers with [Ledger.Advised]
// within a deadline, also if the plugin does not.
type AskPlugin struct {
	UID types.UID
	placement.Question
}

// GrantsChanged says that [Ledger.Holders] has other grants than before. It also comes at the start.
type GrantsChanged struct{}

// Settled comes once, when every source and the runtime have listed their pods. Any pod that it
// does not name has no process, so what was prepared for it before the agent started can be undone.
type Settled struct{ Pods []types.UID }

// The orders that come from package eviction. They are about the default backend.
type (
	// Measure asks for stats. The caller answers with [Ledger.Measured].
	Measure eviction.Measure
	// WatchMemory replaces the last order of its kind. The caller answers with
	// [Ledger.MemoryGrew], if the headroom is ever used up.
	WatchMemory eviction.WatchMemory
	// ListImages asks for the stored images. The caller answers with [Ledger.ImagesListed].
	ListImages struct {
		// Needed names the images that pods may still start containers from. They count
		// as in use, since one that is removed may be impossible to pull again.
		Needed []string
	}
	// RemoveImages removes unused images. The caller answers with [Ledger.ImagesRemoved].
	RemoveImages eviction.RemoveImages
	// Pressure gives the pressure conditions that are true, whenever that changes.
	Pressure eviction.Pressure
	// NoPressure says that the first measurement found no pressure, and that none was inherited.
	NoPressure eviction.NoPressure
	// Warn is a warning event about the node.
	Warn eviction.Warn
)

func (Spawn) order()         {}
func (Tell) order()          {}
func (Expect) order()        {}
func (Forget) order()        {}
func (SourceListed) order()  {}
func (ReadNode) order()      {}
func (AskPlugin) order()     {}
func (GrantsChanged) order() {}
func (Settled) order()       {}
func (Measure) order()       {}
func (WatchMemory) order()   {}
func (ListImages) order()    {}
func (RemoveImages) order()  {}
func (Pressure) order()      {}
func (NoPressure) order()    {}
func (Warn) order()          {}
