package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// awaitNode waits until the Node passes a check.
func (n *node) awaitNode(what string, holds func(*v1.Node) bool) (found *v1.Node) {
	n.t.Helper()
	n.eventually(func() (err error) {
		if found, err = cluster.Client.CoreV1().Nodes().Get(n.ctx, n.Name, metav1.GetOptions{}); err == nil && !holds(found) {
			err = fmt.Errorf("the Node does not have %s: %v", what, found)
		}
		return err
	})
	return found
}

func (n *node) patchNode(patch string, subresource ...string) {
	n.t.Helper()
	_, err := cluster.Client.CoreV1().Nodes().Patch(n.ctx, n.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	n.must(err)
}

func TestNodeIsRegisteredRepairedAndRegisteredAgainAtARestart(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{
		Flags:  []string{"--node-labels=team=a", "--register-with-taints=quiet=yes:PreferNoSchedule", "--provider-id=lab://one"},
		Config: map[string]any{"kubeReserved": map[string]string{"cpu": "100m"}},
	})
	first := n.awaitNode("its settings", func(node *v1.Node) bool {
		s := node.Status
		return node.Labels["team"] == "a" && node.Spec.ProviderID == "lab://one" &&
			slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == "quiet" }) &&
			s.Capacity.Cpu().MilliValue()-s.Allocatable.Cpu().MilliValue() == 100 && len(s.Images) > 0 &&
			int(s.DaemonEndpoints.KubeletEndpoint.Port) == n.Port
	})

	began := time.Now()
	n.patchNode(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"},{"type":"Foreign","status":"True"}],"capacity":{"example.com/dongle":"1"}}}`, "status")
	n.within(time.Second, "repair of the Node", began, n.eventually(n.isReady(v1.ConditionTrue)))
	n.awaitNode("another writer's parts", func(node *v1.Node) bool {
		dongles := node.Status.Allocatable["example.com/dongle"]
		return dongles.Value() == 1 && slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == "Foreign" })
	})

	// The pod's admission depends on what only the API server knows, and happens at start-up.
	n.killAgent()
	n.patchNode(`{"metadata":{"labels":{"added":"later"}}}`)
	pod := n.server("picky", polite("app"))
	pod.Spec.NodeSelector = map[string]string{"added": "later"}
	pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{"example.com/dongle": resource.MustParse("1")}
	n.create(pod)
	n.startAgent()
	n.await("picky", ready)

	n.must(cluster.Client.CoreV1().Nodes().Delete(n.ctx, n.Name, metav1.DeleteOptions{}))
	n.restartAgent()
	second := n.awaitNode("a new UID", func(node *v1.Node) bool { return node.UID != first.UID })
	mirror := n.await(n.writeStatic(n.static("s", polite("app"))), ready)
	if owner := mirror.OwnerReferences[0].UID; owner != second.UID {
		t.Errorf("the mirror's owner is %s, want %s", owner, second.UID)
	}
	n.journalIs("picky", "app start")
}

func TestPodCIDRsReachTheRuntime(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	const podCIDRs = "10.250.0.0/24,fd00:250::/64"
	accepted := new(tally)
	lab.Intercept(n.Proxy, func(ctx context.Context, request *cri.UpdateRuntimeConfigRequest, forward func(context.Context) (*cri.UpdateRuntimeConfigResponse, error)) (*cri.UpdateRuntimeConfigResponse, error) {
		response, err := forward(ctx)
		if err == nil {
			accepted.add(request.GetRuntimeConfig().GetNetworkConfig().GetPodCidr(), 1)
		}
		return response, err
	})
	awaitMoreThan := func(calls int) {
		t.Helper()
		n.eventually(func() error {
			if got := accepted.of(podCIDRs); got <= calls {
				return fmt.Errorf("the runtime was given %s %d times, want more than %d", podCIDRs, got, calls)
			}
			return nil
		})
	}
	n.patchNode(`{"spec":{"podCIDR":"10.250.0.0/24","podCIDRs":["10.250.0.0/24","fd00:250::/64"]}}`)
	awaitMoreThan(0)

	// A new agent cannot know what the runtime remembers.
	n.killAgent()
	calls := accepted.of(podCIDRs)
	n.startAgent()
	awaitMoreThan(calls)
}

func TestExternalCloudProviderInitialisesTheNode(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Flags: []string{"--cloud-provider=external", "--provider-id=lab://cloud"}})
	uninitialized := func(node *v1.Node) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool {
			return t.Key == "node.cloudprovider.kubernetes.io/uninitialized" && t.Effect == v1.TaintEffectNoSchedule
		})
	}
	internal := v1.NodeAddress{Type: v1.NodeInternalIP, Address: lab.HostIP}
	n.awaitNode("what a cloud controller goes by", func(node *v1.Node) bool {
		return uninitialized(node) && node.Spec.ProviderID == "lab://cloud" &&
			node.Annotations["alpha.kubernetes.io/provided-node-ip"] == lab.HostIP && slices.Contains(node.Status.Addresses, internal)
	})
	// The controller itself runs on such a node.
	controller := n.server("controller", polite("app"))
	controller.Spec.HostNetwork = true
	before := n.run(controller)

	// The test does its work. A new agent's status write must then leave that alone.
	n.patchNode(`{"status":{"addresses":[{"type":"InternalDNS","address":"node.cloud.test"}]}}`, "status")
	n.patchNode(`{"spec":{"taints":null}}`)
	n.restartAgent()
	n.patchNode(`{"status":{"conditions":[{"type":"Ready","status":"True","reason":"Damaged"}]}}`, "status")
	after := n.awaitNode("its own reason", func(node *v1.Node) bool { return nodeCondition(node, v1.NodeReady).Reason != "Damaged" })
	named := v1.NodeAddress{Type: v1.NodeInternalDNS, Address: "node.cloud.test"}
	if addresses := after.Status.Addresses; uninitialized(after) || !slices.Contains(addresses, named) || !slices.Contains(addresses, internal) {
		t.Errorf("the taints are %v and the addresses %v", after.Spec.Taints, addresses)
	}
	if before.Status.HostIP != lab.HostIP {
		t.Errorf("the pod's host is %q", before.Status.HostIP)
	}
	n.untouched(before)
}

func TestOrdinaryPodCostsFourWrites(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("p", polite("app")))
	n.delete("p", 30)
	n.awaitEmpty()
	if writes := n.writes("p"); writes > 4 {
		t.Errorf("%d writes, want at most 4:\n%s", writes, n.story("p"))
	}
}

func TestForeignTerminatedIsCarriedAndReported(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	pod := n.pod("p", v1.RestartPolicyNever, exitsOn("app", "end", 7))
	pod.Finalizers = []string{"example.com/keep"}
	n.run(pod)
	forged := n.forge("p", `{"message":"damage","containerStatuses":[{"name":"app","state":{"terminated":{"exitCode":0}}}]}`)
	n.await("p", newerThan(forged), phase(v1.PodRunning), state{"without the message", func(v lab.Version) bool { return v.Status.Message == "" }})
	n.awaitEvent("p", "StatusOverridden", "app")

	n.raise("end")
	n.await("p", phase(v1.PodFailed), exited("app", 7))
	n.delete("p", 30)
	n.runCanary()
	n.patch("p", `{"metadata":{"finalizers":null}}`)
	writes, err := n.PodWrites()
	n.must(err)
	for _, write := range writes {
		if code := write.Response.Code; code >= 400 && code != 404 && code != 409 {
			t.Errorf("the API server refused a write: %+v", write)
		}
	}
}
