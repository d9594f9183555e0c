package eviction

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Action is work for the manager's caller. Actions are carried out in order.
//
//sumtype:decl
type Action interface{ action() }

// Evict ends a pod. The caller calls [Manager.PodStopped] once its resources are free.
type Evict struct {
	UID types.UID
	lifecycle.Evict
}

// CollectContainers asks a pod to remove its exited containers. The caller answers with
// [Manager.ContainersCollected].
type CollectContainers struct{ UID types.UID }

// Measure asks for stats. The caller answers with [Manager.Measured].
type Measure struct {
	Scope   Scope
	Options backend.StatsOptions
}

// WatchMemory replaces the last action of its kind. The caller answers with
// [Manager.MemoryGrew], if the headroom is ever used up.
type WatchMemory struct{ Headroom backend.MemoryHeadroom }

// ListImages asks for the stored images. The caller answers with [Manager.ImagesListed].
type ListImages struct{}

// RemoveImages removes unused images. The caller answers with [Manager.ImagesRemoved].
type RemoveImages struct {
	IDs []string
	// Expired is how many of the first are removed for their age. The others are removed for space.
	Expired int
}

// Pressure gives the pressure conditions that are true, whenever that changes.
type Pressure struct{ Conditions []v1.NodeConditionType }

// NoPressure says that the first measurement found no pressure, and that none was inherited.
type NoPressure struct{}

// Warn is a warning event about the node.
type Warn lifecycle.Problem

func (Evict) action()             {}
func (CollectContainers) action() {}
func (Measure) action()           {}
func (WatchMemory) action()       {}
func (ListImages) action()        {}
func (RemoveImages) action()      {}
func (Pressure) action()          {}
func (NoPressure) action()        {}
func (Warn) action()              {}
