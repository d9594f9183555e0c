package volumes

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Plugin is the kubelet's name for a kind of volume.
type Plugin string

// The kinds of volume. The drivers of all but the first two are built in.
const (
	CSI   Plugin = "kubernetes.io/csi"
	Flex  Plugin = "kubernetes.io/flexvolume"
	NFS   Plugin = "kubernetes.io/nfs"
	ISCSI Plugin = "kubernetes.io/iscsi"
	FC    Plugin = "kubernetes.io/fc"
	Local Plugin = "kubernetes.io/local-volume"
)

// Plugins returns all the kinds.
func Plugins() []Plugin { return []Plugin{CSI, Flex, NFS, ISCSI, FC, Local} }

// ID identifies a volume to its driver.
type ID struct {
	Plugin Plugin
	// Driver is a CSI or Flex driver's name, or an iSCSI interface's. The handle of a built-in
	// driver's volume is the name of its directory.
	Driver, Handle string
}

func (id ID) String() string { return string(id.Plugin) + "/" + id.Driver + "^" + id.Handle }

// StagingDir returns where a CSI volume of files is staged, below the directory of its plugin.
func (id ID) StagingDir() string {
	return fmt.Sprintf("%s/%x", id.Driver, sha256.Sum256([]byte(id.Handle)))
}

// nameInNode returns the name of a volume in the Node's status. That of a CSI volume is its ID.
func nameInNode(spec *v1.PersistentVolume) v1.UniqueVolumeName {
	switch s := &spec.Spec; {
	case s.FlexVolume != nil:
		return flexNameInNode(IDOf(spec))
	case s.ISCSI != nil:
		return v1.UniqueVolumeName(fmt.Sprintf("%s/%s:%s:%d", ISCSI, s.ISCSI.TargetPortal, s.ISCSI.IQN, s.ISCSI.Lun))
	case s.FC != nil && len(s.FC.TargetWWNs) > 0 && s.FC.Lun != nil:
		return v1.UniqueVolumeName(fmt.Sprintf("%s/%v:%d", FC, s.FC.TargetWWNs, *s.FC.Lun))
	case s.FC != nil:
		return v1.UniqueVolumeName(fmt.Sprintf("%s/%v", FC, s.FC.WWIDs))
	}
	return v1.UniqueVolumeName(IDOf(spec).String())
}

// AttachmentName returns the name of a CSI volume's VolumeAttachment.
func (id ID) AttachmentName(node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(id.Handle+id.Driver+node)))
}

// Volume is all that it takes to find a volume's mounts, and to undo them.
type Volume struct {
	ID
	// Name is the PersistentVolume's, or else the pod's name for the volume.
	Name  string
	Block bool
	// Ephemeral marks an inline CSI volume, which is neither attached nor staged.
	Ephemeral bool
}

// Key identifies a publication. Its parts are also those of the publication's path.
type Key struct {
	Pod    types.UID
	Plugin Plugin
	Name   string
}

// Request is a pod's wish for a volume.
type Request struct {
	Pod *v1.Pod
	Volume
	// Spec is made up if the volume is in the pod's own spec. Claim is then nil.
	Spec     *v1.PersistentVolume
	Claim    *v1.PersistentVolumeClaim
	ReadOnly bool
	// InUse says that the pod has had the volume before, from an earlier agent.
	InUse bool
	// Label is the SELinux label that the volume should be mounted with, if its driver can do that.
	Label string
}

// Key returns the publication that the request asks for.
func (r *Request) Key() Key { return Key{r.Pod.UID, r.Plugin, r.Name} }

// DirName returns the name of the volume's directory in a pod's.
func (v Volume) DirName() string { return strings.ReplaceAll(v.Name, "/", "~") }

// InlineSpec returns a volume of a pod's own spec as a PersistentVolume, so that drivers
// know only one form. It returns nil if the volume has no driver.
func InlineSpec(pod *v1.Pod, v *v1.Volume) *v1.PersistentVolume {
	secret := func(ref *v1.LocalObjectReference) *v1.SecretReference {
		if ref == nil {
			return nil
		}
		return &v1.SecretReference{Namespace: pod.Namespace, Name: ref.Name}
	}
	source := v1.PersistentVolumeSource{NFS: v.NFS, FC: v.FC}
	if s := v.CSI; s != nil {
		source.CSI = &v1.CSIPersistentVolumeSource{
			Driver: s.Driver, VolumeHandle: fmt.Sprintf("csi-%x", sha256.Sum256([]byte(string(pod.UID)+v.Name))),
			ReadOnly: ptr.Deref(s.ReadOnly, false), FSType: ptr.Deref(s.FSType, ""), VolumeAttributes: s.VolumeAttributes,
			NodePublishSecretRef: secret(s.NodePublishSecretRef),
		}
	}
	if s := v.FlexVolume; s != nil {
		source.FlexVolume = &v1.FlexPersistentVolumeSource{Driver: s.Driver, FSType: s.FSType, SecretRef: secret(s.SecretRef), ReadOnly: s.ReadOnly, Options: s.Options}
	}
	if s := v.ISCSI; s != nil {
		source.ISCSI = &v1.ISCSIPersistentVolumeSource{
			TargetPortal: s.TargetPortal, Portals: s.Portals, IQN: s.IQN, Lun: s.Lun, ISCSIInterface: s.ISCSIInterface, InitiatorName: s.InitiatorName,
			DiscoveryCHAPAuth: s.DiscoveryCHAPAuth, SessionCHAPAuth: s.SessionCHAPAuth, SecretRef: secret(s.SecretRef), FSType: s.FSType, ReadOnly: s.ReadOnly,
		}
	}
	if source == (v1.PersistentVolumeSource{}) {
		return nil
	}
	return &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: v.Name}, Spec: v1.PersistentVolumeSpec{PersistentVolumeSource: source}}
}

// IDOf returns the identity of a PersistentVolume, or the zero ID if it has no driver.
func IDOf(spec *v1.PersistentVolume) ID {
	switch s := &spec.Spec; {
	case s.CSI != nil:
		return ID{CSI, s.CSI.Driver, s.CSI.VolumeHandle}
	case s.FlexVolume != nil:
		return ID{Flex, s.FlexVolume.Driver, spec.Name}
	case s.NFS != nil:
		return ID{Plugin: NFS, Handle: spec.Name}
	case s.Local != nil:
		return ID{Plugin: Local, Handle: spec.Name}
	case s.ISCSI != nil:
		portal, iface := Portal(s.ISCSI.TargetPortal), cmp.Or(s.ISCSI.ISCSIInterface, "default")
		if ptr.Deref(s.ISCSI.InitiatorName, "") != "" {
			iface = portal + ":" + spec.Name
		}
		return ID{ISCSI, iface, fmt.Sprintf("%s-%s-lun-%d", portal, s.ISCSI.IQN, s.ISCSI.Lun)}
	case s.FC != nil && len(s.FC.TargetWWNs) > 0 && s.FC.Lun != nil:
		return ID{Plugin: FC, Handle: fmt.Sprintf("%s-lun-%d", strings.Join(s.FC.TargetWWNs, "-"), *s.FC.Lun)}
	case s.FC != nil:
		return ID{Plugin: FC, Handle: strings.ReplaceAll(strings.Join(s.FC.WWIDs, "-"), " ", "_")}
	}
	return ID{}
}

// Portal returns an iSCSI portal with its port.
func Portal(portal string) string {
	if strings.Contains(portal, ":") {
		return portal
	}
	return portal + ":3260"
}

// ForPod returns the identity that a volume has in one pod. Each pod mounts an NFS export
// for itself, so its calls need not wait for another pod's.
func (id ID) ForPod(pod types.UID) ID {
	if id.Plugin == NFS {
		id.Handle = string(pod) + "-" + id.Handle
	}
	return id
}

// NewRequest describes a pod's volume v, whose source is spec. The claim is nil unless v has one.
func NewRequest(pod *v1.Pod, v *v1.Volume, claim *v1.PersistentVolumeClaim, spec *v1.PersistentVolume, selinux bool) (*Request, error) {
	r := &Request{Pod: pod, Spec: spec, Claim: claim, Volume: Volume{
		ID: IDOf(spec).ForPod(pod.UID), Name: spec.Name, Ephemeral: v.CSI != nil,
		Block: ptr.Deref(spec.Spec.VolumeMode, "") == v1.PersistentVolumeBlock,
	}}
	if r.Block && r.Plugin == NFS {
		return nil, errors.New("an NFS volume cannot have volumeMode Block")
	}
	if r.Plugin == Flex {
		if err := checkFlex(r); err != nil {
			return nil, err
		}
	} else if r.Plugin != CSI && (strings.ContainsAny(r.Driver+r.Handle, "/\x00") || strings.Trim(r.Handle, ".") == "" || r.Handle == "volumeDevices") {
		return nil, fmt.Errorf("%q cannot be the name of a directory", r.Driver+r.Handle)
	}
	// Two volumes of a pod may name one claim, and then share its publication.
	names := []string{v.Name}
	if claim == nil {
		r.ReadOnly = sourceIsReadOnly(spec)
	} else {
		r.ReadOnly = true
		for _, other := range pod.Spec.Volumes {
			if podspec.ClaimName(pod, &other) == claim.Name {
				names = append(names, other.Name)
				r.ReadOnly = r.ReadOnly && other.PersistentVolumeClaim != nil && other.PersistentVolumeClaim.ReadOnly
			}
		}
	}
	r.InUse = hasMounted(pod, names)
	if !selinux || r.Block || claim == nil {
		return r, nil
	}
	var err error
	r.Label, err = mountLabel(pod, names)
	return r, err
}

func sourceIsReadOnly(spec *v1.PersistentVolume) bool {
	s := &spec.Spec
	return s.CSI != nil && s.CSI.ReadOnly || s.FlexVolume != nil && s.FlexVolume.ReadOnly ||
		s.NFS != nil && s.NFS.ReadOnly || s.ISCSI != nil && s.ISCSI.ReadOnly || s.FC != nil && s.FC.ReadOnly
}

// mountLabel returns the SELinux label of files for the containers that mount the named volumes.
// It is empty if the runtime is to choose one, and relabel each file.
func mountLabel(pod *v1.Pod, names []string) (string, error) {
	security := cmp.Or(pod.Spec.SecurityContext, &v1.PodSecurityContext{})
	if ptr.Deref(security.SELinuxChangePolicy, "") == v1.SELinuxChangePolicyRecursive {
		return "", nil
	}
	var labels []string
	for _, c := range podspec.Containers(pod) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return slices.Contains(names, m.Name) }) {
			continue
		}
		own := cmp.Or(c.SecurityContext, &v1.SecurityContext{})
		label := ""
		if options := cmp.Or(own.SELinuxOptions, security.SELinuxOptions); options != nil && options.Level != "" {
			label = cmp.Or(options.User, "system_u") + ":object_r:container_file_t:" + options.Level
		}
		if strings.ContainsAny(label, "\"\\ \t\n\x00") {
			return "", fmt.Errorf("%q is no SELinux label", label) // It would end the quotes of the mount option.
		}
		if !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	if len(labels) > 1 {
		return "", fmt.Errorf("the containers that mount it have different SELinux labels: %q", labels)
	}
	return cmp.Or(labels...), nil
}

func (r *Request) hasMode(modes ...v1.PersistentVolumeAccessMode) bool {
	return slices.ContainsFunc(r.Spec.Spec.AccessModes, func(m v1.PersistentVolumeAccessMode) bool { return slices.Contains(modes, m) })
}

// hasMounted reports whether the API server knows of a container that was created after the named volumes were ready.
func hasMounted(pod *v1.Pod, names []string) bool {
	mounts := func(c v1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return slices.Contains(names, m.Name) })
	}
	created := func(c v1.ContainerStatus) bool { return c.ContainerID != "" }
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), mounts) &&
		slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), created)
}
