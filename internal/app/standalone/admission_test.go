package standalone

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const hugePages = v1.ResourceHugePagesPrefix + "2Mi"

// podsWithPorts returns pods that each have a host port of their own.
func podsWithPorts(count int) []*v1.Pod {
	var pods []*v1.Pod
	for i := range count {
		name := fmt.Sprint("p", i)
		pods = append(pods, &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
			Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "app", Image: "app", Ports: []v1.ContainerPort{{HostPort: int32(i + 1)}}}}},
		})
	}
	return pods
}

func refusedOf(pods []*v1.Pod) (refused []string) {
	node := &v1.Node{Status: v1.NodeStatus{Allocatable: v1.ResourceList{hugePages: resource.MustParse("2Mi")}}}
	for uid := range (Checks{Containers: func(*v1.Pod) error { return nil }}).refuse(node, pods) {
		refused = append(refused, string(uid))
	}
	slices.Sort(refused)
	return refused
}

func TestTheLaterOfTwoCompetingPodsIsRefused(t *testing.T) {
	pods := podsWithPorts(7)
	app := func(i int) *v1.Container { return &pods[i].Spec.Containers[0] }
	app(2).Ports = app(0).Ports
	app(3).Ports = []v1.ContainerPort{{HostPort: 1, Protocol: v1.ProtocolUDP}}
	app(1).Resources.Requests = v1.ResourceList{hugePages: resource.MustParse("2Mi")}
	app(4).Resources = app(1).Resources
	app(5).Image = "Not An Image"
	if got, want := refusedOf(pods), []string{"p2", "p4", "p5"}; !slices.Equal(got, want) {
		t.Errorf("refused %v, want %v", got, want)
	}
}

func TestCheckingPodsAllocatesInProportionToTheirNumber(t *testing.T) {
	allocated := func(count int) uint64 {
		pods := podsWithPorts(count)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if refused := refusedOf(pods); len(refused) > 0 {
			t.Fatalf("refused %v", refused)
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if few, many := allocated(100), allocated(1000); many > 15*few {
		t.Errorf("100 pods took %d bytes, and 1000 took %d", few, many)
	}
}

func TestPortsAreNotListedAgainForEachPort(t *testing.T) {
	allocations := func(count int32) float64 {
		pods := podsWithPorts(2)
		for i, pod := range pods {
			ports := []v1.ContainerPort{{HostPort: 1, HostIP: fmt.Sprint("10.0.0.", i)}}
			for n := range count {
				ports = append(ports, v1.ContainerPort{HostPort: 2 + 2*n + int32(i)})
			}
			pod.Spec.Containers[0].Ports = ports
		}
		return testing.AllocsPerRun(1, func() { refusedOf(pods) }) / float64(count)
	}
	if perPort := allocations(1000); perPort > 10 {
		t.Errorf("each port took %.0f allocations", perPort)
	}
}
