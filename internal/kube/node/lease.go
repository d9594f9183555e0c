package node

import (
	"context"
	"errors"
	"math/bits"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/kube"
)

// heartbeat renews the lease four times in its duration.
func (u *Updater) heartbeat(ctx context.Context) {
	select {
	case <-u.read:
	case <-ctx.Done():
		return
	}
	interval := u.cfg.LeaseDuration / 4
	retry := kube.Backoff{Max: min(maxRetry, interval)}
	errorLog := kube.ErrorLog{Log: u.cfg.Log, Task: "renew the lease"}
	var lease *coordinationv1.Lease
	timeouts := 0
	for wait := time.Duration(0); u.cfg.Client.Pause(ctx, wait); {
		u.awaitNode(ctx)
		if ctx.Err() != nil {
			return
		}
		began := time.Now()
		var err error
		if lease, err = u.renew(ctx, lease, interval); err == nil {
			retry.Reset()
			wait = interval - time.Since(began)
		} else {
			wait = retry.Next()
		}
		timeouts++
		if !errors.Is(err, context.DeadlineExceeded) {
			timeouts = 0
		}
		// A peer that vanished sends no reset, so the watches would hang too. But after each
		// disconnect they all list again, which loads a server that is only slow: hence ever more rarely.
		if isPowerOfTwo := bits.OnesCount(uint(timeouts)) == 1; isPowerOfTwo {
			u.cfg.Client.Disconnect()
		}
		if !apierrors.IsConflict(err) {
			errorLog.Note(err)
		}
	}
}

// awaitNode waits while the Node is deleted. A lease that names it as its owner would
// be collected as garbage after each renewal.
func (u *Updater) awaitNode(ctx context.Context) {
	for ctx.Err() == nil {
		u.mu.Lock()
		deleted := u.deleted
		u.mu.Unlock()
		if !deleted {
			return
		}
		select {
		case <-u.leaseDue:
		case <-ctx.Done():
		}
	}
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
