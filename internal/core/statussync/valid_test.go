package statussync

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestBadValuesDoNotReachTheServer(t *testing.T) {
	user := func(uid, gid int64, groups ...int64) *v1.ContainerUser {
		return &v1.ContainerUser{Linux: &v1.LinuxContainerUser{UID: uid, GID: gid, SupplementalGroups: groups}}
	}
	farOff := metav1.NewTime(time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC))
	given := &v1.PodStatus{
		Reason: "bad\xff", Message: strings.Repeat("€", 1<<20), StartTime: &farOff,
		PodIP: "FD00::1", PodIPs: []v1.PodIP{{IP: "fd00::2"}, {IP: "none"}, {IP: "10.0.0.01"}, {IP: "10.0.0.2"}},
		HostIP: "node.example", HostIPs: []v1.HostIP{{IP: "192.0.2.1"}},
		ContainerStatuses: []v1.ContainerStatus{
			{Name: "a", User: user(math.MaxUint32, 1, 2), ImageID: "\xc3", State: v1.ContainerState{
				Terminated: &v1.ContainerStateTerminated{StartedAt: metav1.Unix(5, 5), FinishedAt: farOff},
			}},
			{Name: "b", User: user(-1, 0)},
			{Name: "c", User: user(0, math.MaxInt32+1)},
			{Name: "d", User: user(0, 0, 4e9)},
		},
	}
	want := &v1.PodStatus{
		Reason: "bad\uFFFD", Message: strings.Repeat("€", maxMessage/3),
		PodIP: "fd00::1", PodIPs: []v1.PodIP{{IP: "fd00::1"}, {IP: "10.0.0.1"}},
		HostIP: "192.0.2.1", HostIPs: []v1.HostIP{{IP: "192.0.2.1"}},
		ContainerStatuses: []v1.ContainerStatus{
			{Name: "a", User: user(math.MaxUint32, 1, 2), ImageID: "\uFFFD", State: v1.ContainerState{
				Terminated: &v1.ContainerStateTerminated{StartedAt: metav1.Unix(5, 0)},
			}},
			{Name: "b"}, {Name: "c"}, {Name: "d"},
		},
	}
	got, _ := merge(given, &v1.Pod{}, nil)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%.2000s", diff)
	}

	// What the server reads back must be the same, or each start of the agent would write it again.
	var stored v1.PodStatus
	data, err := json.Marshal(got)
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil || !same(got, &stored) {
		t.Errorf("the status does not survive JSON: %v\n%.2000s", err, cmp.Diff(got, &stored))
	}
}
