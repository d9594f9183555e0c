package volumes_test

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/volumes"
)

func flexRequest(driver string) (*volumes.Request, error) {
	pod := &v1.Pod{}
	pod.UID = "uid"
	v := &v1.Volume{Name: "data", VolumeSource: v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{Driver: driver}}}
	return volumes.NewRequest(pod, v, nil, volumes.InlineSpec(pod, v), false)
}

func TestAFlexDriversNameCannotLeadOutOfItsDirectory(t *testing.T) {
	for _, driver := range []string{"..", "a/../../b", "/bin/sh", "a/", "a~b", "kubernetes.io/csi"} {
		if _, err := flexRequest(driver); err == nil || !strings.Contains(err.Error(), driver) {
			t.Errorf("the driver %q gives the error %v", driver, err)
		}
	}
}

func TestAFoundFlexVolumeStaysInUseWhileItsDriverIsAsked(t *testing.T) {
	r, err := flexRequest("vendor/disk")
	if err != nil {
		t.Fatal(err)
	}
	names := []v1.UniqueVolumeName{"vendor/disk/data"}
	m := volumes.New(volumes.Config{})
	var last volumes.Call
	step := func(inputs ...volumes.Input) {
		for _, in := range inputs {
			for _, effect := range m.Step(lifecycle.Time{Mono: 1}, in) {
				if inUse, ok := effect.(volumes.InUse); ok && !slices.Equal(inUse.Names, names) {
					t.Errorf("volumesInUse becomes %q", inUse.Names)
				}
				if call, ok := effect.(volumes.Call); ok {
					last = call
				}
			}
		}
	}
	node := volumes.NodeStatus{InUse: names, Attached: names, Devices: map[v1.UniqueVolumeName]string{names[0]: "/dev/x"}}
	step(volumes.Found{Mounts: []volumes.Mount{{Pod: r.Pod.UID, Volume: r.Volume}}}, volumes.Policies{}, node, volumes.Want{Request: r})
	node.Written = 1
	step(node, volumes.Result{ID: last.ID, Flex: &volumes.FlexDriver{Attaches: true}})
	if stage, ok := last.Action.(volumes.Stage); !ok || stage.Device != "/dev/x" {
		t.Errorf("the last call is %+v, want a stage of the attached device", last.Action)
	}
}
