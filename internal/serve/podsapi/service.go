package podsapi

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podsv1alpha1 "k8s.io/kubelet/pkg/apis/pods/v1alpha1"

	"github.com/keelet/keelet/internal/agent"
)

// Pods is the part of [agent.Agent] that the API reads.
type Pods interface {
	Listed() bool
	Views() map[types.UID]agent.View
	Changes(ctx context.Context) <-chan struct{}
}

type service struct {
	podsv1alpha1.UnimplementedPodsServer
	pods Pods
}

// errNotListed keeps a client from taking part of the pods for all of them.
var errNotListed = status.Error(codes.FailedPrecondition, "the agent has not heard from all its sources of pods yet")

func (s service) ListPods(context.Context, *podsv1alpha1.ListPodsRequest) (*podsv1alpha1.ListPodsResponse, error) {
	if !s.pods.Listed() {
		return nil, errNotListed
	}
	views, reply := s.pods.Views(), &podsv1alpha1.ListPodsResponse{}
	for _, uid := range slices.Sorted(maps.Keys(views)) {
		pod, err := podOf(views[uid]).Marshal()
		if err != nil {
			return nil, err
		}
		reply.Pods = append(reply.Pods, pod)
	}
	return reply, nil
}

func (s service) GetPod(_ context.Context, request *podsv1alpha1.GetPodRequest) (*podsv1alpha1.GetPodResponse, error) {
	if !s.pods.Listed() {
		return nil, errNotListed
	}
	view, ok := s.pods.Views()[types.UID(request.PodUID)]
	if !ok {
		return nil, status.Errorf(codes.NotFound, "pod with UID %q not found", request.PodUID)
	}
	pod, err := podOf(view).Marshal()
	return &podsv1alpha1.GetPodResponse{Pod: pod}, err
}

// WatchPods sends the difference between what the client has and what is true now. So
// a slow client costs no memory and is never dropped: it only skips states.
func (s service) WatchPods(_ *podsv1alpha1.WatchPodsRequest, stream podsv1alpha1.Pods_WatchPodsServer) error {
	if !s.pods.Listed() {
		return errNotListed
	}
	ctx := stream.Context()
	changes, sent := s.pods.Changes(ctx), s.pods.Views()
	if err := sendDifference(stream, nil, sent); err != nil {
		return err
	}
	if err := stream.Send(&podsv1alpha1.WatchPodsEvent{Type: podsv1alpha1.EventType_INITIAL_SYNC_COMPLETE}); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-changes:
		}
		current := s.pods.Views()
		if err := sendDifference(stream, sent, current); err != nil {
			return err
		}
		sent = current
	}
}

// sendDifference sends deletions first, since a new pod may have an old one's name.
func sendDifference(stream podsv1alpha1.Pods_WatchPodsServer, before, after map[types.UID]agent.View) error {
	type event struct {
		kind podsv1alpha1.EventType
		pod  *v1.Pod
	}
	var gone, changed []event
	for uid, view := range before {
		if _, stays := after[uid]; !stays {
			name := metav1.ObjectMeta{Namespace: view.Spec.Namespace, Name: view.Spec.Name, UID: uid}
			gone = append(gone, event{podsv1alpha1.EventType_DELETED, &v1.Pod{ObjectMeta: name}})
		}
	}
	for uid, view := range after {
		if old, known := before[uid]; !known {
			changed = append(changed, event{podsv1alpha1.EventType_ADDED, podOf(view)})
		} else if old != view {
			changed = append(changed, event{podsv1alpha1.EventType_MODIFIED, podOf(view)})
		}
	}
	slices.SortFunc(changed, func(a, b event) int { return cmp.Compare(a.pod.UID, b.pod.UID) })
	for _, e := range slices.Concat(gone, changed) {
		pod, err := e.pod.Marshal()
		if err != nil {
			return err
		}
		if err := stream.Send(&podsv1alpha1.WatchPodsEvent{Type: e.kind, Pod: pod}); err != nil {
			return err
		}
	}
	return nil
}

// podOf gives a pod the agent's own status, and never the API server's, which may be stale.
func podOf(view agent.View) *v1.Pod {
	pod := *view.Spec
	pod.Status = *cmp.Or(view.Status, &v1.PodStatus{Phase: v1.PodPending})
	return &pod
}
