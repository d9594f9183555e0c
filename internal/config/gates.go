package config

import (
	"maps"
	"slices"

	"github.com/keelet/keelet/internal/manifest"
)

// Gate is the name of a feature gate.
type Gate string

// The gates that keelet honours.
const (
	ClusterTrustBundleProjection       Gate = "ClusterTrustBundleProjection"
	ComponentFlagz                     Gate = "ComponentFlagz"
	ComponentStatusz                   Gate = "ComponentStatusz"
	ContainerCheckpoint                Gate = "ContainerCheckpoint"
	ContainerRestartRules              Gate = "ContainerRestartRules"
	CPUManagerPolicyBetaOptions        Gate = "CPUManagerPolicyBetaOptions"
	CustomCPUCFSQuotaPeriod            Gate = "CustomCPUCFSQuotaPeriod"
	DefaultPodSysctls                  Gate = "DefaultPodSysctls"
	EnvFiles                           Gate = "EnvFiles"
	ExtendWebSocketsToKubelet          Gate = "ExtendWebSocketsToKubelet"
	GracefulNodeShutdown               Gate = "GracefulNodeShutdown"
	ShutdownByPodPriority              Gate = "GracefulNodeShutdownBasedOnPodPriority"
	HugepageAwareEviction              Gate = "HugepageAwareEviction"
	PodLevelResize                     Gate = "InPlacePodLevelResourcesVerticalScaling"
	KubeletCrashLoopBackOffMax         Gate = "KubeletCrashLoopBackOffMax"
	KubeletEnsureSecretPulledImages    Gate = "KubeletEnsureSecretPulledImages"
	KubeletInUserNamespace             Gate = "KubeletInUserNamespace"
	TokensForCredentialProviders       Gate = "KubeletServiceAccountTokenForCredentialProviders"
	MemoryQoS                          Gate = "MemoryQoS"
	PodLevelResources                  Gate = "PodLevelResources"
	PodsAPI                            Gate = "PodsAPI"
	QOSReserved                        Gate = "QOSReserved"
	ReloadKubeletClientCAFile          Gate = "ReloadKubeletClientCAFile"
	ReloadKubeletServerCertificateFile Gate = "ReloadKubeletServerCertificateFile"
	ResourceHealthStatus               Gate = "ResourceHealthStatus"
	RestartAllContainers               Gate = "RestartAllContainersOnContainerExits"
	RotateKubeletServerCertificate     Gate = "RotateKubeletServerCertificate"
)

// These two set each gate of their stage that is not named itself.
const (
	allAlpha Gate = "AllAlpha"
	allBeta  Gate = "AllBeta"
)

// gateSpec is what the kubelet makes of a gate.
type gateSpec struct {
	on, locked bool
	// builtIn means that keelet has the feature whatever the gate says.
	builtIn bool
	// stage is allAlpha, allBeta or nothing.
	stage Gate
	// needs is a gate without which this one is off.
	needs Gate
	// effect says what the value that is not the default does in keelet, if anything.
	effect string
}

// gateSpecs lists the gates that the kubelet reads on Linux.
func gateSpecs() map[Gate]gateSpec {
	beta := func(effect string, needs Gate) gateSpec {
		return gateSpec{on: true, stage: allBeta, needs: needs, effect: effect}
	}
	specs := map[Gate]gateSpec{
		allAlpha:                           {effect: "Turns on the alpha gates of this table"},
		allBeta:                            {on: true, effect: "Turns off the beta gates of this table"},
		CustomCPUCFSQuotaPeriod:            {on: true, effect: "cpuCFSQuotaPeriod must be 100ms"},
		GracefulNodeShutdown:               beta("shutdownGracePeriod is refused", ""),
		ShutdownByPodPriority:              beta("shutdownGracePeriodByPodPriority is refused", GracefulNodeShutdown),
		KubeletCrashLoopBackOffMax:         beta("crashLoopBackOff is refused", ""),
		KubeletEnsureSecretPulledImages:    beta("Any pod may use an image that is present", ""),
		RotateKubeletServerCertificate:     beta("serverTLSBootstrap is refused", ""),
		ClusterTrustBundleProjection:       {on: true, needs: "ClusterTrustBundle", effect: "A pod that projects a trust bundle does not start"},
		ContainerRestartRules:              beta("A container's own restartPolicy and restartPolicyRules are ignored; sidecars stay", ""),
		RestartAllContainers:               beta("The Node does not declare it, and rejects a pod that has such a rule", ContainerRestartRules),
		PodLevelResources:                  beta("A pod that has spec.resources is rejected", ""),
		PodLevelResize:                     beta("The Node does not declare it, so the API server refuses to resize a pod's own resources", PodLevelResources),
		MemoryQoS:                          beta("Memory is neither throttled nor protected from reclaim, and the settings that ask for it are refused", ""),
		QOSReserved:                        {stage: allAlpha, effect: "qosReserved takes effect"},
		KubeletInUserNamespace:             beta("A machine-wide sysctl that cannot be set stops the agent", ""),
		HugepageAwareEviction:              beta("Eviction counts the pool of huge pages as available memory", ""),
		EnvFiles:                           beta("A variable with a fileKeyRef is empty", ""),
		TokensForCredentialProviders:       beta("A credential provider with tokenAttributes is refused", ""),
		ComponentFlagz:                     beta("/flagz is not served", ""),
		ComponentStatusz:                   beta("/statusz is not served", ""),
		ContainerCheckpoint:                beta("/checkpoint is not served", ""),
		PodsAPI:                            beta("The Pods API's socket is not served", ""),
		ReloadKubeletClientCAFile:          beta("clientCAFile is read only at start-up", ""),
		ReloadKubeletServerCertificateFile: beta("The serving certificate's files are read only at start-up", ""),
		CPUManagerPolicyBetaOptions:        beta("The option distribute-cpus-across-numa is refused", ""),
		ResourceHealthStatus:               beta("A container's status does not show the health of its devices", ""),
		"GitRepoVolumeDriver":              {locked: true},
	}
	add := func(spec gateSpec, names ...Gate) {
		for _, name := range names {
			specs[name] = spec
		}
	}
	add(beta("", ""), ExtendWebSocketsToKubelet)
	add(gateSpec{stage: allAlpha, effect: "defaultPodSysctls is accepted"}, DefaultPodSysctls)
	add(gateSpec{stage: allAlpha, builtIn: true},
		"AtomicWriteVolumeUserFields", "ContainerStopSignals", "EmptyDirVolumeMode",
		"EventedPLEG", "GRPCContainerProbeTLS", "H2CContainerProbe",
		"PodLogsQuerySplitStreams", "TaintTolerationComparisonOperators")

	// keelet lacks the features of the rest, unless they are locked on.
	add(beta("", ""), "KubeletSeparateDiskGC", "ResourceHealthStatusMessage", "TopologyManagerPolicyBetaOptions")
	add(gateSpec{on: true}, "ClusterTrustBundle", "KubeletPodResourcesListUseActivePods", "PodCertificateRequest", "SELinuxMount")
	add(gateSpec{}, "AllowDNSOnlyNodeCSR", "ChangeContainerStatusOnKubeletRestart", "KubeletRegistrationGetOnExistsOnly")
	add(gateSpec{stage: allBeta}, "DRAWorkloadResourceClaims", "LocalStorageCapacityIsolationFSQuotaMonitoring", "PodAndContainerStatsFromCRI",
		"PodLevelResourceManagers")
	add(gateSpec{stage: allAlpha},
		"CPUManagerPolicyAlphaOptions", "CRIListStreaming", "CSIVolumeHealth",
		"DRANodeAllocatableResources", "DRAOptionalNodeOperations", "ImageVolumeWithDigest",
		"InPlacePodVerticalScalingExclusiveCPUs", "InPlacePodVerticalScalingExclusiveMemory", "InPlacePodVerticalScalingMemoryBackedVolumes",
		"InPlacePodVerticalScalingSchedulerPreemption", "KubeletAllocatedPodsEndpoint", "ReduceDefaultCrashLoopBackOffDecay",
		"TopologyManagerPolicyAlphaOptions")
	add(gateSpec{on: true, locked: true}, "DRAExtendedResource", "DisableCPUQuotaWithExclusiveCPUs", "DisableNodeKubeProxyVersion",
		"DynamicResourceAllocation", "ImageMaximumGCAge", "ImageVolume", "InPlacePodVerticalScaling", "InPlacePodVerticalScalingInitContainers",
		"KubeletFineGrainedAuthz", "KubeletPSI", "KubeletPodResourcesGet", "MutableCSINodeAllocatableCount", "NodeDeclaredFeatures",
		"NodeLogQuery", "NodeSwap", "PLEGOnDemandRelist", "PodReadyToStartContainersCondition", "RecoverVolumeExpansionFailure",
		"RecursiveReadOnlyMounts", "SELinuxChangePolicy", "SELinuxMountReadWriteOncePod", "SupplementalGroupsPolicy",
		"TopologyManagerPolicyOptions", "UserNamespacesSupport")
	return specs
}

// FeatureGates holds the gates that were given.
type FeatureGates map[Gate]bool

// Enabled reports whether a gate is on, as given or by the kubelet's default.
func (g FeatureGates) Enabled(gate Gate) bool {
	spec := gateSpecs()[gate]
	if spec.needs != "" && !g.Enabled(spec.needs) {
		return false
	}
	if on, given := g[gate]; given {
		return on
	}
	if on, given := g[spec.stage]; given && spec.stage != "" {
		return on
	}
	return spec.on
}

// TurnedOff reports whether a gate that is on by default is off.
func (g FeatureGates) TurnedOff(gate Gate) bool { return gateSpecs()[gate].on && !g.Enabled(gate) }

// dropGatedDefaults removes the defaults that a gate which is off withholds.
func (l *loader) dropGatedDefaults() {
	c := &l.config
	for gate, s := range map[Gate]*setting{
		KubeletCrashLoopBackOffMax:      l.settingOf(&c.CrashLoopBackOff.Max),
		KubeletEnsureSecretPulledImages: l.settingOf(&c.PullVerification),
	} {
		if !c.FeatureGates.Enabled(gate) && s.origin == "" {
			s.store(nil, "")
		}
	}
}

func (l *loader) validateGates() {
	c := &l.config
	specs := gateSpecs()
	var known []string
	for name := range specs {
		known = append(known, string(name))
	}
	slices.Sort(known)
	origin := l.originOf(&c.FeatureGates)
	for _, name := range slices.Sorted(maps.Keys(c.FeatureGates)) {
		on := c.FeatureGates[name]
		switch spec, isKnown := specs[name]; {
		case !isKnown:
			// It may be another component's: installers give one list to all of them.
			l.warn("%s: %q is no gate of the node agent, and has no effect%s", origin, name, suggest(manifest.Nearest(string(name), known)))
		case spec.locked:
			l.require(on == spec.on, &c.FeatureGates, "%s is locked to %t", name, spec.on)
		case spec.builtIn && !on:
			l.warn("%s: %s=false has no effect: keelet always has this feature", origin, name)
		case on && !spec.on && !spec.builtIn && spec.effect == "":
			l.warn("%s: %s has no effect: keelet does not support this gate, which is off by default", origin, name)
		case on && spec.needs != "":
			l.require(c.FeatureGates.Enabled(spec.needs), &c.FeatureGates, "%s needs %s, which is off", name, spec.needs)
		}
	}

	needs := func(gate Gate, used bool, field any) {
		l.require(!used || c.FeatureGates.Enabled(gate), field, "needs the feature gate %s, which is off", gate)
	}
	given := func(field any) bool { return l.settingOf(field).origin != "" }
	needs(CustomCPUCFSQuotaPeriod, c.CPUCFSQuotaPeriod.Milliseconds() != 100, &c.CPUCFSQuotaPeriod)
	needs(GracefulNodeShutdown, c.ShutdownGracePeriod.Duration > 0, &c.ShutdownGracePeriod)
	needs(ShutdownByPodPriority, len(c.ShutdownGracePeriodByPodPriority) > 0, &c.ShutdownGracePeriodByPodPriority)
	needs(KubeletCrashLoopBackOffMax, given(&c.CrashLoopBackOff.Max), &c.CrashLoopBackOff.Max)
	needs(KubeletEnsureSecretPulledImages, given(&c.PullVerification), &c.PullVerification)
	needs(KubeletEnsureSecretPulledImages, len(c.PreloadedImages) > 0, &c.PreloadedImages)
	needs(RotateKubeletServerCertificate, c.ServerTLSBootstrap, &c.ServerTLSBootstrap)
}
