package differ

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// snapshot is a side's pods and events in the API server, by the pod's name.
type snapshot struct {
	pods   map[string]*v1.Pod
	events map[string][]v1.Event
}

func (s *side) snapshot(ctx context.Context) (snapshot, error) {
	// Any version will do, and the API server then answers from its cache.
	now, cached := snapshot{map[string]*v1.Pod{}, map[string][]v1.Event{}}, metav1.ListOptions{ResourceVersion: "0"}
	pods, err := s.lab.Client.CoreV1().Pods(s.namespace).List(ctx, cached)
	if err != nil {
		return now, err
	}
	for i, pod := range pods.Items {
		now.pods[pod.Name] = &pods.Items[i]
	}
	events, err := s.lab.Client.CoreV1().Events(s.namespace).List(ctx, cached)
	if err != nil {
		return now, err
	}
	for _, event := range events.Items {
		if event.InvolvedObject.Kind == "Pod" && event.Source.Host == s.Name {
			now.events[event.InvolvedObject.Name] = append(now.events[event.InvolvedObject.Name], event)
		}
	}
	return now, nil
}

func containerStatuses(pod *v1.Pod) []v1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
}

// atRest reports whether a pod has got as far as it can: to its end, to running, or to an obstacle.
func atRest(pod *v1.Pod, events []v1.Event) bool {
	if pod == nil {
		return isRejected(pod, events)
	}
	if pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		return true
	}
	statuses := containerStatuses(pod)
	if len(statuses) == 0 {
		return false
	}
	blocked := func(c v1.ContainerStatus) bool {
		return c.State.Waiting != nil && c.State.Waiting.Reason != "ContainerCreating" && c.State.Waiting.Reason != "PodInitializing"
	}
	if slices.ContainsFunc(statuses, blocked) || slices.ContainsFunc(statuses, keepsFailing) {
		return true
	}
	if !slices.ContainsFunc(statuses, hasRun) {
		return slices.ContainsFunc(events, func(e v1.Event) bool { return e.Reason == "FailedMount" || e.Reason == "FailedCreatePodSandBox" })
	}
	resizing := func(c v1.PodCondition) bool { return c.Type == v1.PodResizeInProgress }
	return !slices.ContainsFunc(statuses, func(c v1.ContainerStatus) bool { return c.State.Waiting != nil }) &&
		len(pod.Status.EphemeralContainerStatuses) == len(pod.Spec.EphemeralContainers) && !slices.ContainsFunc(pod.Status.Conditions, resizing)
}

func hasRun(c v1.ContainerStatus) bool { return c.ContainerID != "" }

func isMisconfigured(c v1.ContainerStatus) bool {
	return c.State.Waiting != nil && c.State.Waiting.Reason == "CreateContainerConfigError"
}

func couldNotBeCreated(c v1.ContainerStatus) bool {
	return isMisconfigured(c) || c.State.Waiting != nil && c.State.Waiting.Reason == "CreateContainerError"
}

// isRejected reports whether the agent has refused a pod. The kubelet makes no mirror of a static pod that it refuses.
func isRejected(pod *v1.Pod, events []v1.Event) bool {
	if pod != nil {
		return pod.Status.Phase == v1.PodFailed && len(containerStatuses(pod)) == 0
	}
	return len(events) == 1 && events[0].Type == v1.EventTypeWarning && rejection.MatchString(events[0].Reason)
}

var rejection = regexp.MustCompile(`^(OutOf.*|NodeAffinity|PodOS.*|SysctlForbidden|AppArmor|UnexpectedAdmissionError)$`)

var ofDeletion = regexp.MustCompile(`\.(Killing|FailedKillPod|FailedPreStopHook|ExceededGracePeriod)$|` + throttledEvents)

func rejectedPrefix(p *podDraft) string {
	if p.static || p.pod.Spec.PriorityClassName != "" {
		return "rejected.critical."
	}
	return "rejected."
}

// observePod returns all the facts of a pod. Those of one that has run nothing are under
// "rejected.", "unprepared." or "waiting.", so that an excuse for such a pod covers no other.
func (s *side) observePod(ctx context.Context, p *podDraft, now snapshot) (facts, error) {
	f, pod, events := facts{}, now.pods[p.name()], now.events[p.name()]
	addEvents(f, pod, events)
	rejected := isRejected(pod, events)
	switch {
	case rejected && p.static:
		f["mirror"] = fmt.Sprint(pod != nil)
		return f.under(rejectedPrefix(p)), nil
	case pod == nil:
		for _, c := range p.containers() {
			if !isIdle(c) || f["event["+c.Name+"].Failed"] != "" {
				// Whether a container that keeps failing is there to be stopped depends on timing.
				delete(f, "event["+c.Name+"].Killing")
			}
		}
		// Its other events have been compared already.
		maps.DeleteFunc(f, func(path, _ string) bool { return !ofDeletion.MatchString(path) })
		if p.uid == "" {
			return f, nil
		}
		err := s.addDriverCalls(f, p)
		return f.rewritten(s.neutraliser(p.uid, "$UID")), err
	}
	uid := string(pod.UID)
	if p.static {
		uid = pod.Annotations[v1.MirrorPodAnnotationKey]
		if err := addObject(f, "mirror", v1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec}); err != nil {
			return nil, err
		}
	}
	if err := addObject(f, "status", withoutTiming(pod)); err != nil {
		return nil, err
	}
	respellAmounts(f)
	separateStartErrors(f)
	switch {
	case rejected:
		f = f.under(rejectedPrefix(p))
	case f["event[].FailedMount"] != "" || f["event[].FailedCreatePodSandBox"] != "":
		f = f.under("unprepared.")
	case !slices.ContainsFunc(containerStatuses(pod), hasRun):
		f = f.under("waiting.")
	default:
		p.uid = uid
		if err := errors.Join(s.requests.addFacts(f, p.name()), s.addDriverCalls(f, p)); err != nil {
			return nil, err
		}
		separateInheritedAmounts(f, pod)
		forgetChanceRequests(f, pod)
		forgetRefusedDebugging(f, pod)
		s.addRunning(ctx, f, pod, uid)
	}
	if pod.Spec.Resources != nil && len(pod.Spec.Resources.Limits) > 0 {
		f = f.rewritten(strings.NewReplacer("/LIMIT]", "/POD_LIMIT]").Replace)
	}
	return f.rewritten(s.neutraliser(uid, "$UID")), nil
}

func (s *side) addRunning(ctx context.Context, f facts, pod *v1.Pod, uid string) {
	running := slices.DeleteFunc(containerStatuses(pod), func(c v1.ContainerStatus) bool { return c.State.Running == nil })
	if len(running) > 0 {
		s.addPodFiles(f, pod, uid)
	}
	for _, status := range running {
		if err := s.addInside(ctx, f, status); err != nil {
			// It may have exited since. The number keeps two failures from passing for agreement.
			f["sees["+status.Name+"]"] = fmt.Sprint(s.number, ": ", err)
		}
		cgroup, limit := "sees["+status.Name+"].cgroup.", "status.containerStatuses["+status.Name+"].resources.limits.cpu"
		if f[limit] != "" && f[cgroup+"cpu.cfs_period_us"]+f[cgroup+"cpu.max"] == "" {
			f[limit+".unenforced"] = f[limit]
			delete(f, limit)
		}
	}
}

// separateStartErrors renames the messages that a runtime wrote, so that an excuse for those covers no container's own.
func separateStartErrors(f facts) {
	for path, value := range maps.Clone(f) {
		if exit, ok := strings.CutSuffix(path, "terminated.reason"); ok && value == "StartError" {
			f[exit+"terminated.startError"] = f[exit+"terminated.message"]
			delete(f, exit+"terminated.message")
		}
	}
}

// respellAmounts writes each resource as a plain number, since 2E and 1953125000000000Ki are the same.
func respellAmounts(f facts) {
	for path, value := range f {
		if amount, err := resource.ParseQuantity(value); err == nil && strings.Contains(path, "esources.") {
			f[path] = strconv.FormatFloat(amount.AsFloat64Slow(), 'f', -1, 64)
		}
	}
}

// separateInheritedAmounts renames the resources in a container's status that are the pod's, and not in its own spec.
func separateInheritedAmounts(f facts, pod *v1.Pod) {
	for list, containers := range map[string][]v1.Container{"containerStatuses": pod.Spec.Containers, "initContainerStatuses": pod.Spec.InitContainers} {
		for _, c := range containers {
			for kind, own := range map[string]v1.ResourceList{"limits": c.Resources.Limits, "requests": c.Resources.Requests} {
				for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
					path := fmt.Sprintf("status.%s[%s].resources.%s.%s", list, c.Name, kind, name)
					if _, given := own[name]; !given && f[path] != "" {
						f[path+".inherited"] = f[path]
						delete(f, path)
					}
				}
			}
		}
	}
}

// forgetChanceRequests drops the resizes and commands of containers that do not keep running.
// Whether one comes during a run depends on timing.
func forgetChanceRequests(f facts, pod *v1.Pod) {
	for _, c := range containerStatuses(pod) {
		if c.State.Running != nil {
			continue
		}
		maps.DeleteFunc(f, func(path, _ string) bool {
			return strings.HasPrefix(path, "cri.update["+c.Name+"]") || strings.HasPrefix(path, "cri.exec[") && strings.Contains(path, "]["+c.Name+"]")
		})
	}
}

// forgetRefusedDebugging drops the request for an ephemeral container that could not be created.
// Where its target has exited, keelet refuses it without asking the runtime.
func forgetRefusedDebugging(f facts, pod *v1.Pod) {
	for _, c := range pod.Status.EphemeralContainerStatuses {
		if couldNotBeCreated(c) {
			maps.DeleteFunc(f, func(path, _ string) bool { return strings.HasPrefix(path, "cri.container["+c.Name+"/") })
		}
	}
}

// withoutTiming returns a pod's status, in which a container that keeps failing is shown
// by its last exit alone. How often it has run, and whether it or a failing pull waits yet, depend on timing.
func withoutTiming(pod *v1.Pod) *v1.PodStatus {
	status := pod.Status.DeepCopy()
	for _, list := range [][]v1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i := range list {
			if c := &list[i]; keepsFailing(*c) {
				c.State, c.LastTerminationState = v1.ContainerState{}, v1.ContainerState{Terminated: cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)}
				c.RestartCount = 1
			}
			if waiting := list[i].State.Waiting; waiting != nil && waiting.Reason == "ErrImagePull" {
				waiting.Reason = "ImagePullBackOff"
			}
			// A container that could not start has no such time, which the kubelet shows as 1970.
			for _, exit := range []*v1.ContainerStateTerminated{list[i].State.Terminated, list[i].LastTerminationState.Terminated} {
				if exit != nil && exit.StartedAt.Unix() == 0 {
					exit.StartedAt = metav1.Time{}
				}
			}
		}
	}
	return status
}

func keepsFailing(c v1.ContainerStatus) bool {
	waiting := c.State.Waiting
	return c.RestartCount > 0 && (c.State.Terminated != nil || waiting != nil && slices.Contains([]string{"CrashLoopBackOff", "RunContainerError"}, waiting.Reason))
}

// addPodFiles adds the names and modes of a pod's files on the node. Volumes' contents are seen from inside.
func (s *side) addPodFiles(f facts, pod *v1.Pod, uid string) {
	addNames(f, "files.pod", filepath.Join(s.RootDir, "pods", uid), func(name string) bool {
		return strings.Count(name, "/") < 2 || strings.HasPrefix(name, "volume-subpaths/") && strings.Count(name, "/") < 3
	})
	// An agent may make a directory before it needs it.
	for _, dir := range []string{"volumes", "plugins"} {
		delete(f, "files.pod["+dir+"]")
	}
	for _, c := range containerStatuses(pod) {
		delete(f, "files.pod[containers/"+c.Name+"]")
	}
	// The kubelet prepares a container's mounts one by one, until it meets one that is wrong.
	if slices.ContainsFunc(containerStatuses(pod), isMisconfigured) {
		maps.DeleteFunc(f, func(path, _ string) bool { return strings.HasPrefix(path, "files.pod[volume-subpaths") })
	}
	addNames(f, "files.logs", filepath.Join(s.LogDir, s.namespace+"_"+pod.Name+"_"+uid), func(string) bool { return true })
	links, _ := filepath.Glob("/var/log/containers/" + pod.Name + "_" + s.namespace + "_*") // The pattern is sound.
	for _, link := range links {
		f["files.links["+filepath.Base(link)+"]"], _ = os.Readlink(link)
	}
	// Which of a container's earlier logs and messages are left depends on when garbage was last collected.
	if slices.ContainsFunc(containerStatuses(pod), func(c v1.ContainerStatus) bool { return c.RestartCount > 0 }) {
		maps.DeleteFunc(f, func(path, _ string) bool {
			return strings.HasPrefix(path, "files.l") || strings.HasPrefix(path, "files.pod[containers/")
		})
	}
}

// addNames adds the mode of each file below a directory, as deep as enter allows.
func addNames(f facts, prefix, top string, enter func(name string) bool) {
	_ = fs.WalkDir(os.DirFS(top), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // A file that has gone is a fact that is missing.
		}
		if info, err := entry.Info(); err == nil {
			f[prefix+"["+name+"]"] = info.Mode().String()
		}
		if entry.IsDir() && !enter(name) {
			return fs.SkipDir
		}
		return nil
	})
}
