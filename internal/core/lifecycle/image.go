package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// pullErrorTime is how long the status shows ErrImagePull, before it shows ImagePullBackOff.
const pullErrorTime = 2 * time.Second

const (
	reasonPullError   = "ErrImagePull"
	reasonPullBackOff = "ImagePullBackOff"
)

// image tracks the image for a container's next run.
type image struct {
	stage imageStage
	found backend.Image
}

type imageStage int

const (
	imageUnchecked imageStage = iota
	imageToPull
	imagePresent
)

// ensureImage finds or pulls a container's image, and reports whether it is on the node.
func (p *Pod) ensureImage(c *container) (present bool) {
	if !p.awaitTime(c.PullBackOff.Until) {
		p.showPullBackOff(c)
		return false
	}
	switch c.image.stage {
	case imageUnchecked:
		p.ensureCall(FindImage{Container: c.name, Image: c.spec.Image})
	case imageToPull:
		if issued := p.ensureCall(PullImage{Container: c.name, Image: c.spec.Image}); issued {
			p.emitNormal(c, "Pulling", "Pulling image %q", c.spec.Image)
		}
	case imagePresent:
		return true
	}
	return false
}

// showPullBackOff changes a container's waiting reason from ErrImagePull to ImagePullBackOff.
func (p *Pod) showPullBackOff(c *container) {
	if c.ImageFailure.Reason != reasonPullError {
		return
	}
	failedAt := c.PullBackOff.Until.Add(-c.PullBackOff.Delay)
	if !p.awaitTime(failedAt.Add(pullErrorTime)) {
		return
	}
	p.emitNormal(c, "BackOff", "Back-off pulling image %q", c.spec.Image)
	c.ImageFailure = Problem{
		Reason:  reasonPullBackOff,
		Message: fmt.Sprintf("Back-off pulling image %q: %s", c.spec.Image, c.ImageFailure.Message),
	}
}

// containerWithImage returns the container that asked for an image, if it still wants that one.
func (p *Pod) containerWithImage(name, image string) *container {
	if c := p.container(name); c != nil && c.spec.Image == image {
		return c
	}
	return nil
}

// handleFindImage applies the container's imagePullPolicy.
func (p *Pod) handleFindImage(a FindImage, res Result) error {
	c := p.containerWithImage(a.Container, a.Image)
	if c == nil {
		return nil
	}
	policy := c.spec.ImagePullPolicy
	absent := isAbsent(res.Err)
	switch {
	case res.Err == nil && res.Image.ID == "":
		// The backend has no images.
		c.setImage(res.Image)
	case res.Err == nil && policy != v1.PullAlways:
		c.setImage(res.Image)
		p.emitNormal(c, "Pulled", "Container image %q already present on machine", a.Image)
	case res.Err == nil, absent && policy != v1.PullNever:
		c.image.stage = imageToPull
	case absent:
		err := fmt.Errorf("container image %q is not present with pull policy of Never", a.Image)
		c.ImageFailure = Problem{Reason: "ErrImageNeverPull", Message: err.Error()}
		p.warn(c, c.ImageFailure.Reason, "%v", err)
		p.emitWaitingReason(c, c.ImageFailure.Reason)
		return err
	default:
		c.ImageFailure = Problem{
			Reason: cmp.Or(backend.ReasonOf(res.Err), "ImageInspectError"), Message: clip(res.Err.Error(), maxDetail),
		}
		p.warn(c, "InspectFailed", "Failed to inspect image %q: %v", a.Image, res.Err)
		p.emitWaitingReason(c, c.ImageFailure.Reason)
		return res.Err
	}
	return nil
}

// emitWaitingReason emits the Failed event with which the kubelet follows an error in finding an
// image. It is not logged, since the event before it has the cause.
func (p *Pod) emitWaitingReason(c *container, reason string) {
	p.emitEvent(c, v1.EventTypeWarning, "Failed", "Error: "+reason)
}

func (p *Pod) handlePullImage(a PullImage, res Result, took time.Duration) {
	c := p.containerWithImage(a.Container, a.Image)
	if c == nil {
		return
	}
	if res.Err == nil {
		c.setImage(res.Image)
		p.emitNormal(c, "Pulled", "Successfully pulled image %q in %v. Image size: %d bytes.", a.Image, took.Round(time.Millisecond), res.Image.Size)
		return
	}
	// Someone may load the image during the back-off, so the next try checks the node first.
	c.image = image{}
	c.PullBackOff.fail(p.now.Mono, firstBackOff, maxBackOff)
	c.ImageFailure = Problem{
		Reason: cmp.Or(backend.ReasonOf(res.Err), reasonPullError), Message: clip(res.Err.Error(), maxDetail),
	}
	p.warn(c, "Failed", "Failed to pull image %q: %v", a.Image, res.Err)
}

func (c *container) setImage(found backend.Image) {
	c.image = image{stage: imagePresent, found: found}
	c.PullBackOff, c.ImageFailure = BackOff{}, Problem{}
}
