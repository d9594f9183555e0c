package config

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// TieredReservation is the memoryReservationPolicy that protects what pods request.
const TieredReservation = "TieredReservation"

// LimitedSwap is the swapBehavior that gives Burstable pods swap.
const LimitedSwap = "LimitedSwap"

// compressible ends the values of enforceNodeAllocatable that enforce only the CPU.
const compressible = "-compressible"

// reservation is what is kept for some of the host's daemons.
type reservation struct {
	// key is its name in enforceNodeAllocatable.
	key       string
	cgroup    *string
	resources *v1.ResourceList
}

func (c *Config) reservations() []reservation {
	return []reservation{
		{"system-reserved", &c.SystemReservedCgroup, &c.SystemReserved},
		{"kube-reserved", &c.KubeReservedCgroup, &c.KubeReserved},
	}
}

// Enforces reports whether enforceNodeAllocatable has a value.
func (c *Config) Enforces(key string) bool { return slices.Contains(c.EnforceNodeAllocatable, key) }

// ReservedCgroups returns the resources to enforce on cgroups of the host's, by name.
func (c *Config) ReservedCgroups() map[string]v1.ResourceList {
	groups := map[string]v1.ResourceList{}
	for _, r := range c.reservations() {
		whole := c.Enforces(r.key)
		if !whole && !c.Enforces(r.key+compressible) {
			continue
		}
		group := path.Join("/", *r.cgroup)
		if groups[group] == nil {
			groups[group] = v1.ResourceList{}
		}
		for name, quantity := range *r.resources {
			if whole || name == v1.ResourceCPU {
				groups[group][name] = quantity
			}
		}
	}
	return groups
}

// QOSReservedPercent returns how much of a class's memory requests to keep from lower
// classes, or nil for nothing.
func (c *Config) QOSReservedPercent() *int64 {
	percent, ok := parsePercent(c.QOSReserved["memory"])
	if !ok || !c.FeatureGates.Enabled(QOSReserved) {
		return nil
	}
	return &percent
}

func parsePercent(text string) (percent int64, ok bool) {
	number, ok := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseInt(number, 10, 64)
	return percent, ok && err == nil && percent >= 0 && percent <= 100
}

func (l *loader) validateCgroups() {
	c := &l.config
	l.validateEnforcement()
	for _, group := range []*string{&c.SystemReservedCgroup, &c.KubeReservedCgroup, &c.KubeletCgroups, &c.SystemCgroups, &c.RuntimeCgroups} {
		l.require(!slices.Contains(strings.Split(*group, "/"), ".."), group, "want a cgroup such as /system.slice, not %q", *group)
	}
	if c.SystemCgroups != "" {
		l.require(c.CgroupRoot != "", &c.SystemCgroups, "needs cgroupRoot too, which may be /")
		l.require(path.Join("/", c.SystemCgroups) != "/", &c.SystemCgroups, "cannot be the root cgroup")
	}

	for _, name := range slices.Sorted(maps.Keys(c.QOSReserved)) {
		_, ok := parsePercent(c.QOSReserved[name])
		l.require(name == "memory", &c.QOSReserved, "want memory, not %q", name)
		l.require(ok, &c.QOSReserved, "want a whole percentage from 0%% to 100%%, not %q", c.QOSReserved[name])
	}
	if !c.FeatureGates.Enabled(QOSReserved) {
		l.ignore(&c.QOSReserved, slices.Sorted(maps.Keys(c.QOSReserved)), "the feature gate QOSReserved is off")
	}

	l.oneOf(&c.MemorySwap.SwapBehavior, "", "NoSwap", LimitedSwap)
	l.oneOf(&c.MemoryReservationPolicy, "None", TieredReservation)
	hasQoS := c.FeatureGates.Enabled(MemoryQoS)
	l.require(hasQoS || c.MemoryReservationPolicy != TieredReservation, &c.MemoryReservationPolicy, "needs the feature gate MemoryQoS, which is off")
	if factor := &c.MemoryThrottlingFactor; l.settingOf(factor).origin != "" {
		const oldDefault = 0.9 // Installers wrote it into files while the gate was off.
		l.require(*factor > 0 && *factor <= 1, factor, "want a number above 0 and at most 1, not %v", *factor)
		l.require(hasQoS || *factor == oldDefault, factor, "needs the feature gate MemoryQoS, which is off")
	}
}

func (l *loader) validateEnforcement() {
	c, field := &l.config, &l.config.EnforceNodeAllocatable
	known := []string{"pods", "none"}
	for _, r := range c.reservations() {
		known = append(known, r.key, r.key+compressible)
		l.require(*r.cgroup == "" || c.ReservedSystemCPUs.Count() == 0, r.cgroup, "cannot be given with reservedSystemCPUs")
		whole, cpu := c.Enforces(r.key), c.Enforces(r.key+compressible)
		if !whole && !cpu {
			continue
		}
		l.require(!whole || !cpu, field, "want %s or %s, not both", r.key, r.key+compressible)
		l.require(*r.cgroup != "", field, "%s needs %s", r.key, l.settingOf(r.cgroup).field)
		l.require(len(*r.resources) > 0, field, "%s needs %s", r.key, l.settingOf(r.resources).field)
		l.require(c.CgroupsPerQOS, field, "%s needs cgroupsPerQOS", r.key)
	}
	for i, key := range *field {
		l.require(key == "" || slices.Contains(known, key), field, "want any of %s, not %q", strings.Join(known, ", "), key)
		l.require(slices.Index(*field, key) == i, field, "has %q twice", key)
		l.require(key != "none" || len(*field) == 1, field, "none cannot be given with another value")
	}
}
