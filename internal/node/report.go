package node

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelet/keelet/internal/kube"
)

// report writes the Node whenever it differs from the facts.
func (k *Keeper) report(ctx context.Context) {
	retry := kube.Backoff{Max: maxRetry}
	trouble := kube.Trouble{Log: k.cfg.Log, Task: "write the Node"}
	periodic := time.NewTimer(k.cfg.ReportEvery)
	defer periodic.Stop()
	var last exchange
	for overdue := false; ; {
		wrote, err := k.write(ctx, &last, overdue)
		if wrote {
			overdue = false
			periodic.Reset(k.cfg.ReportEvery)
		}
		// The watch is about to bring the copy that was in the way.
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			trouble.Note(err)
		}
		if err != nil {
			if !k.cfg.Client.Pause(ctx, retry.Next()) {
				return
			}
			continue
		}
		retry.Reset()
		select {
		case <-k.statusDue:
		case <-periodic.C:
			overdue = true
		case <-ctx.Done():
			return
		}
	}
}

// exchange is a write that succeeded. An older server drops fields that it does
// not know, so its answer may differ from the facts for good.
type exchange struct {
	facts   *facts
	short   *shortages
	version string
}

func (k *Keeper) write(ctx context.Context, last *exchange, overdue bool) (wrote bool, _ error) {
	k.mu.Lock()
	held, listed, facts, short := k.held, k.listed, k.facts, k.short.Load()
	k.mu.Unlock()
	if !listed || facts == nil || held == nil && !k.cfg.Register {
		return false, nil
	}

	var answer *v1.Node
	var err error
	now := time.Now()
	if held == nil {
		if answer, err = k.cfg.Client.Nodes().Create(ctx, beat(facts.apply(k.cfg.Node(), short, now), now)); err != nil {
			return false, err
		}
		k.cfg.Log.Info("registered the Node", "node", k.cfg.Name)
		held = &v1.Node{}
	} else {
		want := facts.apply(k.cfg.apply(held), short, now)
		if !overdue && (*last == exchange{facts, short, held.ResourceVersion} || equality.Semantic.DeepEqual(want, held)) {
			return false, nil
		}
		if answer, err = k.cfg.Client.Nodes().Change(ctx, held, beat(want, now), "status"); err != nil {
			return false, err
		}
	}
	*last = exchange{facts, short, answer.ResourceVersion}
	k.see(answer)
	k.tell(held, answer)
	return true, nil
}

// tell records what a write changed.
func (k *Keeper) tell(old, node *v1.Node) {
	if was, is := old.Status.NodeInfo.BootID, node.Status.NodeInfo.BootID; was != "" && was != is {
		k.cfg.Events.Node(v1.EventTypeWarning, "Rebooted", "Node "+k.cfg.Name+" has been rebooted, boot id: "+is)
	}
	switch ready := condition(node, v1.NodeReady); ready.Status {
	case condition(old, v1.NodeReady).Status:
	case v1.ConditionTrue:
		k.cfg.Log.Info("the node is ready", "node", k.cfg.Name)
		k.announce("NodeReady")
	default:
		k.cfg.Log.Warn("the node is not ready", "node", k.cfg.Name, "cause", ready.Message)
		k.announce("NodeNotReady")
	}
	for _, p := range pressures() {
		if condition(node, p.kind).Status == v1.ConditionTrue && condition(old, p.kind).Status != v1.ConditionTrue {
			k.announce("Node" + p.short)
		}
	}
}
