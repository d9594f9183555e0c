package node_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/kube/node"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is an Updater's surroundings, its runtime included.
type rig struct {
	*kubetest.Server
	backend.Backend
	updater *node.Updater
	stop    func()

	mu           sync.Mutex
	info         func(context.Context) (backend.Info, error)
	cidrs        []string
	mountOptions bool
	told         []*v1.Node
	reasons      []string
}

func healthy(context.Context) (backend.Info, error) {
	return backend.Info{Name: "containerd", Version: "2.4"}, nil
}

func unreachable(context.Context) (backend.Info, error) {
	return backend.Info{}, errors.New("no socket")
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) Info(ctx context.Context) (backend.Info, error) {
	r.mu.Lock()
	info := r.info
	r.mu.Unlock()
	return info(ctx)
}

func (r *rig) DescribeNode(context.Context) (backend.NodeFacts, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return backend.NodeFacts{BindMountOptions: r.mountOptions, Images: []v1.ContainerImage{{SizeBytes: 1}, {SizeBytes: 3}, {SizeBytes: 2}}}, nil
}

func (r *rig) SetPodCIDRs(_ context.Context, cidrs []string) error {
	r.locked(func() { r.cidrs = cidrs })
	return nil
}

func (r *rig) Node(_, reason, _ string) { r.locked(func() { r.reasons = append(r.reasons, reason) }) }

func (r *rig) start(t *testing.T, change func(*node.Config)) {
	cpus := v1.ResourceList{v1.ResourceCPU: resource.MustParse("2")}
	cfg := node.Config{
		Description: node.Description{
			Name: "node", Labels: map[string]string{"team": "a"}, IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")},
			Port: 10250, Capacity: cpus, Allocatable: cpus, System: v1.NodeSystemInfo{BootID: "first", OperatingSystem: "linux"},
		},
		Client: r.Client, Backend: r, Register: true, MaxImages: 2, Events: r, Log: r.Log,
		CheckEvery: 10 * time.Second, ReportEvery: 5 * time.Minute, LeaseDuration: 40 * time.Second,
		Changed: func(n *v1.Node) { r.locked(func() { r.told = append(r.told, n) }) },
	}
	if change != nil {
		change(&cfg)
	}
	r.updater = node.New(cfg)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	r.updater.Start(ctx, &running)
	r.stop = func() { cancel(); running.Wait() }
	t.Cleanup(r.stop)
	synctest.Wait()
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, &rig{Server: kubetest.New(t), info: healthy}) })
}

func (r *rig) after(d time.Duration) *v1.Node {
	time.Sleep(d)
	synctest.Wait()
	return kubetest.Get[*v1.Node](r.Server, "nodes", "node")
}

func (r *rig) edit(change func(*v1.Node)) *v1.Node {
	n := r.after(0)
	change(n)
	kubetest.Put(r.Server, "nodes", n)
	return r.after(0)
}

func (r *rig) lease() *coordinationv1.Lease {
	return kubetest.Get[*coordinationv1.Lease](r.Server, "leases", "node")
}

func ready(n *v1.Node) v1.ConditionStatus {
	return n.Status.Conditions[slices.IndexFunc(n.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady })].Status
}

func (r *rig) hasRead() bool {
	select {
	case <-r.updater.Read():
		return true
	default:
		return false
	}
}

func TestRegistersAndIdles(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start(t, nil)
		n := r.after(0)
		if ready(n) != "True" || n.Labels["team"] != "a" || n.Labels["kubernetes.io/os"] != "linux" || n.Status.Addresses[0].Address != "10.0.0.1" ||
			n.Status.NodeInfo.ContainerRuntimeVersion != "containerd://2.4" || len(n.Status.Images) != 2 || n.Status.Images[0].SizeBytes != 3 {
			t.Errorf("got %+v", n)
		}
		if len(r.told) != 1 || r.told[0].UID != n.UID || !r.hasRead() || r.lease().OwnerReferences[0].UID != n.UID {
			t.Errorf("told %v; lease %v", r.told, r.lease())
		}
		r.after(time.Hour)
		if writes, renewals := r.Count("nodes", "patch"), r.Count("leases", "update"); writes != 12 || renewals != 360 {
			t.Errorf("%d status writes and %d renewals in an idle hour", writes, renewals)
		}
	})
}

func TestOtherWriters(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start(t, nil)
		n := r.edit(func(n *v1.Node) {
			for i := range n.Status.Conditions {
				n.Status.Conditions[i].Status = v1.ConditionUnknown
			}
			n.Status.Conditions = append(n.Status.Conditions, v1.NodeCondition{Type: v1.NodeNetworkUnavailable})
			n.Status.Capacity["example.com/dongle"] = resource.MustParse("4")
			n.Labels["team"], n.Spec.Unschedulable, n.Spec.PodCIDRs = "b", true, []string{"10.1.0.0/24"}
		})
		if dongles := n.Status.Allocatable["example.com/dongle"]; ready(n) != "True" || len(n.Status.Conditions) != 5 || n.Labels["team"] != "b" || dongles.Value() != 4 {
			t.Errorf("got %+v", n)
		}
		if last := r.told[len(r.told)-1]; len(r.told) != 2 || last.Labels["team"] != "b" || len(last.Status.Allocatable) != 2 {
			t.Errorf("told %v", r.told)
		}
		if !slices.Equal(r.cidrs, n.Spec.PodCIDRs) || !slices.Contains(r.reasons, "NodeNotSchedulable") {
			t.Errorf("CIDRs %v, events %v", r.cidrs, r.reasons)
		}
	})
}

func TestRuntimeOutage(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start(t, nil)
		r.locked(func() { r.info = unreachable })
		if short, long := r.after(25*time.Second), r.after(10*time.Second); ready(short) != "True" || ready(long) != "False" {
			t.Errorf("Ready is %s, then %s", ready(short), ready(long))
		}
		r.locked(func() { r.info = healthy })
		if ready(r.after(time.Second)) != "True" {
			t.Error("not ready a second after the runtime's return")
		}

		r.stop()
		r.info = unreachable
		r.start(t, func(c *node.Config) { c.System.BootID = "second" })
		if ready(r.after(25*time.Second)) != "True" || !slices.Contains(r.reasons, "Rebooted") {
			t.Errorf("an agent that starts before its runtime: events %v", r.reasons)
		}

		r.locked(func() {
			r.info = func(ctx context.Context) (backend.Info, error) { <-ctx.Done(); return backend.Info{}, ctx.Err() }
		})
		if n := r.after(time.Minute); ready(n) != "False" || time.Since(r.lease().Spec.RenewTime.Time) > 10*time.Second {
			t.Errorf("a hanging runtime: Ready is %s, lease %v", ready(n), r.lease())
		}
	})
}

func TestStartWithoutAServer(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.SetDown(true)
		r.start(t, nil)
		if len(r.told) != 1 || r.told[0].Labels["team"] != "a" || r.hasRead() {
			t.Fatalf("told %v", r.told)
		}
		time.Sleep(time.Hour)
		r.SetDown(false)
		if n := r.after(2 * time.Second); r.told[1].UID != n.UID || !r.hasRead() {
			t.Errorf("told %v", r.told)
		}
	})
}

func TestSilentConnectionIsDropped(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start(t, nil)
		r.Intercept(func(req kubetest.Request) error { <-req.Context.Done(); return req.Context.Err() })
		r.after(19 * time.Second)
		r.Intercept(nil)
		r.after(2 * time.Second)
		if watches := r.Count("nodes", "watch"); watches != 2 || time.Since(r.lease().Spec.RenewTime.Time) > time.Second {
			t.Errorf("%d watches; lease %v", watches, r.lease())
		}
	})
}

func TestCloudAndManualRegistration(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start(t, func(c *node.Config) { c.Register = false })
		if r.after(time.Minute) != nil || r.hasRead() || len(r.told) != 1 {
			t.Errorf("registered, or told %v", r.told)
		}
		r.stop()
		r.start(t, func(c *node.Config) { c.ExternalCloud = true })
		r.updater.SetPressure([]v1.NodeConditionType{v1.NodeDiskPressure})
		n := r.edit(func(n *v1.Node) { n.Status.Addresses[0].Address = "10.9.9.9" })
		if len(n.Spec.Taints) != 1 || n.Status.Addresses[0].Address != "10.9.9.9" || n.Status.Conditions[1].Reason != "KubeletHasDiskPressure" {
			t.Errorf("got %+v", n)
		}
	})
}

func TestDevicesFollowTheirPluginsAndOtherResourcesStay(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		const gpu, licence, never = "vendor.test/gpu", "example.com/licence", "vendor.test/never"
		r.start(t, nil)
		r.edit(func(n *v1.Node) {
			n.Status.Capacity[gpu], n.Status.Capacity[licence] = resource.MustParse("8"), resource.MustParse("3")
		})
		r.stop()
		r.told = nil
		r.start(t, func(c *node.Config) { c.Devices = plugins.DeviceCounts{gpu: {}, never: {}} })
		n := r.after(0)
		for _, list := range []v1.ResourceList{n.Status.Capacity, n.Status.Allocatable, r.told[0].Status.Allocatable} {
			if gpus, shown := list[gpu]; !shown || !gpus.IsZero() || list.Name(licence, resource.DecimalSI).Value() != 3 || len(list) != 3 {
				t.Errorf("got %v", list)
			}
		}
		writes := r.Count("nodes", "patch")
		if r.after(time.Minute); r.Count("nodes", "patch") != writes {
			t.Error("the writes go on")
		}
	})
}

func TestResourcesOfForgottenPluginsAreZero(t *testing.T) {
	const gpu, nic, licence, anonymous = "vendor.test/gpu", "vendor.test/nic", "example.com/licence", "example.com/anonymous"
	wrote := func(manager, name string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"f:status":{"f:capacity":{".":{},"f:` + name + `":{}}}}`)}
	}
	for name, c := range map[string]struct {
		devices   plugins.DeviceCounts
		forgotten bool
		zero      []v1.ResourceName
	}{
		"without a checkpoint": {plugins.DeviceCounts{}, true, []v1.ResourceName{anonymous, gpu, nic}},
		"with one":             {plugins.DeviceCounts{nic: {Keep: true}}, false, []v1.ResourceName{gpu}},
		"on a virtual node":    {},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.start(t, nil)
				r.stop()
				r.edit(func(n *v1.Node) {
					n.ManagedFields = []metav1.ManagedFieldsEntry{wrote("kubelet", gpu), wrote("keelet", nic), wrote("curl", licence)}
					for _, name := range []v1.ResourceName{gpu, nic, licence, anonymous} {
						n.Status.Capacity[name], n.Status.Allocatable[name] = resource.MustParse("8"), resource.MustParse("8")
					}
				})
				r.told = nil
				r.start(t, func(config *node.Config) { config.Devices, config.DevicesForgotten = c.devices, c.forgotten })
				for _, n := range append(r.told, r.after(0)) {
					if got := plugins.Awaited(n); !slices.Equal(got, c.zero) || n.Status.Allocatable.Name(licence, resource.DecimalSI).Value() != 8 {
						t.Errorf("%v are awaited and %v is allocatable, want %v and the licence", got, n.Status.Allocatable, c.zero)
					}
				}

				r.edit(func(n *v1.Node) {
					n.ManagedFields[0], n.Status.Capacity[gpu] = wrote("curl", gpu), resource.MustParse("2")
				})
				if got := r.after(time.Minute).Status.Allocatable[gpu]; got.Value() != 2 {
					t.Errorf("%s is allocatable of what an operator has since advertised, want 2", &got)
				}
			})
		})
	}
}

func TestPressureStaysUntilItIsKnown(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		disk := func(wait time.Duration) v1.NodeCondition { return r.after(wait).Status.Conditions[1] }
		restart := func(boot string) {
			r.stop()
			r.told = nil
			r.start(t, func(c *node.Config) { c.AwaitPressure, c.System.BootID = true, boot })
		}
		r.start(t, func(c *node.Config) { c.AwaitPressure = true })
		if c := disk(0); c.Status != v1.ConditionFalse {
			t.Errorf("a new Node has %+v", c)
		}
		r.updater.SetPressure([]v1.NodeConditionType{v1.NodeDiskPressure})
		before := disk(time.Minute)

		restart("first")
		if c := disk(time.Hour); c.Status != v1.ConditionTrue || !c.LastTransitionTime.Equal(&before.LastTransitionTime) {
			t.Errorf("before a measurement: %+v, want %+v", c, before)
		}
		if told := r.told[0].Status.Conditions; len(told) != 4 {
			t.Errorf("the agent is told of %v", told)
		}

		restart("second")
		if told := r.told[0].Status.Conditions; len(told) != 0 {
			t.Errorf("after a reboot the agent is told of %v", told)
		}
		r.updater.SetPressure(nil)
		if c := disk(0); c.Status != v1.ConditionFalse {
			t.Errorf("after a measurement: %+v", c)
		}

		// Without thresholds no measurement will come.
		r.updater.SetPressure([]v1.NodeConditionType{v1.NodeDiskPressure})
		disk(0)
		r.stop()
		r.start(t, nil)
		if c := disk(0); c.Status != v1.ConditionFalse {
			t.Errorf("with nothing to wait for: %+v", c)
		}
	})
}

func TestDeletedNodeStaysDeletedUntilARestart(t *testing.T) {
	for name, unseen := range map[string]bool{"watched": false, "in an outage": true} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.start(t, nil)
				first := r.after(0)
				r.SetDown(unseen)
				r.Delete("nodes", "node")
				r.Delete("leases", "node")
				r.after(time.Second)
				r.SetDown(false)
				if n := r.after(time.Hour); n != nil || r.lease() != nil || r.Logged("was deleted") != 1 {
					t.Fatalf("an hour later there are the Node %v and the lease %v", n, r.lease())
				}

				// One that an operator creates is taken up.
				first.UID, first.Status = "", v1.NodeStatus{}
				made := kubetest.Put(r.Server, "nodes", first)
				if n := r.after(time.Second); ready(n) != "True" || r.lease().OwnerReferences[0].UID != made.UID || r.told[len(r.told)-1].UID != made.UID {
					t.Errorf("got %v, with the lease %v", n, r.lease())
				}

				r.Delete("nodes", "node")
				r.stop()
				r.start(t, nil)
				if n := r.after(0); n == nil {
					t.Error("a restart does not register the Node")
				}
			})
		})
	}
}

func TestStartBringsWellKnownLabelsUpToDate(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.start(t, func(c *node.Config) { c.Labels[v1.LabelInstanceTypeStable], c.ControllerAttaches = "small", true })
		r.edit(func(n *v1.Node) {
			n.Labels[v1.LabelTopologyRegion], n.Labels[v1.LabelHostname], n.Spec.Unschedulable = "north", "other", true
		})
		r.stop()
		r.told, r.reasons = nil, nil
		r.start(t, func(c *node.Config) {
			c.Labels = map[string]string{"team": "b", v1.LabelTopologyZone: "z1", v1.LabelInstanceTypeStable: ""}
		})
		for _, n := range []*v1.Node{r.after(0), r.told[0]} {
			_, typed := n.Labels[v1.LabelInstanceTypeStable]
			if l := n.Labels; l["team"] != "a" || l[v1.LabelTopologyZone] != "z1" || l[v1.LabelTopologyRegion] != "north" || l[v1.LabelHostname] != "node" || typed || len(n.Annotations) > 0 {
				t.Errorf("the labels are %v and the annotations %v", l, n.Annotations)
			}
		}
		if !slices.Contains(r.reasons, "NodeNotSchedulable") {
			t.Errorf("a start on a cordoned Node gives the events %v", r.reasons)
		}

		// A cloud controller may know better, but not about the operating system.
		n := r.edit(func(n *v1.Node) { n.Labels[v1.LabelTopologyZone], n.Labels[v1.LabelOSStable] = "z2", "windows" })
		if n.Labels[v1.LabelTopologyZone] != "z2" || n.Labels[v1.LabelOSStable] != "linux" {
			t.Errorf("after an edit the labels are %v", n.Labels)
		}
	})
}

func TestStartBringsCapacityUpToDate(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		one := resource.MustParse("1")
		r.start(t, func(c *node.Config) { c.Capacity["hugepages-1Gi"], c.Capacity[v1.ResourceCPU] = one, one })
		r.edit(func(n *v1.Node) { n.Status.Capacity["attachable-volumes-disk"] = one })
		r.stop()
		r.start(t, nil)
		status := r.after(0).Status
		for _, list := range []v1.ResourceList{status.Capacity, status.Allocatable} {
			if len(list) != 2 || list.Cpu().Value() != 2 || !list["attachable-volumes-disk"].Equal(one) {
				t.Errorf("got %v", list)
			}
		}
	})
}

func TestBindMountOptionsAreDeclaredWhileTheRuntimeHasThem(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		expect := func(when string, want ...string) {
			t.Helper()
			if got := r.after(time.Minute).Status.DeclaredFeatures; !slices.Equal(got, want) {
				t.Errorf("%s: got %v, want %v", when, got, want)
			}
		}
		declare := func(c *node.Config) { c.DeclaredFeatures = []string{"Z", "A"} }
		r.mountOptions = true
		r.start(t, declare)
		expect("at first", "A", "VolumeBindMountOptions", "Z")
		r.stop()
		r.info = unreachable
		r.start(t, declare)
		expect("before the runtime answers", "A", "VolumeBindMountOptions", "Z")
		r.locked(func() { r.info, r.mountOptions = healthy, false })
		expect("with an older runtime", "A", "Z")
	})
}
