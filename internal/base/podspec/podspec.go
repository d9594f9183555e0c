// Package podspec answers the questions about a pod's spec that several packages ask.
package podspec

import (
	"iter"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Containers returns the pod's init, regular and ephemeral containers, in that order.
func Containers(pod *v1.Pod) []*v1.Container {
	var all []*v1.Container
	for _, c := range Fields(pod) {
		all = append(all, c)
	}
	return all
}

// Fields yields the same as [Containers], each with its path in the pod.
func Fields(pod *v1.Pod) iter.Seq2[string, *v1.Container] {
	return func(yield func(string, *v1.Container) bool) {
		more := true
		visit := func(list string, c *v1.Container) { more = more && yield("spec."+list+"["+c.Name+"]", c) }
		for i := range pod.Spec.InitContainers {
			visit("initContainers", &pod.Spec.InitContainers[i])
		}
		for i := range pod.Spec.Containers {
			visit("containers", &pod.Spec.Containers[i])
		}
		for i := range pod.Spec.EphemeralContainers {
			visit("ephemeralContainers", (*v1.Container)(&pod.Spec.EphemeralContainers[i].EphemeralContainerCommon))
		}
	}
}

// Uses reports whether any container mounts a volume or has it as a device. As with
// the kubelet, no other volume is set up.
func Uses(pod *v1.Pod, volume string) bool {
	return slices.ContainsFunc(Containers(pod), func(c *v1.Container) bool { return ContainerUses(c, volume) })
}

// ContainerUses reports whether a container mounts a volume or has it as a device.
func ContainerUses(c *v1.Container, volume string) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume }) ||
		slices.ContainsFunc(c.VolumeDevices, func(d v1.VolumeDevice) bool { return d.Name == volume })
}

// ClaimName returns the name of the claim behind a volume, or "" if it has none.
func ClaimName(pod *v1.Pod, v *v1.Volume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return pod.Name + "-" + v.Name
	}
	return ""
}

// NeedsDriver reports whether a volume of a pod's own spec is one that a cluster node mounts through a driver.
func NeedsDriver(v *v1.Volume) bool {
	migrated := v.AWSElasticBlockStore != nil || v.AzureDisk != nil || v.AzureFile != nil || v.Cinder != nil ||
		v.GCEPersistentDisk != nil || v.PortworxVolume != nil || v.VsphereVolume != nil
	return migrated || v.CSI != nil || v.FlexVolume != nil || v.NFS != nil || v.ISCSI != nil || v.FC != nil
}

// IsFlexPlugin reports whether a directory among a pod's volumes has a Flex driver's name.
func IsFlexPlugin(dir string) bool { return !strings.HasPrefix(dir, "kubernetes.io~") }

// IsEphemeralStorage reports whether a volume's files count towards the pod's use of
// the node's disk.
func IsEphemeralStorage(v *v1.Volume) bool {
	return v.ConfigMap != nil || v.EmptyDir != nil && v.EmptyDir.Medium == v1.StorageMediumDefault
}

// Terminal reports whether a pod in this phase has ended for good.
func Terminal(phase v1.PodPhase) bool { return phase == v1.PodSucceeded || phase == v1.PodFailed }

// IsSidecar reports whether an init container runs on beside the pod's containers.
func IsSidecar(init *v1.Container) bool {
	return init.RestartPolicy != nil && *init.RestartPolicy == v1.ContainerRestartPolicyAlways
}

// MayRestartAll reports whether the exit of one of a pod's containers can restart them all.
func MayRestartAll(spec *v1.PodSpec) bool {
	restartsAll := func(c v1.Container) bool {
		return slices.ContainsFunc(c.RestartPolicyRules, func(rule v1.ContainerRestartRule) bool {
			return rule.Action == v1.ContainerRestartRuleActionRestartAllContainers
		})
	}
	return slices.ContainsFunc(spec.InitContainers, restartsAll) || slices.ContainsFunc(spec.Containers, restartsAll)
}
