package podenv

import (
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
)

// volume is one volume of a pod, and what the backend has been told of it.
type volume struct {
	pod  *Pod
	spec v1.Volume
	// content describes the files of a volume that has them, and is nil otherwise.
	content *v1.ProjectedVolumeSource
	refs    []Ref
	job     *job

	// wanted is set once a container needs the volume. From then on it follows its sources.
	wanted atomic.Bool
	// placed is set once the backend has the volume.
	placed atomic.Pointer[placement]

	// turn is held while the volume is computed and set. It guards what follows.
	turn      chan struct{}
	digest    [sha256.Size]byte
	complaint string
	// cost is what the files that are in place have taken of the pod's allowance.
	cost int64
}

// placement is what a container must know of a volume that is in place.
type placement struct {
	volume   *v1.Volume
	readOnly bool
	// persistentVolume is the one behind a claim, and group the one that it asks for.
	persistentVolume string
	group            *int64
}

func newVolume(p *Pod, spec v1.Volume) *volume {
	v := &volume{pod: p, spec: spec, content: asProjected(&spec), turn: make(chan struct{}, 1)}
	v.job = &job{pod: p, run: v.refresh}
	if v.content != nil {
		v.refs = p.refsOf(v.content)
	}
	return v
}

func (v *volume) reads(ref Ref) bool { return slices.Contains(v.refs, ref) }

// Mount puts in place every volume that a container uses, all at once, and keeps
// them current until Close. A volume whose sources cannot all be read is not
// touched, so what a running pod has stays.
func (p *Pod) Mount(ctx context.Context) error {
	var names []string
	for _, c := range podspec.Containers(p.spec.Load()) {
		names = append(names, volumesOf(c)...)
		// Begun now, these watches are ready by the time that the sandbox is.
		if err := p.prefetch(p.envRefs(c)...); err != nil {
			return err
		}
	}
	return p.place(ctx, names)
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

// place sets those of the named volumes that are not yet in place.
func (p *Pod) place(ctx context.Context, names []string) error {
	var owed []*volume
	seen := map[*volume]bool{}
	for _, name := range names {
		v := p.volumes[name]
		if v == nil {
			return backend.Errorf(backend.ErrPermanent, "the pod has no volume %q", name)
		}
		if v.placed.Load() == nil && !seen[v] {
			owed, seen[v] = append(owed, v), true
		}
	}
	if len(owed) == 0 {
		return nil
	}
	if !p.enter() {
		return errClosed
	}
	defer p.work.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()

	errs := make([]error, len(owed))
	var all sync.WaitGroup
	for i, v := range owed {
		all.Go(func() { errs[i] = v.place(ctx) })
	}
	all.Wait()

	var failure *backend.Error
	var texts []string
	for i, v := range owed {
		// One that failed may have been put right while the others were waited for.
		if errs[i] == nil || v.placed.Load() != nil {
			continue
		}
		texts = append(texts, errs[i].Error())
		if failure == nil {
			failure = &backend.Error{Class: backend.ClassOf(errs[i])}
		}
		// A failed pull's reason wins, since it is what spares the registry.
		if reason := backend.ReasonOf(errs[i]); failure.Reason == "" || reason == reasonPullError {
			failure.Reason = reason
		}
	}
	if failure == nil {
		return nil
	}
	if more := len(texts) - maxFailures; more > 0 {
		texts = append(texts[:maxFailures], fmt.Sprintf("and %d more volumes", more))
	}
	failure.Err = errors.New(strings.Join(texts, "; "))
	return failure
}

func (v *volume) place(ctx context.Context) error {
	v.wanted.Store(true)
	_, err := v.sync(ctx)
	if v.content != nil && worthRetrying(err) && ctx.Err() == nil {
		v.job.retry()
	}
	return err
}

// worthRetrying reports whether time alone may cure an error.
func worthRetrying(err error) bool {
	if err == nil || errors.As(err, new(missingError)) {
		return false
	}
	class := backend.ClassOf(err)
	return class != backend.ErrPermanent && class != backend.ErrUnsupported
}

func (p *Pod) refreshVolumes(affected func(*volume) bool) {
	for _, v := range p.volumes {
		if v.content != nil && v.wanted.Load() && affected(v) {
			v.job.trigger()
		}
	}
}

// refresh brings a volume up to date in the background.
func (v *volume) refresh(ctx context.Context) error {
	first, err := v.sync(ctx)
	if first {
		v.pod.changed()
	}
	if worthRetrying(err) {
		return err
	}
	return nil
}

// sync gives the backend the volume as it should now be, unless it has that
// already. It reports whether this was the first time.
func (v *volume) sync(ctx context.Context) (first bool, err error) {
	select {
	case v.turn <- struct{}{}:
		defer func() { <-v.turn }()
	case <-ctx.Done():
		return false, backend.Errorf(backend.ErrRetry, "volume %q: %w", v.spec.Name, ctx.Err())
	}
	wasPlaced := v.placed.Load() != nil
	if wasPlaced && v.content == nil {
		return false, nil
	}
	if err := v.set(ctx); err != nil {
		err = fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", v.spec.Name, err)
		// Nobody waits for an update, so its failure is told here, once.
		if wasPlaced && ctx.Err() == nil && err.Error() != v.complaint {
			v.complaint = err.Error()
			v.pod.warn("FailedMount", v.complaint)
		}
		return false, err
	}
	v.complaint = ""
	return !wasPlaced, nil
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
	case v.spec.PersistentVolumeClaim != nil, v.spec.Ephemeral != nil:
		placed, err = p.resolveClaim(ctx, &spec)
	case v.spec.Image != nil:
		err = p.resolveImageVolume(ctx, &spec)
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
		v.job.after(time.Until(renew))
	}
	return nil
}

// digestOf lets a volume tell a change without keeping a copy of its files.
func digestOf(files []backend.File) (digest [sha256.Size]byte) {
	sum := sha256.New()
	for _, file := range files {
		_, _ = fmt.Fprintf(sum, "%q %v %d\n", file.Path, file.Mode, len(file.Data))
		_, _ = sum.Write(file.Data)
	}
	sum.Sum(digest[:0])
	return digest
}
