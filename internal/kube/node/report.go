package node

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/kube"
)

// reporting returns the step that writes the Node if it differs from the facts, or is overdue.
func (u *Updater) reporting() func(context.Context) time.Duration {
	errorLog := kube.ErrorLog{Log: u.cfg.Log, Task: "write the Node"}
	due := time.Now().Add(u.cfg.ReportEvery)
	var last exchange
	return func(ctx context.Context) time.Duration {
		for retry := (kube.Backoff{Max: maxRetry}); ctx.Err() == nil; u.cfg.Client.Pause(ctx, retry.Next()) {
			overdue := !time.Now().Before(due)
			wrote, err := u.writeWithReport(ctx, &last, overdue)
			// After a conflict, the watch is about to bring the newer copy.
			if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
				errorLog.Note(err)
			}
			switch {
			case wrote:
				due = time.Now().Add(u.cfg.ReportEvery)
			case err != nil:
				continue
			case overdue:
				return wait.UntilWoken // There is no Node to write.
			}
			return time.Until(due)
		}
		return wait.Finished
	}
}

// exchange is a write that succeeded. An older server drops fields that it does
// not know, so its answer may differ from the facts for good.
type exchange struct {
	self    *Description
	facts   *facts
	short   *shortages
	storage *storage
	version string
}

func (u *Updater) write(ctx context.Context, last *exchange, overdue bool) (wrote bool, _ error) {
	now := time.Now()
	u.mu.Lock()
	stored, sent := u.stored, exchange{self: u.self, facts: u.facts, short: u.pressure.Load(), storage: u.storage.Load()}
	want := u.desiredLocked(sent.short, now)
	overdue = overdue || sent.storage.mustWrite(u.writtenInUse)
	u.mu.Unlock()
	if want == nil {
		return false, nil
	}
	sent.storage.apply(want)

	var answer *v1.Node
	var err error
	if stored == nil {
		if answer, err = u.cfg.Client.Nodes().Create(ctx, sent.facts.stampHeartbeat(want, now)); err != nil {
			return false, err
		}
		u.cfg.Log.Info("registered the Node", "node", u.cfg.Name)
		stored = &v1.Node{}
	} else {
		sent.version = stored.ResourceVersion
		if !overdue && (*last == sent || equality.Semantic.DeepEqual(want, stored)) {
			u.finishRegistration()
			u.noteWritten(sent.storage.inUse.Generation)
			return false, nil
		}
		answer, err = u.cfg.Client.Nodes().Change(ctx, stored, sent.facts.stampHeartbeat(want, now), "status")
		if apierrors.IsNotFound(err) {
			u.observeDeletion(stored)
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	sent.version = answer.ResourceVersion
	*last = sent
	u.observe(answer)
	u.finishRegistration()
	u.noteWritten(sent.storage.inUse.Generation)
	u.recordChanges(stored, answer)
	return true, nil
}

// desiredLocked returns the Node as it should be, or nil if none may be written now.
func (u *Updater) desiredLocked(short *shortages, now time.Time) *v1.Node {
	if !u.listed || u.facts == nil {
		return nil
	}
	// A deleted Node is not created again. It would have lost its cordon and its
	// taints, and pods would be scheduled to a drained machine.
	if u.stored == nil && (!u.cfg.Register || u.lastUID != "") {
		return nil
	}
	switch {
	case u.cfg.Template != nil && u.stored == nil:
		return u.facts.applyReported(u.cfg.Template, u.self.Port, now)
	case u.cfg.Template != nil:
		return u.facts.applyReported(u.stored, u.self.Port, now)
	case u.stored == nil:
		return u.facts.apply(u.withFieldsLocked(u.self.Node(), u.sending), short, now)
	}
	return u.facts.apply(u.withFieldsLocked(u.describedLocked(u.stored), u.sending), short, now)
}

func (u *Updater) finishRegistration() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.registering = false
}

// recordChanges makes events and log lines of what a write changed.
func (u *Updater) recordChanges(old, node *v1.Node) {
	if was, is := old.Status.NodeInfo.BootID, node.Status.NodeInfo.BootID; was != "" && was != is {
		u.cfg.Events.Node(v1.EventTypeWarning, "Rebooted", "Node "+u.cfg.Name+" has been rebooted, boot id: "+is)
	}
	for _, p := range pressures() {
		status := condition(node, p.kind).Status
		if status == condition(old, p.kind).Status {
			continue
		}
		switch status {
		case v1.ConditionTrue:
			u.announce("Node" + p.short)
		case v1.ConditionFalse:
			u.announce("Node" + p.ample)
		}
	}
	was, ready := condition(old, v1.NodeReady), condition(node, v1.NodeReady)
	switch {
	case ready.Status == v1.ConditionTrue && was.Status != v1.ConditionTrue:
		u.cfg.Log.Info("the node is ready", "node", u.cfg.Name)
		u.announce("NodeReady")
	case ready.Status != v1.ConditionTrue && was.Status != "" && was.Status != ready.Status:
		u.announce("NodeNotReady")
	}
	if ready.Status == v1.ConditionFalse && (was.Status != ready.Status || was.Message != ready.Message) {
		u.cfg.Log.Warn("the node is not ready", "node", u.cfg.Name, "cause", ready.Message)
	}
}
