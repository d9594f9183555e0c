// Package config reads a cluster node's settings: the kubelet's flags, and its
// KubeletConfiguration files.
//
// The types here are the one list of those settings. The reader, the flags and
// the tables in docs/configuration.md all follow from their tags:
//
//	json      the field's name in a file; without it the setting is only a flag
//	flag      the flag that overrides it
//	help      what it does
//	zero      "kept" if a zero is a value; otherwise it means the default
//	path      "file" if a relative path is taken from the file that gives it
//	quiet     the value that asks for nothing that keelet lacks
//	partial   the warning for a setting that does less than in the kubelet
//
// Upstream's own type is not used: it would link a metrics and a tracing stack.
package config

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/ledger"
)

// Duration is written like "1m30s".
type Duration = metav1.Duration

// Config holds the settings that keelet acts on. It encodes to JSON as a
// KubeletConfiguration.
type Config struct {
	File       string            `json:"-" flag:"config" help:"A KubeletConfiguration file, in YAML or JSON"`
	DropIns    string            `json:"-" flag:"config-dir" help:"A directory of *.conf files, applied over the file in name order"`
	Kubeconfig string            `json:"-" flag:"kubeconfig" help:"How to reach the API server; without it only static pods run"`
	NodeName   string            `json:"-" flag:"hostname-override" help:"The node's name, if it is not the host's"`
	NodeIPs    IPs               `json:"-" flag:"node-ip" help:"The node's address, or one of each family; found if not given"`
	NodeLabels map[string]string `json:"-" flag:"node-labels" help:"Labels to register the node with, as key=value,…"`
	RootDir    string            `json:"-" flag:"root-dir" help:"Holds pods' volumes, the agent's records and its local socket"`
	CertDir    string            `json:"-" flag:"cert-dir" help:"Holds the node's certificates (default ROOT-DIR/pki)"`
	Cloud      string            `json:"-" flag:"cloud-provider" help:"With external, a cloud controller initialises the node"`

	BootstrapKubeconfig string `json:"-" flag:"bootstrap-kubeconfig" help:"Credentials to ask for a client certificate with, while there is none of use"`
	RotateCertificates  bool   `json:"rotateCertificates" flag:"rotate-certificates" help:"Renew the client certificate before it expires"`
	ServerTLSBootstrap  bool   `json:"serverTLSBootstrap" flag:"rotate-server-certificates" help:"Ask the cluster for the serving certificate, and renew it; tlsCertFile overrules this"`

	CredentialProviderConfig string `json:"-" flag:"image-credential-provider-config" help:"A CredentialProviderConfig file, or a directory of them"`
	CredentialProviderBinDir string `json:"-" flag:"image-credential-provider-bin-dir" help:"Holds the credential provider plugins"`

	StaticPodPath      string   `json:"staticPodPath" flag:"pod-manifest-path" path:"file" help:"A manifest, or a directory of them, to run as static pods"`
	FileCheckFrequency Duration `json:"fileCheckFrequency" flag:"file-check-frequency" help:"How often static manifests are read again, besides on each change"`
	EarlyProbes        bool     `json:"earlyProbes" help:"Also try startup and readiness probes early, until they first pass (keelet only)"`
	CrashLoopBackOff   struct {
		Max Duration `json:"maxContainerRestartPeriod" help:"The longest wait between restarts, from 1s to 5m"`
	} `json:"crashLoopBackOff"`

	RegisterNode              bool     `json:"registerNode" flag:"register-node" help:"Create the Node if it does not exist"`
	RegisterWithTaints        Taints   `json:"registerWithTaints" flag:"register-with-taints" help:"Taints to register the node with; as a flag, key=value:effect,…"`
	ProviderID                string   `json:"providerID" flag:"provider-id" help:"The ID to register the node with"`
	NodeLeaseDurationSeconds  int32    `json:"nodeLeaseDurationSeconds" help:"The lease's length; it is renewed four times in that"`
	NodeStatusUpdateFrequency Duration `json:"nodeStatusUpdateFrequency" flag:"node-status-update-frequency" help:"How often the runtime's health is read (10s)"`
	NodeStatusReportFrequency Duration `json:"nodeStatusReportFrequency" help:"How often an unchanged status is written (5m, or nodeStatusUpdateFrequency if that is set)"`
	NodeStatusMaxImages       int32    `json:"nodeStatusMaxImages" flag:"node-status-max-images" zero:"kept" help:"The most images to list in the status; -1 for all"`
	EventRecordQPS            int32    `json:"eventRecordQPS" flag:"event-qps" zero:"kept" help:"Events sent per second; 0 for no limit"`
	EventBurst                int32    `json:"eventBurst" flag:"event-burst" help:"Events sent in a burst"`

	MaxPods                int32           `json:"maxPods" flag:"max-pods" help:"The most pods on the node"`
	PodsPerCore            int32           `json:"podsPerCore" flag:"pods-per-core" help:"Lowers maxPods to so many for each CPU"`
	SystemReserved         v1.ResourceList `json:"systemReserved" flag:"system-reserved" help:"Kept from pods for the system: cpu, memory, ephemeral-storage, pid"`
	KubeReserved           v1.ResourceList `json:"kubeReserved" flag:"kube-reserved" help:"Kept from pods for the agent and the runtime"`
	EnforceNodeAllocatable []string        `json:"enforceNodeAllocatable" flag:"enforce-node-allocatable" zero:"kept" help:"With pods, a cgroup bounds all pods together; any other value but none gets a warning"`
	ReservedSystemCPUs     CPUList         `json:"reservedSystemCPUs" flag:"reserved-cpus" partial:"so many CPUs are left out of allocatable, but pods may run on them" help:"CPUs such as 0-1,4, whose number replaces the reserved cpu; pods may still run on them"`

	EvictionHard                     Amounts                    `json:"evictionHard" flag:"eviction-hard" zero:"kept" help:"Pods are evicted at once when less is left of a signal; as a flag, signal<amount,…"`
	MergeDefaultEvictionSettings     bool                       `json:"mergeDefaultEvictionSettings" help:"Keep the default thresholds that evictionHard leaves out"`
	EvictionSoft                     Amounts                    `json:"evictionSoft" flag:"eviction-soft" help:"The same, but only after a grace period"`
	EvictionSoftGracePeriod          map[ledger.Signal]Duration `json:"evictionSoftGracePeriod" flag:"eviction-soft-grace-period" help:"That period, for each signal"`
	EvictionMaxPodGracePeriod        int32                      `json:"evictionMaxPodGracePeriod" flag:"eviction-max-pod-grace-period" help:"The most seconds to stop in, for a pod that a soft threshold evicts; negative for its own period"`
	EvictionMinimumReclaim           Amounts                    `json:"evictionMinimumReclaim" flag:"eviction-minimum-reclaim" help:"How far beyond a threshold evictions go on"`
	EvictionPressureTransitionPeriod Duration                   `json:"evictionPressureTransitionPeriod" flag:"eviction-pressure-transition-period" help:"How long a pressure condition outlasts its cause"`
	LocalStorageCapacityIsolation    bool                       `json:"localStorageCapacityIsolation" flag:"local-storage-capacity-isolation" help:"Offer ephemeral-storage, and evict pods that pass their limits of it"`
	ImageGCHighThresholdPercent      int32                      `json:"imageGCHighThresholdPercent" flag:"image-gc-high-threshold" zero:"kept" help:"Unused images are removed when their disk is this full; 100 for never"`
	ImageGCLowThresholdPercent       int32                      `json:"imageGCLowThresholdPercent" flag:"image-gc-low-threshold" zero:"kept" help:"Removal stops when it is this full"`
	ImageMinimumGCAge                Duration                   `json:"imageMinimumGCAge" flag:"minimum-image-ttl-duration" help:"A newer image is spared"`
	ImageMaximumGCAge                Duration                   `json:"imageMaximumGCAge" help:"An image that is unused for this long is removed in any case"`
	ShutdownGracePeriod              Duration                   `json:"shutdownGracePeriod" help:"How long the host's shutdown waits for pods to stop"`
	ShutdownGracePeriodCriticalPods  Duration                   `json:"shutdownGracePeriodCriticalPods" help:"The last part of that, kept for critical pods"`
	ShutdownGracePeriodByPodPriority []ShutdownStage            `json:"shutdownGracePeriodByPodPriority" help:"In place of those two, a period for each range of priorities"`

	ContainerRuntimeEndpoint string            `json:"containerRuntimeEndpoint" flag:"container-runtime-endpoint" help:"The runtime's socket; the usual ones are tried if not given"`
	ImageServiceEndpoint     string            `json:"imageServiceEndpoint" flag:"image-service-endpoint" help:"The image service's socket, if it is not the runtime's"`
	RuntimeRequestTimeout    Duration          `json:"runtimeRequestTimeout" flag:"runtime-request-timeout" help:"Bounds each runtime call but pulls, stops, commands and streams; a sandbox's start gets twice as long"`
	PodLogsDir               string            `json:"podLogsDir" path:"file" help:"Holds containers' logs"`
	ContainerLogMaxSize      resource.Quantity `json:"containerLogMaxSize" flag:"container-log-max-size" help:"The size at which a log is rotated"`
	ContainerLogMaxFiles     int32             `json:"containerLogMaxFiles" flag:"container-log-max-files" help:"The most log files for each container"`
	CgroupDriver             string            `json:"cgroupDriver" flag:"cgroup-driver" help:"cgroupfs or systemd, unless the runtime names its own"`
	CgroupRoot               string            `json:"cgroupRoot" flag:"cgroup-root" help:"The cgroup under which the pods' tree is made"`
	CgroupsPerQOS            bool              `json:"cgroupsPerQOS" flag:"cgroups-per-qos" help:"Make cgroups for pods and QoS classes"`
	CPUCFSQuota              bool              `json:"cpuCFSQuota" flag:"cpu-cfs-quota" help:"Enforce CPU limits"`
	CPUCFSQuotaPeriod        Duration          `json:"cpuCFSQuotaPeriod" flag:"cpu-cfs-quota-period" help:"The period of CPU limits, from 1ms to 1s"`
	PodPidsLimit             int64             `json:"podPidsLimit" flag:"pod-max-pids" help:"The most processes in a pod; -1 for no limit"`
	SingleProcessOOMKill     bool              `json:"singleProcessOOMKill" help:"On cgroup v2, let the kernel kill one process of a container and not all"`
	AllowedUnsafeSysctls     []string          `json:"allowedUnsafeSysctls" flag:"allowed-unsafe-sysctls" help:"Sysctls that pods may set besides the safe ones; a prefix ends in *"`
	SeccompDefault           bool              `json:"seccompDefault" flag:"seccomp-default" help:"Confine containers that name no seccomp profile"`
	OOMScoreAdj              int32             `json:"oomScoreAdj" flag:"oom-score-adj" zero:"kept" help:"The agent's own OOM score adjustment"`

	ClusterDNS    IPs    `json:"clusterDNS" flag:"cluster-dns" help:"The cluster's name servers"`
	ClusterDomain string `json:"clusterDomain" flag:"cluster-domain" help:"The cluster's DNS domain"`
	ResolvConf    string `json:"resolvConf" flag:"resolv-conf" zero:"kept" path:"file" help:"The host's resolver configuration; empty for none"`

	SerializeImagePulls   bool     `json:"serializeImagePulls" flag:"serialize-image-pulls" help:"Pull one image at a time, unless maxParallelImagePulls is set"`
	MaxParallelImagePulls int32    `json:"maxParallelImagePulls" help:"The most pulls at a time (8)"`
	PullVerification      string   `json:"imagePullCredentialsVerificationPolicy" help:"When a pod must show credentials for an image that is present"`
	PreloadedImages       []string `json:"preloadedImagesVerificationAllowlist" help:"Images that need none, under NeverVerifyAllowlistedImages"`

	EnableServer            bool     `json:"enableServer" flag:"enable-server" help:"Serve the HTTPS API"`
	Address                 IP       `json:"address" flag:"address" help:"The address of the HTTPS API"`
	Port                    int32    `json:"port" flag:"port" help:"The port of the HTTPS API"`
	TLSCertFile             string   `json:"tlsCertFile" flag:"tls-cert-file" path:"file" help:"The serving certificate; self-signed if not given"`
	TLSPrivateKeyFile       string   `json:"tlsPrivateKeyFile" flag:"tls-private-key-file" path:"file" help:"Its key"`
	TLSMinVersion           string   `json:"tlsMinVersion" flag:"tls-min-version" help:"From VersionTLS10 to VersionTLS13"`
	TLSCipherSuites         []string `json:"tlsCipherSuites" flag:"tls-cipher-suites" help:"The TLS 1.2 cipher suites to allow"`
	EnableDebuggingHandlers bool     `json:"enableDebuggingHandlers" flag:"enable-debugging-handlers" help:"Serve logs, exec, attach and port-forward"`
	HealthzBindAddress      IP       `json:"healthzBindAddress" flag:"healthz-bind-address" help:"The address of the plain /healthz"`
	HealthzPort             int32    `json:"healthzPort" flag:"healthz-port" zero:"kept" help:"Its port; 0 turns it off"`
	Authentication          struct {
		X509 struct {
			ClientCAFile string `json:"clientCAFile" flag:"client-ca-file" path:"file" help:"Client certificates that this CA signed are accepted"`
		} `json:"x509"`
		Webhook struct {
			Enabled  bool     `json:"enabled" flag:"authentication-token-webhook" help:"Accept bearer tokens that the API server vouches for"`
			CacheTTL Duration `json:"cacheTTL" flag:"authentication-token-webhook-cache-ttl" help:"How long its answer is kept"`
		} `json:"webhook"`
		Anonymous struct {
			Enabled bool `json:"enabled" flag:"anonymous-auth" help:"Treat a request without credentials as system:anonymous"`
		} `json:"anonymous"`
	} `json:"authentication"`
	Authorization struct {
		Mode    string `json:"mode" flag:"authorization-mode" help:"Webhook asks the API server; AlwaysAllow does not"`
		Webhook struct {
			AllowedTTL Duration `json:"cacheAuthorizedTTL" flag:"authorization-webhook-cache-authorized-ttl" help:"How long a yes is kept"`
			DeniedTTL  Duration `json:"cacheUnauthorizedTTL" flag:"authorization-webhook-cache-unauthorized-ttl" help:"How long a no is kept"`
		} `json:"webhook"`
	} `json:"authorization"`

	Logging struct {
		Format    string `json:"format" flag:"logging-format" help:"text or json"`
		Verbosity int32  `json:"verbosity" flag:"v" help:"From 4 up, debug messages are logged too"`
	} `json:"logging"`
}

func defaults() Config {
	c := Config{
		RootDir:            "/var/lib/kubelet",
		FileCheckFrequency: Duration{Duration: 20 * time.Second},
		EarlyProbes:        true,

		RegisterNode:             true,
		NodeLeaseDurationSeconds: 40,
		NodeStatusMaxImages:      50,
		EventRecordQPS:           50,
		EventBurst:               100,

		MaxPods:                          110,
		EnforceNodeAllocatable:           []string{"pods"},
		EvictionPressureTransitionPeriod: Duration{Duration: 5 * time.Minute},
		LocalStorageCapacityIsolation:    true,
		ImageGCHighThresholdPercent:      85,
		ImageGCLowThresholdPercent:       80,
		ImageMinimumGCAge:                Duration{Duration: 2 * time.Minute},

		RuntimeRequestTimeout: Duration{Duration: 2 * time.Minute},
		PodLogsDir:            "/var/log/pods",
		ContainerLogMaxSize:   resource.MustParse("10Mi"),
		ContainerLogMaxFiles:  5,
		CgroupDriver:          "cgroupfs",
		CgroupsPerQOS:         true,
		CPUCFSQuota:           true,
		CPUCFSQuotaPeriod:     Duration{Duration: 100 * time.Millisecond},
		PodPidsLimit:          -1,
		OOMScoreAdj:           -999,

		ResolvConf:       "/etc/resolv.conf",
		PullVerification: "NeverVerifyPreloadedImages",

		EnableServer:            true,
		Address:                 mustIP("0.0.0.0"),
		Port:                    10250,
		TLSMinVersion:           "VersionTLS12",
		EnableDebuggingHandlers: true,
		HealthzBindAddress:      mustIP("127.0.0.1"),
		HealthzPort:             10248,
	}
	c.CrashLoopBackOff.Max.Duration = 5 * time.Minute
	c.Authentication.Webhook.Enabled = true
	c.Authentication.Webhook.CacheTTL.Duration = 2 * time.Minute
	c.Authorization.Mode = "Webhook"
	c.Authorization.Webhook.AllowedTTL.Duration = 5 * time.Minute
	c.Authorization.Webhook.DeniedTTL.Duration = 30 * time.Second
	c.Logging.Format = "text"
	return c
}
