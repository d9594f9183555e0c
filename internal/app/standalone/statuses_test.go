package standalone

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/app/standalone/display"
	"github.com/keelet/keelet/internal/base/podspec"
)

func TestHostsAreNotRewrittenUntilAdoptedPodsHaveTheirAddresses(t *testing.T) {
	names, server := namesOfOneService()
	screen := display.New(display.Config{Out: io.Discard})
	defer screen.Close()
	var seen [][]v1.HostAlias
	s := newStatuses(screen, names, func(func(types.UID) bool) { seen = append(seen, names.hostsFor(server)) })
	s.adopt(server.UID)
	s.adopt("client")
	s.hostsChanged()
	s.Forget("client")
	s.Publish(server, podspec.SourceRun, addressed, false)
	if len(seen) != 1 || len(seen[0]) != 1 {
		t.Errorf("the rewrites gave %v, want one with the server's address", seen)
	}
}

// startWithServices starts pods with a Service each, one every 50 ms, and returns how
// often a hosts file was rewritten. Each must end up with every name.
func startWithServices(t *testing.T, count int) (rewrites int) {
	var pods []*v1.Pod
	var services []*v1.Service
	for i := range count {
		meta := metav1.ObjectMeta{Name: fmt.Sprint("p", i), UID: types.UID(fmt.Sprint(i)), Labels: map[string]string{"app": fmt.Sprint(i)}}
		pods = append(pods, &v1.Pod{ObjectMeta: meta})
		services = append(services, &v1.Service{ObjectMeta: meta, Spec: v1.ServiceSpec{Selector: meta.Labels}})
	}
	synctest.Test(t, func(t *testing.T) {
		screen := display.New(display.Config{Out: io.Discard, Backend: func(*v1.Pod) backend.Backend { return nil }})
		defer screen.Close()
		names := newNames(nil)
		names.update(services, pods)
		entries := map[types.UID]int{}
		s := newStatuses(screen, names, func(of func(types.UID) bool) {
			for _, pod := range pods {
				if of(pod.UID) {
					entries[pod.UID] = len(names.hostsFor(pod))
					rewrites++
				}
			}
		})
		for _, pod := range pods {
			// The container is made from an answer that lacks the pod's own name.
			described := len(names.hostsFor(pod))
			s.Publish(pod, podspec.SourceRun, addressed, false)
			s.mu.Lock()
			entries[pod.UID] = described
			s.mu.Unlock()
			for range 3 { // As when readiness changes.
				s.Publish(pod, podspec.SourceRun, &v1.PodStatus{PodIPs: addressed.PodIPs, ContainerStatuses: []v1.ContainerStatus{{ContainerID: "id"}}}, false)
			}
			time.Sleep(50 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		s.mu.Lock()
		defer s.mu.Unlock()
		for uid, n := range entries {
			if n != count {
				t.Errorf("pod %s has %d of %d names", uid, n, count)
			}
		}
	})
	return rewrites
}

func TestRewritesOfHostsGrowLinearly(t *testing.T) {
	for _, pods := range []int{1, 30, 300} {
		rewrites := startWithServices(t, pods)
		if t.Logf("%d pods: %d rewrites", pods, rewrites); rewrites > 6*pods {
			t.Error("that is more than six for each")
		}
	}
}
