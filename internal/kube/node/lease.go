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
func (k *Keeper) heartbeat(ctx context.Context) {
	select {
	case <-k.read:
	case <-ctx.Done():
		return
	}
	interval := k.cfg.LeaseDuration / 4
	retry := kube.Backoff{Max: min(maxRetry, interval)}
	trouble := kube.Trouble{Log: k.cfg.Log, Task: "renew the lease"}
	var lease *coordinationv1.Lease
	timeouts := 0
	for wait := time.Duration(0); k.cfg.Client.Pause(ctx, wait); {
		if k.awaitNode(ctx); ctx.Err() != nil {
			return
		}
		began := time.Now()
		var err error
		if lease, err = k.renew(ctx, lease, interval); err == nil {
			retry.Reset()
			wait = interval - time.Since(began)
		} else {
			wait = retry.Next()
		}
		if timeouts++; !errors.Is(err, context.DeadlineExceeded) {
			timeouts = 0
		}
		// A peer that vanished sends no reset, and the watches would wait with it. But a
		// server that is only slow gets a list for each, so this is done ever more rarely.
		if isPowerOfTwo := bits.OnesCount(uint(timeouts)) == 1; isPowerOfTwo {
			k.cfg.Client.Disconnect()
		}
		if !apierrors.IsConflict(err) {
			trouble.Note(err)
		}
	}
}

// awaitNode waits while the Node is deleted. A lease that names it as its owner would
// be collected as garbage after each renewal.
func (k *Keeper) awaitNode(ctx context.Context) {
	for ctx.Err() == nil {
		k.mu.Lock()
		deleted := k.deleted
		k.mu.Unlock()
		if !deleted {
			return
		}
		select {
		case <-k.leaseDue:
		case <-ctx.Done():
		}
	}
}

// renew reads the lease first only if the last renewal did not return it.
func (k *Keeper) renew(ctx context.Context, lease *coordinationv1.Lease, timeout time.Duration) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, max(timeout, time.Second))
	defer cancel()
	leases := k.cfg.Client.Leases()
	store := leases.Update
	if lease == nil {
		var err error
		if lease, err = leases.Get(ctx, k.cfg.Name); apierrors.IsNotFound(err) {
			lease, store = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: k.cfg.Name}}, leases.Create
		} else if err != nil {
			return nil, err
		}
	}
	k.mu.Lock()
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: k.cfg.Name, UID: k.told.UID}}
	k.mu.Unlock()
	lease.Spec.HolderIdentity = &k.cfg.Name
	lease.Spec.LeaseDurationSeconds = new(int32(k.cfg.LeaseDuration / time.Second))
	lease.Spec.RenewTime = new(metav1.NowMicro())
	return store(ctx, lease)
}
