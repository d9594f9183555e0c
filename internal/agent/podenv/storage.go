package podenv

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/volumes"
)

// Storage puts in place the volumes that need a driver. After a call that has failed, it
// calls retry once when there is news. That neither blocks nor calls back.
type Storage interface {
	// Request describes a pod's volume, or returns nil if it needs no driver. The claim
	// and its PersistentVolume are nil unless it has one.
	Request(pod *v1.Pod, v *v1.Volume, claim *v1.PersistentVolumeClaim, spec *v1.PersistentVolume) (*volumes.Request, error)
	// Mount returns where the pod's volume of that name is. It fails while that is not ready, and the work goes on.
	Mount(ctx context.Context, name string, r *volumes.Request, token TokenSource, retry func()) (volumes.Target, error)
	// Release undoes all of a pod's mounts, also those of an earlier agent. It fails while some are left.
	Release(ctx context.Context, pod types.UID, retry func()) error
	// AwaitDrained waits until no volume that only those pods had is staged or in use, or until the context ends.
	AwaitDrained(ctx context.Context, pods []types.UID) (drained bool)
}

// TokenSource gives a token of a pod.
type TokenSource func(ctx context.Context, audience string, seconds int64) (authenticationv1.TokenRequestStatus, error)

// ReleaseVolumes is [Storage.Release]. The pod must have no process, and its [Pod] must be closed.
func (e *Env) ReleaseVolumes(ctx context.Context, pod types.UID, retry func()) error {
	if e.cfg.Storage == nil {
		return nil
	}
	return e.cfg.Storage.Release(ctx, pod, retry)
}

// AwaitDrained is [Storage.AwaitDrained].
func (e *Env) AwaitDrained(ctx context.Context, pods []types.UID) {
	if e.cfg.Storage != nil {
		e.cfg.Storage.AwaitDrained(ctx, pods)
	}
}

// placeExternal fills in the spec of a claim, or of any other volume that the agent has no files for.
func (v *volume) placeExternal(ctx context.Context, spec *backend.VolumeSpec) (placement, error) {
	if v.request.Load() != nil {
		return v.mountByDriver(ctx, spec)
	}
	claim, pv, err := v.readClaim(ctx, spec.Pod)
	if err != nil {
		return placement{}, err
	}
	if mounter, ok := backend.As[backend.ClaimMounter](v.pod.backend); ok && claim != nil && mounter.MountsClaim(claim, pv) {
		spec.PersistentVolume, spec.Claim = pv.Name, &backend.Claim{Claim: claim, Volume: pv}
		return placement{readOnly: v.claimedReadOnly(), group: groupOf(pv), external: backend.ExternalVolume{Name: pv.Name}}, nil
	}
	if storage := v.pod.env.cfg.Storage; storage != nil {
		request, err := storage.Request(spec.Pod, &v.spec, claim, pv)
		if err != nil {
			return placement{}, &backend.Error{Class: backend.ErrPermanent, Err: err}
		}
		if request != nil {
			v.request.Store(request)
			return v.mountByDriver(ctx, spec)
		}
	}
	if claim == nil {
		return placement{}, nil
	}
	return v.asHostPath(spec, pv)
}

// mountByDriver replaces a volume with the host path at which its driver has put it.
func (v *volume) mountByDriver(ctx context.Context, spec *backend.VolumeSpec) (placement, error) {
	request := v.request.Load()
	target, err := v.awaitDriver(ctx)
	if err != nil {
		if v.placed.Load() == nil && backend.ReasonOf(err) != lifecycle.ReasonVolumePending {
			v.request.Store(nil) // The next try reads the PersistentVolume again, which may have been corrected.
		}
		return placement{}, err
	}
	// With a type, the backend refuses a target that is missing, where a runtime would make an empty
	// one. A mount point is known to be there, and a look at it would hang with its server.
	path := &v1.HostPathVolumeSource{Path: target.Path}
	if request.Block {
		path.Type = new(v1.HostPathBlockDev)
	} else if !target.MountPoint {
		path.Type = new(v1.HostPathDirectory)
	}
	spec.Volume = &v1.Volume{Name: v.spec.Name, VolumeSource: v1.VolumeSource{HostPath: path}}
	spec.PersistentVolume, spec.Plugin = request.DirName(), string(request.Plugin)
	// The volume is not marked as unwritable. Its driver's mount decides whether a missing sub-path can be made.
	return placement{
		readOnly: request.ReadOnly || v.claimedReadOnly(), group: groupOf(request.Spec),
		external: backend.ExternalVolume{Name: request.DirName(), Relabel: target.Relabel},
	}, nil
}

// awaitDriver is also called before each container is created, since a mount can be lost.
func (v *volume) awaitDriver(ctx context.Context) (volumes.Target, error) {
	p := v.pod
	ctx, done, err := p.beginWork(ctx)
	if err != nil {
		return volumes.Target{}, err
	}
	defer done()
	return p.env.cfg.Storage.Mount(ctx, v.spec.Name, v.request.Load(), p.driverToken, p.listener.Retry)
}

func (p *Pod) driverToken(ctx context.Context, audience string, seconds int64) (authenticationv1.TokenRequestStatus, error) {
	t, err := p.token(ctx, tokenKey{audience, seconds})
	return authenticationv1.TokenRequestStatus{Token: t.value, ExpirationTimestamp: metav1.NewTime(t.expires)}, err
}
