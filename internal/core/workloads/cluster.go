package workloads

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/manifest"
)

const (
	rootCA   = "kube-root-ca.crt"
	tokenDir = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// ClusterProvided reports whether every cluster has the object. Where the
// manifests lack it, it is empty.
func ClusterProvided(kind, name string) bool { return kind == "ConfigMap" && name == rootCA }

// whyWrongPlatform says why a pod is for another operating system or architecture.
func whyWrongPlatform(pod Pod, machine Machine) (field, why string) {
	if !OnHost(pod.Pod) {
		machine.OS = string(v1.Linux) // Containers run on Linux wherever keelet runs.
	}
	if os := pod.Spec.OS; os != nil && string(os.Name) != machine.OS {
		return pod.specField("os.name"), fmt.Sprintf("it is for %s", os.Name)
	}
	labels := map[string]string{
		v1.LabelOSStable: machine.OS, "beta." + v1.LabelOSStable: machine.OS,
		v1.LabelArchStable: machine.Arch, "beta." + v1.LabelArchStable: machine.Arch,
	}
	for _, key := range []string{v1.LabelOSStable, v1.LabelArchStable, "beta." + v1.LabelOSStable, "beta." + v1.LabelArchStable} {
		if want, set := pod.Spec.NodeSelector[key]; set && want != labels[key] {
			return pod.specField("nodeSelector[" + key + "]"), fmt.Sprintf("it is for %s, not %s", want, labels[key])
		}
	}
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return "", ""
	}
	excludes := func(r v1.NodeSelectorRequirement) bool {
		have, known := labels[r.Key]
		listed := slices.Contains(r.Values, have)
		return known && (r.Operator == v1.NodeSelectorOpIn && !listed || r.Operator == v1.NodeSelectorOpNotIn && listed)
	}
	terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	if len(terms) == 0 || slices.ContainsFunc(terms, func(t v1.NodeSelectorTerm) bool { return !slices.ContainsFunc(t.MatchExpressions, excludes) }) {
		return "", ""
	}
	return pod.specField("affinity.nodeAffinity"), fmt.Sprintf("it is not for %s/%s", machine.OS, machine.Arch)
}

// detach removes what only a cluster can honour, and names it.
func (s *Set) detach(pod Pod) (ignored []string) {
	spec := &pod.Spec
	note := func(name string, set bool) {
		if set && !slices.Contains(ignored, name) {
			ignored = append(ignored, name)
		}
	}
	note("nodeName", spec.NodeName != "")
	note("nodeSelector", len(spec.NodeSelector) > 0)
	note("affinity", spec.Affinity != nil && *spec.Affinity != v1.Affinity{})
	note("tolerations", len(spec.Tolerations) > 0)
	note("topologySpreadConstraints", len(spec.TopologySpreadConstraints) > 0)
	note("schedulerName", spec.SchedulerName != v1.DefaultSchedulerName)
	note("schedulingGates", len(spec.SchedulingGates) > 0)
	note("schedulingGroup", spec.SchedulingGroup != nil)
	note("priorityClassName", spec.PriorityClassName != "")
	note("priority", spec.Priority != nil)
	note("readinessGates", len(spec.ReadinessGates) > 0)
	note("ephemeralContainers", len(spec.EphemeralContainers) > 0)
	note("serviceAccountName", spec.ServiceAccountName != "")
	note("automountServiceAccountToken", spec.AutomountServiceAccountToken != nil && *spec.AutomountServiceAccountToken)
	spec.NodeName, spec.NodeSelector, spec.Affinity, spec.Tolerations, spec.TopologySpreadConstraints = "", nil, nil, nil, nil
	spec.SchedulerName, spec.SchedulingGates, spec.SchedulingGroup = v1.DefaultSchedulerName, nil, nil
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = "", nil, nil
	spec.ReadinessGates, spec.EphemeralContainers, spec.AutomountServiceAccountToken = nil, nil, nil

	for i := range spec.Volumes {
		hadToken := s.detachVolume(pod, &spec.Volumes[i])
		note("token volumes", hadToken)
	}
	for _, ref := range manifest.References(spec) {
		note(rootCA, ClusterProvided(ref.Kind, ref.Name) && s.Objects[manifest.Key{Kind: ref.Kind, Namespace: pod.Namespace, Name: ref.Name}] == nil)
	}
	return ignored
}

// detachVolume replaces what only a cluster can provide of a volume, and reports whether
// the volume would have held a token. Package podenv leaves projected tokens out.
func (s *Set) detachVolume(pod Pod, volume *v1.Volume) bool {
	switch {
	case volume.Ephemeral != nil: // Its claim would last as long as the pod.
		volume.VolumeSource = v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}
	case volume.Projected != nil:
		return slices.ContainsFunc(volume.Projected.Sources, func(p v1.VolumeProjection) bool {
			return p.ServiceAccountToken != nil || p.ClusterTrustBundle != nil || p.PodCertificate != nil
		})
	case volume.Secret != nil: // Older clusters mounted tokens from Secrets.
		for _, c := range manifest.Containers(&pod.Spec) {
			if slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume.Name && m.MountPath == tokenDir }) {
				volume.Secret.Optional = new(true)
				return s.Objects[manifest.Key{Kind: "Secret", Namespace: pod.Namespace, Name: volume.Secret.SecretName}] == nil
			}
		}
	}
	return false
}
