//go:build linux

package cri

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

func TestWatchWithoutAStreamIsUnsupported(t *testing.T) {
	ended := func() chan *runtimeapi.ContainerEventResponse {
		events := make(chan *runtimeapi.ContainerEventResponse)
		close(events)
		return events
	}
	for name, events := range map[string]func() chan *runtimeapi.ContainerEventResponse{
		"containerd 1.6":            func() chan *runtimeapi.ContainerEventResponse { return nil },
		"CRI-O with its switch off": ended,
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, Options{}, func(t *testing.T, r *rig) {
				r.fake.change(func() { r.fake.events = events() })
				err := r.Watch(t.Context(), func() { t.Error("subscribed") }, func(backend.Change) {})
				fails(t, err, backend.ErrUnsupported)
			})
		})
	}
}

func TestWatch(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		r.fake.change(func() { r.fake.events = make(chan *runtimeapi.ContainerEventResponse) })
		subscribed, changes, ended := make(chan struct{}), make(chan backend.Change, 10), make(chan error, 1)
		go func() {
			ended <- r.Watch(context.Background(), func() { close(subscribed) }, func(c backend.Change) { changes <- c })
		}()
		<-subscribed

		pod := podOf(t, "")
		ref, container, sandbox := backend.RefOf(pod), r.run(pod), r.fake.sandboxes["sandbox-1"].status
		taken := func() (all []backend.Change) {
			synctest.Wait()
			for len(changes) > 0 {
				all = append(all, <-changes)
			}
			return all
		}
		emit := func(id string, kind runtimeapi.ContainerEventType, s *runtimeapi.PodSandboxStatus, c ...*runtimeapi.ContainerStatus) []backend.Change {
			r.fake.events <- &runtimeapi.ContainerEventResponse{ContainerId: id, ContainerEventType: kind, PodSandboxStatus: s, ContainersStatuses: c}
			return taken()
		}
		const stopped, deleted = runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT, runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT
		suspect := []backend.Change{{Pod: backend.Pod{Ref: ref}, Suspect: "containerd://container-2"}}

		started := emit("sandbox-1", runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT, sandbox)
		equal(t, "addresses", started[0].Pod.Sandboxes[0].IPs, []string{"192.0.2.7", "2001:db8::7"})
		equal(t, "an event without its status", emit("container-2", stopped, nil), suspect)
		equal(t, "a stop with a stale status", emit("container-2", stopped, sandbox, container.status)[0].Suspect, suspect[0].Suspect)

		r.fake.exit(container, 137)
		exited := emit("container-2", stopped, sandbox, container.status)
		equal(t, "exit", exited[0].Pod.Containers[0].Exit, &backend.Exit{Code: 137, Reason: "Error", FinishedAt: time.Now()})

		equal(t, "another's removal", emit("container-2", deleted, nil), suspect)
		check(t, r.RemoveContainer(t.Context(), firstKey(pod)))
		equal(t, "its own removal", emit("container-2", deleted, sandbox), nil)

		foreign := &runtimeapi.PodSandboxStatus{Id: "other", Labels: map[string]string{labelPodUID: "other", labelOwner: "run"}}
		equal(t, "a standalone backend's sandbox", emit("other", stopped, foreign), nil)

		r.fake.stop()
		fails(t, <-ended, backend.ErrUnknown)
	})
}
