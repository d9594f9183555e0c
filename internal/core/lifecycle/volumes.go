package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// The reasons that a [Mount] or a [Release] may fail with.
const (
	// ReasonVolumePending says that a volume's driver is at work. That is worth no event, and a [Retry] follows.
	ReasonVolumePending = "VolumePending"
	// ReasonAttachmentLimit says that the node has no room to attach a volume.
	ReasonAttachmentLimit = "VolumeAttachmentLimitExceeded"
)

// imageVolume is a volume whose content is an image. The image is found or pulled, as the
// volume's pull policy says, and then mounted. Each image volume has its own calls, so a slow
// registry does not delay the other volumes, which may hold the tokens of a running pod.
//
// None of this is in the record. A new agent process mounts every volume again.
type imageVolume struct {
	VolumeImage
	policy  v1.PullPolicy
	image   image
	mounted bool
}

// imageVolumesOf returns the image volumes that any of the matching containers uses, in the
// order of the spec.
func (p *Pod) imageVolumesOf(matches func(*container) bool) []*imageVolume {
	var used []*imageVolume
	for _, v := range p.imageVolumes {
		if slices.ContainsFunc(p.containers, func(c *container) bool { return matches(c) && c.usesVolume(v.Volume) }) {
			used = append(used, v)
		}
	}
	return used
}

func (c *container) usesVolume(name string) bool {
	return c.role != roleNotInSpec && podspec.ContainerUses(c.spec, name)
}

// podImageVolumes returns the image volumes that every container waits for. One that only
// ephemeral containers use delays only them.
func (p *Pod) podImageVolumes() []*imageVolume {
	return p.imageVolumesOf(func(c *container) bool { return c.role != roleEphemeral })
}

func (p *Pod) imageVolume(name string) *imageVolume {
	if i := slices.IndexFunc(p.imageVolumes, func(v *imageVolume) bool { return v.Volume == name }); i >= 0 {
		return p.imageVolumes[i]
	}
	return nil
}

// syncImageVolumes adds the image volumes of a new spec. A volume never changes or leaves the spec.
func (p *Pod) syncImageVolumes() {
	for i := range p.spec.Spec.Volumes {
		v := &p.spec.Spec.Volumes[i]
		if v.Image != nil && p.imageVolume(v.Name) == nil {
			p.imageVolumes = append(p.imageVolumes, &imageVolume{
				VolumeImage: VolumeImage{Volume: v.Name, Image: v.Image.Reference}, policy: v.Image.PullPolicy,
			})
		}
	}
}

func allMounted(volumes []*imageVolume) bool {
	return !slices.ContainsFunc(volumes, func(v *imageVolume) bool { return !v.mounted })
}

// volumesReady reports whether the pod has the volumes that its containers wait for.
func (p *Pod) volumesReady() bool { return p.volumesMounted && allMounted(p.podImageVolumes()) }

// mountVolumes works on all the volumes that the pod's containers wait for, side by side.
func (p *Pod) mountVolumes() {
	if !p.volumesMounted {
		p.ensureCall(Mount{})
	}
	for _, v := range p.podImageVolumes() {
		p.advanceImageVolume(v)
	}
}

// mountImageVolumesOf works on a container's own image volumes, and reports whether it has them all.
func (p *Pod) mountImageVolumesOf(c *container) (mounted bool) {
	volumes := p.imageVolumesOf(func(other *container) bool { return other == c })
	for _, v := range volumes {
		p.advanceImageVolume(v)
	}
	return allMounted(volumes)
}

// advanceImageVolume takes an image volume one step towards being mounted.
func (p *Pod) advanceImageVolume(v *imageVolume) {
	if v.mounted {
		return
	}
	if v.image.stage == imagePresent {
		p.ensureCall(MountImage{VolumeImage: v.VolumeImage, ID: v.image.found.ID})
		return
	}
	// The back-off of a failed pull lasts across the search that comes before the next pull.
	pull := PullVolumeImage{v.VolumeImage}
	p.keepFailure(pull.key())
	if failed := p.calls.failure(pull.key()); failed != nil {
		if !p.awaitTime(failed.retry.Until) {
			return
		}
	}
	if v.image.stage == imageUnchecked && v.policy != v1.PullAlways {
		p.ensureCall(FindVolumeImage{v.VolumeImage})
		return
	}
	if issued := p.ensureCall(pull); issued {
		p.emitNormal(nil, "Pulling", "Pulling image %q for volume %q", v.Image, v.Volume)
	}
}

func (p *Pod) handleMount(err error) error {
	reason := backend.ReasonOf(err)
	switch {
	case err == nil:
		p.volumesMounted = true
		p.statusCache.needsRebuild = true
	case reason == ReasonVolumePending:
	case reason == ReasonAttachmentLimit && !p.ending() && !p.anyRun(func(_ *container, r *run) bool { return r.ran() }):
		// Its controller can then make another, on a node that has room.
		p.fail(CauseRejected, reason, "Pod was rejected: "+clip(err.Error(), maxDetail))
	default:
		p.warn(nil, "FailedMount", "%v", err)
	}
	return err
}

func (p *Pod) handleFindVolumeImage(a FindVolumeImage, res Result) error {
	v := p.imageVolume(a.Volume)
	if res.Err == nil {
		p.setVolumeImage(v, res.Image)
		return nil
	}
	if !isAbsent(res.Err) {
		return p.failFindVolumeImage(v, cmp.Or(backend.ReasonOf(res.Err), "ImageInspectError"), res.Err)
	}
	if v.policy == v1.PullNever {
		return p.failFindVolumeImage(v, "ErrImageNeverPull", fmt.Errorf("image %q is not present with pull policy of Never", v.Image))
	}
	v.image.stage = imageToPull
	return nil
}

func (p *Pod) failFindVolumeImage(v *imageVolume, reason string, cause error) error {
	err := p.failVolumeImage(v, reason, cause)
	// For a volume of ephemeral containers, failVolumeImage has already emitted a Failed event.
	if slices.Contains(p.podImageVolumes(), v) {
		p.emitWaitingReason(nil, reason)
	}
	return err
}

func (p *Pod) handlePullVolumeImage(a PullVolumeImage, res Result) error {
	v := p.imageVolume(a.Volume)
	if res.Err == nil {
		p.setVolumeImage(v, res.Image)
		return nil
	}
	// Someone may load the image during the back-off, so the next try searches first.
	v.image = image{}
	reason := reasonPullError
	if backend.ClassOf(res.Err) == backend.ErrPermanent {
		reason = cmp.Or(backend.ReasonOf(res.Err), reason)
	}
	return p.failVolumeImage(v, reason, res.Err)
}

func (p *Pod) setVolumeImage(v *imageVolume, found backend.Image) {
	v.image = image{stage: imagePresent, found: found}
	p.statusCache.needsRebuild = true
	p.emitNormal(nil, "Pulled", "Image %q of volume %q is present on the machine", v.Image, v.Volume)
}

func (p *Pod) handleMountImage(a MountImage, err error) error {
	v := p.imageVolume(a.Volume)
	if err != nil {
		p.reportImageVolume(v, err)
		return err
	}
	v.mounted = true
	p.statusCache.needsRebuild = true
	return nil
}

// failVolumeImage reports that a volume's image could not be had, and returns the call's error.
func (p *Pod) failVolumeImage(v *imageVolume, reason string, cause error) error {
	err := backend.Errorf(backend.ErrRetry, "MountVolume.SetUp failed for volume %q : %w", v.Volume, cause).WithReason(reason)
	p.reportImageVolume(v, err)
	return err
}

// reportImageVolume reports a failure as the pod's, or else as that of the ephemeral containers
// that wait for the volume.
func (p *Pod) reportImageVolume(v *imageVolume, err error) {
	if slices.Contains(p.podImageVolumes(), v) {
		p.warn(nil, "FailedMount", "%v", err)
		return
	}
	for _, c := range p.containers {
		if c.usesVolume(v.Volume) && p.needsStart(c) {
			c.setStartFailure("CreateContainerConfigError", err.Error())
			p.warn(c, "Failed", "Error: %v", err)
		}
	}
}

// imageVolumeError returns the newest error of an image volume, or nil.
func (p *Pod) imageVolumeError(v *imageVolume) error {
	actions := []Action{FindVolumeImage{v.VolumeImage}, PullVolumeImage{v.VolumeImage}}
	if v.image.stage == imagePresent {
		actions = []Action{MountImage{VolumeImage: v.VolumeImage}}
	}
	for _, a := range actions {
		if f := p.calls.failure(a.key()); f != nil {
			return f.err
		}
	}
	return nil
}

// volumesError joins the errors that keep the pod from having its volumes. It is nil if there are none.
func (p *Pod) volumesError() error {
	var failures []error
	if f := p.calls.failure(Mount{}.key()); f != nil && backend.ReasonOf(f.err) != ReasonVolumePending {
		failures = append(failures, f.err)
	}
	for _, v := range p.podImageVolumes() {
		if err := p.imageVolumeError(v); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) == 0 {
		return nil
	}
	var reason string
	texts := make([]string, len(failures))
	for i, err := range failures {
		texts[i] = err.Error()
		// A failed pull has the longest back-off, so its reason explains the wait.
		if own := backend.ReasonOf(err); reason == "" || own == reasonPullError {
			reason = own
		}
	}
	return backend.Errorf(backend.ClassOf(failures[0]), "%s", strings.Join(texts, "; ")).WithReason(reason)
}
