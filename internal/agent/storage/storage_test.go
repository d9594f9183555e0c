package storage_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/storage"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/volumes"
)

// host has only the methods that an inline volume needs.
type host struct {
	storage.Host
	publish func(volumes.Publish, map[string]string) error
	mounted atomic.Bool
}

func (*host) Scan() (volumes.Found, error)        { return volumes.Found{}, nil }
func (*host) HasSELinux() bool                    { return false }
func (h *host) IsMountPoint(string) (bool, error) { return h.mounted.Load(), nil }

func (h *host) Publish(_ context.Context, a volumes.Publish, secrets map[string]string) (volumes.Target, error) {
	err := h.publish(a, secrets)
	h.mounted.Store(err == nil)
	return volumes.Target{Path: "/target", MountPoint: true}, err
}

type api struct{ storage.API }

func (api) Secret(context.Context, string, string) (*v1.Secret, error) {
	return &v1.Secret{Data: map[string][]byte{"password": []byte("hunter2\n"), "key": []byte("two\nlines")}}, nil
}

func token(context.Context, string, int64) (authenticationv1.TokenRequestStatus, error) {
	return authenticationv1.TokenRequestStatus{Token: "signed-token"}, nil
}

var pod = &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "uid", Namespace: "ns"}}

func start(t *testing.T, h *host) *storage.Manager {
	t.Helper()
	m, err := storage.New(storage.Config{
		Host: h, API: api{}, Log: slog.New(slog.DiscardHandler),
		InUse: func(volumes.InUse) {}, Event: func(volumes.Event) {}, Called: func(volumes.Action, volumes.Outcome, time.Duration) {},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	m.Send(volumes.Drivers{"d": {}})
	m.Send(volumes.Policies{"d": {
		VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecycleEphemeral}, TokenRequests: []storagev1.TokenRequest{{Audience: "vault"}},
	}})
	return m
}

func mountInline(t *testing.T, m *storage.Manager, retry func()) error {
	t.Helper()
	source := &v1.CSIVolumeSource{Driver: "d", NodePublishSecretRef: &v1.LocalObjectReference{Name: "login"}}
	request, err := m.Request(pod, &v1.Volume{Name: "v", VolumeSource: v1.VolumeSource{CSI: source}}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	_, err = m.Mount(t.Context(), "v", request, token, retry)
	return err
}

func TestAnErrorQuotesNoSecretAndIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, &host{publish: func(a volumes.Publish, secrets map[string]string) error {
			return fmt.Errorf("cannot use %q, %s or %s: %s", secrets, secrets, a.Context, strings.Repeat("é", 1<<20))
		}})
		err := mountInline(t, m, func() {})
		if err == nil || len(err.Error()) > 3000 || strings.Count(err.Error(), "[secret]") != 5 {
			t.Fatalf("the error is %.500v", err)
		}
		for _, secret := range []string{"hunter2", "lines", "signed-token"} {
			if strings.Contains(err.Error(), secret) {
				t.Errorf("%s shows in %.500v", secret, err)
			}
		}
	})
}

func TestAPodIsToldOnceWhenASlowDriverHasFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, &host{publish: func(volumes.Publish, map[string]string) error {
			time.Sleep(5 * time.Second)
			return nil
		}})
		var retries atomic.Int32
		if err := mountInline(t, m, func() { retries.Add(1) }); backend.ReasonOf(err) != lifecycle.ReasonVolumePending {
			t.Fatalf("the error is %v", err)
		}
		time.Sleep(time.Hour)
		if err := mountInline(t, m, nil); err != nil || retries.Load() != 1 {
			t.Errorf("after %d retries, the error is %v", retries.Load(), err)
		}
	})
}

func TestAVolumeThatWasUnmountedIsNotReadyUntilItIsPublishedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		h := &host{publish: func(volumes.Publish, map[string]string) error {
			if down.Load() {
				return errors.New("down")
			}
			return nil
		}}
		m := start(t, h)
		for _, isDown := range []bool{false, true, false} {
			down.Store(isDown)
			time.Sleep(time.Hour)
			if isDown {
				h.mounted.Store(false)
			}
			if err := mountInline(t, m, func() {}); (err != nil) != isDown {
				t.Errorf("with the driver down: %t, the error is %v", isDown, err)
			}
		}
	})
}

func TestKindsThatTheKubeletOnceHadBuiltInGoToTheirCSIDrivers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, &host{})
		disk := &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://zone/vol-1"}
		claimed := &v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{PersistentVolumeSource: v1.PersistentVolumeSource{AWSElasticBlockStore: disk}}}
		for claim, source := range map[*v1.PersistentVolumeClaim]v1.VolumeSource{nil: {AWSElasticBlockStore: disk}, {}: {}} {
			r, err := m.Request(pod, &v1.Volume{Name: "v", VolumeSource: source}, claim, claimed)
			if want := (volumes.ID{Plugin: volumes.CSI, Driver: "ebs.csi.aws.com", Handle: "vol-1"}); err != nil || r.ID != want || r.Ephemeral {
				t.Errorf("the request is %+v, and the error %v", r, err)
			}
		}
		if r, err := m.Request(pod, &v1.Volume{VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}}, nil, nil); r != nil || err != nil {
			t.Errorf("an emptyDir gives %+v and %v", r, err)
		}
	})
}
