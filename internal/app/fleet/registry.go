package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/keelet/keelet/internal/kube"
)

// registry tracks which of the fleet's Nodes the API server has.
type registry struct {
	config *Config
	client *kube.Client
	// changed holds at most one wake-up, and listed is closed after the first list.
	changed, listed chan struct{}

	mu sync.Mutex
	// ready has an entry for each of the fleet's names, which is true once that Node
	// has been Ready.
	ready map[string]bool
	count int
}

func newRegistry(config *Config, client *kube.Client) *registry {
	r := &registry{config: config, client: client, changed: make(chan struct{}, 1), listed: make(chan struct{}), ready: map[string]bool{}}
	for i := range config.Nodes {
		r.ready[config.name(i)] = false
	}
	return r
}

// follow watches the Nodes until all the fleet's are Ready. It fails, which stops the
// fleet, if the first list fails, or shows a name to be taken.
func (r *registry) follow(ctx context.Context) (failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := func(err error) {
		failure = cmp.Or(failure, err)
		cancel()
	}
	first := true
	see := func(node *v1.Node) {
		if err := r.see(node); err != nil {
			stop(err)
		}
	}
	endIfAllReady := func() {
		if r.registered() == r.config.Nodes {
			cancel()
		}
	}
	r.client.Nodes().Follow(ctx, kube.Follower[*v1.Node]{
		Selector: fields.Everything(), MaxRetry: 2 * time.Second,
		Replace: func(all []*v1.Node) {
			for _, node := range all {
				see(node)
			}
		},
		Put:    func(node *v1.Node) { see(node); endIfAllReady() },
		Delete: func(*v1.Node) {},
		Listed: func(err error) {
			if err != nil && (first || apierrors.IsForbidden(err)) {
				stop(fmt.Errorf("cannot list and watch the cluster's nodes: %w", err))
			} else if first {
				first = false
				close(r.listed)
			}
			endIfAllReady()
		},
	})
	return failure
}

func (r *registry) see(node *v1.Node) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	counted, ours := r.ready[node.Name]
	if !ours || counted {
		return nil
	}
	if !isHollow(node) {
		return fmt.Errorf("the cluster has a node %s that is not hollow; choose another --name-prefix", node.Name)
	}
	if slices.ContainsFunc(node.Status.Conditions, isReady) {
		r.ready[node.Name] = true
		r.count++
		r.config.Progress("registered", r.count)
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}
	return nil
}

func isHollow(node *v1.Node) bool     { return node.Labels[Mark] == "true" }
func isReady(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue }

func (r *registry) registered() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count
}

// awaitRoom waits until one more node may start, and reports false if none will.
func (r *registry) awaitRoom(ctx context.Context, started int) bool {
	select {
	case <-r.listed:
	case <-ctx.Done():
	}
	for started-r.registered() >= parallel && ctx.Err() == nil {
		select {
		case <-r.changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// remove deletes the Nodes of the first nodes, which have stopped. It gives up at
// the first failure, so that a server that has gone costs one timeout.
func (r *registry) remove(ctx context.Context, started int) error {
	removals, ctx := errgroup.WithContext(ctx)
	removed := 0
	for first := range parallel {
		removals.Go(func() error {
			for i := first; i < started; i += parallel {
				if err := r.removeOne(ctx, r.config.name(i)); err != nil {
					return err
				}
				r.mu.Lock()
				removed++
				r.config.Progress("removed", removed)
				r.mu.Unlock()
			}
			return nil
		})
	}
	if err := removals.Wait(); err != nil {
		return fmt.Errorf("%d nodes may be left; remove them with kubectl delete nodes -l %s: %w", started-removed, Mark, err)
	}
	return nil
}

func (r *registry) removeOne(ctx context.Context, name string) error {
	node, err := r.client.Nodes().Get(ctx, name)
	if err == nil && isHollow(node) {
		err = r.client.Nodes().Delete(ctx, name, node.UID)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
