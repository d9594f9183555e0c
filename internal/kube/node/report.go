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
	self    *Description
	facts   *facts
	short   *shortages
	version string
}

func (k *Keeper) write(ctx context.Context, last *exchange, overdue bool) (wrote bool, _ error) {
	now := time.Now()
	k.mu.Lock()
	held, sent := k.held, exchange{self: k.self, facts: k.facts, short: k.short.Load()}
	want := k.desiredLocked(sent.short, now)
	k.mu.Unlock()
	if want == nil {
		return false, nil
	}

	var answer *v1.Node
	var err error
	if held == nil {
		if answer, err = k.cfg.Client.Nodes().Create(ctx, sent.facts.beat(want, now)); err != nil {
			return false, err
		}
		k.cfg.Log.Info("registered the Node", "node", k.cfg.Name)
		held = &v1.Node{}
	} else {
		sent.version = held.ResourceVersion
		if !overdue && (*last == sent || equality.Semantic.DeepEqual(want, held)) {
			k.finishRegistration()
			return false, nil
		}
		answer, err = k.cfg.Client.Nodes().Change(ctx, held, sent.facts.beat(want, now), "status")
		if apierrors.IsNotFound(err) {
			k.seeDeleted(held)
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	sent.version = answer.ResourceVersion
	*last = sent
	k.finishRegistration()
	k.see(answer)
	k.tell(held, answer)
	return true, nil
}

// desiredLocked returns the Node as it should be, or nil if none may be written now.
func (k *Keeper) desiredLocked(short *shortages, now time.Time) *v1.Node {
	if !k.listed || k.facts == nil {
		return nil
	}
	// Whoever deletes a Node means it to go. Created again, it would have lost its
	// cordon and its taints, and pods would be scheduled to a drained machine.
	if k.held == nil && (!k.cfg.Register || k.lastUID != "") {
		return nil
	}
	switch {
	case k.cfg.Template != nil && k.held == nil:
		return k.facts.applyReported(k.cfg.Template, k.self.Port, now)
	case k.cfg.Template != nil:
		return k.facts.applyReported(k.held, k.self.Port, now)
	case k.held == nil:
		return k.facts.apply(k.self.Node(), short, now)
	}
	return k.facts.apply(k.describedLocked(k.held), short, now)
}

func (k *Keeper) finishRegistration() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.registering = false
}

// tell records what a write changed.
func (k *Keeper) tell(old, node *v1.Node) {
	if was, is := old.Status.NodeInfo.BootID, node.Status.NodeInfo.BootID; was != "" && was != is {
		k.cfg.Events.Node(v1.EventTypeWarning, "Rebooted", "Node "+k.cfg.Name+" has been rebooted, boot id: "+is)
	}
	for _, p := range pressures() {
		switch condition(node, p.kind).Status {
		case condition(old, p.kind).Status:
		case v1.ConditionTrue:
			k.announce("Node" + p.short)
		case v1.ConditionFalse:
			k.announce("Node" + p.ample)
		}
	}
	switch was, ready := condition(old, v1.NodeReady).Status, condition(node, v1.NodeReady); {
	case ready.Status == v1.ConditionTrue && was != v1.ConditionTrue:
		k.cfg.Log.Info("the node is ready", "node", k.cfg.Name)
		k.announce("NodeReady")
	case ready.Status != v1.ConditionTrue && was != "" && was != ready.Status:
		k.announce("NodeNotReady")
	}
	if was, ready := condition(old, v1.NodeReady), condition(node, v1.NodeReady); ready.Status == v1.ConditionFalse && (was.Status != ready.Status || was.Message != ready.Message) {
		k.cfg.Log.Warn("the node is not ready", "node", k.cfg.Name, "cause", ready.Message)
	}
}
