package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// pod is one that has asked for its claims, or for their release.
type pod struct {
	listener worker.ClaimListener
	// failed is set while a call has failed, and is worth repeating after a change.
	failed bool
}

func (p *pod) noteChange() {
	if p != nil && p.failed {
		p.failed = false
		p.listener.Retry()
	}
}

// Prepare implements [worker.Claims].
func (m *Manager) Prepare(ctx context.Context, spec *v1.Pod, listener worker.ClaimListener) (lifecycle.Claims, error) {
	m.steps.Lock()
	wanted := m.machine.Wanted(spec.UID)
	m.steps.Unlock()
	var objects []*claims.Object
	if !wanted { // A claim's allocation does not change while a pod has it reserved.
		var err error
		if objects, err = m.read(ctx, spec); err != nil {
			return nil, err
		}
	}
	m.steps.Lock()
	defer m.steps.Unlock()
	if err := m.request(ctx, spec.UID, claims.Want{Pod: spec, Claims: objects}, listener); err != nil {
		return nil, err
	}
	return m.machine.Claims(spec.UID), nil
}

func (m *Manager) read(ctx context.Context, spec *v1.Pod) ([]*claims.Object, error) {
	names, err := claims.Names(spec)
	if err != nil {
		return nil, err
	}
	objects := make([]*claims.Object, len(names))
	var reads errgroup.Group
	reads.SetLimit(8)
	for i, name := range names {
		reads.Go(func() (err error) {
			if objects[i], err = m.config.API.ResourceClaim(ctx, spec.Namespace, name); err == nil {
				err = claims.Check(spec, objects[i])
			}
			if err != nil {
				return fmt.Errorf("ResourceClaim %s: %w", name, err)
			}
			return nil
		})
	}
	return objects, reads.Wait()
}

// Release implements [worker.Claims].
func (m *Manager) Release(ctx context.Context, uid types.UID, listener worker.ClaimListener) error {
	m.steps.Lock()
	defer m.steps.Unlock()
	err := m.request(ctx, uid, claims.Release{Pod: uid}, listener)
	if err == nil {
		delete(m.pods, uid)
	}
	return err
}

// request gives the machine a pod's input, and waits while calls are under way for it. It needs the lock.
func (m *Manager) request(ctx context.Context, uid types.UID, in claims.Input, listener worker.ClaimListener) error {
	p := &pod{listener: listener}
	m.pods[uid] = p
	m.steps.Step(in)
	var status claims.Status
	m.steps.Await(ctx, func() bool {
		status = m.machine.Status(uid)
		return status != claims.Status{}
	})
	switch {
	case m.steps.Context().Err() != nil:
		return m.steps.Context().Err()
	case status.Done:
		return nil
	case status.Problem == "":
		return ctx.Err()
	}
	p.failed = true
	err := &backend.Error{Class: backend.ErrRetry, Err: errors.New(status.Problem)}
	if status.DriverAbsent {
		err.Reason = lifecycle.ReasonDriverAbsent
	}
	return err
}

// AddTo implements [worker.Claims].
func (m *Manager) AddTo(spec *backend.ContainerSpec) error {
	m.steps.Lock()
	defer m.steps.Unlock()
	names, ready := m.machine.CDIDevices(spec.Sandbox.Pod, spec.Container)
	if !ready {
		return errors.New("the container's ResourceClaims are not prepared")
	}
	for _, name := range names {
		if !slices.Contains(spec.Assigned.CDIDevices, name) {
			spec.Assigned.CDIDevices = append(spec.Assigned.CDIDevices, name)
		}
	}
	return nil
}

// OfContainer is [claims.Machine.OfContainer].
func (m *Manager) OfContainer(pod *v1.Pod, container *v1.Container) []claims.Stored {
	m.steps.Lock()
	defer m.steps.Unlock()
	return m.machine.OfContainer(pod, container)
}

// AwaitReleased waits until some pods that have stopped hold no claim, or until the context ends.
func (m *Manager) AwaitReleased(ctx context.Context, pods []types.UID) {
	m.steps.Lock()
	defer m.steps.Unlock()
	m.steps.Await(ctx, func() bool {
		return !slices.ContainsFunc(pods, func(uid types.UID) bool { return len(m.machine.Claims(uid)) > 0 })
	})
}
