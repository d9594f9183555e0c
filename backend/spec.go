package backend

import (
	"fmt"
	"hash/fnv"
	"io/fs"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
)

// SandboxSpec describes a sandbox to run.
type SandboxSpec struct {
	Key SandboxKey
	// Pod has, among its supplementalGroups, those that its PersistentVolumes ask for.
	Pod *v1.Pod
	// Origin names the source of the pod: "api", "file" or "run". The backend
	// keeps it with the sandbox.
	Origin string
	// Hostname is empty for a pod on the host's network.
	Hostname string
	DNS      DNS
	// Handler is that of the pod's RuntimeClass, or empty for the default.
	Handler string
	// Pinned names the containers that have CPUs of their own. Neither they nor the pod get a CPU quota.
	Pinned []string
}

// DNS is a pod's resolver configuration. Without Servers, the pod should get those
// of the machine that it runs on.
type DNS struct {
	Servers, Searches, Options []string
}

// ContainerSpec describes a container to create.
type ContainerSpec struct {
	Key     ContainerKey
	Sandbox SandboxSpec
	// Container has its command, args and sub-paths expanded. Env replaces its
	// Env and EnvFrom.
	Container *v1.Container
	// Env is the whole environment, each name once. It may hold secrets.
	Env []EnvVar
	// Image is the result of the Imager's call, or zero without one.
	Image Image
	// Hash is [Hash] of the container. The backend keeps it with the container.
	Hash string
	// Hosts is the content of /etc/hosts, or nil to leave the image's file.
	Hosts []byte
	// Volumes holds the volumes that the container mounts, by name, as they were
	// given to SetVolume.
	Volumes map[string]*v1.Volume
	// External has an entry for each of those that is a claim, or that a driver has mounted.
	External map[string]ExternalVolume
	// Target is the container whose processes an ephemeral container shares.
	Target *ContainerKey
	// Assigned is set only for an [Assigner].
	Assigned Assigned
}

// ExternalVolume describes a volume whose data is not the pod's own.
type ExternalVolume struct {
	// Name is that of its PersistentVolume, if it has one.
	Name string
	// Unwritable says that nothing may be made in it, not even a missing sub-path.
	Unwritable bool
	// Relabel says that its files must be given the container's SELinux label.
	Relabel bool
}

// EnvVar is one resolved environment variable.
type EnvVar struct {
	Name, Value string
}

// VolumeSpec describes a volume of a pod.
type VolumeSpec struct {
	Pod *v1.Pod
	// Volume is the pod's, except that a claim has become a host path unless Claim is
	// set, and an image's reference has become the ID of the image, which is present.
	Volume *v1.Volume
	// PersistentVolume names the PersistentVolume behind a claim.
	PersistentVolume string
	// Claim is set for a claim that a [ClaimMounter] has said that it mounts.
	Claim *Claim
	// Plugin is set for a host path at which a driver has mounted the volume. It is the
	// kubelet's name for the volume's kind, such as "kubernetes.io/csi".
	Plugin string
	// Local marks a host path that stands for a local PersistentVolume which the
	// pod may write. Unlike other host paths, it is subject to fsGroup.
	Local bool
	// Files is the whole content of a ConfigMap, Secret, downward API or
	// projected volume. It may hold secrets.
	Files []File
}

// Claim is a claim that is bound, and that its pod may use on this node.
type Claim struct {
	Claim  *v1.PersistentVolumeClaim
	Volume *v1.PersistentVolume
}

// File is one file of a volume.
type File struct {
	// Path is relative to the volume, with forward slashes.
	Path string
	Data []byte
	Mode fs.FileMode
	// Owner is the user that must own the file, if one must.
	Owner *int64
}

// Hash fingerprints the parts of a container whose change calls for a restart.
// The value is the kubelet's (1.31 and later), so that either agent adopts the
// other's containers.
func Hash(c *v1.Container) string {
	// A map of strings always encodes.
	text, _ := json.Marshal(map[string]string{"image": c.Image, "name": c.Name})
	sum := fnv.New32a()
	_, _ = fmt.Fprintf(sum, "([]uint8)%d", text)
	return strconv.FormatUint(uint64(sum.Sum32()), 16)
}
