package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/test/lab"
)

// The scheduler and the API server let these pods and resizes reach only a node
// that declares their feature.
func TestEachDeclaredFeatureWorks(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	uses := map[string]func(){
		"RestartAllContainersOnContainerExits":    n.restartAllOnAScheduledPod,
		"InPlacePodLevelResourcesVerticalScaling": n.resizeAWholePod,
		"InPlacePodVerticalScalingInitContainers": n.resizeAnInitContainer,
	}
	if n.Kind == lab.OCI {
		uses["VolumeBindMountOptions"] = n.mountWithOptions
	}
	declared := n.awaitNode("features", func(node *v1.Node) bool { return len(node.Status.DeclaredFeatures) > 0 }).Status.DeclaredFeatures
	if tried := slices.Sorted(maps.Keys(uses)); !slices.Equal(declared, tried) {
		t.Fatalf("the node declares %q, and this test tries %q", declared, tried)
	}
	for _, feature := range declared {
		uses[feature]()
	}
}

func (n *node) restartAllOnAScheduledPod() {
	trigger := politely("trigger", "await pull; rm /journal/pull; exit 42")
	pod := n.pod("all", v1.RestartPolicyNever, onExitCode(42, v1.ContainerRestartRuleActionRestartAllContainers, trigger), polite("app"))
	pod.Spec = n.scheduled(pod).Spec
	n.run(pod)
	n.raise("pull")
	n.awaitNote("all", "app start", 2)
}

// mountWithOptions has a static pod, since the lab's API server would drop the alpha field.
func (n *node) mountWithOptions() {
	app := politely("app", "cp /bin/busybox /scratch/true && /scratch/true; note $?")
	pod := mount(n.static("options", app), "scratch", scratchVolume)
	pod.Spec.Containers[0].VolumeMounts[1].BindMountOptions = []string{"noexec"}
	n.journalIs(n.writeStatic(pod), "app start", "app 126")
}

func memoryLimit(size string) v1.ResourceRequirements {
	return v1.ResourceRequirements{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse(size)}}
}

func (n *node) resizeAWholePod() {
	pod := n.server("whole", polite("app"))
	pod.Spec.Resources = new(memoryLimit("64Mi"))
	group := "kubepods/burstable/pod" + string(n.run(pod).UID)
	n.patch("whole", `{"spec":{"resources":{"limits":{"memory":"96Mi"}}}}`, "resize")
	n.eventually(func() error {
		if got := n.cgroupValue(group, "memory.limit_in_bytes", "memory.max"); got != fmt.Sprint(96<<20) {
			return fmt.Errorf("the pod's memory limit is %s", got)
		}
		return nil
	})
	n.journalIs("whole", "app start")
}

func (n *node) resizeAnInitContainer() {
	pod := n.server("early", polite("app"))
	setup := script("init", fmt.Sprintf(`note start; cd /sys/fs/cgroup; until grep -qsx %d memory.max memory/memory.limit_in_bytes; do sleep 0.1; done`, 96<<20))
	setup.Resources = memoryLimit("64Mi")
	pod.Spec.InitContainers = []v1.Container{setup}
	n.create(pod)
	n.await("early", running("init"))
	n.patch("early", `{"spec":{"initContainers":[{"name":"init","resources":{"limits":{"memory":"96Mi"}}}]}}`, "resize")
	n.await("early", ready, restarted("init", 0))
}
