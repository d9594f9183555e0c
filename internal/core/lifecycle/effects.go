package lifecycle

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/placement"
)

// Effect is work for the caller of [Pod.Step]. The effects of a step are begun in
// order, and before the status that follows the step is published.
//
//sumtype:decl
type Effect interface{ effect() }

// CallID numbers a pod's calls in the order in which they were issued.
type CallID uint64

// Call asks the caller to run an action, concurrently with any others, and to send its [Result].
type Call struct {
	ID     CallID
	Action Action
}

// Cancel ends the context of a call. The caller must still send its result.
type Cancel struct{ ID CallID }

// Event is a Kubernetes event about the pod or one of its containers.
type Event struct {
	FieldPath, Type, Reason, Message string
	Annotations                      map[string]string
}

// Log is a line for the agent's log, which says why a container died or waits. It has
// nothing that the container printed. Container is empty if it is about the whole pod.
type Log struct {
	Container, Reason, Message string
}

// Notice tells the node's ledger (package ledger) how far the pod's termination has come.
type Notice string

// The notices, in the order in which they come.
const (
	// Terminating: the pod is ending, so its resources will soon be free.
	Terminating Notice = "terminating"
	// ResourcesFreed: no process is left. The ledger must get this before the terminal
	// phase is published, or it could reject the pod that is scheduled in its place.
	ResourcesFreed Notice = "resources freed"
	// StorageFreed: its volumes have gone too, and so have the containers and sandboxes of an evicted pod.
	StorageFreed Notice = "storage freed"
	// TornDown: the pod is in [StateRemoved], so nothing but the record is left.
	TornDown Notice = "torn down"
	// Forgotten: the record has gone too, and no call is in flight.
	Forgotten Notice = "forgotten"
)

// The answers to a [ReclaimDisk], which come once nothing is left to remove.
const (
	DiskReclaimed    Notice = "disk reclaimed"
	NothingToReclaim Notice = "nothing to reclaim"
)

func (Call) effect()   {}
func (Cancel) effect() {}
func (Event) effect()  {}
func (Log) effect()    {}
func (Notice) effect() {}

// Action is what a call does. Most are the backend's method of the same name.
//
//sumtype:decl
type Action interface{ key() key }

// RunID names one run of one of the pod's containers.
type RunID struct {
	Name    string
	Attempt uint32
}

// Key returns the backend's name for the run.
func (id RunID) Key(pod backend.PodRef) backend.ContainerKey {
	return backend.ContainerKey{Pod: pod, Name: id.Name, Attempt: id.Attempt}
}

type (
	// Inspect asks the runtime for the present state of the pod's sandboxes and containers.
	Inspect struct{}
	// Mount puts the pod's volumes in place, except for image volumes.
	Mount struct{}
	// FindVolumeImage searches the node for the image of an image volume.
	FindVolumeImage struct{ VolumeImage }
	// PullVolumeImage fetches the image of an image volume.
	PullVolumeImage struct{ VolumeImage }
	// MountImage puts an image volume in place, with the image that was found or pulled.
	MountImage struct {
		VolumeImage
		ID string
	}
	// RefreshVolume brings a volume up to date with its sources.
	RefreshVolume struct{ Name string }
	// RefreshHosts rewrites the pod's /etc/hosts.
	RefreshHosts struct{}
	// Allocate tells a device plugin which of its devices a container has. Its result has the allocation.
	Allocate struct {
		Container string
		Devices   placement.Devices
	}
	// Checkpoint gives the ledger the grant with its allocations, and stores the node's checkpoints with it.
	Checkpoint struct{ Grant *placement.Grant }
	// PreStart lets a device plugin ready a container's devices for its next run. Index is their place in its assignment.
	PreStart struct {
		Container string
		Index     int
		Devices   placement.Devices
	}
	// PrepareClaims has the drivers prepare the pod's ResourceClaims. Its result names those.
	PrepareClaims struct{ Pod *v1.Pod }
	// ReleaseClaims gives up the pod's ResourceClaims, and waits until those that no other pod has are unprepared.
	ReleaseClaims struct{}
	// SetCPUs moves a running container to other CPUs.
	SetCPUs struct {
		RunID
		CPUs string
	}
	// RunSandbox creates and starts a sandbox. Its result has the sandbox.
	RunSandbox struct {
		Attempt uint32
		Grant   *placement.Grant
	}
	// StopSandbox stops a sandbox.
	StopSandbox struct{ Attempt uint32 }
	// RemoveSandbox removes a sandbox and its containers.
	RemoveSandbox struct{ Attempt uint32 }
	// FindImage looks for a container's image on the node.
	FindImage struct{ Container, Image string }
	// PullImage fetches a container's image.
	PullImage struct{ Container, Image string }
	// Create creates a container. Its result has the container.
	Create struct {
		RunID
		Sandbox      uint32
		IPs, HostIPs []string
		Image        backend.Image
		// Target is the container whose processes an ephemeral one shares.
		Target *RunID
		// Resources and PodResources are those of the spec when the call was issued.
		Resources, PodResources *v1.ResourceRequirements
		// Grant is the pod's. CPUs are the container's own or the shared ones, and empty if it may use all.
		Grant *placement.Grant
		CPUs  string
	}
	// Start starts a container. Its result has the container, running or exited.
	Start struct{ RunID }
	// Stop signals a container, and kills it at the deadline. Its result has the
	// container, exited or never started.
	Stop struct {
		RunID
		Deadline Instant
	}
	// Remove removes a container.
	Remove struct{ RunID }
	// Probe tries a probe once.
	Probe struct {
		Target
		Kind  backend.ProbeKind
		Probe *v1.Probe
	}
	// Hook runs an exec or HTTP hook.
	Hook struct {
		Target
		Kind    backend.HookKind
		Handler *v1.LifecycleHandler
	}
	// Resize gives the pod and the listed containers the resources of Pod.
	Resize struct {
		Pod        *v1.Pod
		Containers []RunID
		Grant      *placement.Grant
	}
	// Release stops the updates of the pod's volumes, and releases them and its other resources.
	Release struct{}
	// RemovePod removes the pod's files, and whatever else the backend still has of it.
	RemovePod struct{}
	// Save stores the record so that it survives a loss of power.
	Save struct{ Record *Record }
	// Erase removes the record.
	Erase struct{}
)

// VolumeImage names an image volume and the image that it asks for.
type VolumeImage struct{ Volume, Image string }

func (v VolumeImage) keyFor(action verb) key {
	return key{verb: action, detail: v.Image + " for the volume " + v.Volume}
}

// Target is the container that a probe or a hook is aimed at.
type Target struct {
	RunID
	Container *v1.Container
	IP        string
}

// key identifies a piece of work. At most one call is in flight for each.
type key struct {
	verb     verb
	run      RunID
	detail   string
	deadline Instant
}

// verb is what an action does, in words that complete "waiting to".
type verb string

const (
	verbInspect       verb = "get an answer from the container runtime"
	verbMount         verb = "set up the volumes"
	verbMountImage    verb = "mount the image"
	verbRefresh       verb = "update"
	verbAllocate      verb = "allocate the devices of"
	verbCheckpoint    verb = "record the pod's devices and CPUs"
	verbPreStart      verb = "ready the devices of"
	verbPrepareClaims verb = "prepare the resource claims"
	verbReleaseClaims verb = "unprepare the resource claims"
	verbSetCPUs       verb = "move the container to the shared CPUs"
	verbRunSandbox    verb = "start the sandbox"
	verbStopSandbox   verb = "stop the sandbox"
	verbRemoveSandbox verb = "remove the sandbox"
	verbFindImage     verb = "find the image"
	verbPullImage     verb = "pull the image"
	verbCreate        verb = "create the container"
	verbStart         verb = "start the container"
	verbStop          verb = "stop the container"
	verbRemove        verb = "remove the container"
	verbProbe         verb = "probe the container"
	verbPostStart     verb = "run the postStart hook"
	verbPreStop       verb = "run the preStop hook"
	verbResize        verb = "apply the new resources"
	verbRelease       verb = "release the volumes"
	verbRemovePod     verb = "remove the pod's files"
	verbSave          verb = "write the pod's record"
	verbErase         verb = "erase the pod's record"
)

func (Inspect) key() key { return key{verb: verbInspect} }
func (Mount) key() key   { return key{verb: verbMount} }

func (a FindVolumeImage) key() key { return a.keyFor(verbFindImage) }
func (a PullVolumeImage) key() key { return a.keyFor(verbPullImage) }
func (a MountImage) key() key      { return a.keyFor(verbMountImage) }
func (a RefreshVolume) key() key   { return key{verb: verbRefresh, detail: "the volume " + a.Name} }
func (RefreshHosts) key() key      { return key{verb: verbRefresh, detail: "/etc/hosts"} }

func (a Allocate) key() key {
	return key{verb: verbAllocate, run: RunID{Name: a.Container}, detail: string(a.Devices.Resource)}
}

func (a PreStart) key() key {
	return key{verb: verbPreStart, run: RunID{Name: a.Container}, detail: string(a.Devices.Resource)}
}

func (Checkpoint) key() key    { return key{verb: verbCheckpoint} }
func (PrepareClaims) key() key { return key{verb: verbPrepareClaims} }
func (ReleaseClaims) key() key { return key{verb: verbReleaseClaims} }
func (a SetCPUs) key() key     { return key{verb: verbSetCPUs, run: a.RunID} }

// One sandbox is started at a time, and its failures add up across attempts.
func (RunSandbox) key() key { return key{verb: verbRunSandbox} }

func (a StopSandbox) key() key {
	return key{verb: verbStopSandbox, run: RunID{Attempt: a.Attempt}}
}

func (a RemoveSandbox) key() key {
	return key{verb: verbRemoveSandbox, run: RunID{Attempt: a.Attempt}}
}

func (a FindImage) key() key {
	return key{verb: verbFindImage, run: RunID{Name: a.Container}, detail: a.Image}
}

func (a PullImage) key() key {
	return key{verb: verbPullImage, run: RunID{Name: a.Container}, detail: a.Image}
}

func (a Create) key() key { return key{verb: verbCreate, run: a.RunID} }
func (a Start) key() key  { return key{verb: verbStart, run: a.RunID} }

// The deadline is part of the key, so a stop with an earlier one replaces the one in flight.
func (a Stop) key() key { return key{verb: verbStop, run: a.RunID, deadline: a.Deadline} }

func (a Remove) key() key { return key{verb: verbRemove, run: a.RunID} }
func (a Probe) key() key  { return key{verb: verbProbe, run: a.RunID, detail: string(a.Kind)} }

func (a Hook) key() key {
	if a.Kind == backend.PreStop {
		return key{verb: verbPreStop, run: a.RunID}
	}
	return key{verb: verbPostStart, run: a.RunID}
}

func (Resize) key() key    { return key{verb: verbResize} }
func (Release) key() key   { return key{verb: verbRelease} }
func (RemovePod) key() key { return key{verb: verbRemovePod} }
func (Save) key() key      { return key{verb: verbSave} }
func (Erase) key() key     { return key{verb: verbErase} }

// Describe names an action and its object in a few words, with nothing of the spec
// but names.
func Describe(a Action) string {
	k := a.key()
	if k.run.Name == "" {
		return k.task()
	}
	return fmt.Sprintf("%s (%s#%d)", k.task(), k.run.Name, k.run.Attempt)
}
