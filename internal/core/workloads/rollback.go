package workloads

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// startFailures are the reasons for which a container waits that could not be started.
var startFailures = []string{
	"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError",
	"CreateContainerConfigError", "CreateContainerError", "RunContainerError",
}

// toleratedRestarts lets a new container fail for a while, as it may if a server that it needs is starting too.
const toleratedRestarts = 2

// chooseRevision returns the one to run for a workload whose old pod cannot serve beside the new
// one. If an edit is broken, that is the last revision that was available.
func (c *Controller) chooseRevision(w *workload) revision {
	replicas, isAvailable := w.replicas(), c.availableIn(w)
	for _, p := range replicas {
		switch {
		case w.isUpdated(p) && isAvailable(p):
			c.forgetFallback(w)
		case w.isUpdated(p) || w.Fallback == p.Revision:
		case isAvailable(p) || p.awaited && w.Fallback.Hash == "":
			w.Fallback, c.out.Save = p.Revision, true
		}
	}
	if w.Fallback.Hash == w.Revision.Hash || w.Templates[w.Fallback.Hash] == nil {
		return w.Revision
	}
	if w.RolledBack == "" {
		if w.RolledBack = c.whyBroken(w); w.RolledBack != "" {
			c.out.Save = true
		}
	}
	// There is no need to stop a pod for one that would only wait.
	if w.RolledBack != "" || w.spec.lacksObjects && !slices.ContainsFunc(replicas, w.isUpdated) {
		return w.Fallback
	}
	return w.Revision
}

func (c *Controller) forgetFallback(w *workload) {
	if w.Fallback.Hash != "" {
		w.Fallback, w.RolledBack, c.out.Save = revision{}, "", true
	}
}

// whyBroken says why the new pod is not expected to become available, or returns "".
func (c *Controller) whyBroken(w *workload) string {
	for _, p := range filter(w.replicas(), w.isUpdated) {
		if p.isRejected() {
			return "its new pod was rejected as " + p.status.Reason
		}
		status := cmp.Or(p.status, &v1.PodStatus{})
		for _, s := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
			reason := cmp.Or(s.State.Waiting, &v1.ContainerStateWaiting{}).Reason
			if slices.Contains(startFailures, reason) || reason == "CrashLoopBackOff" && s.RestartCount >= toleratedRestarts {
				return fmt.Sprintf("container %s of its new pod was in %s", s.Name, reason)
			}
		}
		// A database may be converting its files, and must not be cut off.
		hasData := slices.ContainsFunc(p.Pod.Spec.Volumes, func(v v1.Volume) bool { return v.PersistentVolumeClaim != nil || v.HostPath != nil })
		if !hasData && c.isPastProgressDeadline(w) {
			return w.noProgress()
		}
	}
	return ""
}
