package volumes_test

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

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

func TestPodsOfAFlexDriverThatDoesNotAttachShareNoCall(t *testing.T) {
	m := volumes.New(volumes.Config{})
	calls := func(in volumes.Input) (issued []volumes.Call) {
		for _, effect := range m.Step(lifecycle.Time{Mono: 1}, in) {
			if call, ok := effect.(volumes.Call); ok {
				issued = append(issued, call)
			}
		}
		return issued
	}
	var issued []volumes.Call
	for _, uid := range []types.UID{"hangs", "rebooted"} {
		r, err := flexRequest("vendor/vault")
		if err != nil {
			t.Fatal(err)
		}
		r.Pod.UID, r.InUse, r.Pod.Spec.SecurityContext = uid, true, &v1.PodSecurityContext{FSGroup: new(int64(2000))}
		issued = append(issued, calls(volumes.Want{Request: r})...)
	}
	publishes := calls(volumes.Result{ID: issued[0].ID, Flex: &volumes.FlexDriver{AllowsGroup: true}})
	if len(publishes) != 2 {
		t.Fatalf("the calls are %+v, want a publish for each pod", publishes)
	}
	next := calls(volumes.Result{ID: publishes[1].ID, Target: volumes.Target{Path: "/new", Fresh: true}})
	if want := (volumes.GiveToGroup{Path: "/new", Group: 2000, Policy: v1.FSGroupChangeAlways}); len(next) != 1 || next[0].Action != want {
		t.Errorf("after a fresh mount the calls are %+v, want %+v", next, want)
	}
}
