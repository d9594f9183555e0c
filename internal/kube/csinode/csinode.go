// Package csinode maintains the node's CSINode, which lists its CSI drivers for the scheduler and
// the attachers. A node may not watch it, so it is read again only when the drivers or the Node change.
package csinode

import (
	"context"
	"log/slog"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/kube"
)

const maxRetry = 10 * time.Second

// Updater maintains one CSINode.
type Updater struct {
	client *kube.Client
	name   string
	log    *slog.Logger
	// due has room for one wake-up.
	due chan struct{}

	mu      sync.Mutex
	node    *v1.Node
	drivers plugins.Registered
}

// New returns an Updater. It starts nothing.
func New(client *kube.Client, node string, log *slog.Logger) *Updater {
	return &Updater{client: client, name: node, log: log, due: make(chan struct{}, 1)}
}

// SetNode gives the CSINode's owner.
func (u *Updater) SetNode(node *v1.Node) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.node == nil || u.node.UID != node.UID {
		u.wake()
	}
	u.node = node
}

// SetDrivers gives the drivers that are registered.
func (u *Updater) SetDrivers(drivers plugins.Registered) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.drivers = drivers
	u.wake()
}

func (u *Updater) wake() {
	select {
	case u.due <- struct{}{}:
	default:
	}
}

// Run works until the context ends.
func (u *Updater) Run(ctx context.Context) {
	errorLog := kube.ErrorLog{Log: u.log, Task: "write the CSINode"}
	for {
		select {
		case <-ctx.Done():
			return
		case <-u.due:
		}
		_, _ = u.client.Retry(ctx, maxRetry, func() (done bool, _ error) { // Each error is logged.
			err := u.write(ctx)
			errorLog.Note(err)
			return err == nil, err
		})
	}
}

func (u *Updater) write(ctx context.Context) error {
	u.mu.Lock()
	node, drivers := u.node, u.drivers
	u.mu.Unlock()
	if node == nil || node.UID == "" {
		return nil
	}
	csiNodes := u.client.CSINodes()
	stored, err := csiNodes.Get(ctx, u.name)
	missing := apierrors.IsNotFound(err)
	if err == nil && !plugins.OwnsCSINode(node, stored) {
		err = csiNodes.Delete(ctx, u.name, stored.UID)
		missing = err == nil
	}
	if missing {
		_, err = csiNodes.Create(ctx, drivers.NextCSINode(nil, node))
		return err
	}
	// Some changes take two versions.
	for range 2 {
		if err != nil {
			break
		}
		if next := drivers.NextCSINode(stored, node); !equality.Semantic.DeepEqual(next, stored) {
			stored, err = csiNodes.Change(ctx, stored, next)
		}
	}
	return err
}
