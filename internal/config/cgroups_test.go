package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestOnlyEnforcedReservationsReachTheirCgroups(t *testing.T) {
	t.Chdir(t.TempDir())
	const given = `
systemReserved: {cpu: 1, memory: 1Gi}
systemReservedCgroup: system.slice
kubeReserved: {cpu: 2, memory: 2Gi}
kubeReservedCgroup: /kube.slice
`
	type groups = map[string]v1.ResourceList
	one, two := resource.MustParse("1"), resource.MustParse("2")
	for enforced, want := range map[string]groups{
		"pods":                         {},
		"system-reserved-compressible": {"/system.slice": {"cpu": one}},
		"system-reserved,kube-reserved-compressible": {
			"/system.slice": {"cpu": one, "memory": resource.MustParse("1Gi")}, "/kube.slice": {"cpu": two},
		},
	} {
		c, warnings := mustLoad(t, header+given, "--enforce-node-allocatable="+enforced)
		if diff := cmp.Diff(want, c.ReservedCgroups()); diff != "" || len(warnings) > 0 {
			t.Errorf("%s: %s %q", enforced, diff, warnings)
		}
	}
}

func TestQOSReservedNeedsItsGate(t *testing.T) {
	t.Chdir(t.TempDir())
	c, warnings := mustLoad(t, header, "--qos-reserved=memory=50%")
	if c.QOSReservedPercent() != nil || len(warnings) != 1 {
		t.Errorf("without the gate: got %v and %q", c.QOSReservedPercent(), warnings)
	}
	c, warnings = mustLoad(t, header, "--qos-reserved=memory=50%", "--feature-gates=QOSReserved=true")
	if percent := c.QOSReservedPercent(); percent == nil || *percent != 50 || len(warnings) > 0 {
		t.Errorf("with the gate: got %v and %q", percent, warnings)
	}
}

func TestBadCgroupSettingsAreNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	const kube, noQoS = "kubeReservedCgroup: /k\nkubeReserved: {cpu: 1}\n", "featureGates: {MemoryQoS: false}\n"
	for input, want := range map[string]string{
		"enforceNodeAllocatable: [pod]":                                              `not "pod"`,
		"enforceNodeAllocatable: [pods, pods]":                                       `has "pods" twice`,
		"enforceNodeAllocatable: [pods, none]":                                       "none cannot be given with another",
		"enforceNodeAllocatable: [system-reserved]":                                  "system-reserved needs systemReservedCgroup",
		"enforceNodeAllocatable: [kube-reserved]\nkubeReservedCgroup: /k":            "kube-reserved needs kubeReserved",
		kube + "enforceNodeAllocatable: [kube-reserved, kube-reserved-compressible]": "not both",
		kube + "enforceNodeAllocatable: [kube-reserved]\ncgroupsPerQOS: false":       "needs cgroupsPerQOS",
		kube + `reservedSystemCPUs: "0"`:                                             "cannot be given with reservedSystemCPUs",
		"kubeletCgroups: /../x":                                                      "kubeletCgroups: want a cgroup",
		"systemCgroups: /system":                                                     "needs cgroupRoot",
		"systemCgroups: /\ncgroupRoot: /":                                            "cannot be the root",
		"qosReserved: {cpu: 5%}":                                                     `want memory, not "cpu"`,
		"qosReserved: {memory: 101%}":                                                `not "101%"`,
		"memorySwap: {swapBehavior: UnlimitedSwap}":                                  "want NoSwap or LimitedSwap",
		"memoryThrottlingFactor: 0":                                                  "want a number above 0",
		noQoS + "memoryThrottlingFactor: 0.8":                                        "needs the feature gate MemoryQoS",
		noQoS + "memoryReservationPolicy: TieredReservation":                         "needs the feature gate MemoryQoS",
	} {
		if _, _, err := load(t, header+input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", input, err, want)
		}
	}
	mustLoad(t, header+noQoS+"memoryThrottlingFactor: 0.9")
}
