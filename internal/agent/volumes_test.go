package agent_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

// volumeBackend records the volumes that it is given, and can refuse them or a pull.
type volumeBackend struct {
	*hollow.Backend

	mu                     sync.Mutex
	refuseSets, refusePull bool
	// contents has, by volume, the image or the first file that was last set.
	contents map[string]string
}

func (b *volumeBackend) SetVolume(ctx context.Context, spec backend.VolumeSpec) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refuseSets {
		return backend.Errorf(backend.ErrRetry, "no space left on device")
	}
	if spec.Volume.Image != nil {
		b.contents[spec.Volume.Name] = spec.Volume.Image.Reference
	} else {
		b.contents[spec.Volume.Name] = string(spec.Files[0].Data)
	}
	return b.Backend.SetVolume(ctx, spec)
}

func (b *volumeBackend) PullImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	b.mu.Lock()
	refused := b.refusePull && spec.Name == "model"
	b.mu.Unlock()
	if refused {
		return backend.Image{}, backend.Errorf(backend.ErrRetry, "unauthorized")
	}
	return b.Backend.PullImage(ctx, spec)
}

func (b *volumeBackend) refuse(sets, pull bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refuseSets, b.refusePull = sets, pull
}

func (b *volumeBackend) expect(t *testing.T, volume, want string) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if got := b.contents[volume]; got != want {
		t.Errorf("volume %s holds %q, want %q", volume, got, want)
	}
}

func (r *rig) recordVolumes() *volumeBackend {
	b := &volumeBackend{Backend: r.backend, contents: map[string]string{}}
	r.stop()
	r.config.Backends[""] = b
	r.start()
	return b
}

const annotationVolume = `{name: note, downwardAPI: {items: [{path: note, fieldRef: {fieldPath: "metadata.annotations['note']"}}]}}`

// annotate changes the annotation that annotationVolume shows, on the pod that was added last.
func (r *rig) annotate(note string) {
	pod := r.pods[len(r.pods)-1].DeepCopy()
	pod.Annotations["note"] = note
	r.pods = append(slices.Clone(r.pods[:len(r.pods)-1]), pod)
	r.sink.Replace(r.pods)
	r.sleep(0)
}

func TestAFailedRefreshOfAVolumeIsRepeated(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		b := r.recordVolumes()
		r.add("web", "volumes: ["+annotationVolume+"]\ncontainers: [{name: app, image: busybox, volumeMounts: [{name: note, mountPath: /note}]}]", "note", "1")
		b.expect(t, "note", "1")
		r.annotate("2")
		b.expect(t, "note", "2")

		b.refuse(true, false)
		r.annotate("3")
		r.sleep(time.Hour)
		b.expect(t, "note", "2")
		b.refuse(false, false)
		r.sleep(time.Minute)
		b.expect(t, "note", "3")
		r.expect("web", "Running ready=true restarts=0")
	})
}

func TestAnImageVolumeHoldsUpThePodButNoOtherVolume(t *testing.T) {
	test(t, func(t *testing.T, r *rig) {
		b := r.recordVolumes()
		b.refuse(false, true)
		r.add("web", "volumes: ["+annotationVolume+", {name: model, image: {reference: model, pullPolicy: Always}}]\n"+
			"containers: [{name: app, image: busybox, volumeMounts: [{name: note, mountPath: /note}, {name: model, mountPath: /model}]}]", "note", "1")
		b.expect(t, "note", "1")
		if waiting := r.last("web").ContainerStatuses[0].State.Waiting; waiting == nil || waiting.Reason != "ErrImagePull" {
			t.Fatalf("the container waits for %v, want ErrImagePull", waiting)
		}

		b.refuse(false, false)
		r.sleep(10 * time.Second)
		r.expect("web", "Running ready=true restarts=0")
		image, err := b.FindImage(t.Context(), backend.ImageSpec{Name: "model"})
		if err != nil {
			t.Fatal(err)
		}
		b.expect(t, "model", image.ID)
	})
}
