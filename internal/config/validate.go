package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelet/keelet/internal/base/nodelabel"
	"github.com/keelet/keelet/internal/serve/server"
	"github.com/keelet/keelet/internal/sys/machine"
)

// complete fills in the defaults that depend on other settings.
func (l *loader) complete() {
	c := &l.config
	if c.NodeName = strings.TrimSpace(c.NodeName); c.NodeName == "" {
		var err error
		c.NodeName, err = os.Hostname()
		l.fail(err)
	}
	c.NodeName = strings.ToLower(c.NodeName)

	c.RootDir = cmp.Or(c.RootDir, l.settingOf(&c.RootDir).text())
	c.CertDir = cmp.Or(c.CertDir, filepath.Join(c.RootDir, "pki"))
	// Others are given these paths, and have another working directory.
	for _, path := range []*string{&c.RootDir, &c.CertDir, &c.PodLogsDir} {
		var err error
		*path, err = filepath.Abs(*path)
		l.fail(err)
	}

	l.completeOCI()

	// A flag can make these zero, which would be a loop without a pause or a call that always fails.
	c.NodeStatusUpdateFrequency.Duration = cmp.Or(c.NodeStatusUpdateFrequency.Duration, 10*time.Second)
	c.RuntimeRequestTimeout.Duration = cmp.Or(c.RuntimeRequestTimeout.Duration, 2*time.Minute)
	// These two are empty while their gates are off.
	c.CrashLoopBackOff.Max.Duration = cmp.Or(c.CrashLoopBackOff.Max.Duration, 5*time.Minute)
	c.PullVerification = cmp.Or(c.PullVerification, "NeverVerify")
	c.TLSMinVersion = cmp.Or(c.TLSMinVersion, l.settingOf(&c.TLSMinVersion).text())
	c.SeccompDefault = c.SeccompDefault || l.seccompFlag

	if c.MaxParallelImagePulls == 0 && c.SerializeImagePulls {
		c.MaxParallelImagePulls = 1
	}
	// The kubelet's default is 1, with which a stalled pull holds up every other pod's.
	c.MaxParallelImagePulls = cmp.Or(c.MaxParallelImagePulls, 8)
	c.SerializeImagePulls = c.MaxParallelImagePulls == 1

	if count := c.ReservedSystemCPUs.Count(); count > 0 {
		delete(c.KubeReserved, v1.ResourceCPU)
		if c.SystemReserved == nil {
			c.SystemReserved = v1.ResourceList{}
		}
		c.SystemReserved[v1.ResourceCPU] = *resource.NewQuantity(int64(count), resource.DecimalSI)
	}
}

// require records an error unless ok is set, against whichever file or flag set the given field.
func (l *loader) require(ok bool, field any, format string, args ...any) {
	if !ok {
		l.fail(fmt.Errorf("%s: %s", l.originOf(field), fmt.Sprintf(format, args...)))
	}
}

// ignore gives one warning for the entries of a field that have no effect, if there are any.
func (l *loader) ignore(field any, entries []string, why string) {
	if len(entries) > 0 {
		l.warn("%s: ignoring %s: %s", l.originOf(field), strings.Join(entries, " and "), why)
	}
}

func (l *loader) originOf(field any) string {
	s := l.settingOf(field)
	return cmp.Or(s.origin, s.field, "--"+s.flag)
}

func (l *loader) oneOf(field *string, values ...string) {
	l.require(slices.Contains(values, *field), field, "want %s, not %q", strings.Join(slices.DeleteFunc(slices.Clone(values), func(v string) bool { return v == "" }), " or "), *field)
}

func (l *loader) between(field *int32, least, most int32) {
	l.require(least <= *field && *field <= most, field, "want a number from %d to %d, not %d", least, most, *field)
}

func (l *loader) atLeast(field *int32, least int32) {
	l.require(least <= *field, field, "want at least %d, not %d", least, *field)
}

func (l *loader) durationBetween(field *Duration, least, most time.Duration) {
	l.require(least <= field.Duration && field.Duration <= most, field, "want a duration from %v to %v, not %v", least, most, field.Duration)
}

func (l *loader) validate() {
	c := &l.config
	for _, s := range l.settings {
		if d, ok := reflect.TypeAssert[*Duration](s.value.Addr()); ok && s.implemented {
			l.require(d.Duration >= 0, d, "want a positive duration, not %v", d.Duration)
		}
	}
	l.durationBetween(&c.CrashLoopBackOff.Max, time.Second, 5*time.Minute)
	l.durationBetween(&c.CPUCFSQuotaPeriod, time.Millisecond, time.Second)
	l.between(&c.Port, 1, 65535)
	l.between(&c.HealthzPort, 0, 65535)
	l.between(&c.ReadOnlyPort, 0, 65535)
	l.require(c.EnableSystemLogHandler || !c.EnableSystemLogQuery, &c.EnableSystemLogQuery, "needs enableSystemLogHandler")
	l.between(&c.OOMScoreAdj, -1000, 1000)
	for _, count := range []*int32{&c.MaxPods, &c.PodsPerCore, &c.EventRecordQPS, &c.EventBurst, &c.MaxParallelImagePulls,
		&c.KubeAPIQPS, &c.KubeAPIBurst, &c.RegistryPullQPS, &c.RegistryBurst} {
		l.atLeast(count, 0)
	}
	l.atLeast(&c.NodeLeaseDurationSeconds, 1)
	l.atLeast(&c.NodeStatusMaxImages, -1)
	l.atLeast(&c.ContainerLogMaxFiles, 2)
	l.require(c.ContainerLogMaxSize.Sign() > 0, &c.ContainerLogMaxSize, "want a positive size, not %v", &c.ContainerLogMaxSize)
	l.oneOf(&c.Cloud, "", "external")
	l.oneOf(&c.CgroupDriver, "cgroupfs", "systemd")
	l.oneOf(&c.Authorization.Mode, "Webhook", "AlwaysAllow")
	l.oneOf(&c.Logging.Format, "text", "json")
	l.oneOf(&c.PullVerification, "NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify")
	for _, endpoint := range []*string{&c.ContainerRuntimeEndpoint, &c.ImageServiceEndpoint} {
		l.require(*endpoint == "" || filepath.IsAbs(strings.TrimPrefix(*endpoint, "unix://")), endpoint, "want a socket such as unix:///run/containerd/containerd.sock, not %q", *endpoint)
	}
	l.require(c.MaxOpenFiles >= 0, &c.MaxOpenFiles, "want at least 0, not %d", c.MaxOpenFiles)
	l.require(c.LockFile != "" || !c.ExitOnLockContention, &c.ExitOnLockContention, "needs --lock-file")
	l.validateOCI()
	l.validateStaticPodURL()
	l.validatePodCIDR()
	l.validateResources()
	l.validateCgroups()
	l.validatePlacement()
	l.validateIsolation()
	l.validateProtection()
	l.validateNode()
	l.validateTLS()
}

func (l *loader) validateResources() {
	c := &l.config
	for _, reserved := range []*v1.ResourceList{&c.SystemReserved, &c.KubeReserved} {
		for _, name := range slices.Sorted(maps.Keys(*reserved)) {
			known := slices.Contains([]v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage, machine.PID}, name)
			l.require(known, reserved, "want cpu, memory, ephemeral-storage or pid, not %q", name)
			quantity := (*reserved)[name]
			l.require(quantity.Sign() >= 0, reserved, "%q is negative", name)
		}
	}
}

func (l *loader) validateNode() {
	c := &l.config
	l.require(len(validation.IsDNS1123Subdomain(c.NodeName)) == 0, &c.NodeName, "the node's name must be a DNS name, not %q", c.NodeName)
	l.validateNodeIPs()

	pair := func(field any, key, value string) {
		for _, cause := range validation.IsQualifiedName(key) {
			l.require(false, field, "key %q: %s", key, cause)
		}
		for _, cause := range validation.IsValidLabelValue(value) {
			l.require(false, field, "value %q: %s", value, cause)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(c.NodeLabels)) {
		pair(&c.NodeLabels, key, c.NodeLabels[key])
		l.require(nodelabel.MaySetItself(key), &c.NodeLabels, "a node may not give itself the label %q; set it with kubectl label", key)
	}
	for _, taint := range c.RegisterWithTaints {
		pair(&c.RegisterWithTaints, taint.Key, taint.Value)
		known := slices.Contains([]v1.TaintEffect{v1.TaintEffectNoSchedule, v1.TaintEffectPreferNoSchedule, v1.TaintEffectNoExecute}, taint.Effect)
		l.require(known, &c.RegisterWithTaints, "want the effect NoSchedule, PreferNoSchedule or NoExecute, not %q", taint.Effect)
	}
}

func (l *loader) validateTLS() {
	c := &l.config
	l.require(c.TLSCertFile != "" || c.TLSPrivateKeyFile == "", &c.TLSPrivateKeyFile, "needs tlsCertFile too")
	l.require(c.TLSCertFile == "" || c.TLSPrivateKeyFile != "", &c.TLSCertFile, "needs tlsPrivateKeyFile too")
	l.require(c.BootstrapKubeconfig == "" || c.Kubeconfig != "", &c.BootstrapKubeconfig, "needs --kubeconfig, the file to write")
	_, err := server.TLSVersion(c.TLSMinVersion)
	l.require(err == nil, &c.TLSMinVersion, "%v", err)
	_, err = server.CipherSuites(c.TLSCipherSuites)
	l.require(err == nil, &c.TLSCipherSuites, "%v", err)
	_, err = server.Curves(c.TLSCurvePreferences)
	l.require(err == nil, &c.TLSCurvePreferences, "%v", err)
}
