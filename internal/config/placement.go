package config

import (
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/placement"
)

// The options of the CPU manager and of the topology manager.
const (
	fullCores         = "full-pcpus-only"
	strictReservation = "strict-cpu-reservation"
	alignByCache      = "prefer-align-cpus-by-uncorecache"
	spreadAcrossNodes = "distribute-cpus-across-numa"

	preferClosest   = "prefer-closest-numa-nodes"
	maxNodes        = "max-allowable-numa-nodes"
	defaultMaxNodes = 8
)

// Placement returns the policies of the CPU, memory and topology managers.
func (c *Config) Placement() placement.Policy {
	// All have been checked.
	isOn := func(options map[string]string, name string) bool {
		on, _ := strconv.ParseBool(options[name])
		return on
	}
	policy := placement.Policy{StaticCPUs: c.CPUManagerPolicy == "static", StaticMemory: c.MemoryManagerPolicy == "Static"}
	policy.ReservedCPUs, _ = cpuset.Parse(string(c.ReservedSystemCPUs))
	if options := c.CPUManagerPolicyOptions; policy.StaticCPUs {
		policy.ReservedCount = c.reservedCPUs()
		policy.FullCores, policy.StrictReservation = isOn(options, fullCores), isOn(options, strictReservation)
		policy.AlignByCache, policy.SpreadAcrossNodes = isOn(options, alignByCache), isOn(options, spreadAcrossNodes)
	}
	policy.ReservedMemory = map[int]map[v1.ResourceName]uint64{}
	for _, reserved := range c.ReservedMemory {
		node := int(reserved.NUMANode)
		if policy.ReservedMemory[node] == nil {
			policy.ReservedMemory[node] = map[v1.ResourceName]uint64{}
		}
		for name, amount := range reserved.Limits {
			policy.ReservedMemory[node][name] = uint64(quantity.Value(&amount))
		}
	}
	if options := c.TopologyManagerPolicyOptions; c.TopologyManagerPolicy != "none" {
		policy.Alignment, policy.AlignPods = placement.Alignment(c.TopologyManagerPolicy), c.TopologyManagerScope == "pod"
		given, _ := strconv.Atoi(options[maxNodes])
		policy.PreferClosest, policy.MaxNodes = isOn(options, preferClosest), max(given, defaultMaxNodes)
	}
	return policy
}

// reservedCPUs returns how many CPUs the reservations take, rounded up.
func (c *Config) reservedCPUs() int {
	sum := c.SystemReserved.Cpu().DeepCopy()
	sum.Add(*c.KubeReserved.Cpu())
	return int(min(quantity.Value(&sum), 1<<20))
}

func (l *loader) validatePlacement() {
	c := &l.config
	l.oneOf(&c.CPUManagerPolicy, "none", "static")
	l.oneOf(&c.MemoryManagerPolicy, "None", "Static")
	l.oneOf(&c.TopologyManagerPolicy, "none", string(placement.BestEffort), string(placement.Restricted), string(placement.SingleNode))
	l.oneOf(&c.TopologyManagerScope, "container", "pod")
	l.validateCPUManager()
	l.validateReservedMemory()
	if c.TopologyManagerPolicy == "none" {
		return
	}
	options := &c.TopologyManagerPolicyOptions
	for _, name := range slices.Sorted(maps.Keys(*options)) {
		if value := (*options)[name]; name == maxNodes {
			count, _ := strconv.Atoi(value)
			l.require(count >= defaultMaxNodes, options, "%s: want a number from %d, not %q", name, defaultMaxNodes, value)
		} else {
			l.requireSwitch(options, name, preferClosest)
		}
	}
}

// requireSwitch checks an option that is true or false.
func (l *loader) requireSwitch(options *map[string]string, name string, known ...string) {
	_, err := strconv.ParseBool((*options)[name])
	l.require(slices.Contains(known, name), options, "%q is no option that keelet has; it has none of the alpha ones", name)
	l.require(err == nil || !slices.Contains(known, name), options, "%s: want true or false, not %q", name, (*options)[name])
}

func (l *loader) validateCPUManager() {
	c, options := &l.config, &l.config.CPUManagerPolicyOptions
	if c.CPUManagerPolicy != "static" {
		l.require(len(*options) == 0, options, "needs cpuManagerPolicy: static")
		return
	}
	l.require(c.reservedCPUs() > 0, &c.CPUManagerPolicy, "static needs reservedSystemCPUs, or some cpu in systemReserved or kubeReserved")
	for _, name := range slices.Sorted(maps.Keys(*options)) {
		l.requireSwitch(options, name, fullCores, strictReservation, alignByCache, spreadAcrossNodes)
		l.require(name != spreadAcrossNodes || c.FeatureGates.Enabled(CPUManagerPolicyBetaOptions), options,
			"%s needs the feature gate %s, which is off", name, CPUManagerPolicyBetaOptions)
	}
	policy := c.Placement()
	l.require(!policy.AlignByCache || !policy.SpreadAcrossNodes, options, "%s and %s exclude each other", alignByCache, spreadAcrossNodes)
}

func (l *loader) validateReservedMemory() {
	c, field := &l.config, &l.config.ReservedMemory
	seen := map[int32][]v1.ResourceName{}
	for _, reserved := range *field {
		for _, name := range slices.Sorted(maps.Keys(reserved.Limits)) {
			amount := reserved.Limits[name]
			l.require(podspec.IsMemory(name), field, "want memory or a size of huge pages, not %q", name)
			l.require(amount.Sign() > 0, field, "%s on NUMA node %d must be more than zero", name, reserved.NUMANode)
			l.require(!slices.Contains(seen[reserved.NUMANode], name), field, "has %s twice for NUMA node %d", name, reserved.NUMANode)
			seen[reserved.NUMANode] = append(seen[reserved.NUMANode], name)
		}
	}
	l.require(c.MemoryManagerPolicy != "Static" || len(*field) > 0, &c.MemoryManagerPolicy, "Static needs reservedMemory")
}
