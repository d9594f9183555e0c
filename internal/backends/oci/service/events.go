//go:build linux

package service

import (
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// eventBacklog is how far a subscriber may fall behind. It finds what it then misses by listing.
const eventBacklog = 1024

// events tells subscribers of changes. The zero value has none.
type events struct {
	mu          sync.Mutex
	subscribers map[chan *runtimeapi.ContainerEventResponse]bool
}

func (e *events) subscribe() (_ <-chan *runtimeapi.ContainerEventResponse, cancel func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.subscribers == nil {
		e.subscribers = map[chan *runtimeapi.ContainerEventResponse]bool{}
	}
	queue := make(chan *runtimeapi.ContainerEventResponse, eventBacklog)
	e.subscribers[queue] = true
	return queue, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.subscribers, queue)
	}
}

func (e *events) publish(event *runtimeapi.ContainerEventResponse) {
	event.CreatedAt = time.Now().UnixNano()
	e.mu.Lock()
	defer e.mu.Unlock()
	for queue := range e.subscribers {
		select {
		case queue <- event:
		default:
		}
	}
}

// GetContainerEvents implements CRI. It reports starts and exits, which can happen with no call.
func (s *Service) GetContainerEvents(_ *runtimeapi.GetEventsRequest, stream runtimeapi.RuntimeService_GetContainerEventsServer) error {
	queue, cancel := s.events.subscribe()
	defer cancel()
	for {
		select {
		case event := <-queue:
			if err := stream.Send(event); err != nil {
				return err
			}
		case <-stream.Context().Done():
			return nil
		}
	}
}

// announceSandbox reports that a sandbox has stopped, unless it has been removed.
func (s *Service) announceSandbox(id string) {
	if box, err := s.sandbox(id); err == nil {
		s.events.publish(&runtimeapi.ContainerEventResponse{
			ContainerId: id, ContainerEventType: runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT, PodSandboxStatus: box.status(),
		})
	}
}

func (s *Service) announceContainer(id string) {
	c, err := s.container(id)
	if err != nil {
		return
	}
	box, err := s.sandbox(c.Sandbox)
	if err != nil {
		return
	}
	status, kind := c.status(), runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT
	if status.State == runtimeapi.ContainerState_CONTAINER_EXITED {
		kind = runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT
	}
	s.events.publish(&runtimeapi.ContainerEventResponse{
		ContainerId: id, ContainerEventType: kind, PodSandboxStatus: box.status(), ContainersStatuses: []*runtimeapi.ContainerStatus{status},
	})
}
