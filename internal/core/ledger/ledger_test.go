package ledger_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// The transcripts of package lifecycle test the ledger together with real pods. These tests cover its edge cases.

func pod(t *testing.T, name, spec string) *v1.Pod {
	t.Helper()
	p := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}}
	if err := yaml.UnmarshalStrict([]byte(spec), &p.Spec); err != nil {
		t.Fatal(err)
	}
	if p.Spec.Containers == nil {
		p.Spec.Containers = []v1.Container{{Name: "app"}}
	}
	return p
}

func cpu(amount string) string {
	return "containers: [{name: app, resources: {requests: {cpu: " + amount + "}}}]"
}

func node() *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1.LabelOSStable: "linux"}},
		Status: v1.NodeStatus{Allocatable: v1.ResourceList{
			v1.ResourceCPU: resource.MustParse("2"), v1.ResourcePods: resource.MustParse("3"),
		}},
	}
}

func config(sources ...podspec.Source) ledger.Config {
	return ledger.Config{Sources: sources, Backends: map[string]ledger.Backend{"": {Admit: func(p *v1.Pod) error {
		switch p.Spec.Hostname {
		case "lacking":
			return backend.Errorf(backend.ErrUnsupported, "csi")
		case "confined":
			return backend.Errorf(backend.ErrPermanent, "profile").WithReason("AppArmor")
		case "forbidden":
			return backend.Errorf(backend.ErrPermanent, "sysctl").WithReason("SysctlForbidden")
		}
		return nil
	}}}}
}

func ready(n *v1.Node, records ...*lifecycle.Record) *ledger.Ledger {
	l, _ := ledger.New(config(podspec.SourceAPI, podspec.SourceFile), records)
	l.SetNode(n)
	l.Listed("", nil)
	return l
}

func expect(t *testing.T, orders []ledger.Order, want string) {
	t.Helper()
	var decisions []string
	for _, order := range orders {
		tell, _ := order.(ledger.Tell)
		switch in := tell.Input.(type) { //nolint:gochecksumtype // Only admissions and removals are compared.
		case lifecycle.Admitted:
			decisions = append(decisions, fmt.Sprint(tell.UID, " admitted"))
		case lifecycle.AdmissionPending:
			decisions = append(decisions, strings.TrimSpace(fmt.Sprint(tell.UID, " held ", in.Reason)))
		case lifecycle.Rejected:
			decisions = append(decisions, fmt.Sprint(tell.UID, " rejected ", in.Reason))
		case lifecycle.Gone:
			decisions = append(decisions, fmt.Sprint(tell.UID, " gone"))
		}
	}
	if got := strings.Join(decisions, ", "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAdmission(t *testing.T) {
	port := func(rest string) string {
		return "containers: [{name: app, ports: [{containerPort: 1, hostPort: 80, " + rest + "}]}]"
	}
	for _, c := range []struct{ first, second, want string }{
		{cpu("1"), cpu("1"), "admitted"},
		{cpu("1"), cpu("1001m"), "rejected OutOfcpu"},
		{cpu("1"), "initContainers: [{name: i, resources: {requests: {cpu: 2}}}]", "rejected OutOfcpu"},
		{cpu("1"), cpu("1") + "\noverhead: {cpu: 1m}", "rejected OutOfcpu"},
		{port("hostIP: 10.0.0.1"), port("hostIP: 10.0.0.2"), "admitted"},
		{port("hostIP: 10.0.0.1"), port(""), "rejected NodePorts"},
		{port("protocol: UDP"), port("protocol: TCP"), "admitted"},
		{"", "os: {name: windows}", "rejected PodOSNotSupported"},
		{"", "nodeSelector: {disk: fast}", "rejected NodeAffinity"},
		{"", "hostname: forbidden", "rejected SysctlForbidden"},
		{"", "{hostname: forbidden, os: {name: windows}}", "rejected SysctlForbidden"},
		{"", "{os: {name: windows}, " + cpu("3") + "}", "rejected PodOSNotSupported"},
		{"", "{nodeSelector: {disk: fast}, " + cpu("3") + "}", "rejected OutOfcpu"},
		{port(""), "{nodeSelector: {disk: fast}, " + port("") + "}", "rejected NodeAffinity"},
		{"", "{hostname: confined, nodeSelector: {disk: fast}}", "rejected NodeAffinity"},
		{"", "hostname: confined", "rejected AppArmor"},
		{"", "hostname: lacking", "held Unsupported"},
		{"", "containers: [{name: app, resources: {requests: {example.com/licence: 1}}}]", "admitted"},
		{"", "initContainers: [{name: init, resources: {requests: {example.com/licence: 1}}}]", "admitted"},
		{"", "containers: [{name: app, resources: {requests: {kubernetes.io/x: 1}}}]", "rejected OutOfkubernetes.io/x"},
	} {
		t.Run(c.second, func(t *testing.T) {
			l := ready(node())
			expect(t, l.Put(podspec.SourceAPI, pod(t, "a", c.first)), "a admitted")
			expect(t, l.Put(podspec.SourceAPI, pod(t, "b", c.second)), "b "+c.want)
		})
	}
}

func TestAPodsOSLabelMustBeTheNodes(t *testing.T) {
	for os, want := range map[string]string{"linux": "p admitted", "windows": "p rejected PodOSSelectorNodeLabelDoesNotMatch"} {
		labelled := pod(t, "p", "")
		labelled.Labels = map[string]string{v1.LabelOSStable: os}
		expect(t, ready(node()).Put(podspec.SourceAPI, labelled), want)
	}
}

func TestOnlyARealNodeLacksWhatItDoesNotList(t *testing.T) {
	for _, c := range []struct {
		real           bool
		resource, want string
	}{
		{true, "ephemeral-storage", "rejected OutOfephemeral-storage"},
		{true, "hugepages-1Gi", "rejected OutOfhugepages-1Gi"},
		{true, "example.com/licence", "admitted"},
		{false, "ephemeral-storage", "admitted"},
	} {
		settings := config(podspec.SourceAPI)
		settings.ListsAllResources = c.real
		l, _ := ledger.New(settings, nil)
		l.SetNode(node())
		l.Listed("", nil)
		expect(t, l.Put(podspec.SourceAPI, pod(t, "p", "containers: [{name: app, resources: {requests: {"+c.resource+": 1Gi}}}]")), "p "+c.want)
	}
}

func TestPodCount(t *testing.T) {
	l := ready(node())
	expect(t, l.Replace(podspec.SourceAPI, []*v1.Pod{pod(t, "a", ""), pod(t, "b", ""), pod(t, "c", ""), pod(t, "d", "")}),
		"a admitted, b admitted, c admitted, d rejected OutOfpods")
}

func TestTaints(t *testing.T) {
	tainted := node()
	tainted.Spec.Taints = []v1.Taint{{Key: "a", Effect: v1.TaintEffectNoSchedule}, {Key: "b", Effect: v1.TaintEffectNoExecute}}
	l := ready(tainted)
	expect(t, l.Put(podspec.SourceAPI, pod(t, "plain", "")), "plain rejected TaintToleration")
	expect(t, l.Put(podspec.SourceAPI, pod(t, "tolerant", "tolerations: [{key: b, operator: Exists}]")), "tolerant admitted")
	expect(t, l.Put(podspec.SourceFile, pod(t, "static", "")), "static admitted")
}

func TestWaitingPodKeepsItsPlace(t *testing.T) {
	l := ready(node())
	l.Put(podspec.SourceAPI, pod(t, "old", cpu("2")))
	l.Gone(podspec.SourceAPI, "old")
	expect(t, l.Put(podspec.SourceAPI, pod(t, "next", cpu("2"))), "next held")
	expect(t, l.Put(podspec.SourceAPI, pod(t, "late", cpu("1"))), "late rejected OutOfcpu")
	expect(t, l.Notice("old", lifecycle.ResourcesFreed), "next admitted")
}

func TestRecordsAreCountedBeforeAnyGrant(t *testing.T) {
	old := &lifecycle.Record{
		Identity: lifecycle.Identity{UID: "old", Origin: podspec.SourceAPI}, Progress: lifecycle.Progress{Admitted: true}, Pod: pod(t, "old", cpu("2")),
	}
	expect(t, ready(node(), old).Put(podspec.SourceAPI, pod(t, "new", cpu("1"))), "new rejected OutOfcpu")
}

func inRuntime(uid types.UID, origin podspec.Source) backend.Pod {
	return backend.Pod{Ref: backend.PodRef{UID: uid}, Sandboxes: []backend.Sandbox{{Ready: true, Origin: string(origin)}}}
}

func TestRunningPodsGoFirstAndAreNotCheckedAgain(t *testing.T) {
	l, _ := ledger.New(config(podspec.SourceAPI), nil)
	l.SetNode(node())
	expect(t, l.Replace(podspec.SourceAPI, []*v1.Pod{pod(t, "new", cpu("1")), pod(t, "old", cpu("3"))}), "new held, old held")
	expect(t, l.Listed("", []backend.Pod{inRuntime("old", podspec.SourceAPI)}), "old admitted, new rejected OutOfcpu")
}

func TestAPodThatReturnsIsNotTakenForItsRemovedSelf(t *testing.T) {
	big := pod(t, "static", cpu("3"))
	l, _ := ledger.New(config(podspec.SourceFile), []*lifecycle.Record{{
		Identity: lifecycle.Identity{UID: big.UID, Origin: podspec.SourceFile}, Progress: lifecycle.Progress{Gone: true}, Pod: big,
	}})
	l.SetNode(node())
	l.Replace(podspec.SourceFile, []*v1.Pod{big})
	l.Notice(big.UID, lifecycle.Forgotten)
	// The first listing began before the old pod was removed.
	expect(t, l.Listed("", []backend.Pod{inRuntime(big.UID, podspec.SourceFile)}), "static rejected OutOfcpu")
}

func TestOrphans(t *testing.T) {
	found := []backend.Pod{inRuntime("api", podspec.SourceAPI), inRuntime("file", podspec.SourceFile), inRuntime("http", "http"), inRuntime("unknown", "")}

	l, _ := ledger.New(config(podspec.SourceAPI, podspec.SourceFile), nil)
	expect(t, l.Listed("", found), "")
	expect(t, l.Replace(podspec.SourceFile, nil), "file gone")
	expect(t, l.Replace(podspec.SourceAPI, nil), "api gone, http gone, unknown gone")

	// A node that was started without its kubeconfig must not take that for a deletion.
	l, _ = ledger.New(config(podspec.SourceFile), nil)
	l.Listed("", found)
	expect(t, l.Replace(podspec.SourceFile, nil), "file gone, unknown gone")
}

func TestPodThatWaitsForAnOrphanWithItsUIDCanGo(t *testing.T) {
	l := ready(node())
	l.Replace(podspec.SourceAPI, nil)
	l.Replace(podspec.SourceFile, nil)
	expect(t, l.Listed("", []backend.Pod{inRuntime("a", "")}), "a gone")
	l.Replace(podspec.SourceFile, []*v1.Pod{pod(t, "a", "")})
	l.Replace(podspec.SourceFile, nil)
	expect(t, l.Notice("a", lifecycle.Forgotten), "")
}

func TestOnlyItsSourceEndsAPod(t *testing.T) {
	l := ready(node())
	l.Put(podspec.SourceAPI, pod(t, "a", ""))
	expect(t, l.Replace(podspec.SourceFile, []*v1.Pod{pod(t, "a", "hostname: other")}), "")
	expect(t, l.Gone(podspec.SourceFile, "a"), "")
	if known := l.Known(podspec.SourceAPI); len(known) != 1 || known[0].Spec.Hostname != "" {
		t.Errorf("known: %v", known)
	}
}
