package server

import (
	"net/http"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/agent"
)

func (s *Server) servePods(w http.ResponseWriter, _ *http.Request) error {
	list := newPodList()
	for _, pod := range s.config.Pods.Pods() {
		if !pod.Gone {
			list.Items = append(list.Items, *pod.Pod)
		}
	}
	return writeJSON(w, list)
}

// serveRunningPods gives only the names and images of what runs.
func (s *Server) serveRunningPods(w http.ResponseWriter, _ *http.Request) error {
	list := newPodList()
	for _, pod := range s.config.Pods.Pods() {
		brief := v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Pod.Name, Namespace: pod.Pod.Namespace, UID: pod.Pod.UID}}
		for _, c := range containerStatuses(pod) {
			if c.State.Running != nil {
				brief.Spec.Containers = append(brief.Spec.Containers, v1.Container{Name: c.Name, Image: c.Image})
			}
		}
		if len(brief.Spec.Containers) > 0 {
			list.Items = append(list.Items, brief)
		}
	}
	return writeJSON(w, list)
}

func newPodList() *v1.PodList {
	return &v1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []v1.Pod{}}
}

func containerStatuses(pod agent.Pod) []v1.ContainerStatus {
	status := &pod.Pod.Status
	return slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses)
}

// findPod returns the pod that a request's path names, if it has the UID and the
// container that the path may name too.
func (s *Server) findPod(r *http.Request) (agent.Pod, error) {
	name, uid, container := r.PathValue("pod"), r.PathValue("uid"), r.PathValue("container")
	pod, ok := s.config.Pods.Find(r.PathValue("namespace"), name)
	if !ok || uid != "" && uid != string(pod.Pod.UID) {
		return pod, failure(http.StatusNotFound, "pod %q does not exist", name)
	}
	spec := &pod.Pod.Spec
	named := func(c v1.Container) bool { return c.Name == container }
	if container != "" && !slices.ContainsFunc(spec.Containers, named) && !slices.ContainsFunc(spec.InitContainers, named) &&
		!slices.ContainsFunc(spec.EphemeralContainers, func(c v1.EphemeralContainer) bool { return c.Name == container }) {
		return pod, failure(http.StatusNotFound, "container %q not found in pod %q", container, name)
	}
	return pod, nil
}
