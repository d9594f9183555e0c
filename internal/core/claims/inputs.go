package claims

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Input is something that has happened.
//
//sumtype:decl
type Input interface{ input() }

// Want asks for a pod's claims, each of which has passed [Check]. The first for a pod counts.
type Want struct {
	Pod    *v1.Pod
	Claims []*Object
}

// Release says that a pod has no process left, and will get none.
type Release struct{ Pod types.UID }

// Settled names the pods that may have a process. Any other that holds a claim from before the agent started is released.
type Settled struct{ Pods []types.UID }

// Endpoints gives those of the drivers that are registered, oldest first.
type Endpoints struct {
	All []Endpoint
	// Complete says that each socket which was there at the start has been tried.
	Complete bool
}

// Endpoint is one of a driver's sockets.
type Endpoint struct {
	ID     uint64
	Driver string
}

// Connected says whether there is a connection to an endpoint.
type Connected struct {
	Endpoint uint64
	Is       bool
}

// Health has reports from an endpoint. With Ended, its earlier ones no longer count.
type Health struct {
	Endpoint
	Reports []Report
	Ended   bool
}

// Report is the health of one device. Unless it is repeated it counts for Lasts, or by default for 30 s.
type Report struct {
	Pool, Device string
	Health       v1.ResourceHealthStatus
	Message      string
	Lasts        time.Duration
}

// Result ends a [Call].
type Result struct {
	ID CallID
	// Error is set if the call as a whole has failed. With Unanswered the driver may still be at work on it.
	Error      string
	Unanswered bool
	// Claims has the driver's answer for each claim.
	Claims map[types.UID]Answer
}

// Answer is a driver's about one claim.
type Answer struct {
	Error   string
	Devices []Device
}

// Tick says only that time has passed.
type Tick struct{}

func (Want) input()      {}
func (Release) input()   {}
func (Settled) input()   {}
func (Endpoints) input() {}
func (Connected) input() {}
func (Health) input()    {}
func (Result) input()    {}
func (Tick) input()      {}
