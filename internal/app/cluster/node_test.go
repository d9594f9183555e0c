package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/kube/node"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

// network is a host without DNS whose default route has its first address.
type network struct{ local atomic.Pointer[[]netip.Addr] }

func newNetwork(addresses ...string) *network {
	n := &network{}
	n.set(addresses...)
	return n
}

func (n *network) set(addresses ...string) {
	var local []netip.Addr
	for _, text := range addresses {
		local = append(local, netip.MustParseAddr(text))
	}
	n.local.Store(&local)
}

func (n *network) Local() ([]netip.Addr, error) { return *n.local.Load(), nil }

func (*network) Lookup(context.Context, string) ([]netip.Addr, error) {
	return nil, &net.DNSError{IsNotFound: true}
}

func (n *network) Routed(netip.Addr) (netip.Addr, error) {
	if local := *n.local.Load(); len(local) > 0 {
		return local[0], nil
	}
	return netip.Addr{}, errors.New("no default route")
}

// runJoined runs a node against a server until stop is called.
func runJoined(t *testing.T, s *kubetest.Server, host *network, runtime backend.Backend, args ...string) (stop func()) {
	t.Helper()
	n, err := openNode(t, t.TempDir(), args...)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	n.client, n.addresses.Network, n.self, n.addressError, n.log = s.Client, host, node.Description{}, "", s.Log
	if err := n.describe(ctx); err != nil {
		t.Fatal(err)
	}
	joined, err := n.join(assembly.Config{Agent: agent.Config{Backends: map[string]backend.Backend{"": runtime}, Store: record.NewMemory()}}, openStorage(t, n))
	if err != nil {
		t.Fatal(err)
	}
	loops := wait.Loops{joined.Run}
	loops.Add(func(ctx context.Context) { n.followAddresses(ctx, joined.Updater.SetIPs) })
	ended := make(chan error)
	go func() { ended <- loops.Run(ctx) }()
	return func() {
		cancel()
		joined.Close()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}
}

func nodeAfter(s *kubetest.Server, d time.Duration) *v1.Node {
	time.Sleep(d)
	synctest.Wait()
	return kubetest.Get[*v1.Node](s, "nodes", "node")
}

// addressesOf shows the Node's addresses, and in brackets its hint for a cloud controller.
func addressesOf(n *v1.Node) (text string) {
	for _, address := range n.Status.Addresses {
		text += address.Address + " "
	}
	return text + "(" + n.Annotations["alpha.kubernetes.io/provided-node-ip"] + ")"
}

func TestAddressesOfANewNode(t *testing.T) {
	for _, c := range []struct{ nodeIP, cloud, want string }{
		{"", "", "192.0.2.1 node ()"},
		{"0.0.0.0", "", "192.0.2.1 node ()"},
		{"192.0.2.2", "", "192.0.2.2 node ()"},
		{"2001:db8::1, 192.0.2.2", "", "2001:db8::1 192.0.2.2 node ()"},
		{"::ffff:192.0.2.2,2001:DB8:0::1", "", "192.0.2.2 2001:db8::1 node ()"},
		{"192.000.002.002", "", "192.0.2.2 node ()"},
		{"192.0.2.2,null", "", "192.0.2.2 node ()"},
		{"192.0.2.9", "", "()"},
		{"192.0.2.2,2001:db8::9", "", "()"},
		{"127.0.0.1", "", "()"},
		{"fe80::1", "", "()"},
		{"", "external", "node ()"},
		{"0.0.0.0", "external", "192.0.2.1 node ()"},
		{"2001:db8::1,192.0.2.2", "external", "2001:db8::1 192.0.2.2 node (2001:db8::1,192.0.2.2)"},
		{"192.0.2.9", "external", "()"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, host := kubetest.New(t), newNetwork("192.0.2.1", "192.0.2.2", "2001:db8::1", "127.0.0.1", "fe80::1")
			defer runJoined(t, s, host, hollow.New(hollow.Options{}), "--node-ip="+c.nodeIP, "--cloud-provider="+c.cloud)()
			if got := addressesOf(nodeAfter(s, time.Minute)); got != c.want {
				t.Errorf("--node-ip=%s --cloud-provider=%s: got %q, want %q", c.nodeIP, c.cloud, got, c.want)
			}
			if warnings := s.Logged("cannot find the node's address"); (warnings == 1) != (c.want == "()") || warnings > 1 {
				t.Errorf("--node-ip=%s: %d warnings", c.nodeIP, warnings)
			}
		})
	}
}

func TestNodeFollowsItsAddresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, host, runtime := kubetest.New(t), newNetwork("192.0.2.1"), hollow.New(hollow.Options{})
		expect := func(when, want string) {
			t.Helper()
			if got := addressesOf(nodeAfter(s, 11*time.Second)); got != want {
				t.Errorf("%s: got %q, want %q", when, got, want)
			}
		}
		stop := runJoined(t, s, host, runtime, "--node-ip=")
		expect("at first", "192.0.2.1 node ()")
		host.set()
		expect("with no address", "192.0.2.1 node ()")
		host.set("192.0.2.2")
		expect("with a new one", "192.0.2.2 node ()")
		kubetest.Put(s, "pods", &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web"},
			Spec:       v1.PodSpec{NodeName: "node", RestartPolicy: v1.RestartPolicyAlways, Containers: []v1.Container{{Name: "app", Image: "app"}}},
		})
		time.Sleep(time.Minute)
		if got := kubetest.Get[*v1.Pod](s, "pods", "web").Status.HostIP; got != "192.0.2.2" {
			t.Errorf("a new pod's host is %q", got)
		}
		stop()

		stop = runJoined(t, s, host, runtime, "--node-ip=192.0.2.3")
		expect("before the given one is up", "192.0.2.2 node ()")
		host.set("192.0.2.2", "192.0.2.3")
		expect("once it is", "192.0.2.3 node ()")
		stop()

		stop = runJoined(t, s, host, runtime, "--node-ip=192.0.2.2", "--cloud-provider=external")
		expect("under a cloud controller", "192.0.2.3 node (192.0.2.2)")
		stop()
		defer runJoined(t, s, host, runtime, "--node-ip=", "--cloud-provider=external")()
		expect("once --node-ip is dropped", "192.0.2.3 node ()")
	})
}

// stalling answers its health check, but no listing while stalled is set.
type stalling struct {
	backend.Backend
	stalled atomic.Bool
}

func (s *stalling) List(ctx context.Context) ([]backend.Pod, error) {
	for s.stalled.Load() && ctx.Err() == nil {
		time.Sleep(time.Second)
	}
	return s.Backend.List(ctx)
}

func TestNodeIsNotReadyWhileListingHangs(t *testing.T) {
	for timeout, threshold := range map[string]time.Duration{"2m": 3 * time.Minute, "2000000h": 3 * time.Minute, "1m": 90 * time.Second, "1s": 30 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			s, runtime := kubetest.New(t), &stalling{Backend: hollow.New(hollow.Options{})}
			defer runJoined(t, s, newNetwork("192.0.2.1"), runtime, "--runtime-request-timeout="+timeout)()
			expect := func(after time.Duration, want string) {
				t.Helper()
				conditions := nodeAfter(s, after).Status.Conditions
				ready := conditions[slices.IndexFunc(conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady })]
				if got := fmt.Sprintf("%s %.19s", ready.Status, ready.Message); got != want {
					t.Errorf("with a timeout of %s: got %q, want %q", timeout, got, want)
				}
			}
			expect(10*time.Minute, "True kubelet is posting ")
			runtime.stalled.Store(true)
			expect(threshold-2*time.Second, "True kubelet is posting ")
			expect(13*time.Second, "False PLEG is not healthy")
			runtime.stalled.Store(false)
			expect(3*time.Second, "True kubelet is posting ")
		})
	}
}

func TestEventsAndAnnotationsOfADefaultNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := kubetest.New(t)
		defer runJoined(t, s, newNetwork("192.0.2.1"), hollow.New(hollow.Options{}))()
		n := nodeAfter(s, time.Minute)
		var reasons []string
		for _, event := range kubetest.List[*v1.Event](s, "events") {
			if event.InvolvedObject.UID == n.UID {
				reasons = append(reasons, event.Reason)
			}
		}
		slices.Sort(reasons)
		want := []string{"CgroupV1", "NodeAllocatableEnforced", "NodeHasNoDiskPressure", "NodeHasSufficientMemory", "NodeHasSufficientPID", "NodeReady", "Starting"}
		if !slices.Equal(reasons, want) {
			t.Errorf("the events are %v, want %v", reasons, want)
		}
		if inside := n.Status.NodeInfo.RunningInUserNamespace; inside == nil || *inside || n.Annotations["volumes.kubernetes.io/controller-managed-attach-detach"] != "true" {
			t.Errorf("got %+v", n)
		}
	})
}

// A default that a cluster node gains must reach the library too.
func TestOtherKindsOfNodeHaveAClusterNodesDefaults(t *testing.T) {
	n, err := openNode(t, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if got, want := *assembly.DefaultProtection(), n.cfg.Protection(); !reflect.DeepEqual(got, want) {
		t.Errorf("assembly.DefaultProtection is\n%+v, but a cluster node has\n%+v", got, want)
	}
	if got, want := assembly.DefaultPulls(), pulls(n.cfg); !reflect.DeepEqual(got, want) {
		t.Errorf("assembly.DefaultPulls is %+v, but a cluster node has %+v", got, want)
	}
}

func openStorage(t *testing.T, n *Node) *nodeStorage {
	t.Helper()
	storage, err := n.openStorage(func(plugins.Registered) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(storage.Close)
	return storage
}
