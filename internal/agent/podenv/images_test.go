package podenv_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/credentials"
	"github.com/keelet/keelet/internal/agent/podenv"
)

func (w *world) pullSecret(user string) {
	w.api.put(podenv.Secret, user, ".dockerconfigjson", `{"auths": {"registry.test": {"username": "`+user+`", "password": "hush"}}}`)
}

// slowPull takes a minute.
func slowPull(ctx context.Context, _ backend.ImageSpec) error {
	select {
	case <-time.After(time.Minute):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestImageNames(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.open(w.pod(""))
		for _, name := range []string{"", "Upper", "a b", "x:", "x@sha256:12"} {
			_, err := p.FindImage(w.Context(), name)
			w.fails(err, backend.ErrPermanent, "image name")
			equal(w, backend.ReasonOf(err), "InvalidImageName")
		}
		_, err := p.FindImage(w.Context(), "localhost:5000/a/b:1@sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")
		w.fails(err, backend.ErrAbsent, "")
	})
}

func TestPullsAreSharedOnlyWithTheSameLogin(t *testing.T) {
	inWorld(t, func(w *world) {
		w.runtime.pull, w.config.MaxParallelPulls = slowPull, 2
		w.pullSecret("ann")
		w.pullSecret("bob")
		start := time.Now()
		var all sync.WaitGroup
		for _, secret := range []string{"", "", "ann", "ann", "bob"} {
			p := w.open(w.pod("imagePullSecrets: [{name: '" + secret + "'}]"))
			all.Go(func() {
				image, err := p.PullImage(w.Context(), "registry.test/x")
				equal(w, err, nil)
				equal(w, image.ID, "id-registry.test/x")
			})
		}
		all.Wait()
		slices.Sort(w.runtime.pulls)
		equal(w, w.runtime.pulls, []string{"registry.test/x as ann", "registry.test/x as bob", "registry.test/x as nobody"})
		equal(w, time.Since(start), 2*time.Minute)
	})
}

func TestPullEndsWithItsLastWaiter(t *testing.T) {
	inWorld(t, func(w *world) {
		var ended time.Duration
		start := time.Now()
		w.runtime.pull = func(ctx context.Context, spec backend.ImageSpec) error {
			defer func() { ended = time.Since(start) }()
			return slowPull(ctx, spec)
		}
		var all sync.WaitGroup
		for i, name := range []string{"x", "docker.io/library/x:latest"} {
			p, patience := w.open(w.pod("")), time.Duration(i+1)*time.Second
			all.Go(func() {
				ctx, cancel := context.WithTimeout(w.Context(), patience)
				defer cancel()
				_, err := p.PullImage(ctx, name)
				equal(w, errors.Is(err, context.DeadlineExceeded), true)
				equal(w, time.Since(start), patience)
			})
			synctest.Wait()
		}
		all.Wait()
		equal(w, ended, 2*time.Second)
		equal(w, len(w.runtime.pulls), 1)
		_, err := w.open(w.pod("")).PullImage(w.Context(), "x")
		w.ok(err)
	})
}

func TestAMissingPullSecretIsNotReportedIfThePullSucceeds(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.open(w.pod("imagePullSecrets: [{name: absent}]")).PullImage(w.Context(), "x")
		w.ok(err)
		equal(w, w.api.events, nil)
	})
}

func TestPrivateImageNeedsALogin(t *testing.T) {
	inWorld(t, func(w *world) {
		const name = "registry.test/x:1"
		var err error
		w.config.Grants, err = credentials.OpenGrants(w.TempDir(), "", nil)
		w.ok(err)
		w.runtime.pull = func(_ context.Context, spec backend.ImageSpec) error {
			if spec.Credential == nil || spec.Credential.Username != "ann" {
				return backend.Errorf(backend.ErrRetry, "unauthorized")
			}
			return nil
		}
		w.pullSecret("bob")
		owner := w.open(w.pod("imagePullSecrets: [{name: bob}, {name: ann}]"))
		_, err = owner.PullImage(w.Context(), name)
		w.fails(err, backend.ErrRetry, "unauthorized")
		equal(w, w.api.events, []string{"FailedToRetrieveImagePullSecret"})
		w.pullSecret("ann")
		equal(w, w.wakeUps.Load(), 1)
		_, err = owner.PullImage(w.Context(), name)
		w.ok(err)
		equal(w, w.runtime.pulls[1:], []string{name + " as bob", name + " as ann"})

		_, err = owner.FindImage(w.Context(), name)
		w.ok(err)
		_, err = w.open(w.pod("imagePullSecrets: [{name: bob}]")).FindImage(w.Context(), name)
		w.fails(err, backend.ErrAbsent, "has not shown")
	})
}

func TestPrivateImageStaysPrivateIfThePullsAnswerIsLost(t *testing.T) {
	inWorld(t, func(w *world) {
		const name = "registry.test/x:1"
		var err error
		w.config.Grants, err = credentials.OpenGrants(w.TempDir(), "", nil)
		w.ok(err)
		w.runtime.pull = func(context.Context, backend.ImageSpec) error {
			w.runtime.images[name] = true
			return backend.Errorf(backend.ErrUnknown, "no answer")
		}
		w.pullSecret("ann")
		_, err = w.open(w.pod("imagePullSecrets: [{name: ann}]")).PullImage(w.Context(), name)
		w.fails(err, backend.ErrUnknown, "no answer")
		_, err = w.open(w.pod("")).FindImage(w.Context(), name)
		w.fails(err, backend.ErrAbsent, "has not shown")
	})
}

func TestAnImageVolumeWaitsForItsImage(t *testing.T) {
	for id, want := range map[string]string{"id-x": "id-x", "": "x"} {
		inWorld(t, func(w *world) {
			p, request := w.open(w.pod(mounting("image: {reference: x}"))), podenv.ContainerRequest{Name: "c"}
			w.ok(p.Mount(w.Context()))
			equal(w, w.runtime.sets, 0)
			_, err := p.Container(w.Context(), request)
			w.fails(err, backend.ErrRetry, `the image of volume "v" is not mounted`)

			w.ok(p.MountImage(w.Context(), "v", id))
			equal(w, w.runtime.volumes["v"].Volume.Image.Reference, want)
			spec, err := p.Container(w.Context(), request)
			w.ok(err)
			equal(w, spec.Volumes["v"].Image.Reference, want)
			equal(w, w.runtime.pulls, nil)
		})
	}
}
