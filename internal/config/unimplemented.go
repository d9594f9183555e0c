package config

import "encoding/json"

// unimplemented holds the kubelet's other settings. Each is read, so that a
// malformed one is still an error, and gets one warning unless it is zero or has
// its quiet value.
type unimplemented struct {
	RuntimeCgroups             string   `json:"-" flag:"runtime-cgroups"`
	LockFile                   string   `json:"-" flag:"lock-file"`
	ExitOnLockContention       bool     `json:"-" flag:"exit-on-lock-contention"`
	MinimumContainerTTL        Duration `json:"-" flag:"minimum-container-ttl-duration"`
	MaxDeadContainers          int32    `json:"-" flag:"maximum-dead-containers"`
	MaxDeadPerContainer        int32    `json:"-" flag:"maximum-dead-containers-per-container"`
	MounterPath                string   `json:"-" flag:"experimental-mounter-path"`
	AllocatableIgnoresEviction bool     `json:"-" flag:"experimental-allocatable-ignore-eviction"`
	PodInfraContainerImage     string   `json:"-" flag:"pod-infra-container-image"`

	SyncFrequency                             Duration                   `json:"syncFrequency" flag:"sync-frequency"`
	HTTPCheckFrequency                        Duration                   `json:"httpCheckFrequency" flag:"http-check-frequency"`
	StaticPodURL                              string                     `json:"staticPodURL" flag:"manifest-url"`
	StaticPodURLHeader                        map[string]json.RawMessage `json:"staticPodURLHeader" flag:"manifest-url-header"`
	ReadOnlyPort                              int32                      `json:"readOnlyPort" flag:"read-only-port"`
	TLSCurvePreferences                       []int32                    `json:"tlsCurvePreferences"`
	RegistryPullQPS                           int32                      `json:"registryPullQPS" flag:"registry-qps"`
	RegistryBurst                             int32                      `json:"registryBurst" flag:"registry-burst"`
	EnableContentionProfiling                 bool                       `json:"enableContentionProfiling" flag:"contention-profiling"`
	StreamingConnectionIdleTimeout            Duration                   `json:"streamingConnectionIdleTimeout" flag:"streaming-connection-idle-timeout"`
	VolumeStatsAggPeriod                      Duration                   `json:"volumeStatsAggPeriod" flag:"volume-stats-agg-period"`
	KubeletCgroups                            string                     `json:"kubeletCgroups" flag:"kubelet-cgroups"`
	SystemCgroups                             string                     `json:"systemCgroups" flag:"system-cgroups"`
	CPUManagerPolicy                          string                     `json:"cpuManagerPolicy" flag:"cpu-manager-policy" quiet:"none"`
	CPUManagerPolicyOptions                   map[string]json.RawMessage `json:"cpuManagerPolicyOptions" flag:"cpu-manager-policy-options"`
	CPUManagerReconcilePeriod                 Duration                   `json:"cpuManagerReconcilePeriod" flag:"cpu-manager-reconcile-period"`
	MemoryManagerPolicy                       string                     `json:"memoryManagerPolicy" flag:"memory-manager-policy" quiet:"None"`
	TopologyManagerPolicy                     string                     `json:"topologyManagerPolicy" flag:"topology-manager-policy" quiet:"none"`
	TopologyManagerScope                      string                     `json:"topologyManagerScope" flag:"topology-manager-scope"`
	TopologyManagerPolicyOptions              map[string]json.RawMessage `json:"topologyManagerPolicyOptions" flag:"topology-manager-policy-options"`
	QOSReserved                               map[string]json.RawMessage `json:"qosReserved" flag:"qos-reserved"`
	HairpinMode                               string                     `json:"hairpinMode" flag:"hairpin-mode"`
	PodCIDR                                   string                     `json:"podCIDR" flag:"pod-cidr"`
	RunOnce                                   bool                       `json:"runOnce" flag:"runonce"`
	MaxOpenFiles                              int64                      `json:"maxOpenFiles" flag:"max-open-files"`
	ContentType                               string                     `json:"contentType" flag:"kube-api-content-type" quiet:"application/vnd.kubernetes.protobuf"`
	KubeAPIQPS                                int32                      `json:"kubeAPIQPS" flag:"kube-api-qps"`
	KubeAPIBurst                              int32                      `json:"kubeAPIBurst" flag:"kube-api-burst"`
	EnableControllerAttachDetach              bool                       `json:"enableControllerAttachDetach" flag:"enable-controller-attach-detach"`
	ProtectKernelDefaults                     bool                       `json:"protectKernelDefaults" flag:"protect-kernel-defaults"`
	MakeIPTablesUtilChains                    bool                       `json:"makeIPTablesUtilChains" flag:"make-iptables-util-chains"`
	IPTablesMasqueradeBit                     int32                      `json:"iptablesMasqueradeBit"`
	IPTablesDropBit                           int32                      `json:"iptablesDropBit"`
	FeatureGates                              map[string]bool            `json:"featureGates" flag:"feature-gates"`
	FailSwapOn                                bool                       `json:"failSwapOn" flag:"fail-swap-on"`
	MemorySwap                                map[string]json.RawMessage `json:"memorySwap"`
	ContainerLogMaxWorkers                    int32                      `json:"containerLogMaxWorkers"`
	ContainerLogMonitorInterval               Duration                   `json:"containerLogMonitorInterval"`
	ConfigMapAndSecretChangeDetectionStrategy string                     `json:"configMapAndSecretChangeDetectionStrategy"`
	ShowHiddenMetricsForVersion               string                     `json:"showHiddenMetricsForVersion"`
	SystemReservedCgroup                      string                     `json:"systemReservedCgroup" flag:"system-reserved-cgroup"`
	KubeReservedCgroup                        string                     `json:"kubeReservedCgroup" flag:"kube-reserved-cgroup"`
	DefaultPodSysctls                         map[string]json.RawMessage `json:"defaultPodSysctls"`
	VolumePluginDir                           string                     `json:"volumePluginDir" flag:"volume-plugin-dir"`
	KernelMemcgNotification                   bool                       `json:"kernelMemcgNotification" flag:"kernel-memcg-notification"`
	EnableSystemLogHandler                    bool                       `json:"enableSystemLogHandler"`
	EnableSystemLogQuery                      bool                       `json:"enableSystemLogQuery"`
	ReservedMemory                            []json.RawMessage          `json:"reservedMemory" flag:"reserved-memory"`
	EnableProfilingHandler                    bool                       `json:"enableProfilingHandler"`
	EnableDebugFlagsHandler                   bool                       `json:"enableDebugFlagsHandler"`
	MemoryThrottlingFactor                    float64                    `json:"memoryThrottlingFactor"`
	MemoryReservationPolicy                   string                     `json:"memoryReservationPolicy"`
	Tracing                                   map[string]json.RawMessage `json:"tracing"`
	FailCgroupV1                              bool                       `json:"failCgroupV1" flag:"fail-cgroupv1"`
	UserNamespaces                            map[string]json.RawMessage `json:"userNamespaces"`

	Logging struct {
		FlushFrequency json.RawMessage   `json:"flushFrequency" flag:"log-flush-frequency"`
		VModule        []json.RawMessage `json:"vmodule" flag:"vmodule"`
		Options        json.RawMessage   `json:"options"`
	} `json:"logging"`
}
