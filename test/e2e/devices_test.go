package e2e

// Tests of device plugins, with the lab's plugin.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/keelet/keelet/test/deviceplugin"
	"github.com/keelet/keelet/test/lab"
)

func startDeviceNode(t *testing.T, opts lab.NodeOptions, ids ...string) (*node, *deviceplugin.Plugin) {
	t.Helper()
	opts.DevicePlugins = true
	n := startNode(t, opts)
	plugin := deviceplugin.New(n.Node, ids...)
	t.Cleanup(plugin.Stop)
	n.must(plugin.Serve(n.ctx))
	n.awaitOffer(deviceplugin.Resource, len(ids), len(ids))
	return n, plugin
}

func (n *node) awaitOffer(name v1.ResourceName, capacity, allocatable int) {
	n.t.Helper()
	n.awaitNode(fmt.Sprintf("%d of %s, %d of them allocatable", capacity, name, allocatable), func(node *v1.Node) bool {
		has, listed := node.Status.Capacity[name]
		return listed && has.Value() == int64(capacity) && node.Status.Allocatable.Name(name, resource.DecimalSI).Value() == int64(allocatable)
	})
}

func limited(c v1.Container, name v1.ResourceName, amount string) v1.Container {
	if c.Resources.Limits == nil {
		c.Resources.Limits = v1.ResourceList{}
	}
	c.Resources.Limits[name] = resource.MustParse(amount)
	return c
}

// deviceUser returns a pod whose container notes which of the lab plugin's devices it has.
func (n *node) deviceUser(name, count string) *v1.Pod {
	return n.server(name, limited(politely("app", "note has $DEVICES"), deviceplugin.Resource, count))
}

func (n *node) podResources() podresources.PodResourcesListerClient {
	n.t.Helper()
	conn, err := grpc.NewClient("unix://"+filepath.Join(n.RootDir, "pod-resources/kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	n.must(err)
	n.t.Cleanup(func() { n.must(conn.Close()) })
	return podresources.NewPodResourcesListerClient(conn)
}

func deviceHealth(id string, health v1.ResourceHealthStatus) state {
	return container("app", fmt.Sprintf("with %s %s", id, health), func(s v1.ContainerStatus) bool {
		return slices.ContainsFunc(s.AllocatedResourcesStatus, func(r v1.ResourceStatus) bool {
			return slices.ContainsFunc(r.Resources, func(d v1.ResourceHealth) bool { return string(d.ResourceID) == id && d.Health == health })
		})
	})
}

func TestPodGetsThePreferredDevicesAndSeesTheirHealth(t *testing.T) {
	t.Parallel()
	n, plugin := startDeviceNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true}, "a", "b", "c")
	// A network plugin such as Multus asks for a pod's devices while its sandbox is made.
	client, seen := n.podResources(), make(chan string, 1)
	lab.Intercept(n.Proxy, func(ctx context.Context, request *cri.RunPodSandboxRequest, forward func(context.Context) (*cri.RunPodSandboxResponse, error)) (*cri.RunPodSandboxResponse, error) {
		if name := request.Config.Metadata.Name; name == "p" {
			answer, err := client.Get(ctx, &podresources.GetPodResourcesRequest{PodNamespace: n.Name, PodName: name})
			seen <- fmt.Sprint(describeResources(answer.GetPodResources()), err)
		}
		return forward(ctx)
	})
	pod := n.run(n.deviceUser("p", "2"))
	n.contains("the answer during the sandbox's start", <-seen, deviceplugin.Resource+"=b", deviceplugin.Resource+"=c")
	n.expectIn("p", "echo $DEVICES; head -c 3 /dev/b | wc -c; test -c /dev/c && ! test -e /dev/a && echo only", "b,c\n3\nonly")
	if got, want := plugin.Calls(), []string{"Allocate b,c", "PreStartContainer b,c"}; !slices.Equal(got, want) {
		t.Errorf("the plugin got %q, want %q", got, want)
	}

	n.await("p", deviceHealth("b", v1.ResourceHealthStatusHealthy))
	plugin.SetSick("b", true)
	n.await("p", deviceHealth("b", v1.ResourceHealthStatusUnhealthy), deviceHealth("c", v1.ResourceHealthStatusHealthy))
	n.awaitOffer(deviceplugin.Resource, 3, 2)
	n.untouched(pod)

	n.create(n.deviceUser("greedy", "2"))
	n.await("greedy", phase(v1.PodFailed))
}

// kubernetes#129249
func TestHungDevicePluginHoldsUpOnlyItsOwnPods(t *testing.T) {
	t.Parallel()
	n, plugin := startDeviceNode(t, lab.NodeOptions{}, "a", "b")
	plugin.SetHanging(true)
	n.create(n.deviceUser("stays", "1"), n.deviceUser("leaves", "1"))
	n.eventually(func() error {
		if calls := plugin.Calls(); len(calls) != 2 || calls[0] == calls[1] {
			return fmt.Errorf("the plugin got %q, want a call for each device", calls)
		}
		return nil
	})
	n.runCanary()
	n.contains("keelet why", n.why("stays"), deviceplugin.Resource)
	n.remove("leaves")
	n.never("stays", running("app"))
	plugin.SetHanging(false)
	n.await("stays", ready)
}

// kubernetes#104099
func TestForceDeletedPodKeepsItsDeviceUntilItsProcessesAreGone(t *testing.T) {
	t.Parallel()
	n, _ := startDeviceNode(t, lab.NodeOptions{}, "a")
	n.run(n.server("old", limited(lingering("app", 1), deviceplugin.Resource, "1")))
	n.delete("old", 0)
	n.run(n.deviceUser("new", "1"))
	if exit, start := n.awaitNote("old", "app exit", 1), n.awaitNote("new", "app start", 1); start.Before(exit) {
		t.Errorf("the new pod started %v before the old one exited", exit.Sub(start))
	}
}

// kubernetes#125579
func TestPodWaitsForItsDevicePluginAfterAReboot(t *testing.T) {
	t.Parallel()
	n, plugin := startDeviceNode(t, lab.NodeOptions{}, "a")
	n.run(n.deviceUser("p", "1"))
	n.awaitNote("p", "app has a", 1)
	plugin.Stop()
	n.reboot()
	n.awaitEvent("p", "DevicePluginUnavailable", deviceplugin.Resource)
	n.runCanary()
	n.journalIs("p", "app start", "app has a")

	n.must(plugin.Serve(n.ctx))
	n.awaitNote("p", "app has a", 2)
	n.never("p", phase(v1.PodFailed))
	if got, want := strings.Join(plugin.Calls(), "; "), "Allocate a; PreStartContainer a; Allocate a; PreStartContainer a"; got != want {
		t.Errorf("the plugin got %q, want %q", got, want)
	}
}

func TestPodsWaitForTheirDevicePluginAfterAReimage(t *testing.T) {
	t.Parallel()
	n, plugin := startDeviceNode(t, lab.NodeOptions{}, "a", "b")
	const licence = "example.com/licence"
	n.patchNode(fmt.Sprintf(`{"status":{"capacity":{%q:"3"}}}`, licence), "status")
	n.awaitOffer(licence, 3, 3)
	n.run(n.deviceUser("old", "1"))
	n.awaitNote("old", "app has b", 1)
	plugin.Stop()
	n.must(n.PowerOff(n.ctx))
	n.must(os.RemoveAll(filepath.Join(n.RootDir, "records")))
	n.must(os.Remove(filepath.Join(n.DevicePluginDir, "kubelet_internal_checkpoint")))
	n.must(n.StartRuntime(n.ctx))
	n.create(n.deviceUser("new", "1"))
	n.startAgent()
	n.awaitEvent("old", "DevicePluginUnavailable", deviceplugin.Resource)
	n.awaitEvent("new", "DevicePluginUnavailable", deviceplugin.Resource)
	n.awaitOffer(deviceplugin.Resource, 0, 0)

	// The next agent finds a checkpoint, which does not name the resource either.
	n.killAgent()
	n.startAgent()
	n.run(n.server("licensed", limited(polite("app"), licence, "1")))
	n.awaitOffer(licence, 3, 3)
	n.journalIs("old", "app start", "app has b")
	n.never("new", running("app"))

	n.must(plugin.Serve(n.ctx))
	n.awaitNote("old", "app has b", 2)
	n.awaitNote("new", "app has a", 1)
}

func TestResourceOfAForgottenPluginCanBeAdvertisedByHand(t *testing.T) {
	t.Parallel()
	n, plugin := startDeviceNode(t, lab.NodeOptions{}, "a")
	n.killAgent()
	plugin.Stop()
	n.must(os.RemoveAll(filepath.Join(n.DevicePluginDir, "kubelet_internal_checkpoint")))
	n.startAgent()
	n.awaitOffer(deviceplugin.Resource, 0, 0)
	n.create(n.deviceUser("p", "1"))
	n.awaitEvent("p", "DevicePluginUnavailable", deviceplugin.Resource)

	n.patchNode(fmt.Sprintf(`{"status":{"capacity":{%q:"3"}}}`, deviceplugin.Resource), "status")
	n.awaitOffer(deviceplugin.Resource, 3, 3)
	n.await("p", ready)
}

func TestDamagedCheckpointsAreRebuilt(t *testing.T) {
	t.Parallel()
	n, plugin := startDeviceNode(t, lab.NodeOptions{Runtime: containerd(), Config: staticPolicies()}, "a", "b")
	first := n.deviceUser("first", "1")
	first.Spec.Containers[0] = pinned(first.Spec.Containers[0])
	pod := n.run(first)
	cpus := n.in("first", allowedCPUs)
	n.killAgent()
	files := []string{filepath.Join(n.DevicePluginDir, "kubelet_internal_checkpoint"), filepath.Join(n.RootDir, "cpu_manager_state"), filepath.Join(n.RootDir, "memory_manager_state")}
	for _, file := range files {
		n.must(os.Truncate(file, 20))
	}
	n.startAgent()
	n.must(plugin.Serve(n.ctx))
	n.run(n.deviceUser("second", "1"))
	n.awaitNote("second", "app has a", 1)
	if shared := n.in("second", allowedCPUs); shared == cpus {
		t.Errorf("both pods have CPU %s", cpus)
	}
	n.contains("the log", n.Agent.Output(), "kubelet_internal_checkpoint", "cpu_manager_state", "memory_manager_state")
	n.untouched(pod)

	// The kubelet would exit at a file that it cannot read.
	n.swapTo("kubelet")
	n.never("first", not(restarted("app", 0)), newerThan(pod.Pod))
	n.expectIn("first", allowedCPUs, cpus)
	n.swapTo(*agentFlag)
}

func TestResourceOfAPluginThatHasGoneIsNotAllocatable(t *testing.T) {
	t.Parallel()
	n, plugin := startDeviceNode(t, lab.NodeOptions{}, "a", "b")
	const licence = "example.com/licence"
	n.patchNode(fmt.Sprintf(`{"status":{"capacity":{%q:"3"}}}`, licence), "status")
	plugin.Stop()
	n.awaitOffer(deviceplugin.Resource, 2, 0)
	n.must(plugin.Serve(n.ctx))
	n.awaitOffer(deviceplugin.Resource, 2, 2)

	n.killAgent()
	plugin.Stop()
	n.startAgent()
	n.awaitOffer(deviceplugin.Resource, 0, 0)
	n.awaitOffer(licence, 3, 3)
}
