package workloads_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

func TestDNSAndTheNotesOnServicesDependOnTheDataPlane(t *testing.T) {
	const text = `{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, sessionAffinity: ClientIP, selector: {a: b},
  ports: [{name: a, port: 80, targetPort: 8080}, {name: b, port: 9, protocol: SCTP}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: out}, spec: {type: ExternalName, externalName: example.test}}`
	objects, problems := manifest.Read("f", []byte(text), manifest.Options{})
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	for hasDataPlane, want := range map[bool][]string{
		true:  {"only TCP and UDP"},
		false: {"connect to web:8080, not web:80", "sessionAffinity: has an effect only", "a NodePort opens a port only", "an ExternalName needs"},
	} {
		set := workloads.New(objects, workloads.Machine{OS: "linux", Arch: "amd64", HasDataPlane: hasDataPlane})
		if policy := set.Pods[0].Spec.DNSPolicy; (policy == v1.DNSClusterFirst) != hasDataPlane {
			t.Errorf("the dnsPolicy is %s where HasDataPlane is %t", policy, hasDataPlane)
		}
		problems := set.Problems
		if len(problems) != len(want) {
			t.Fatalf("got %v, want %q", problems, want)
		}
		for i, problem := range problems {
			if !strings.Contains(problem.String(), want[i]) {
				t.Errorf("got %q, want %q", problem, want[i])
			}
		}
	}
}

func TestANodePortIsTheOneThatIsAskedFor(t *testing.T) {
	service := func(name, ports string) string {
		return `{apiVersion: v1, kind: Service, metadata: {name: ` + name + `}, spec: {type: NodePort, ports: [` + ports + `]}}`
	}
	var got []int32
	for _, s := range setOf(t,
		service("dns", "{name: a, port: 53, nodePort: 30053}, {name: b, port: 53, protocol: UDP, nodePort: 30054}"),
		service("game", "{name: a, port: 1, nodePort: 30001}, {name: b, port: 2, protocol: UDP, nodePort: 30001}"),
		// Its port cannot be opened, and that is an error. Another number would hide the slip.
		service("copy", "{port: 80, nodePort: 30053}"),
	).DescribeServices("") {
		for _, port := range s.Ports {
			got = append(got, port.NodePort)
		}
	}
	if want := []int32{30053, 30054, 30001, 30001, 30053}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestANamedPortIsNotThatOfAnInitContainer(t *testing.T) {
	problems := setOf(t,
		`{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{name: http, containerPort: 8080}]}],
		  initContainers: [{name: once, image: i, ports: [{name: http, containerPort: 1}]}, {name: side, image: i, restartPolicy: Always, ports: [{name: admin, containerPort: 9090}]}]}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {selector: {a: b}, ports: [{name: a, port: 80, targetPort: http}, {name: b, port: 90, targetPort: admin}]}}`,
	).Problems
	if said := fmt.Sprint(problems); !strings.Contains(said, "connect to s:8080") || !strings.Contains(said, "connect to s:9090") {
		t.Error(said)
	}
}

func TestAPodOnTheHostsNetworkIsWarnedOfTheServicesThatItCannotReach(t *testing.T) {
	const application = `{apiVersion: v1, kind: Pod, metadata: {name: db, labels: {is: db}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {is: db}, ports: [{port: 5432}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: own}, spec: {selector: {is: client}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: client, labels: {is: client}}, spec: {containers: [{name: c, image: i, command: [c]}], %s}}`
	for _, field := range []string{"hostNetwork: true", "runtimeClassName: host", "hostPID: true"} {
		objects, _ := manifest.Read("f", fmt.Appendf(nil, application, field), manifest.Options{})
		problems := workloads.New(objects, workloads.Machine{OS: "linux", Arch: "amd64", HasDataPlane: true}).Problems
		name, _, _ := strings.Cut(field, ":")
		want := "f:7: warning: Pod client: spec." + name + ": on the host's network it cannot reach the Service db by name or ClusterIP; " +
			"open a port, as with --publish 5432:db:5432, and connect to 127.0.0.1"
		if warned := strings.Contains(fmt.Sprint(problems), want); warned == (name == "hostPID") || problems.Count(manifest.Warning) > 1 {
			t.Errorf("with %s: %v", field, problems)
		}
	}
}
