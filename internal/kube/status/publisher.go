// Package status publishes pods' statuses to the API server, maintains the mirrors
// of static pods, and makes the final delete. Package statussync decides what to send,
// and this one supplies the clock and sends it.
package status

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/statussync"
	"github.com/keelet/keelet/internal/kube"
)

// parallel bounds the requests in flight.
const parallel = 32

// Events takes the events of pods. It never blocks.
type Events interface {
	Pod(pod *v1.Pod, fieldPath, eventType, reason, message string)
	Forget(uid types.UID)
}

// Publisher is the shell around a [statussync.Machine]. No method but Drain blocks.
type Publisher struct {
	client *kube.Client
	events Events
	log    *slog.Logger
	epoch  time.Time
	job    wait.Job

	mu      sync.Mutex
	machine *statussync.Machine
	// refusals holds the last refusal logged for each pod, by the UID it has here.
	refusals map[types.UID]string
	// drains are closed once the machine is drained.
	drains []chan struct{}
}

// New returns a publisher for the named node.
func New(client *kube.Client, node string, events Events, log *slog.Logger) *Publisher {
	return &Publisher{
		client: client, events: events, log: log, epoch: time.Now(),
		machine: statussync.New(node, parallel), refusals: map[types.UID]string{},
	}
}

func (p *Publisher) input(give func()) {
	p.mu.Lock()
	give()
	p.mu.Unlock()
	p.job.Wake()
}

// Publish is [statussync.Machine.Publish].
func (p *Publisher) Publish(pod *v1.Pod, origin podspec.Source, status *v1.PodStatus, deletable bool) {
	p.input(func() { p.machine.Publish(pod, origin, status, deletable) })
}

// Expect is [statussync.Machine.Expect].
func (p *Publisher) Expect(pod *v1.Pod, origin podspec.Source) {
	p.input(func() { p.machine.Expect(pod, origin) })
}

// Forget is [statussync.Machine.Forget]. It also frees what is kept of the pod's events.
func (p *Publisher) Forget(uid types.UID) {
	p.events.Forget(uid)
	p.input(func() {
		p.machine.Forget(uid)
		delete(p.refusals, uid)
	})
}

// Listed is [statussync.Machine.Listed].
func (p *Publisher) Listed(origin podspec.Source) { p.input(func() { p.machine.Listed(origin) }) }

// SetNodeUID is [statussync.Machine.SetNodeUID].
func (p *Publisher) SetNodeUID(uid types.UID) { p.input(func() { p.machine.SetNodeUID(uid) }) }

// SawAll is [statussync.Machine.SawAll].
func (p *Publisher) SawAll(pods []*v1.Pod) { p.input(func() { p.machine.SawAll(pods) }) }

// Saw is [statussync.Machine.Saw].
func (p *Publisher) Saw(pod *v1.Pod) { p.input(func() { p.machine.Saw(pod) }) }

// SawGone is [statussync.Machine.SawGone].
func (p *Publisher) SawGone(pod *v1.Pod) { p.input(func() { p.machine.SawGone(pod) }) }

// Drain waits until the server holds a terminal phase for every API pod, or the
// context ends. The agent knows of a pod's end a moment before it publishes it.
func (p *Publisher) Drain(ctx context.Context) {
	drained := make(chan struct{})
	p.input(func() { p.drains = append(p.drains, drained) })
	select {
	case <-drained:
	case <-ctx.Done():
	}
}

// Start makes the requests until the context ends. The group includes those in flight.
func (p *Publisher) Start(ctx context.Context, group *sync.WaitGroup) {
	p.job.Start(ctx, group, func(ctx context.Context) time.Duration {
		if ctx.Err() != nil {
			return wait.Finished
		}
		ops, delay := p.next()
		for _, op := range ops {
			group.Go(func() { p.perform(ctx, op) })
		}
		return delay
	})
}

// next returns the requests that are due, and the time until more may be.
func (p *Publisher) next() ([]statussync.Op, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Since(p.epoch)
	ops, wake := p.machine.Next(now)
	if len(p.drains) > 0 && p.machine.Drained() {
		for _, drained := range p.drains {
			close(drained)
		}
		p.drains = nil
	}
	if wake == statussync.Never {
		return ops, wait.UntilWoken
	}
	return ops, wake - now
}

func (p *Publisher) perform(ctx context.Context, op statussync.Op) {
	var (
		answer *v1.Pod
		err    error
		task   string
		name   types.NamespacedName
		uid    types.UID
	)
	switch op := op.(type) {
	case statussync.WriteStatus:
		task, name, uid = "write the status", types.NamespacedName{Namespace: op.Base.Namespace, Name: op.Base.Name}, statussync.LocalUID(op.Base)
		meta := metav1.ObjectMeta{Name: name.Name, UID: op.Base.UID, ResourceVersion: op.Base.ResourceVersion}
		answer, err = p.client.Pods(name.Namespace).Change(ctx,
			&v1.Pod{ObjectMeta: meta, Status: op.Base.Status}, &v1.Pod{ObjectMeta: meta, Status: *op.Status}, "status")
	case statussync.CreateMirror:
		task, name, uid = "create the mirror", types.NamespacedName{Namespace: op.Pod.Namespace, Name: op.Pod.Name}, statussync.LocalUID(op.Pod)
		answer, err = p.client.Pods(name.Namespace).Create(ctx, op.Pod)
	case statussync.DeletePod:
		task, name, uid = "make the final delete", op.Name, op.UID
		err = p.client.Pods(name.Namespace).Delete(ctx, name.Name, op.UID)
	case statussync.DeleteMirror:
		task, name = "delete the mirror", op.Name
		err = p.client.Pods(name.Namespace).Delete(ctx, name.Name, types.UID(op.UID))
	case statussync.Report:
		message := fmt.Sprintf("Another writer marked container %s as terminated, and the API server does not allow that to be undone; its status is out of date until it ends", op.Container)
		p.log.Warn(message, "pod", op.Pod.Namespace+"/"+op.Pod.Name)
		local := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: op.Pod.Namespace, Name: op.Pod.Name, UID: statussync.LocalUID(op.Pod)}}
		p.events.Pod(local, "", v1.EventTypeWarning, "StatusOverridden", message)
		return
	}
	outcome := outcomeOf(err)
	_, creating := op.(statussync.CreateMirror)
	// Conflicts and missing pods are routine, unless they keep a mirror from being created.
	notable := kube.Refused(err) && (creating || outcome == statussync.Refused || outcome == statussync.Failed)
	p.input(func() {
		p.machine.Done(time.Since(p.epoch), op, outcome, answer)
		if err == nil {
			delete(p.refusals, uid)
		} else if notable && p.refusals[uid] != err.Error() {
			p.refusals[uid] = err.Error()
			p.log.Warn("cannot "+task+"; retrying", "pod", name.String(), "error", err)
		}
	})
}

func outcomeOf(err error) statussync.Outcome {
	switch {
	case err == nil:
		return statussync.OK
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return statussync.Conflict
	case apierrors.IsNotFound(err):
		return statussync.NotFound
	case apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err):
		return statussync.Refused
	}
	return statussync.Failed
}
