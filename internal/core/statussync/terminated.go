package statussync

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// carryTerminated keeps each terminated entry that the API server allows no write to
// change, since it would refuse the whole status. It names those that another writer made.
func carryTerminated(status *v1.PodStatus, stored *v1.Pod) (foreign []string) {
	spec := &stored.Spec
	carry := func(ours, old []v1.ContainerStatus, specs []v1.Container, init bool) {
		for _, was := range old {
			i := slices.IndexFunc(ours, func(c v1.ContainerStatus) bool { return c.Name == was.Name })
			end := was.State.Terminated
			if end == nil || i < 0 || ours[i].State.Terminated != nil || mayRunAgain(spec, specs, was.Name, end.ExitCode) {
				continue
			}
			// Init containers run again in each new sandbox.
			rerun := init && end.ExitCode == 0 && was.ContainerID != "" && (was.ContainerID != ours[i].ContainerID || !running(ours[i]))
			if !rerun {
				foreign = append(foreign, was.Name)
			}
			ours[i] = was
		}
	}
	carry(status.InitContainerStatuses, stored.Status.InitContainerStatuses, spec.InitContainers, true)
	carry(status.ContainerStatuses, stored.Status.ContainerStatuses, spec.Containers, false)
	carry(status.EphemeralContainerStatuses, stored.Status.EphemeralContainerStatuses, nil, false)
	return foreign
}

// mayRunAgain is the API server's rule for leaving the terminated state. It differs from
// the restart policy: it also allows that for a finished init container of an Always pod.
func mayRunAgain(pod *v1.PodSpec, among []v1.Container, name string, code int32) bool {
	i := slices.IndexFunc(among, func(c v1.Container) bool { return c.Name == name })
	if i < 0 {
		return false
	}
	if podspec.MayRestartAll(pod) {
		return true
	}
	policy := pod.RestartPolicy
	if c := &among[i]; c.RestartPolicy != nil {
		policy = v1.RestartPolicy(*c.RestartPolicy)
		for _, rule := range c.RestartPolicyRules {
			if on := rule.ExitCodes; on != nil && slices.Contains(on.Values, code) == (on.Operator == v1.ContainerRestartRuleOnExitCodesOpIn) {
				return true
			}
		}
	}
	return policy != v1.RestartPolicyNever && (policy != v1.RestartPolicyOnFailure || code != 0)
}
