package e2e

// Tests of devices, claims and pinned CPUs together, with upstream's plugin and driver.

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/keelet/keelet/test/lab"
)

const (
	sampleResource = "example.com/resource"
	allowedCPUs    = "awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status"
)

// staticPolicies reserves CPU 0, and what the lab's eviction threshold needs of the first NUMA node.
func staticPolicies() map[string]any {
	return map[string]any{
		"cpuManagerPolicy": "static", "reservedSystemCPUs": "0", "topologyManagerPolicy": "best-effort", "memoryManagerPolicy": "Static",
		"reservedMemory": []map[string]any{{"numaNode": 0, "limits": map[string]string{"memory": "100Mi"}}},
	}
}

// pinned gives a container what earns it a CPU of its own.
func pinned(c v1.Container) v1.Container {
	return limited(limited(c, v1.ResourceCPU, "1"), v1.ResourceMemory, "64Mi")
}

func (n *node) addDRADriver() lab.DRADriver {
	n.t.Helper()
	driver, err := n.AddDRADriver(n.ctx, 4)
	n.must(err)
	n.t.Cleanup(func() {
		if !n.t.Failed() {
			n.drain() // The pods need the driver to go.
		}
		n.must(driver.Stop(syscall.SIGTERM))
	})
	return driver
}

// claimant returns a pod for the scheduler, with a new claim of the same name. Its container
// notes the variable that the claim's device gives it, and exits while the flag NAME-exits is raised.
func (n *node) claimant(driver lab.DRADriver, name string) *v1.Pod {
	n.t.Helper()
	_, err := cluster.Client.ResourceV1().ResourceClaims(n.Name).Create(n.ctx, driver.Claim(name), metav1.CreateOptions{})
	n.must(err)
	pod := n.server(name, politely("app", "note has $claim_"+name+"_device; await "+name+"-exits; rm /journal/"+name+"-exits; exit"))
	pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "claim", ResourceClaimName: &name}}
	pod.Spec.Containers[0].Resources.Claims = []v1.ResourceClaim{{Name: "claim"}}
	pod.Spec = n.scheduled(pod).Spec
	return pod
}

// describeResources leaves out only the order, which the kubelet takes from maps.
func describeResources(pod *podresources.PodResources) (lines []string) {
	for _, c := range pod.GetContainers() {
		add := func(format string, args ...any) {
			lines = append(lines, pod.GetName()+"/"+c.GetName()+" "+fmt.Sprintf(format, args...))
		}
		add("CPUs %v", slices.Sorted(slices.Values(c.GetCpuIds())))
		for _, devices := range c.GetDevices() {
			for _, id := range devices.GetDeviceIds() {
				add("%s=%s %v", devices.GetResourceName(), id, devices.GetTopology())
			}
		}
		for _, memory := range c.GetMemory() {
			add("%v", memory)
		}
		for _, claim := range c.GetDynamicResources() {
			add("%v", claim)
		}
	}
	return lines
}

// resourceFacts returns all that the pod-resources API says of the node and of some pods.
func (n *node) resourceFacts(pods ...string) (facts []string) {
	n.t.Helper()
	client := n.podResources()
	list, err := client.List(n.ctx, &podresources.ListPodResourcesRequest{})
	n.must(err)
	for _, pod := range list.GetPodResources() {
		if slices.Contains(pods, pod.GetName()) {
			facts = append(facts, describeResources(pod)...)
		}
	}
	all, err := client.GetAllocatableResources(n.ctx, &podresources.AllocatableResourcesRequest{})
	n.must(err)
	facts = append(facts, describeResources(&podresources.PodResources{Name: "allocatable", Containers: []*podresources.ContainerResources{
		{CpuIds: all.GetCpuIds(), Devices: all.GetDevices(), Memory: all.GetMemory()},
	}})...)
	slices.Sort(facts)
	return facts
}

func TestDevicesClaimsAndCPUsPassBetweenTheAgents(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet", DevicePlugins: true, Config: staticPolicies()})
	driver, plugin := n.addDRADriver(), n.Plugin(lab.SampleDevicePlugin())
	n.must(plugin.Start())
	t.Cleanup(func() {
		n.must(plugin.Stop(syscall.SIGTERM))
		for _, file := range []string{"/tmp/Dev-1", "/tmp/Dev-2"} {
			_ = os.Remove(file) // The plugin makes each when it is first allocated.
		}
	})
	n.awaitOffer(sampleResource, 2, 2)

	var pods []lab.Version
	var names []string
	run := func(pod *v1.Pod) { pods, names = append(pods, n.run(pod)), append(names, pod.Name) }
	// swap checks that the next agent says of every pod what this one does.
	swap := func(next func()) {
		t.Helper()
		before := n.resourceFacts(names...)
		next()
		n.eventually(func() error {
			if diff := cmp.Diff(before, n.resourceFacts(names...)); diff != "" {
				return fmt.Errorf("the pod-resources API has changed its answer:\n%s", diff)
			}
			return nil
		})
		for _, pod := range pods {
			n.never(pod.Name, newerThan(pod.Pod), not(restarted("app", 0)))
		}
	}
	const ownFile = "ls /tmp/Dev-*"
	run(n.server("device1", limited(polite("app"), sampleResource, "1")))
	run(n.claimant(driver, "claim1"))
	run(n.server("pinned1", pinned(polite("app"))))
	cpu := n.in("pinned1", allowedCPUs)
	n.contains("the kubelet's answer", strings.Join(n.resourceFacts(names...), "\n"), "device1/app "+sampleResource+"=Dev-", "pinned1/app CPUs ["+cpu+"]", "device-0")

	swap(func() { n.swapTo(*agentFlag) })
	n.remove("pinned1")
	pods, names = pods[:2], names[:2]
	run(n.server("device2", limited(polite("app"), sampleResource, "1")))
	run(n.claimant(driver, "claim2"))
	run(n.server("pinned2", pinned(polite("app"))))
	n.expectIn("pinned2", allowedCPUs, cpu)
	if first, second := n.in("device1", ownFile), n.in("device2", ownFile); first == second {
		t.Errorf("both pods have %s", first)
	}
	swap(n.restartAgent)
	swap(func() {
		for _, p := range []*lab.Process{plugin, driver.Process} {
			n.must(p.Stop(syscall.SIGKILL))
			n.must(p.Start())
		}
	})
	swap(func() { n.swapTo("kubelet") })

	// Each agent restarts a container whose claim the other prepared.
	n.raise("claim2-exits")
	n.awaitNote("claim2", "app has true", 2)
	n.swapTo(*agentFlag)
	n.raise("claim1-exits")
	n.awaitNote("claim1", "app has true", 2)
}

func TestPodWaitsForItsDRADriverAfterAReboot(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	driver := n.addDRADriver()
	n.run(n.claimant(driver, "p"))
	n.awaitNote("p", "app has true", 1)

	n.must(driver.Stop(syscall.SIGKILL))
	n.output(exec.CommandContext(n.ctx, "sh", "-c", "rm /run/cdi/"+driver.Name+"*"))
	n.reboot()
	n.awaitEvent("p", "FailedPrepareDynamicResources", driver.Name)
	n.runCanary()
	n.must(driver.Start())
	n.awaitNote("p", "app has true", 2)
	n.never("p", phase(v1.PodFailed))
}

func TestSharedContainersLeaveAPinnedCPUAndAChangedPolicyNeedsNoHands(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: staticPolicies()})
	shared := n.run(n.server("shared", polite("app")))
	all := n.in("shared", allowedCPUs)
	sharedHas := func(what string, holds func(cpus string) bool) {
		t.Helper()
		n.eventually(func() error {
			if cpus := n.in("shared", allowedCPUs); !holds(cpus) {
				return fmt.Errorf("the shared container has the CPUs %s, want %s", cpus, what)
			}
			return nil
		})
	}
	n.run(n.server("pinned", pinned(polite("app"))))
	sharedHas("fewer than "+all, func(cpus string) bool { return cpus != all })
	n.remove("pinned")
	sharedHas(all, func(cpus string) bool { return cpus == all })

	kept := n.run(n.server("kept", pinned(polite("app"))))
	sharedHas("fewer than "+all, func(cpus string) bool { return cpus != all })
	n.Agent.Argv = append(n.Agent.Argv, "--cpu-manager-policy=none", "--memory-manager-policy=None")
	n.restartAgent()
	n.untouched(shared)
	n.untouched(kept)
	n.remove("kept")
	sharedHas(all, func(cpus string) bool { return cpus == all })
	n.run(n.server("later", pinned(polite("app"))))
	n.expectIn("later", allowedCPUs, all)
}

func TestClaimantWaitsOnARuntimeWithoutCDI(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.Containerd16})
	n.create(n.claimant(n.addDRADriver(), "p"))
	n.contains("the message", statusOf(n.await("p", waiting("app", "CreateContainerConfigError")), "app").State.Waiting.Message, "CDI device", "containerd 1.7 or later")
	n.journalIs("p")
}
