package storage

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	translation "k8s.io/csi-translation-lib"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/volumes"
)

// patience is how long a pod's call waits for a driver. It then fails with the step that the volume
// is at, which `keelet why` shows, and is repeated at the next change.
const patience = time.Second

// pod is a pod that has asked for a volume, or for their release.
type pod struct {
	token podenv.TokenSource
	// volumes are by the pod's names for them.
	volumes map[string]volumes.Key
	// retry is set while a call has failed, and is worth repeating after a change.
	retry      func()
	releasedAt time.Time
}

func (p *pod) noteChange() {
	if p != nil && p.retry != nil {
		p.retry()
		p.retry = nil
	}
}

func (m *Manager) pod(uid types.UID) *pod {
	if m.pods[uid] == nil {
		m.pods[uid] = &pod{volumes: map[string]volumes.Key{}}
	}
	return m.pods[uid]
}

// Request implements [podenv.Storage].
func (m *Manager) Request(pod *v1.Pod, v *v1.Volume, claim *v1.PersistentVolumeClaim, spec *v1.PersistentVolume) (*volumes.Request, error) {
	var err error
	switch translator := translation.New(); {
	case claim != nil:
		spec, err = migrated(spec)
	case translator.IsInlineMigratable(v):
		spec, err = translator.TranslateInTreeInlineVolumeToCSI(logr.Discard(), v, pod.Namespace)
	default:
		spec = volumes.InlineSpec(pod, v)
	}
	if err != nil || spec == nil || volumes.IDOf(spec) == (volumes.ID{}) {
		return nil, err
	}
	return volumes.NewRequest(pod, v, claim, spec, m.config.Host.HasSELinux())
}

// migrated returns a PersistentVolume of a kind that the kubelet once had built in as one of its CSI driver.
func migrated(spec *v1.PersistentVolume) (*v1.PersistentVolume, error) {
	if translator := translation.New(); translator.IsPVMigratable(spec) {
		return translator.TranslateInTreePVToCSI(logr.Discard(), spec)
	}
	return spec, nil
}

// Mount implements [podenv.Storage].
func (m *Manager) Mount(ctx context.Context, name string, r *volumes.Request, token podenv.TokenSource, retry func()) (volumes.Target, error) {
	if err := m.checkStillMounted(r); err != nil {
		return volumes.Target{}, err
	}
	m.steps.Lock()
	defer m.steps.Unlock()
	p := m.pod(r.Pod.UID)
	p.token, p.volumes[name] = token, r.Key()
	m.steps.Step(volumes.Want{Request: r})
	status, err := m.awaitStatus(ctx, p, retry, func() volumes.Status { return m.machine.Status(m.now().Mono, r) })
	return status.Target, err
}

// checkStillMounted keeps a new container from the empty directory that is left if something
// has unmounted a volume.
func (m *Manager) checkStillMounted(r *volumes.Request) error {
	m.steps.Lock()
	target := m.machine.Status(m.now().Mono, r).Target
	m.steps.Unlock()
	if !target.MountPoint {
		return nil
	}
	mounted, err := m.config.Host.IsMountPoint(target.Path)
	if err == nil && !mounted {
		m.Send(volumes.Unmounted{Key: r.Key()})
	}
	return err
}

// Release implements [podenv.Storage].
func (m *Manager) Release(ctx context.Context, uid types.UID, retry func()) error {
	m.steps.Lock()
	defer m.steps.Unlock()
	if m.pods[uid] == nil && m.machine.Released(uid, 0).Done {
		return nil
	}
	p := m.pod(uid)
	if p.releasedAt.IsZero() {
		p.releasedAt = time.Now()
	}
	m.steps.Step(volumes.Release{Pod: uid})
	_, err := m.awaitStatus(ctx, p, retry, func() volumes.Status { return m.machine.Released(uid, time.Since(p.releasedAt)) })
	if err == nil {
		delete(m.pods, uid)
	}
	return err
}

// awaitStatus waits a little while a volume is on its way. It needs the lock.
func (m *Manager) awaitStatus(ctx context.Context, p *pod, retry func(), read func() volumes.Status) (status volumes.Status, _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	m.steps.Await(ctx, func() bool {
		status = read()
		return status.Reason != lifecycle.ReasonVolumePending
	})
	if status.Done {
		return status, nil
	}
	p.retry = retry
	return status, &backend.Error{Class: backend.ErrRetry, Reason: status.Reason, Err: errors.New(status.Message)}
}

// Usage returns the last measurements of a pod's volumes.
func (m *Manager) Usage(uid types.UID) (all []backend.VolumeStats) {
	m.steps.Lock()
	defer m.steps.Unlock()
	p := m.pods[uid]
	if p == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(p.volumes)) {
		if usage := m.machine.Usage(p.volumes[name]); usage != nil {
			all = append(all, backend.VolumeStats{Name: name, FilesystemStats: *usage})
		}
	}
	return all
}
