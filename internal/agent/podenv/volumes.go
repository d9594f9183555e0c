package podenv

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/volumes"
)

// volume is one volume of a pod, and what the backend has been told of it.
type volume struct {
	pod  *Pod
	spec v1.Volume
	// content describes the files of a volume that has them, and is nil otherwise.
	content *v1.ProjectedVolumeSource
	refs    []Ref

	// wanted is set once a container needs the volume. From then on it follows its sources.
	wanted atomic.Bool
	// placed is set once the backend has the volume.
	placed atomic.Pointer[placement]
	// request is set once the volume is known to need a driver.
	request atomic.Pointer[volumes.Request]
	// imageID is set by MountImage.
	imageID atomic.Pointer[string]

	// lock is held while the volume is computed and set, and guards the fields below. It is a
	// channel so that a context can end the wait for it.
	lock        chan struct{}
	digest      [sha256.Size]byte
	lastWarning string
	// cost is what the files that are in place have taken of the pod's allowance.
	cost         int64
	certificates map[*v1.PodCertificateProjection]*certificate
	// renewal marks the volume as stale when one of its tokens is due. It may be nil.
	renewal *time.Timer
}

// placement is what a container must know of a volume that is in place.
type placement struct {
	volume   *v1.Volume
	readOnly bool
	// external is zero for a volume of the pod's own.
	external backend.ExternalVolume
	// group is the one that its PersistentVolume asks for.
	group *int64
}

func newVolume(p *Pod, spec v1.Volume) *volume {
	v := &volume{pod: p, spec: spec, content: asProjected(&spec), lock: make(chan struct{}, 1)}
	if v.content != nil {
		v.refs, v.certificates = p.refsOf(v.content), map[*v1.PodCertificateProjection]*certificate{}
	}
	return v
}

func (v *volume) reads(ref Ref) bool { return slices.Contains(v.refs, ref) }

func (p *Pod) volume(name string) (*volume, error) {
	v := p.volumes[name]
	if v == nil {
		return nil, backend.Errorf(backend.ErrPermanent, "the pod has no volume %q", name)
	}
	return v, nil
}

// Mount puts in place every volume that a container uses, all at once, except for image
// volumes. From then on the listener is told when one is stale. A volume whose sources
// cannot all be read is not touched, so what a running pod has stays.
func (p *Pod) Mount(ctx context.Context) error {
	var names []string
	for _, c := range podspec.Containers(p.spec.Load()) {
		names = append(names, volumesOf(c)...)
		// Starting these watches now overlaps their first reads with the start of the sandbox.
		if err := p.prefetch(p.envRefs(c)...); err != nil {
			return err
		}
	}
	return p.place(ctx, names)
}

// MountImage puts an image volume in place, with an image that is present. The ID is empty
// if the backend has no images.
func (p *Pod) MountImage(ctx context.Context, name, imageID string) error {
	v, err := p.volume(name)
	if err != nil {
		return err
	}
	v.imageID.Store(&imageID)
	_, err = v.sync(ctx)
	return err
}

func volumesOf(c *v1.Container) []string {
	var names []string
	for _, mount := range c.VolumeMounts {
		names = append(names, mount.Name)
	}
	for _, device := range c.VolumeDevices {
		names = append(names, device.Name)
	}
	for _, variable := range c.Env {
		if from := variable.ValueFrom; from != nil && from.FileKeyRef != nil {
			names = append(names, from.FileKeyRef.VolumeName)
		}
	}
	return names
}

// maxFailures is how many volumes an error names.
const maxFailures = 10

// place sets those of the named volumes that are not yet in place, except for image volumes.
func (p *Pod) place(ctx context.Context, names []string) error {
	var pending []*volume
	seen := map[*volume]bool{}
	for _, name := range names {
		v, err := p.volume(name)
		if err != nil {
			return err
		}
		if v.spec.Image == nil && v.placed.Load() == nil && !seen[v] {
			pending, seen[v] = append(pending, v), true
		}
	}
	errs := make([]error, len(pending))
	var all sync.WaitGroup
	for i, v := range pending {
		all.Go(func() { errs[i] = v.place(ctx) })
	}
	all.Wait()

	var failures []error
	for i, v := range pending {
		// One that failed may have been refreshed while the others were waited for.
		if errs[i] != nil && v.placed.Load() == nil {
			failures = append(failures, errs[i])
		}
	}
	return joinFailures(failures)
}

// joinFailures returns one error, with the first class and the first reason among the failures.
// Volumes that are only on their way count if there is no other.
func joinFailures(failures []error) error {
	if len(failures) == 0 {
		return nil
	}
	pending := func(err error) bool { return backend.ReasonOf(err) == lifecycle.ReasonVolumePending }
	if others := slices.DeleteFunc(slices.Clone(failures), pending); len(others) > 0 {
		failures = others
	}
	joined := &backend.Error{Class: backend.ClassOf(failures[0])}
	var texts []string
	for _, err := range failures {
		texts = append(texts, err.Error())
		joined.Reason = cmp.Or(joined.Reason, backend.ReasonOf(err))
	}
	if more := len(texts) - maxFailures; more > 0 {
		texts = append(texts[:maxFailures], fmt.Sprintf("and %d more volumes", more))
	}
	joined.Err = errors.New(strings.Join(texts, "; "))
	return joined
}

func (v *volume) place(ctx context.Context) error {
	triedBefore := v.wanted.Swap(true)
	_, err := v.sync(ctx)
	if err != nil && v.content != nil && !triedBefore {
		// Mount is repeated only once its slowest volume has answered. An adopted pod is
		// already running, so its tokens must not wait for that.
		v.markStale()
	}
	return err
}

// sync gives the backend the volume as it should now be, unless it has that
// already. It reports whether this was the first time.
func (v *volume) sync(ctx context.Context) (first bool, err error) {
	ctx, done, err := v.pod.beginWork(ctx)
	if err != nil {
		return false, err
	}
	defer done()
	select {
	case v.lock <- struct{}{}:
		defer func() { <-v.lock }()
	case <-ctx.Done():
		return false, backend.Errorf(backend.ErrRetry, "volume %q: %w", v.spec.Name, ctx.Err())
	}
	wasPlaced := v.placed.Load() != nil
	if wasPlaced && v.content == nil {
		return false, nil
	}
	if err := v.set(ctx); err != nil {
		err = v.describe(err)
		// A refresh is repeated until it succeeds, so each distinct failure gets only one event.
		if wasPlaced && ctx.Err() == nil && err.Error() != v.lastWarning {
			v.lastWarning = err.Error()
			v.pod.warn("FailedMount", v.lastWarning)
		}
		return false, err
	}
	v.lastWarning = ""
	return !wasPlaced, nil
}

// describe names the volume in an error, with the kubelet's words if it is a failure.
func (v *volume) describe(err error) error {
	if backend.ReasonOf(err) == lifecycle.ReasonVolumePending {
		return fmt.Errorf("volume %q is %w", v.spec.Name, err)
	}
	return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", v.spec.Name, err)
}

func (v *volume) set(ctx context.Context) (err error) {
	p := v.pod
	spec := backend.VolumeSpec{Pod: p.spec.Load(), Volume: &v.spec}
	var placed placement
	var renew time.Time
	// The new files take the place of the old, unless this fails.
	cost := &account{own: podFilesLimit, shared: &p.filesAllowance}
	cost.shared.used.Add(-v.cost)
	defer func() {
		if err == nil {
			v.cost = cost.used
		}
		cost.shared.used.Add(v.cost - cost.used)
	}()
	switch {
	case v.content != nil:
		if err = p.prefetch(v.refs...); err == nil {
			spec.Files, renew, err = v.project(ctx, cost)
		}
	case v.spec.Image != nil:
		spec.Volume = v.spec.DeepCopy()
		spec.Volume.Image.Reference = cmp.Or(*v.imageID.Load(), v.spec.Image.Reference)
	default:
		placed, err = v.placeExternal(ctx, &spec)
	}
	if err != nil {
		return err
	}
	if digest := digestOf(spec.Files); digest != v.digest {
		// A call that fails may have taken effect, so the old digest no longer holds.
		v.digest = [sha256.Size]byte{}
		if err := p.backend.SetVolume(ctx, spec); err != nil {
			return err
		}
		v.digest = digest
		placed.volume = spec.Volume
		v.placed.Store(&placed)
	}
	if !renew.IsZero() {
		v.markStaleAt(renew)
	}
	return nil
}

// digestOf lets a volume detect a change without keeping a copy of its files.
func digestOf(files []backend.File) (digest [sha256.Size]byte) {
	sum := sha256.New()
	for _, file := range files {
		_, _ = fmt.Fprintf(sum, "%q %v %d\n", file.Path, file.Mode, len(file.Data))
		_, _ = sum.Write(file.Data)
	}
	sum.Sum(digest[:0])
	return digest
}
