package providernode

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/testing/kubetest"
)

// These tests cover behaviour of virtual-kubelet that providers rely on.

// hookedNode is a NodeProvider that shows each call to the rig.
type hookedNode struct{ *rig }

func (h hookedNode) Ping(ctx context.Context) error {
	_, _ = h.enter(ctx, "Ping", "")
	return nil
}

func (h hookedNode) NotifyNodeStatus(ctx context.Context, _ func(*v1.Node)) {
	time.Sleep(10 * time.Millisecond)
	_, _ = h.enter(ctx, "NotifyNodeStatus", "")
}

func TestContextOfACallLastsAsLongAsTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		var contexts sync.Map
		r.inject(func(ctx context.Context, call string) error {
			contexts.LoadOrStore(strings.Fields(call)[0], ctx)
			return nil
		})
		expect := func(when string, want error) {
			t.Helper()
			synctest.Wait()
			for _, verb := range []string{"CreatePod", "UpdatePod", "DeletePod", "GetPod", "GetPodStatus", "Ping"} {
				if ctx, called := contexts.Load(verb); !called || ctx.(context.Context).Err() != want { //nolint:errorlint // A context's error is not wrapped.
					t.Errorf("%s: the context of %s is %v", when, verb, ctx)
				}
			}
		}
		r.node = hookedNode{r}
		r.create("web")
		r.start()
		r.edit("web", func(pod *v1.Pod) { pod.Labels = map[string]string{"a": "b"} })
		r.after(time.Minute, "web", "Running")
		r.delete("web", 30)
		r.after(time.Hour, "web", "gone")
		expect("an hour after the pod has gone", nil)
		if err := r.stop(); err != nil {
			t.Error(err)
		}
		expect("after the node", context.Canceled)
	})
}

func TestOldContextsAreUnlinkedAndNotCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, stop := context.WithCancel(t.Context())
		var kept linked
		var all []context.Context
		for range 10 * maxLinked {
			c := newCallContext(node)
			kept.add(c.unlink)
			all = append(all, c.ctx)
		}
		stop()
		synctest.Wait()
		if first := slices.IndexFunc(all, func(ctx context.Context) bool { return ctx.Err() != nil }); first != 9*maxLinked {
			t.Errorf("the first to end with the node is number %d", first)
		}
	})
}

func TestLookupThatHangsIsCancelled(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.inject(func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() })
		r.create("web")
		r.start()
		r.inject(nil)
		r.after(lookupTimeout+time.Second, "web", "Running")
	})
}

func TestCallbacksAreGivenBeforeTheFirstCall(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.node = hookedNode{r}
		r.create("web")
		r.start()
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.calls[0] != "NotifyNodeStatus " || !slices.Contains(r.calls, "Ping ") {
			r.t.Errorf("the calls were %q", r.calls)
		}
	})
}

// summary shows what a scheduler would go by.
func (r *rig) summary() string {
	time.Sleep(time.Second)
	n := kubetest.Get[*v1.Node](r.api, "nodes", "node")
	var conditions []string
	for _, c := range n.Status.Conditions {
		conditions = append(conditions, fmt.Sprint(c.Type, "=", c.Status))
	}
	maps.DeleteFunc(n.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "virtual-kubelet.io/last-applied") })
	return fmt.Sprint(slices.Sorted(maps.Keys(n.Labels)), slices.Sorted(maps.Keys(n.Annotations)), slices.Sorted(maps.Keys(n.Status.Allocatable)), conditions)
}

func TestNodeHasOnlyWhatItsProviderGives(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		r.template.OwnerReferences = []metav1.OwnerReference{{Kind: "Cluster", Name: "far"}}
		r.template.Spec = v1.NodeSpec{PodCIDR: "10.9.0.0/24", Unschedulable: true}
		r.start()
		if got, want := r.summary(), "[] [] [] [Ready=True NetworkUnavailable=]"; got != want {
			r.t.Errorf("got %s, want %s", got, want)
		}
		n := kubetest.Get[*v1.Node](r.api, "nodes", "node")
		if n.Spec.PodCIDR == "" || !n.Spec.Unschedulable || len(n.OwnerReferences) != 1 || len(n.Status.Addresses) != 1 ||
			n.Status.NodeInfo != (v1.NodeSystemInfo{}) || n.Status.Phase != v1.NodeRunning || len(n.Status.Capacity) > 0 {
			r.t.Errorf("got %+v", n)
		}
	})
}

func TestWhatAProviderDropsLeavesTheNode(t *testing.T) {
	onBothKinds(t, func(r *rig) {
		expect := func(when, want string) {
			r.t.Helper()
			if got := r.summary(); got != want {
				r.t.Errorf("%s: got %s, want %s", when, got, want)
			}
		}
		provider, one := &nodeProvider{changed: make(chan func(*v1.Node), 1)}, resource.MustParse("1")
		r.node = provider
		r.start()
		expect("before the provider says that it is ready", "[] [] [] [Ready= NetworkUnavailable=]")

		full := r.template.DeepCopy()
		full.Labels, full.Annotations = map[string]string{"mine": ""}, map[string]string{"note": ""}
		full.Status.Capacity = v1.ResourceList{"cpu": one, "vendor.test/gpu": one}
		full.Status.Conditions[0].Status = v1.ConditionTrue
		full.Status.Conditions = append(full.Status.Conditions, v1.NodeCondition{Type: "Linked", Status: v1.ConditionTrue})
		notify := <-provider.changed
		notify(full)
		expect("once it has", "[mine] [note] [cpu vendor.test/gpu] [Ready=True NetworkUnavailable= Linked=True]")

		n := kubetest.Get[*v1.Node](r.api, "nodes", "node")
		n.Labels["theirs"], n.Status.Conditions[1].Status = "", v1.ConditionFalse
		kubetest.Put(r.api, "nodes", n)
		writes := r.api.Count("nodes", "patch")
		full.Status.Conditions[0].LastHeartbeatTime = metav1.Now()
		notify(full)
		expect("after another's edit", "[mine theirs] [note] [cpu vendor.test/gpu] [Ready=True NetworkUnavailable=False Linked=True]")
		if r.api.Count("nodes", "patch") != writes {
			r.t.Error("a report that changed nothing was written")
		}

		if err := r.stop(); err != nil {
			r.t.Error(err)
		}
		r.template.Status.Capacity = v1.ResourceList{"cpu": one}
		r.start()
		expect("after a restart with less", "[theirs] [] [cpu] [Ready= NetworkUnavailable=False]")
	})
}
