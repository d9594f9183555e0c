package config

import (
	"maps"
	"math"
	"regexp"
	"slices"

	"k8s.io/component-helpers/node/util/sysctl"
)

// validateIsolation checks the settings for pods' namespaces.
func (l *loader) validateIsolation() {
	c := &l.config
	const unit = 1 << 16
	ids := &c.UserNamespaces.IDsPerPod
	l.require(*ids > 0 && *ids%unit == 0 && *ids <= math.MaxUint32, ids, "want a positive multiple of %d that fits 32 bits, not %d", unit, *ids)

	defaults := &c.DefaultPodSysctls
	if len(*defaults) == 0 {
		return
	}
	l.require(c.FeatureGates.Enabled(DefaultPodSysctls), defaults, "needs the feature gate %s", DefaultPodSysctls)
	const word = `[a-z0-9]([-_a-z0-9]*[a-z0-9])?`
	wellFormed := regexp.MustCompile(`^(` + word + `[./])*` + word + `$`)
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(*defaults)) {
		namespace, dotted, _ := sysctl.GetNamespace(name)
		l.require(len(name) <= 253 && wellFormed.MatchString(name), defaults, "%q is not the name of a sysctl", name)
		l.require(namespace != sysctl.UnknownNamespace, defaults, "%q is not known to be namespaced", name)
		l.require(!seen[dotted], defaults, "%q is given twice", dotted)
		seen[dotted] = true
	}
}
