package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/core/placement"
)

const staticCPUs = "cpuManagerPolicy: static\nreservedSystemCPUs: 0,4\n"

func TestPlacement(t *testing.T) {
	reserved := cpuset.New(0, 4)
	for layers, want := range map[string]placement.Policy{
		"":                          {},
		"topologyManagerScope: pod": {},
		"cpuManagerPolicy: static\nkubeReserved: {cpu: 700m}\nsystemReserved: {cpu: 400m}": {StaticCPUs: true, ReservedCount: 2},
		staticCPUs + "kubeReserved: {cpu: '5'}":                                            {StaticCPUs: true, ReservedCPUs: reserved, ReservedCount: 2},
		staticCPUs + "cpuManagerPolicyOptions: {full-pcpus-only: 'true', prefer-align-cpus-by-uncorecache: 'true', distribute-cpus-across-numa: 'false'}": {
			StaticCPUs: true, ReservedCPUs: reserved, ReservedCount: 2, FullCores: true, AlignByCache: true,
		},
		staticCPUs + " | --cpu-manager-policy-options=strict-cpu-reservation=true,distribute-cpus-across-numa=true": {
			StaticCPUs: true, ReservedCPUs: reserved, ReservedCount: 2, StrictReservation: true, SpreadAcrossNodes: true,
		},
		"memoryManagerPolicy: Static\nreservedMemory: [{numaNode: 1, limits: {memory: 1Gi}}, {numaNode: 1, limits: {hugepages-2Mi: 4Mi}}]": {
			StaticMemory: true, ReservedMemory: map[int]map[v1.ResourceName]uint64{1: {"memory": 1 << 30, "hugepages-2Mi": 4 << 20}},
		},
		"topologyManagerPolicy: best-effort": {Alignment: placement.BestEffort, MaxNodes: 8},
		"topologyManagerPolicy: restricted\ntopologyManagerScope: pod\ntopologyManagerPolicyOptions: {prefer-closest-numa-nodes: 'true', max-allowable-numa-nodes: '16'}": {
			Alignment: placement.Restricted, AlignPods: true, PreferClosest: true, MaxNodes: 16,
		},
	} {
		c, _, err := loadLayers(t, layers)
		if err != nil {
			t.Errorf("%q: %v", layers, err)
		} else if diff := cmp.Diff(want, c.Placement(), cmp.Transformer("list", cpuset.CPUSet.String), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%q (-want +got):\n%s", layers, diff)
		}
	}
}

func TestPlacementErrors(t *testing.T) {
	const options, aligned = staticCPUs + "cpuManagerPolicyOptions: ", "topologyManagerPolicy: restricted\ntopologyManagerPolicyOptions: "
	for _, c := range []struct{ layers, want string }{
		{"cpuManagerPolicy: Static", "cpuManagerPolicy: "},
		{"memoryManagerPolicy: static", "memoryManagerPolicy: "},
		{"topologyManagerPolicy: strict", "topologyManagerPolicy: "},
		{"topologyManagerScope: node", "topologyManagerScope: "},
		{"cpuManagerPolicy: static", "static needs reservedSystemCPUs"},
		{"cpuManagerPolicyOptions: {full-pcpus-only: 'true'}", "needs cpuManagerPolicy: static"},
		{options + "{align-by-socket: 'true'}", `"align-by-socket" is no option`},
		{options + "{full-pcpus-only: always}", `want true or false, not "always"`},
		{options + "{prefer-align-cpus-by-uncorecache: 'true', distribute-cpus-across-numa: 'true'}", "exclude each other"},
		{options + "{distribute-cpus-across-numa: 'true'}\nfeatureGates: {CPUManagerPolicyBetaOptions: false}", "needs the feature gate"},
		{aligned + "{max-allowable-numa-nodes: '4'}", "want a number from 8"},
		{aligned + "{closest: 'true'}", `"closest" is no option`},
		{"memoryManagerPolicy: Static", "Static needs reservedMemory"},
		{"reservedMemory: [{numaNode: 0, limits: {cpu: '1'}}]", `not "cpu"`},
		{"reservedMemory: [{numaNode: 0, limits: {memory: '0'}}]", "more than zero"},
		{"reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}, {numaNode: 0, limits: {memory: 2Gi}}]", "has memory twice"},
	} {
		if _, _, err := loadLayers(t, c.layers); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.layers, err, c.want)
		}
	}
}
