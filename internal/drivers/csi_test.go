package drivers

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/volumes"
)

var (
	csiVolume  = volumes.Volume{ID: volumes.ID{Plugin: volumes.CSI, Driver: "d.test", Handle: "h"}, Name: "pv"}
	csiOptions = volumes.Options{Spec: &v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{
		PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{}},
	}}}
)

const (
	// The name is the SHA-256 of the handle.
	stagingOfH = "plugins/kubernetes.io/csi/d.test/aaa9402664f1a41f40ebbc52c9993eb66aeb366602958fdfaa283b71e64db123/"
	ofPodA     = "pods/a/volumes/kubernetes.io~csi/pv/"
	ofPodB     = "pods/b/volumes/kubernetes.io~csi/pv/"
	dataOfH    = dataFile + ` = {"driverName":"d.test","volumeHandle":"h","specVolID":"pv","unknownField":"x"}`
)

// serve runs a driver that gives every call the same answer, and mounts nothing.
func serve(t *testing.T, answer func(*grpc.Server) error) volumes.Subject {
	t.Helper()
	dir, err := os.MkdirTemp("", "csi") //nolint:usetesting // A test's own directory is too long for a socket.
	must(t, err)
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "unix", filepath.Join(dir, "socket"))
	must(t, err)
	var server *grpc.Server
	server = grpc.NewServer(grpc.UnaryInterceptor(func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
		return &csi.NodePublishVolumeResponse{}, answer(server)
	}))
	csi.RegisterNodeServer(server, csi.UnimplementedNodeServer{})
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	t.Cleanup(func() {
		server.Stop()
		must(t, os.RemoveAll(dir))
	})
	return volumes.Subject{Volume: csiVolume, Capabilities: volumes.Driver{Endpoint: listener.Addr().String(), Stages: true}}
}

func answering(code codes.Code) func(*grpc.Server) error {
	return func(*grpc.Server) error { return status.Error(code, "no") }
}

func TestAFailedStageLeavesItsFileUnlessTheDriverHasDoneNothing(t *testing.T) {
	gone := serve(t, nil)
	gone.Capabilities.Endpoint += ".absent"
	dies := func(server *grpc.Server) error {
		server.Stop()
		return nil
	}
	for name, c := range map[string]struct {
		driver  volumes.Subject
		outcome volumes.Outcome
	}{
		"absent":                {gone, volumes.NotSent},
		"internal":              {serve(t, answering(codes.Internal)), volumes.Refused},
		"its backend is down":   {serve(t, answering(codes.Unavailable)), volumes.Uncertain},
		"its backend is slow":   {serve(t, answering(codes.DeadlineExceeded)), volumes.Uncertain},
		"another call runs":     {serve(t, answering(codes.Aborted)), volumes.Unanswered},
		"it dies during a call": {serve(t, dies), volumes.Unanswered},
	} {
		h := newHost(t)
		_, err := h.Stage(t.Context(), volumes.Stage{Subject: c.driver, Options: csiOptions, First: true}, nil)
		failure, ok := errors.AsType[*volumes.CallError](err)
		if !ok {
			t.Fatalf("%s: the outcome is not known", name)
		}
		equal(t, name, failure.Outcome, c.outcome)
		equal(t, name+" leaves a file", len(filesBelow(t, h.root)) > 0, c.outcome == volumes.Uncertain || c.outcome == volumes.Unanswered)
	}
}

func TestWhatIsSetUpIsFoundAndUndone(t *testing.T) {
	h, driver := newHost(t), serve(t, answering(codes.OK))
	_, err := h.Stage(t.Context(), volumes.Stage{Subject: driver, Options: csiOptions}, nil)
	must(t, err)
	target, err := h.Publish(t.Context(), volumes.Publish{Subject: driver, Options: csiOptions, Pod: "a"}, map[string]string{"key": "secret"})
	must(t, err)
	equal(t, "the target", target, volumes.Target{Path: filepath.Join(h.root, ofPodA, "mount")})
	equal(t, "the files", filesBelow(t, h.root), []string{stagingOfH + dataFile, ofPodA + dataFile})
	found, err := h.Scan()
	must(t, err)
	equal(t, "found", found, volumes.Found{Mounts: []volumes.Mount{{Pod: "a", Volume: csiVolume}, {Volume: volumes.Volume{ID: csiVolume.ID}}}})
	for range 2 {
		must(t, h.Unpublish(t.Context(), volumes.Unpublish{Subject: driver, Pod: "a"}))
		must(t, h.Unstage(t.Context(), volumes.Unstage{Subject: driver}))
		equal(t, "the files", filesBelow(t, h.root), nil)
	}
}

func TestDataThatADriverLeavesIsNeverDeleted(t *testing.T) {
	h, driver := newHost(t), serve(t, answering(codes.OK))
	put(t, h.root, ofPodA+dataOfH, ofPodA+"mount/data", stagingOfH+dataOfH, stagingOfH+"globalmount/data")
	before := filesBelow(t, h.root)
	for _, err := range []error{
		h.Unpublish(t.Context(), volumes.Unpublish{Subject: driver, Pod: "a"}),
		h.Unstage(t.Context(), volumes.Unstage{Subject: driver}),
		h.Discard(t.Context(), volumes.Discard{Damaged: volumes.Damaged{Key: volumes.Key{Pod: "a", Plugin: volumes.CSI, Name: "pv"}, Dir: filepath.Join(h.root, ofPodA)}}),
		h.Discard(t.Context(), volumes.Discard{Damaged: volumes.Damaged{Key: volumes.Key{Plugin: volumes.CSI}, Dir: filepath.Join(h.root, stagingOfH)}}),
	} {
		equal(t, "it fails", err != nil, true)
	}
	equal(t, "the files", filesBelow(t, h.root), before)
}

func TestADamagedFileIsMadeUpForByAnother(t *testing.T) {
	for _, damage := range []string{"", "{", "null", "[]", "\x00\x00", `{"driverName":"../d","volumeHandle":"h"}`} {
		h := newHost(t)
		put(t, h.root, ofPodB+dataFile+" = "+damage, stagingOfH+dataFile+" = "+damage)
		found, err := h.Scan()
		must(t, err)
		equal(t, "known and damaged", [2]int{len(found.Mounts), len(found.Damaged)}, [2]int{0, 2})

		put(t, h.root, ofPodA+dataOfH)
		found, err = h.Scan()
		must(t, err)
		equal(t, "found", found.Mounts, []volumes.Mount{{Pod: "a", Volume: csiVolume}, {Pod: "b", Volume: csiVolume}, {Volume: volumes.Volume{ID: csiVolume.ID}}})
		equal(t, "damaged", len(found.Damaged), 0)
	}
}

func TestADriverIsNotBelievedIfWhatWasMountedNoLongerIs(t *testing.T) {
	h, driver := newHost(t), serve(t, answering(codes.OK))
	_, stageErr := h.Stage(t.Context(), volumes.Stage{Subject: driver, Options: csiOptions, MustMount: true}, nil)
	_, publishErr := h.Publish(t.Context(), volumes.Publish{Subject: driver, Options: csiOptions, Pod: "a", MustMount: true}, nil)
	_, err := h.Publish(t.Context(), volumes.Publish{Subject: driver, Options: csiOptions, Pod: "a", FromMount: true}, nil)
	if failure, ok := errors.AsType[*volumes.CallError](err); stageErr == nil || publishErr == nil || !ok || failure.Refusal != volumes.Unstaged {
		t.Errorf("the errors are %v, %v and %v", stageErr, publishErr, err)
	}
}
