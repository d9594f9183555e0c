package volumes

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
)

// driver returns what the driver of a volume can do, if it is there.
func (m *Machine) driver(v *volume) (_ Driver, registered bool) {
	switch v.Plugin {
	case CSI:
		driver, registered := m.drivers[v.Driver]
		return driver, registered
	case Flex:
		return v.flexCapabilities(), true
	case NFS:
		return Driver{Measures: true}, true
	case Local:
		return Driver{Stages: true, Expands: !v.Block, Measures: true}, true
	case ISCSI, FC:
		return Driver{Stages: true, Measures: true}, true
	}
	return Driver{}, false
}

// policy returns the CSIDriver of a volume. For a built-in driver it is made up.
func (m *Machine) policy(v *volume) *storagev1.CSIDriverSpec {
	switch v.Plugin {
	case CSI:
		return cmp.Or(m.policies[v.Driver], &storagev1.CSIDriverSpec{})
	case Flex:
		return m.flexPolicy(v)
	case NFS:
		return &storagev1.CSIDriverSpec{AttachRequired: new(false), FSGroupPolicy: new(storagev1.NoneFSGroupPolicy)}
	case Local:
		return &storagev1.CSIDriverSpec{AttachRequired: new(false), FSGroupPolicy: new(storagev1.FileFSGroupPolicy)}
	case ISCSI, FC:
		return &storagev1.CSIDriverSpec{SELinuxMount: new(true), FSGroupPolicy: new(storagev1.FileFSGroupPolicy)}
	}
	return &storagev1.CSIDriverSpec{}
}

// awaitPolicy keeps a CSI volume from being used in a way that its CSIDriver does not allow.
func (m *Machine) awaitPolicy(v *volume) wait {
	if v.Plugin == Flex {
		return m.awaitFlexDriver(v)
	}
	if v.Plugin != CSI {
		return wait{}
	}
	if m.policies == nil {
		return wait{to: "read its CSIDriver from the API server", quiet: longWait}
	}
	mode, allowed := storagev1.VolumeLifecyclePersistent, m.policy(v).VolumeLifecycleModes
	if v.Ephemeral {
		mode = storagev1.VolumeLifecycleEphemeral
	}
	if slices.Contains(allowed, mode) || len(allowed) == 0 && !v.Ephemeral {
		return wait{}
	}
	return wait{to: "be allowed by its driver", detail: "no CSIDriver " + v.Driver + " has " + string(mode) + " in volumeLifecycleModes", quiet: shortWait}
}

func (m *Machine) labelFor(p *publication) string {
	if !ptr.Deref(m.policy(p.volume).SELinuxMount, false) {
		return ""
	}
	return p.request.Label
}

func (p *publication) subject(driver Driver) Subject {
	s := Subject{p.volume.Volume, driver}
	s.Name = p.name
	return s
}

func (m *Machine) options(p *publication, driver Driver) Options {
	r, v := p.request, p.volume
	options := Options{Spec: r.Spec, Mode: cmp.Or(cmp.Or(r.Spec.Spec.AccessModes...), v1.ReadWriteOnce), ReadOnly: r.ReadOnly, Attachment: v.attachment.metadata}
	options.Device = m.node.devices[v.attachment.name]
	if v.Block {
		return options
	}
	options.Flags, options.Label = MountOptions(r.Spec), v.label
	if v.label != "" {
		options.Flags = append(options.Flags, `context="`+v.label+`"`)
	}
	if driver.SetsGroup {
		options.Group = fsGroup(r.Pod)
	}
	return options
}

// MountOptions returns those of a PersistentVolume. For a built-in driver, the older annotation wins.
func MountOptions(spec *v1.PersistentVolume) []string {
	if text, ok := spec.Annotations[v1.MountOptionAnnotation]; ok && spec.Spec.CSI == nil {
		return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
	}
	return slices.Clone(spec.Spec.MountOptions)
}

func fsGroup(pod *v1.Pod) *int64 {
	if pod.Spec.SecurityContext == nil {
		return nil
	}
	return pod.Spec.SecurityContext.FSGroup
}

func (m *Machine) publishAction(p *publication, driver Driver) Publish {
	v, pod, policy := p.volume, p.request.Pod, m.policy(p.volume)
	action := Publish{
		Subject: p.subject(driver), Options: m.options(p, driver), Pod: p.pod,
		First: p.state == down, MustMount: p.mountPoint, FromMount: v.staging.mountPoint,
	}
	if v.Plugin == Flex {
		action.Context = flexContext(pod)
	}
	if v.Plugin != CSI {
		return action
	}
	action.Context = map[string]string{}
	maps.Copy(action.Context, p.request.Spec.Spec.CSI.VolumeAttributes)
	if ptr.Deref(policy.PodInfoOnMount, false) {
		maps.Copy(action.Context, map[string]string{
			"csi.storage.k8s.io/pod.name": pod.Name, "csi.storage.k8s.io/pod.namespace": pod.Namespace, "csi.storage.k8s.io/pod.uid": string(pod.UID),
			"csi.storage.k8s.io/serviceAccount.name": pod.Spec.ServiceAccountName, "csi.storage.k8s.io/ephemeral": strconv.FormatBool(v.Ephemeral),
		})
	}
	if !v.Block {
		action.Tokens, action.TokensInSecrets = policy.TokenRequests, ptr.Deref(policy.ServiceAccountTokenInSecrets, false)
	}
	return action
}

// appliesGroup reports whether the agent must give a publication's files to the pod's fsGroup.
func (m *Machine) appliesGroup(p *publication, driver Driver) bool {
	r, v := p.request, p.volume
	if fsGroup(r.Pod) == nil || r.ReadOnly || v.Block || driver.SetsGroup {
		return false
	}
	if v.Plugin == Local {
		// As with the kubelet, only its first pod changes a local volume.
		return !slices.ContainsFunc(v.publications, func(other *publication) bool { return other != p && other.state != down })
	}
	switch ptr.Deref(m.policy(v).FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy) {
	case storagev1.NoneFSGroupPolicy:
		return false
	case storagev1.FileFSGroupPolicy:
		return true
	}
	return r.Spec.Spec.CSI.FSType != "" && (v.Ephemeral || r.hasMode(v1.ReadWriteOnce, v1.ReadWriteOncePod))
}
