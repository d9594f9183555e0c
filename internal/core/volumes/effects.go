package volumes

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Effect is work for the caller of [Machine.Step].
//
//sumtype:decl
type Effect interface{ effect() }

// CallID numbers the calls.
type CallID uint64

// Call asks the caller to run an action, concurrently with any others, and to send its [Result].
type Call struct {
	ID     CallID
	Action Action
}

// Cancel ends the context of a call. The caller must still send its result. A call to a driver
// is never cancelled, since it might then take effect after its opposite.
type Cancel struct{ ID CallID }

// InUse gives the Node's volumesInUse. Until the first, the list must be left as it is.
type InUse struct {
	// Generation is higher each time. See [NodeStatus].
	Generation uint64
	Names      []v1.UniqueVolumeName
}

// Changed says that [Machine.Status] or [Machine.Released] has another answer for a pod.
type Changed struct{ Pod types.UID }

// Event is a Kubernetes event about a pod, and also about its claim if that is set.
type Event struct {
	Pod                   *v1.Pod
	Claim                 *v1.PersistentVolumeClaim
	Type, Reason, Message string
}

// LimitReached asks for a CSI driver's volume limit to be read again.
type LimitReached struct{ Driver string }

func (Call) effect()         {}
func (Cancel) effect()       {}
func (InUse) effect()        {}
func (Changed) effect()      {}
func (Event) effect()        {}
func (LimitReached) effect() {}

// Action is what a call does.
//
//sumtype:decl
type Action interface{ action() }

// Subject is the volume that an action is about, and its driver.
type Subject struct {
	Volume
	Capabilities Driver
}

// Options says how a volume is to be mounted. A CSI driver calls this its capability.
type Options struct {
	Spec *v1.PersistentVolume
	Mode v1.PersistentVolumeAccessMode
	// Flags are the mount options. They include Label, if that is set.
	Flags []string
	Label string
	// Group is the fsGroup, if the driver applies that itself.
	Group    *int64
	ReadOnly bool
	// Attachment is the metadata of the VolumeAttachment.
	Attachment map[string]string
	// Device is the path at which a Flex driver has attached the volume.
	Device string
}

// A set-up first writes the mount's file. If it is the First, and the driver has done nothing,
// it removes the file again. An undo removes the file after the driver has succeeded.
//
// MustMount says that an earlier set-up has left a mount point. One that leaves none has then
// failed, whatever the driver says: a driver that goes by its own records would give a pod an empty directory.
type (
	// Stage makes a volume available on the node. If the driver does not stage, it only writes the file.
	// Its result has the staging path as its target.
	Stage struct {
		Subject
		Options
		First, MustMount bool
	}
	// Publish makes a volume available to a pod. Its result has the target.
	Publish struct {
		Subject
		Options
		First, MustMount bool
		// FromMount says that the staging was a mount point. If it no longer is, the call is refused as [Unstaged].
		FromMount bool
		Pod       types.UID
		// Context is the volume's attributes, with the pod's facts if the driver asks for them.
		Context map[string]string
		// Tokens are to be added to the context, or else to the secrets.
		Tokens          []storagev1.TokenRequest
		TokensInSecrets bool
	}
	// Unpublish undoes a [Publish].
	Unpublish struct {
		Subject
		Pod types.UID
	}
	// Unstage undoes a [Stage]. If the driver does not stage, it only removes files.
	Unstage struct{ Subject }
	// Expand grows a volume that a pod has, to a size in bytes.
	Expand struct {
		Subject
		Options
		Pod  types.UID
		Size int64
	}
	// Measure reads how much of a pod's volume is used.
	Measure struct {
		Subject
		Pod types.UID
	}
	// GiveToGroup applies an fsGroup to the files at a target.
	GiveToGroup struct {
		Path   string
		Group  int64
		Policy v1.PodFSGroupChangePolicy
	}
	// InitFlex asks a Flex driver what it can do.
	InitFlex struct{ Driver string }
	// ReadAttachment reads a CSI volume's VolumeAttachment.
	ReadAttachment struct{ ID }
	// ReadClaim reads a claim again, and if that has changed its PersistentVolume too.
	ReadClaim struct{ Known *v1.PersistentVolumeClaim }
	// WriteClaim changes a claim's status, unless someone else has changed the claim.
	WriteClaim struct{ Old, New *v1.PersistentVolumeClaim }
	// Identify looks elsewhere for the volume of a damaged mount.
	Identify struct{ Damaged }
	// Discard removes a damaged mount's file and empty directories. It fails if anything is mounted
	// there, unless it is to Unmount that.
	Discard struct {
		Damaged
		Unmount bool
	}
)

func (Stage) action()          {}
func (Publish) action()        {}
func (Unpublish) action()      {}
func (Unstage) action()        {}
func (Expand) action()         {}
func (Measure) action()        {}
func (GiveToGroup) action()    {}
func (InitFlex) action()       {}
func (ReadAttachment) action() {}
func (ReadClaim) action()      {}
func (WriteClaim) action()     {}
func (Identify) action()       {}
func (Discard) action()        {}
