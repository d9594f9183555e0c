package volumes

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

// Input is something that happened to the node's volumes.
//
//sumtype:decl
type Input interface{ input() }

// Found is what is on disk when the agent starts. It must be the first input.
type Found struct {
	Mounts  []Mount
	Damaged []Damaged
}

// Mount is a publication on disk or, without a pod, a staging.
type Mount struct {
	Pod types.UID
	Volume
	// Label is the SELinux label that it was mounted with, if any.
	Label string
}

// Damaged is a mount on disk whose file does not say which volume it is of.
type Damaged struct {
	// Key has no pod for a staging.
	Key
	Block bool
	// Dir holds the file.
	Dir string
}

// IsStagingOf reports whether it lies where a volume is staged.
func (d Damaged) IsStagingOf(v Volume) bool {
	if d.Pod != "" || v.Plugin != CSI || v.Ephemeral || d.Block != v.Block {
		return false
	}
	if d.Block {
		return d.Name == v.Name
	}
	return strings.HasSuffix(d.Dir, "/"+v.StagingDir())
}

// Want asks for a volume. It may be repeated, and until the volume is in place the last one counts.
type Want struct{ *Request }

// Release says that a pod has no process, and will get none. Its publications are undone.
type Release struct{ Pod types.UID }

// Unmounted says that the target of a publication was a mount point, and no longer is.
type Unmounted struct{ Key }

// Drivers gives the CSI drivers that are registered, by name.
type Drivers map[string]Driver

// Driver is what a driver can do.
type Driver struct {
	// Endpoint is the path of a CSI driver's socket.
	Endpoint string
	// Registration is another number each time that the driver registers.
	Registration uint64

	Stages, Expands, Measures bool
	// SetsGroup says that it applies an fsGroup itself.
	SetsGroup bool
	// CountsWriters says that it tells ReadWriteOnce from ReadWriteOncePod.
	CountsWriters bool
	// NoRelabel says that its files must keep their SELinux labels.
	NoRelabel bool
}

// Policies gives the specs of the cluster's CSIDriver objects, by name.
type Policies map[string]*storagev1.CSIDriverSpec

// NodeStatus gives the Node's volumesInUse and volumesAttached.
type NodeStatus struct {
	// Written is the newest [InUse.Generation] that was written no later than this version of the Node.
	Written         uint64
	InUse, Attached []v1.UniqueVolumeName
	// Devices has the paths of the attached volumes that have one.
	Devices map[v1.UniqueVolumeName]string
}

// Tick says only that time has passed.
type Tick struct{}

// Outcome is what is known of a call that has ended.
type Outcome int

// The outcomes.
const (
	Succeeded Outcome = iota
	// NotSent: the call never reached the driver.
	NotSent
	// Refused: the driver says that it has failed, and that nothing is under way.
	Refused
	// Uncertain: the driver says that it has failed, but some of the work may have been done.
	Uncertain
	// Unanswered: the driver may still be working, on this call or on an earlier one.
	Unanswered
)

// CallError is an error whose outcome is known. Any other counts as [Uncertain].
type CallError struct {
	Outcome Outcome
	Refusal Refusal
	Err     error
}

func (f *CallError) Error() string { return f.Err.Error() }
func (f *CallError) Unwrap() error { return f.Err }

// Result ends a [Call]. Every call has exactly one.
type Result struct {
	ID      CallID
	Outcome Outcome
	// Error is set unless the call has succeeded. It holds no secret.
	Error string

	// Target is that of a [Stage] or a [Publish].
	Target Target
	// Refusal says why a call was refused.
	Refusal Refusal
	// Usage is that of a [Measure].
	Usage backend.FilesystemStats
	// Flex is that of an [InitFlex].
	Flex *FlexDriver
	// Attachment is that of a [ReadAttachment].
	Attachment *storagev1.VolumeAttachment
	// Claim is that of a [ReadClaim] or a [WriteClaim]. Spec is set if a ReadClaim found a new version.
	Claim *v1.PersistentVolumeClaim
	Spec  *v1.PersistentVolume
	// Mount is that of an [Identify]. It is nil if nothing says which volume that is.
	Mount *Mount
}

// Target is where a container finds a published volume.
type Target struct {
	Path string
	// MountPoint says that the driver has mounted something there.
	MountPoint bool
	// Relabel says that the runtime must give the files the pod's SELinux label.
	Relabel bool
	// Fresh says that a Flex driver has just been asked to mount it, and may have made its files anew.
	Fresh bool
}

// Refusal is a reason for which a call is refused.
type Refusal int

// The kinds of refusal.
const (
	OtherRefusal Refusal = iota
	// Infeasible: the volume can never have that size.
	Infeasible
	// OnlyOffline: the volume cannot grow while it is in use.
	OnlyOffline
	// Unstaged: something has unmounted the staging.
	Unstaged
)

func (Found) input()      {}
func (Want) input()       {}
func (Release) input()    {}
func (Unmounted) input()  {}
func (Drivers) input()    {}
func (Policies) input()   {}
func (NodeStatus) input() {}
func (Tick) input()       {}
func (Result) input()     {}
