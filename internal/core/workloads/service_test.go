package workloads_test

import (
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
