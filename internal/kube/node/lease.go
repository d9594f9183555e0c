package node

import (
	"context"
	"errors"
	"math/bits"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/kube"
)

// renewing returns the step that renews the lease, four times in its duration.
func (u *Updater) renewing() func(context.Context) time.Duration {
	interval := u.cfg.LeaseDuration / 4
	errorLog := kube.ErrorLog{Log: u.cfg.Log, Task: "renew the lease"}
	var lease *coordinationv1.Lease
	return func(ctx context.Context) time.Duration {
		retry := kube.Backoff{Max: min(maxRetry, interval)}
		for timeouts := 0; ctx.Err() == nil && u.hasNode(); u.cfg.Client.Pause(ctx, retry.Next()) {
			began := time.Now()
			var err error
			lease, err = u.renew(ctx, lease, interval)
			if !apierrors.IsConflict(err) {
				errorLog.Note(err)
			}
			if err == nil {
				return interval - time.Since(began)
			}
			timeouts++
			if !errors.Is(err, context.DeadlineExceeded) {
				timeouts = 0
			}
			// A peer that vanished sends no reset, so the watches would hang too. But after each
			// disconnect they all list again, which loads a server that is only slow: hence ever more rarely.
			if isPowerOfTwo := bits.OnesCount(uint(timeouts)) == 1; isPowerOfTwo {
				u.cfg.Client.RecoverFromSilence(began)
			}
		}
		return wait.UntilWoken
	}
}

// hasNode is false until the Node is read, and while it is deleted. A lease that names a
// deleted Node as its owner would be collected as garbage after each renewal.
func (u *Updater) hasNode() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.told != nil && u.told.UID != "" && !u.deleted
}

// renew reads the lease first only if the last renewal did not return it.
func (u *Updater) renew(ctx context.Context, lease *coordinationv1.Lease, timeout time.Duration) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, max(timeout, time.Second))
	defer cancel()
	leases := u.cfg.Client.Leases()
	store := leases.Update
	if lease == nil {
		var err error
		if lease, err = leases.Get(ctx, u.cfg.Name); apierrors.IsNotFound(err) {
			lease, store = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: u.cfg.Name}}, leases.Create
		} else if err != nil {
			return nil, err
		}
	}
	u.mu.Lock()
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: u.cfg.Name, UID: u.told.UID}}
	u.mu.Unlock()
	lease.Spec.HolderIdentity = &u.cfg.Name
	lease.Spec.LeaseDurationSeconds = new(int32(u.cfg.LeaseDuration / time.Second))
	lease.Spec.RenewTime = new(metav1.NowMicro())
	return store(ctx, lease)
}
