package statussync

import (
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// The bounds of a status's texts, in bytes. They keep it far below the size of a request.
const (
	maxName    = 4 << 10
	maxMessage = 32 << 10
)

// makeValid turns a status into one that the API server takes, and stores unchanged.
// Much of it comes from a runtime, a network plugin or a provider, and one bad value
// would have the whole write refused.
func makeValid(status *v1.PodStatus, pod *v1.Pod) {
	makeIPsValid(status)
	cutText(maxName, &status.Reason)
	cutText(maxMessage, &status.Message)
	cutTimes(status.StartTime)
	if status.StartTime.IsZero() {
		status.StartTime = nil
	}
	status.ObservedGeneration = max(status.ObservedGeneration, 0)
	for i := range status.Conditions {
		c := &status.Conditions[i]
		cutText(maxName, &c.Reason)
		cutText(maxMessage, &c.Message)
		cutTimes(&c.LastTransitionTime, &c.LastProbeTime)
		c.ObservedGeneration = max(c.ObservedGeneration, 0)
	}
	for _, list := range containerLists(status) {
		for i := range list {
			c := &list[i]
			cutText(maxName, &c.ContainerID, &c.Image, &c.ImageID)
			makeStateValid(c.State)
			makeStateValid(c.LastTerminationState)
			if c.User != nil && c.User.Linux != nil && !validUser(c.User.Linux, pod) {
				c.User = nil
			}
		}
	}
}

func makeIPsValid(status *v1.PodStatus) {
	podIPs, hostIPs := []string{status.PodIP}, []string{status.HostIP}
	for _, ip := range status.PodIPs {
		podIPs = append(podIPs, ip.IP)
	}
	for _, ip := range status.HostIPs {
		hostIPs = append(hostIPs, ip.IP)
	}
	status.PodIP, status.PodIPs, status.HostIP, status.HostIPs = "", nil, "", nil
	for _, ip := range podspec.OnePerFamily(podIPs) {
		status.PodIPs = append(status.PodIPs, v1.PodIP{IP: ip})
		status.PodIP = status.PodIPs[0].IP
	}
	for _, ip := range podspec.OnePerFamily(hostIPs) {
		status.HostIPs = append(status.HostIPs, v1.HostIP{IP: ip})
		status.HostIP = status.HostIPs[0].IP
	}
}

func makeStateValid(state v1.ContainerState) {
	if w := state.Waiting; w != nil {
		cutText(maxName, &w.Reason)
		cutText(maxMessage, &w.Message)
	}
	if r := state.Running; r != nil {
		cutTimes(&r.StartedAt)
	}
	if t := state.Terminated; t != nil {
		cutText(maxName, &t.Reason, &t.ContainerID)
		cutText(maxMessage, &t.Message)
		cutTimes(&t.StartedAt, &t.FinishedAt)
	}
}

// validUser is the API server's rule. An image may name IDs that Linux allows and the server refuses.
func validUser(user *v1.LinuxContainerUser, pod *v1.Pod) bool {
	badGroup := func(id int64) bool { return id < 0 || id > math.MaxInt32 }
	if os := pod.Spec.OS; os != nil && os.Name == v1.Windows {
		return false
	}
	return user.UID >= 0 && user.UID <= math.MaxUint32 && !badGroup(user.GID) && !slices.ContainsFunc(user.SupplementalGroups, badGroup)
}

// cutText leaves at most limit bytes of valid UTF-8.
func cutText(limit int, texts ...*string) {
	for _, text := range texts {
		*text = strings.ToValidUTF8(*text, "\uFFFD")
		if len(*text) > limit {
			*text = strings.ToValidUTF8((*text)[:limit], "")
		}
	}
}

// cutTimes leaves the whole seconds that the server stores, and drops a time that RFC 3339 cannot express.
func cutTimes(times ...*metav1.Time) {
	for _, t := range times {
		if t.IsZero() {
			continue
		}
		if year := t.UTC().Year(); year < 1 || year > 9999 {
			*t = metav1.Time{}
		} else {
			*t = metav1.Unix(t.Unix(), 0)
		}
	}
}

// essentials returns the stored status plus only what says that the pod has ended, and how
// each container did. It is for a server that refuses the full status, as a webhook may.
func essentials(status, stored *v1.PodStatus) *v1.PodStatus {
	ours, reduced := status.DeepCopy(), *stored
	reduced.Phase, reduced.Reason, reduced.Conditions = ours.Phase, ours.Reason, ours.Conditions
	reduced.InitContainerStatuses, reduced.ContainerStatuses, reduced.EphemeralContainerStatuses =
		ours.InitContainerStatuses, ours.ContainerStatuses, ours.EphemeralContainerStatuses
	for _, list := range containerLists(&reduced) {
		for i, c := range list {
			list[i] = v1.ContainerStatus{
				Name: c.Name, State: c.State, LastTerminationState: c.LastTerminationState, Ready: c.Ready, Started: c.Started,
				RestartCount: c.RestartCount, Image: c.Image, ImageID: c.ImageID, ContainerID: c.ContainerID,
			}
			for _, end := range []*v1.ContainerStateTerminated{c.State.Terminated, c.LastTerminationState.Terminated} {
				if end != nil {
					end.Message = ""
				}
			}
		}
	}
	return &reduced
}
