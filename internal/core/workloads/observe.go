package workloads

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/manifest"
)

// Observer works out the [State] of workloads that have one pod each.
type Observer struct {
	// Salt keeps the node ports of two runs apart.
	Salt      string
	addresses map[string]address
}

// State takes the wanted pods and the terminating ones, each with its workload.
func (o *Observer) State(set *Set, pods []*v1.Pod, keyOf func(*v1.Pod) manifest.Key, statusOf func(*v1.Pod) *v1.PodStatus) State {
	var state State
	statuses := map[types.UID]*v1.PodStatus{}
	at := map[manifest.Key]int{}
	for _, p := range set.Pods {
		at[p.From.Key] = len(state.Workloads)
		state.Workloads = append(state.Workloads, Status{Key: p.From.Key, Condition: Progressing, Wanted: 1})
	}
	for _, pod := range pods {
		statuses[pod.UID] = statusOf(pod)
		if i, wanted := at[keyOf(pod)]; wanted {
			state.Workloads[i].add(pod, statuses[pod.UID])
		}
	}
	o.addresses = assignAddresses(set.Services, o.addresses, o.Salt)
	index := NewPodIndex(pods)
	for _, service := range set.Services {
		s := describeService(service, o.addresses[serviceName(service)])
		for _, pod := range index.SelectedBy(service) {
			if e, ok := endpointOf(service, pod, statuses[pod.UID], pod.DeletionTimestamp != nil); ok {
				s.Endpoints = append(s.Endpoints, e)
			}
		}
		slices.SortFunc(s.Endpoints, compareEndpoints)
		state.Services = append(state.Services, s)
	}
	return state
}

func (s *Status) add(pod *v1.Pod, status *v1.PodStatus) {
	p := PodStatus{
		Name: pod.Name, UID: pod.UID, Ready: readyCondition(status).Status == v1.ConditionTrue,
		Updated: pod.DeletionTimestamp == nil, Terminating: pod.DeletionTimestamp != nil, Finished: status != nil && podspec.Terminal(status.Phase),
	}
	s.Pods = append(s.Pods, p)
	if p.Terminating {
		return
	}
	s.Updated = 1
	job := JobStatus{Name: s.Name, Completions: 1, Started: pod.CreationTimestamp.Time}
	switch {
	case !p.Finished:
		job.Active = 1
	case status.Phase == v1.PodSucceeded:
		s.Condition, job.Succeeded = Complete, 1
	default:
		s.Condition, s.Reason, s.Message, job.Failed = Failed, status.Reason, status.Message, 1
	}
	if p.Ready {
		s.Ready, s.Available = 1, 1
	}
	if s.Kind == "Job" {
		job.Condition = s.Condition
		s.Job = &job
	} else if p.Ready {
		s.Condition = Ready
	}
}
