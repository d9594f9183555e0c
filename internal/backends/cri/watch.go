package cri

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// refusalTime is how long a runtime is given to refuse a subscription, since no runtime
// confirms one.
const refusalTime = 50 * time.Millisecond

// Watch implements [backend.Watcher].
func (b *Backend) Watch(ctx context.Context, subscribed func(), changed func(backend.Change)) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	subscribed = sync.OnceFunc(subscribed)

	if _, err := b.discover(ctx); err != nil {
		if !b.hasNeverReachedRuntime() || ctx.Err() != nil {
			return err
		}
		subscribed()
		select {
		case <-b.discoveryDone:
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
	stream, err := b.runtime.GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{})
	if err != nil {
		return b.conns[0].classify(ctx, "GetContainerEvents", false, err)
	}
	// This stream is always drained: containerd stalls the node for a slow reader.
	events, ended := make(chan *runtimeapi.ContainerEventResponse), make(chan error, 1)
	helpers.Go(func() { ended <- receive(ctx, stream, events) })
	// Once a later call is answered, the runtime has seen the subscription.
	if _, err := b.version(ctx); err != nil {
		return err
	}

	accepted, flowing := time.After(refusalTime), false
	for {
		select {
		case <-accepted:
			subscribed()
		case event := <-events:
			flowing = true
			subscribed()
			if change, ok := b.changeOf(event); ok {
				changed(change)
			}
		case err := <-ended:
			if errors.Is(err, io.EOF) && !flowing {
				return backend.Errorf(backend.ErrUnsupported, "the runtime sends no events (for CRI-O, set enable_pod_events)")
			}
			return b.conns[0].classify(ctx, "GetContainerEvents", true, err)
		}
	}
}

func receive(ctx context.Context, stream runtimeapi.RuntimeService_GetContainerEventsClient, events chan<- *runtimeapi.ContainerEventResponse) error {
	for {
		event, err := stream.Recv()
		if err != nil {
			return err
		}
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}
}

// changeOf returns what an event says of the object that it names. Of the pod's
// other objects it may show an older state than their own events did.
func (b *Backend) changeOf(event *runtimeapi.ContainerEventResponse) (backend.Change, bool) {
	p, id, sandbox := b.discovered.Load(), event.ContainerId, event.PodSandboxStatus
	o, known := b.index.withID(id)
	deleted := event.ContainerEventType == runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT
	if !known && (deleted || !b.owns(sandbox.GetLabels())) {
		return backend.Change{}, false
	}
	if !known {
		o = object{id: id, ref: refOf(sandbox.Labels), sandbox: sandbox.Metadata.GetAttempt()}
	}
	change := backend.Change{Pod: backend.Pod{Ref: o.ref}}

	if !deleted && id == sandbox.GetId() {
		change.Pod.Sandboxes = []backend.Sandbox{detailedSandbox(sandbox)}
		return change, true
	}
	for _, status := range event.ContainersStatuses {
		if !deleted && status.Id == id {
			o.key = key{o.ref.UID, status.Metadata.GetName(), status.Metadata.GetAttempt()}
			container := b.detailedContainer(o, status)
			change.Pod.Containers = []backend.Container{container}
			// The status is read apart from the event, and can lag behind it.
			if event.ContainerEventType == runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT && container.State != backend.Exited {
				change.Suspect = container.ID
			}
			return change, true
		}
	}
	change.Suspect = p.containerID(id)
	if known && o.isSandbox() {
		change.Suspect = id
	}
	return change, true
}
