package keelet_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/base/nodelabel"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

// reporting makes each report that it is sent, and fails with each error.
type reporting struct {
	backend.Wrapper
	reports  chan backend.NodeReport
	failures chan error
}

func (b reporting) ReportNode(ctx context.Context, report func(backend.NodeReport) error) error {
	for {
		select {
		case r := <-b.reports:
			_ = report(r)
		case err := <-b.failures:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// reportRig is a node whose backend reports, on a server that has NodeRestriction's rule for labels.
type reportRig struct {
	*kubetest.Server
	t       *testing.T
	backend reporting
	config  keelet.Config
	stop    func()
}

func withReports(t *testing.T, test func(*reportRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &reportRig{Server: kubetest.New(t), t: t}
		r.backend = reporting{backend.Wrapper{Backend: hollow.New(hollow.Options{})}, make(chan backend.NodeReport), make(chan error)}
		r.config = keelet.Config{
			Name: "one", API: r.Config(), Backend: backend.Wrapper{Backend: r.backend}, Log: r.Log,
			Labels: map[string]string{"tier": "configured"}, IPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")},
		}
		r.Admit(restrictNodes)
		r.start()
		defer func() { r.stop() }()
		test(r)
	})
}

func restrictNodes(old, sent kube.Object, subresource string) error {
	node, ok := sent.(*v1.Node)
	if !ok {
		return nil
	}
	was, _ := old.(*v1.Node)
	if subresource == "status" {
		node.Spec = was.Spec
	}
	for key, value := range node.Labels {
		if !nodelabel.MaySetItself(key) && (was == nil || was.Labels[key] != value) {
			return apierrors.NewForbidden(v1.Resource("nodes"), node.Name, errors.New("may not set "+key))
		}
	}
	return nil
}

func (r *reportRig) start() {
	r.stop = start(r.t, keelet.New(r.config))
	synctest.Wait()
}

func (r *reportRig) restart() {
	r.stop()
	r.start()
}

// node returns the Node with no time passing, so what it shows came at once.
func (r *reportRig) node() *v1.Node {
	synctest.Wait()
	return kubetest.Get[*v1.Node](r.Server, "nodes", "one")
}

func (r *reportRig) report(report backend.NodeReport) *v1.Node {
	r.backend.reports <- report
	return r.node()
}

func (r *reportRig) edit(change func(*v1.Node)) *v1.Node {
	node := r.node()
	change(node)
	kubetest.Put(r.Server, "nodes", node)
	return r.node()
}

func (r *reportRig) want(what string, got any, want string) {
	r.t.Helper()
	if text := fmt.Sprint(got); text != want {
		r.t.Errorf("%s:\n got %s\nwant %s", what, text, want)
	}
}

func (r *reportRig) refusals() (messages []string) {
	time.Sleep(5 * time.Second)
	for _, event := range kubetest.List[*v1.Event](r.Server, "events") {
		if event.Reason == "NodeReportRefused" && event.Type == v1.EventTypeWarning {
			messages = append(messages, event.Message)
		}
	}
	return messages
}

// sum lists what a report can set, without the fields that keelet gives every Node.
func sum(node *v1.Node) string {
	var parts []string
	for _, entries := range []map[string]string{node.Labels, node.Annotations} {
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !strings.Contains(key, "kubernetes.io/") && !strings.HasPrefix(key, "keelet.io/") {
				parts = append(parts, key+"="+entries[key])
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(node.Status.Capacity)) {
		if name == v1.ResourceCPU || strings.Contains(string(name), "/") {
			parts = append(parts, fmt.Sprintf("%s=%v/%v", name, new(node.Status.Allocatable[name]), new(node.Status.Capacity[name])))
		}
	}
	parts = append(parts, node.Status.Addresses[0].Address)
	for _, c := range node.Status.Conditions {
		if !strings.HasPrefix(c.Reason, "Kubelet") {
			parts = append(parts, fmt.Sprintf("%s=%s", c.Type, c.Status))
		}
	}
	return strings.TrimSpace(strings.Join(append(parts, node.Spec.ProviderID), " "))
}

func conditionOf(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	return node.Status.Conditions[slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == kind })]
}

func cpus(amount string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: resource.MustParse(amount)}
}

func fullReport() backend.NodeReport {
	return backend.NodeReport{
		ProviderID: "cloud://1", Labels: map[string]string{"rack": "a", "tier": "reported"}, Annotations: map[string]string{"note": "hello"},
		Capacity: v1.ResourceList{v1.ResourceCPU: resource.MustParse("4"), "example.com/gpu": resource.MustParse("2")}, Allocatable: cpus("3"),
		Addresses:  []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.0.2.7"}},
		Conditions: []v1.NodeCondition{{Type: "Quota", Status: v1.ConditionTrue}},
	}
}

const fullSum = "rack=a tier=reported note=hello cpu=3/4 example.com/gpu=2/2 192.0.2.7 Quota=True cloud://1"

func TestANodeIsCreatedWithItsFirstReport(t *testing.T) {
	withReports(t, func(r *reportRig) {
		r.backend.failures <- errors.New("the cloud is away")
		time.Sleep(time.Minute)
		if r.node() != nil || r.Logged("the cloud is away") != 1 || r.Logged("waiting for the backend's first report") != 1 {
			r.t.Fatalf("before any report the Node is %v, or the log does not say why there is none", r.node())
		}
		r.want("the Node", sum(r.report(fullReport())), fullSum)
		r.report(fullReport())
		time.Sleep(4 * time.Minute)
		r.want("writes after the creation", r.Count("nodes", "patch"), "0")
	})
}

func TestABackendThatReturnsWithoutAReportHoldsNothingUp(t *testing.T) {
	withReports(t, func(r *reportRig) {
		r.backend.failures <- nil
		r.want("the Node", sum(r.node()), "tier=configured cpu=32/32 192.0.2.1")
	})
}

// keeping hands its callback on, and returns.
type keeping struct {
	backend.Wrapper
	callbacks chan func(backend.NodeReport) error
}

func (b keeping) ReportNode(_ context.Context, report func(backend.NodeReport) error) error {
	b.callbacks <- report
	return nil
}

func TestTheCallbackWorksUntilTheNodeStops(t *testing.T) {
	withReports(t, func(r *reportRig) {
		b := keeping{r.backend.Wrapper, make(chan func(backend.NodeReport) error, 2)}
		r.config.Backend = b
		r.restart()
		report := <-b.callbacks
		r.want("a valid report", report(fullReport()), "<nil>")
		r.want("the Node", sum(r.node()), fullSum)
		r.want("an invalid one", report(backend.NodeReport{Capacity: cpus("-1")}), `Capacity: "cpu": must not be negative`)
		r.restart()
		r.want("one to the last run", report(fullReport()), "the report is ignored, because the node has stopped")
	})
}

func TestWhatIsNoLongerReportedGoesAndOthersFieldsStay(t *testing.T) {
	const remains = "admin=yes tier=configured theirs=yes cpu=32/32 example.com/fpga=1/1 192.0.2.1 Theirs=True cloud://1"
	for name, drop := range map[string]func(*reportRig){
		"while it runs": func(r *reportRig) { r.report(backend.NodeReport{}) },
		"after a restart": func(r *reportRig) {
			r.restart()
			r.report(backend.NodeReport{})
		},
		"by a backend that no longer reports": func(r *reportRig) {
			r.config.Backend = r.backend.Backend
			r.restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withReports(t, func(r *reportRig) {
				r.report(fullReport())
				r.edit(func(n *v1.Node) {
					n.Labels["admin"], n.Annotations["theirs"], n.Status.Capacity["example.com/fpga"] = "yes", "yes", resource.MustParse("1")
					n.Status.Conditions = append(n.Status.Conditions, v1.NodeCondition{Type: "Theirs", Status: v1.ConditionTrue})
				})
				drop(r)
				r.want("the Node", sum(r.node()), remains)
				r.want("the annotations", r.node().Annotations, "map[theirs:yes]")
			})
		})
	}
}

func TestAReportOutlastsEditsRestartsAndANewNode(t *testing.T) {
	withReports(t, func(r *reportRig) {
		r.report(fullReport())
		r.want("after an edit", sum(r.edit(func(n *v1.Node) {
			n.Labels["rack"], n.Annotations, n.Status.Capacity, n.Status.Conditions = "b", nil, nil, nil
		})), fullSum)

		version := r.node().ResourceVersion
		r.restart()
		renewals := r.Count("leases", "update")
		time.Sleep(time.Minute)
		r.want("before the next run's first report", r.node().ResourceVersion, version)
		r.want("after it", r.report(fullReport()).ResourceVersion, version)
		if got := r.Count("leases", "update") - renewals; got < 5 {
			r.t.Errorf("%d heartbeats in a minute without a report", got)
		}

		r.Delete("nodes", "one")
		bare := &v1.Node{}
		bare.Name = "one"
		kubetest.Put(r.Server, "nodes", bare)
		r.want("a Node that another writer made", sum(r.node()), fullSum)
		r.Delete("nodes", "one")
		r.restart()
		r.want("a Node that the next run made", sum(r.report(fullReport())), fullSum)
	})
}

func TestReportedCapacityAndAddressesReachPods(t *testing.T) {
	withReports(t, func(r *reportRig) {
		get := func(name string) string {
			time.Sleep(3 * time.Second)
			status := kubetest.Get[*v1.Pod](r.Server, "pods", name).Status
			return strings.Join(strings.Fields(fmt.Sprintln(status.Phase, status.Reason)), " ")
		}
		add := func(name string) string {
			pod := podOn("one")
			pod.Name, pod.Spec.Containers[0].Resources.Requests = name, cpus("2")
			kubetest.Put(r.Server, "pods", pod)
			return get(name)
		}
		r.report(backend.NodeReport{Capacity: cpus("2")})
		r.want("the first pod", add("first"), "Running")
		r.want("a pod too many", add("second"), "Failed OutOfcpu")
		r.report(backend.NodeReport{Capacity: cpus("4")})
		r.want("a pod on the larger node", add("third"), "Running")

		r.report(backend.NodeReport{Capacity: cpus("40"), Allocatable: cpus("1"), Addresses: fullReport().Addresses})
		r.want("a pod on the smaller node", add("fourth"), "Failed OutOfcpu")
		r.want("a pod that ran already", get("first"), "Running")
		r.want("its host's address", kubetest.Get[*v1.Pod](r.Server, "pods", "first").Status.HostIP, "192.0.2.7")
	})
}

func TestAReportCanOnlyAddAProblemToKeeletsConditions(t *testing.T) {
	withReports(t, func(r *reportRig) {
		report := func(ready, pressure v1.ConditionStatus) *v1.Node {
			return r.report(backend.NodeReport{Conditions: []v1.NodeCondition{
				{Type: v1.NodeReady, Status: ready, Reason: "Mine"}, {Type: v1.NodeMemoryPressure, Status: pressure, Reason: "Mine"},
			}})
		}
		show := func(node *v1.Node) string {
			ready, pressure := conditionOf(node, v1.NodeReady), conditionOf(node, v1.NodeMemoryPressure)
			return fmt.Sprint(ready.Status, " ", ready.Reason, ", ", pressure.Status, " ", pressure.Reason)
		}
		const healthy = "True KubeletReady, False KubeletHasSufficientMemory"
		r.want("healthy", show(report("True", "False")), healthy)
		time.Sleep(time.Minute)
		began := time.Now()
		r.want("with problems", show(report("False", "True")), "False Mine, True Mine")
		time.Sleep(6 * time.Minute)
		if c := conditionOf(r.node(), v1.NodeMemoryPressure); !c.LastTransitionTime.Time.Equal(began) || !c.LastHeartbeatTime.After(began) {
			r.t.Errorf("after six minutes the condition is %+v", c)
		}
		r.want("healthy again", show(report("True", "False")), healthy)
	})
}

func TestPressureThatAnEarlierRunReportedIsNotTakenForKeeletsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, machine := kubetest.New(t), backend.Wrapper{Backend: &metered{Backend: hollow.New(hollow.Options{})}}
		for _, status := range []v1.ConditionStatus{v1.ConditionTrue, v1.ConditionFalse} {
			// The report is waiting, so it comes before the Node is read.
			b := reporting{Wrapper: machine, reports: make(chan backend.NodeReport, 1)}
			b.reports <- backend.NodeReport{Conditions: []v1.NodeCondition{{Type: v1.NodeMemoryPressure, Status: status}}}
			stop := start(t, keelet.New(keelet.Config{Name: "one", API: api.Config(), Backend: b}))
			time.Sleep(time.Minute)
			if c := conditionOf(kubetest.Get[*v1.Node](api, "nodes", "one"), v1.NodeMemoryPressure); c.Status != status {
				t.Errorf("the backend reports %s, and the condition is %+v", status, c)
			}
			stop()
		}
	})
}

func TestAProviderIDIsSetOnce(t *testing.T) {
	withReports(t, func(r *reportRig) {
		r.report(backend.NodeReport{})
		r.want("set late", r.report(backend.NodeReport{ProviderID: "cloud://1"}).Spec.ProviderID, "cloud://1")
		r.want("changed", sum(r.report(backend.NodeReport{ProviderID: "cloud://2", Capacity: cpus("5")})), "tier=configured cpu=5/5 192.0.2.1 cloud://1")
		r.want("the events", r.refusals(), `[The backend's providerID "cloud://2" is refused: the Node has "cloud://1", which can never change]`)
	})
}

func TestARefusedLabelHoldsNothingElseUp(t *testing.T) {
	const role = "node-role.kubernetes.io/edge"
	for _, when := range []string{"at the creation", "later"} {
		t.Run(when, func(t *testing.T) {
			withReports(t, func(r *reportRig) {
				if when == "later" {
					r.report(backend.NodeReport{})
				}
				r.Admit(func(old, sent kube.Object, subresource string) error {
					if node, ok := sent.(*v1.Node); ok && old == nil && node.Status.Capacity.Cpu().Value() != 4 {
						r.t.Errorf("the Node is created with %v CPUs", node.Status.Capacity.Cpu())
					}
					return restrictNodes(old, sent, subresource)
				})
				report := fullReport()
				report.Labels[role] = "yes"
				r.want("the Node", sum(r.report(report)), fullSum)
				r.want("the events", r.refusals(), `[The backend's label `+role+` is refused: nodes "one" is forbidden: may not set `+role+`]`)
				r.want("log lines", r.Logged(`part="label `+role), "1")

				writes := r.Count("nodes", "patch")
				report = fullReport()
				report.Labels[role], report.Labels["rack"] = "yes", "b"
				r.want("the next change", r.report(report).Labels["rack"], "b")
				time.Sleep(4 * time.Minute)
				r.want("writes since", r.Count("nodes", "patch")-writes, "1")

				r.Admit(nil)
				time.Sleep(2 * time.Minute)
				r.want("the label, once it is allowed", r.node().Labels[role], "yes")
			})
		})
	}
}

func TestAServerThatRefusesEveryWriteBlamesNoField(t *testing.T) {
	withReports(t, func(r *reportRig) {
		r.Admit(func(_, sent kube.Object, _ string) error {
			if _, ok := sent.(*v1.Node); ok {
				return apierrors.NewForbidden(v1.Resource("nodes"), "one", errors.New("no rights yet"))
			}
			return nil
		})
		r.report(fullReport())
		time.Sleep(time.Minute)
		if tries := r.Count("nodes", "create"); tries > 200 || r.Logged("no rights yet") != 1 {
			r.t.Errorf("%d tries and %d log lines in a minute", tries, r.Logged("no rights yet"))
		}
		r.Admit(restrictNodes)
		r.want("the events", r.refusals(), "[]")
		r.want("the Node", sum(r.node()), fullSum)
	})
}

func TestAnInvalidReportIsIgnored(t *testing.T) {
	withReports(t, func(r *reportRig) {
		r.report(fullReport())
		for range 3 {
			r.want("the Node", sum(r.report(backend.NodeReport{Capacity: cpus("-1")})), fullSum)
		}
		r.want("log lines", r.Logged("must not be negative"), "1")
	})
}
