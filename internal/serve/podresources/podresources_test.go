package podresources_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiv1 "k8s.io/kubelet/pkg/apis/podresources/v1"
	apiv1alpha1 "k8s.io/kubelet/pkg/apis/podresources/v1alpha1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/topology"
	"github.com/keelet/keelet/internal/base/unixgrpc"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/serve/podresources"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect compares an answer with one in protobuf's text format.
func expect(t *testing.T, got proto.Message, err error, text string) {
	t.Helper()
	check(t, err)
	want := got.ProtoReflect().New().Interface()
	check(t, prototext.Unmarshal([]byte(text), want))
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// serve has a machine with three CPUs, and returns the names of the methods as they are served.
func serve(t *testing.T, policy placement.Policy, holders ...ledger.Holder) (conn *unixgrpc.Conn, served <-chan string) {
	t.Helper()
	root, err := os.MkdirTemp("/tmp", "resources") //nolint:usetesting // A socket's path must be short.
	check(t, err)
	placer, err := placement.New(policy, topology.Machine{
		CPUs:  []topology.CPU{{ID: 0}, {ID: 1}, {ID: 2}},
		Nodes: []topology.Node{{Memory: map[v1.ResourceName]uint64{"memory": 100, "hugepages-2Mi": 0}}},
	})
	check(t, err)
	methods := make(chan string, 10)
	server := podresources.Server{
		RootDir: root, Placer: placer, Holders: func() []ledger.Holder { return holders }, Served: func(method string, _ error) { methods <- method },
		Inventory: func() placement.Inventory {
			offers := []placement.Offer{{Device: placement.Device{ID: "x", Nodes: []int{0}}, Healthy: true}, {Device: placement.Device{ID: "broken"}}}
			return placement.Inventory{Pools: map[v1.ResourceName]placement.Pool{"a.b/r": {Endpoint: 1, Offers: offers}, "a.b/gone": {Offers: offers}}}
		},
		Claims: func(_ *v1.Pod, c *v1.Container) []claims.Stored {
			if c.Name != "sidecar" {
				return nil
			}
			devices := []claims.Device{{Pool: "p", Name: "d", ShareID: "s", CDI: []string{"cdi"}}, {Pool: "p", Name: "e"}}
			return []claims.Stored{{Ref: claims.Ref{Namespace: "ns", Name: "claim"}, Drivers: map[string][]claims.Device{"a.b": devices}}}
		},
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Run(t.Context()) }()
	t.Cleanup(func() { check(t, <-ended); check(t, os.RemoveAll(root)) })

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = wait.Retry(ctx, backoff.Sequence{First: time.Millisecond, Max: 50 * time.Millisecond}, func() (done bool, err error) {
		conn, err = unixgrpc.Dial(ctx, filepath.Join(root, "pod-resources", "kubelet.sock"))
		return err == nil, err
	})
	check(t, err)
	t.Cleanup(conn.Close)
	return conn, methods
}

func holder(name, container string, active bool) ledger.Holder {
	return ledger.Holder{Active: active, Spec: &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: container}}},
	}}
}

func TestListHasTheLastingContainersOfActivePods(t *testing.T) {
	web := holder("web", "app", true)
	web.Spec.Spec.InitContainers = []v1.Container{{Name: "init"}, {Name: "sidecar", RestartPolicy: new(v1.ContainerRestartPolicyAlways)}}
	web.Grant = placement.NewGrant([]placement.Assignment{{Container: "init", CPUs: "1"}, {
		Container: "app", CPUs: "1-2", Memory: []placement.Block{{Resource: "memory", Bytes: 5, Nodes: []int{0, 1}}},
		Devices: []placement.Devices{{Resource: "a.b/r", List: []placement.Device{{ID: "x", Nodes: []int{0, 1}}, {ID: "y"}}}},
	}})
	conn, served := serve(t, placement.Policy{}, holder("ended", "app", false), web, ledger.Holder{Active: true})

	list, err := apiv1.NewPodResourcesListerClient(conn).List(t.Context(), &apiv1.ListPodResourcesRequest{})
	expect(t, list, err, `pod_resources {name: "web" namespace: "ns"
		containers {name: "sidecar" dynamic_resources {claim_name: "claim" claim_namespace: "ns"
			claim_resources {driver_name: "a.b" pool_name: "p" device_name: "d" share_id: "s" cdi_devices {name: "cdi"}}
			claim_resources {driver_name: "a.b" pool_name: "p" device_name: "e"}}}
		containers {name: "app" cpu_ids: [1, 2] memory {memory_type: "memory" size: 5 topology {nodes {ID: 0} nodes {ID: 1}}}
			devices {resource_name: "a.b/r" device_ids: "x" topology {nodes {ID: 0}}}
			devices {resource_name: "a.b/r" device_ids: "x" topology {nodes {ID: 1}}}
			devices {resource_name: "a.b/r" device_ids: "y"}}}`)
	if method := <-served; method != apiv1.PodResourcesLister_List_FullMethodName {
		t.Errorf("served %s", method)
	}

	old, err := apiv1alpha1.NewPodResourcesListerClient(conn).List(t.Context(), &apiv1alpha1.ListPodResourcesRequest{})
	expect(t, old, err, `pod_resources {name: "web" namespace: "ns" containers {name: "sidecar"} containers {name: "app"
		devices {resource_name: "a.b/r" device_ids: "x"} devices {resource_name: "a.b/r" device_ids: "x"} devices {resource_name: "a.b/r" device_ids: "y"}}}`)
}

func TestGetPrefersTheNewestActivePod(t *testing.T) {
	conn, _ := serve(t, placement.Policy{}, ledger.Holder{}, holder("web", "stopping", true), holder("web", "newest", true), holder("web", "held", false))
	client := apiv1.NewPodResourcesListerClient(conn)
	pod, err := client.Get(t.Context(), &apiv1.GetPodResourcesRequest{PodNamespace: "ns", PodName: "web"})
	expect(t, pod, err, `pod_resources {name: "web" namespace: "ns" containers {name: "newest"}}`)
	if _, err := client.Get(t.Context(), &apiv1.GetPodResourcesRequest{PodNamespace: "other", PodName: "web"}); err == nil || !strings.Contains(err.Error(), "not found") {
		t.Errorf("a pod of another namespace: %v", err)
	}
}

func TestAllocatableHasWhatCanBeGivenOut(t *testing.T) {
	const devices = `devices {resource_name: "a.b/r" device_ids: "x" topology {nodes {ID: 0}}}`
	for want, policy := range map[string]placement.Policy{
		devices: {},
		devices + `cpu_ids: [1, 2] memory {memory_type: "memory" size: 90 topology {nodes {ID: 0}}}`: {
			StaticCPUs: true, ReservedCPUs: cpuset.New(0), StaticMemory: true, ReservedMemory: map[int]map[v1.ResourceName]uint64{0: {"memory": 10}},
		},
	} {
		conn, _ := serve(t, policy)
		all, err := apiv1.NewPodResourcesListerClient(conn).GetAllocatableResources(t.Context(), &apiv1.AllocatableResourcesRequest{})
		expect(t, all, err, want)
	}
}
