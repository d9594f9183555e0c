package host

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/realuser"
)

// Why fields are refused.
const (
	noLimits         = "a host process has no limits"
	noConfinement    = "a host process is not confined"
	otherUser        = "a host process runs as the agent's user and groups"
	hostResolver     = "a host process uses the host's resolver"
	supportedVolumes = "a host process can mount only emptyDir, hostPath, configMap, secret, downwardAPI and projected volumes, and claims"
)

// checkPod refuses a pod that asks for isolation, limits or anything else that a
// host process cannot be given. Its error, of class [backend.ErrPermanent],
// names every such field.
func checkPod(pod *v1.Pod) error {
	var r refusals
	spec := &pod.Spec
	r.refuseIf(spec.HostUsers != nil && !*spec.HostUsers, "spec.hostUsers", otherUser)
	r.refuseIf(len(spec.HostAliases) > 0, "spec.hostAliases", hostResolver)
	r.refuseIf(spec.DNSConfig != nil && spec.DNSConfig.Size() > 0, "spec.dnsConfig", hostResolver)
	r.refuseIf(spec.SetHostnameAsFQDN != nil && *spec.SetHostnameAsFQDN, "spec.setHostnameAsFQDN", "a host process has the host's name")
	r.refuseIf(len(spec.ResourceClaims) > 0, "spec.resourceClaims", "a host process is given no devices")
	if spec.Resources != nil {
		r.checkLimits("spec.resources", *spec.Resources)
	}
	if spec.SecurityContext != nil {
		r.checkPodSecurity("spec.securityContext", spec.SecurityContext)
	}
	volumes := map[string]*v1.Volume{}
	for i := range spec.Volumes {
		v := &spec.Volumes[i]
		volumes[v.Name] = v
		r.checkVolume(fmt.Sprintf("spec.volumes[%d]", i), v)
	}
	for i := range spec.InitContainers {
		r.checkContainer(fmt.Sprintf("spec.initContainers[%d]", i), &spec.InitContainers[i], volumes)
	}
	for i := range spec.Containers {
		r.checkContainer(fmt.Sprintf("spec.containers[%d]", i), &spec.Containers[i], volumes)
	}
	return r.err()
}

// Admit implements [backend.Admitter]. It refuses a pod that asks for isolation or limits,
// and names every such field. It also works on a zero Backend, to check a manifest.
func (*Backend) Admit(pod *v1.Pod) error { return checkPod(pod) }

// checkResolved covers what admission cannot see: an ephemeral container, and a
// mount that turned out to be read-only.
func checkResolved(spec backend.ContainerSpec) error {
	if err := checkName("container name", spec.Key.Name); err != nil {
		return err
	}
	var r refusals
	r.checkContainer("containers["+spec.Key.Name+"]", spec.Container, spec.Volumes)
	for i, v := range spec.Env {
		// The value stays out of the message: it may be a secret.
		r.refuseIf(strings.ContainsRune(v.Value, 0), fmt.Sprintf("env[%d] (%s)", i, v.Name), "a variable cannot hold a NUL byte")
	}
	return r.err()
}

type refusals []string

func (r *refusals) refuseIf(asked bool, field, why string) {
	if asked {
		*r = append(*r, field+": "+why)
	}
}

func (r *refusals) err() error {
	if len(*r) == 0 {
		return nil
	}
	return backend.Errorf(backend.ErrPermanent, "%s", strings.Join(*r, "\n")).WithReason("UnsupportedOnHost")
}

func (r *refusals) checkContainer(at string, c *v1.Container, volumes map[string]*v1.Volume) {
	r.refuseIf(len(c.Command) == 0, at+".command", "a host process needs one, since it has no image")
	r.refuseIf(c.Stdin, at+".stdin", "a host process cannot be attached to")
	r.refuseIf(c.TTY, at+".tty", "a host process cannot be attached to")
	r.refuseIf(len(c.VolumeDevices) > 0, at+".volumeDevices", "a host process is given no devices")
	r.refuseIf(stopSignal(c) == 0, at+".lifecycle.stopSignal", "a host process cannot be sent this signal")
	r.checkLimits(at+".resources", c.Resources)
	for i, port := range c.Ports {
		at := fmt.Sprintf("%s.ports[%d]", at, i)
		r.refuseIf(port.HostPort != 0 && port.HostPort != port.ContainerPort, at+".hostPort", "a host process listens on the host itself, so it must equal containerPort")
		r.refuseIf(port.HostIP != "" && port.HostIP != "0.0.0.0", at+".hostIP", "a host process chooses its own addresses")
	}
	mounted := map[string]int{}
	for _, mount := range c.VolumeMounts {
		mounted[path.Join("/", mount.MountPath)]++
	}
	for i, mount := range c.VolumeMounts {
		at, v := fmt.Sprintf("%s.volumeMounts[%d]", at, i), volumes[mount.Name]
		r.refuseIf(v == nil || checkName("", mount.Name) != nil, at+".name", "no volume has this name")
		// Files from the API are the pod's own copies, so a write to them harms nothing else.
		r.refuseIf(mount.ReadOnly && v != nil && !holdsFiles(v), at+".readOnly", "a host process cannot be kept from writing")
		r.refuseIf(isWithin("/", mount.MountPath) || isNested(mount.MountPath, mounted), at+".mountPath", "a host process's mount cannot be its root, or lie inside another mount")
	}
	if s := c.SecurityContext; s != nil {
		r.checkSecurity(at+".securityContext", s)
	}
}

// isNested reports whether a mount lies at or below another. It is given the number
// of mounts at each path.
func isNested(mountPath string, mounted map[string]int) bool {
	own := path.Join("/", mountPath)
	// No directory has a longer path, and hashing each prefix of one would be slow.
	for end := range min(len(own), unix.PathMax) {
		if own[end] == '/' && mounted[own[:max(end, 1)]] > 0 {
			return true
		}
	}
	return mounted[own] > 1
}

func (r *refusals) checkLimits(at string, resources v1.ResourceRequirements) {
	for _, name := range slices.Sorted(maps.Keys(resources.Limits)) {
		r.refuseIf(true, at+".limits."+string(name), noLimits)
	}
}

func (r *refusals) checkVolume(at string, v *v1.Volume) {
	switch {
	case v.EmptyDir != nil:
		r.refuseIf(v.EmptyDir.Medium != v1.StorageMediumDefault, at+".emptyDir.medium", "a host process's volumes are on disk")
		r.refuseIf(v.EmptyDir.SizeLimit != nil, at+".emptyDir.sizeLimit", noLimits)
	case v.PersistentVolumeClaim != nil:
		r.refuseIf(v.PersistentVolumeClaim.ReadOnly, at+".persistentVolumeClaim.readOnly", "a host process cannot be kept from writing")
	default:
		r.refuseIf(v.HostPath == nil && v.Ephemeral == nil && !holdsFiles(v), at+" ("+v.Name+")", supportedVolumes)
	}
}

func (r *refusals) checkPodSecurity(at string, s *v1.PodSecurityContext) {
	_, gid := realuser.IDs()
	r.checkSecurity(at, &v1.SecurityContext{
		RunAsUser: s.RunAsUser, RunAsGroup: s.RunAsGroup, RunAsNonRoot: s.RunAsNonRoot,
		SELinuxOptions: s.SELinuxOptions, SeccompProfile: s.SeccompProfile, AppArmorProfile: s.AppArmorProfile,
	})
	r.refuseIf(differs(s.FSGroup, int64(gid)), at+".fsGroup", otherUser)
	r.refuseIf(len(s.SupplementalGroups) > 0, at+".supplementalGroups", otherUser)
	r.refuseIf(differs(s.SupplementalGroupsPolicy, v1.SupplementalGroupsPolicyMerge), at+".supplementalGroupsPolicy", otherUser)
	r.refuseIf(len(s.Sysctls) > 0, at+".sysctls", "a host process shares the host's kernel settings")
}

func (r *refusals) checkSecurity(at string, s *v1.SecurityContext) {
	uid, gid := realuser.IDs()
	r.refuseIf(differs(s.RunAsUser, int64(uid)), at+".runAsUser", otherUser)
	r.refuseIf(differs(s.RunAsGroup, int64(gid)), at+".runAsGroup", otherUser)
	r.refuseIf(differs(s.RunAsNonRoot, false) && uid == 0, at+".runAsNonRoot", otherUser+", and that is root")
	r.refuseIf(differs(s.Privileged, false) && uid != 0, at+".privileged", otherUser)
	r.refuseIf(s.Capabilities != nil && s.Capabilities.Size() > 0, at+".capabilities", "a host process has the agent's capabilities")
	r.refuseIf(differs(s.ReadOnlyRootFilesystem, false), at+".readOnlyRootFilesystem", noConfinement)
	r.refuseIf(differs(s.AllowPrivilegeEscalation, true), at+".allowPrivilegeEscalation", noConfinement)
	r.refuseIf(s.SELinuxOptions != nil && *s.SELinuxOptions != v1.SELinuxOptions{}, at+".seLinuxOptions", noConfinement)
	r.refuseIf(s.SeccompProfile != nil && s.SeccompProfile.Type != v1.SeccompProfileTypeUnconfined, at+".seccompProfile", noConfinement)
	r.refuseIf(s.AppArmorProfile != nil && s.AppArmorProfile.Type != v1.AppArmorProfileTypeUnconfined, at+".appArmorProfile", noConfinement)
}

// differs reports whether a field is set, and to something else than have.
func differs[T comparable](field *T, have T) bool { return field != nil && *field != have }
