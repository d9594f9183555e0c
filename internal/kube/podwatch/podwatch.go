// Package podwatch is the source of the pods that the API server binds to the
// node. One watch feeds both the agent and the publisher.
package podwatch

import (
	"context"
	"log/slog"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/statussync"
	"github.com/keelet/keelet/internal/kube"
)

// Observer is shown all that the watch shows, mirror pods included.
type Observer interface {
	SawAll(pods []*v1.Pod)
	Saw(pod *v1.Pod)
	SawGone(pod *v1.Pod)
}

// Source implements [source.Source].
type Source struct {
	Client *kube.Client
	Node   string
	// NodeRead is closed once the agent has the server's copy of the Node. No pod is
	// delivered sooner, since admission would check it against labels that were not read yet.
	NodeRead <-chan struct{}
	Observer Observer
	Log      *slog.Logger
}

// Kind implements [source.Source].
func (*Source) Kind() podspec.Source { return podspec.SourceAPI }

// Run implements [source.Source].
func (s *Source) Run(ctx context.Context, sink source.Sink) error {
	select {
	case <-s.NodeRead:
	case <-ctx.Done():
		return nil
	}
	f := &feed{sink: sink, observer: s.Observer}
	trouble := kube.ErrorLog{Log: s.Log, Task: "watch the node's pods"}
	s.Client.FollowPodsOf(ctx, s.Node, kube.Follower[*v1.Pod]{Replace: f.replace, Put: f.put, Delete: f.delete, Listed: trouble.Note})
	return nil
}

// feed passes on to the agent only the changes that matter to it.
type feed struct {
	sink     source.Sink
	observer Observer
	pods     map[types.UID]versions
}

type versions struct {
	// given is what the agent has, and seen what the watch showed last.
	given, seen *v1.Pod
}

// next takes a copy that nothing else has seen yet.
func (v versions) next(pod *v1.Pod) versions {
	if v.seen == nil || statussync.Matters(v.seen, pod) {
		return versions{pod, pod}
	}
	// These are equal, so one copy of them is enough.
	pod.Spec, pod.Labels, pod.Annotations = v.given.Spec, v.given.Labels, v.given.Annotations
	return versions{v.given, pod}
}

func (f *feed) replace(all []*v1.Pod) {
	known := make(map[types.UID]versions, len(all))
	given := make([]*v1.Pod, 0, len(all))
	for _, pod := range all {
		if !statussync.IsMirror(pod) {
			known[pod.UID] = f.pods[pod.UID].next(pod)
			given = append(given, known[pod.UID].given)
		}
	}
	f.pods = known
	f.observer.SawAll(all)
	f.sink.Replace(given)
}

func (f *feed) put(pod *v1.Pod) {
	if statussync.IsMirror(pod) {
		f.observer.Saw(pod)
		return
	}
	v := f.pods[pod.UID].next(pod)
	f.pods[pod.UID] = v
	f.observer.Saw(pod)
	if v.given == pod {
		f.sink.Put(pod)
	}
}

func (f *feed) delete(pod *v1.Pod) {
	f.observer.SawGone(pod)
	if v, ok := f.pods[pod.UID]; ok {
		// A forced delete's grace period may show only in this last copy.
		if statussync.Matters(v.seen, pod) {
			f.sink.Put(pod)
		}
		delete(f.pods, pod.UID)
		f.sink.Gone(pod.UID)
	}
}
