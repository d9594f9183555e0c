package worker

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// Devices are the node's device plugins.
type Devices interface {
	Allocate(ctx context.Context, d placement.Devices) (placement.Allocation, error)
	PreStart(ctx context.Context, d placement.Devices) error
	// AddTo gives a container what its plugin has answered for some devices.
	AddTo(spec *backend.ContainerSpec, d placement.Devices) error
}

// Claims are the node's ResourceClaims. A call waits while a driver is at work. It fails if
// anything else stands in the way, and the work goes on.
type Claims interface {
	Prepare(ctx context.Context, pod *v1.Pod, listener ClaimListener) (lifecycle.Claims, error)
	// Release also gives up the claims that an earlier agent prepared for the pod.
	Release(ctx context.Context, pod types.UID, listener ClaimListener) error
	// AddTo gives a container the devices of its claims.
	AddTo(spec *backend.ContainerSpec) error
}

// ClaimListener is told of news about a pod's claims. Its functions neither block nor call back.
type ClaimListener struct {
	// Retry says that a call which has failed is worth repeating at once.
	Retry       func()
	ClaimHealth func(lifecycle.ClaimHealth)
}

func (e executor) claimListener() ClaimListener {
	return ClaimListener{Retry: e.retry, ClaimHealth: func(health lifecycle.ClaimHealth) { e.send(health) }}
}

func (e executor) prepareClaims(ctx context.Context, a lifecycle.PrepareClaims) (*lifecycle.Claims, error) {
	claims, err := e.Claims.Prepare(ctx, a.Pod, e.claimListener())
	return &claims, err
}

// assigned returns a container's CPUs, memory and devices, and the variables that their plugins set.
func (e executor) assigned(a lifecycle.Create) (backend.Assigned, []backend.EnvVar, error) {
	own := a.Grant.Of(a.Name)
	spec := backend.ContainerSpec{Assigned: backend.Assigned{CPUs: a.CPUs, MemoryNodes: own.MemoryNodes()}}
	for _, devices := range own.Devices {
		if err := e.Devices.AddTo(&spec, devices); err != nil {
			return backend.Assigned{}, nil, err
		}
	}
	return spec.Assigned, spec.Env, nil
}

func configError(err error) error {
	return &backend.Error{Class: backend.ErrRetry, Reason: "CreateContainerConfigError", Err: err}
}

// assigner returns the backend of a pod that has been given CPUs.
func (e executor) assigner() backend.Assigner {
	assigner, _ := backend.As[backend.Assigner](e.Backend)
	return assigner
}
