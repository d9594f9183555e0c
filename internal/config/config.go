package config

import (
	"net/http"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/core/eviction"
)

// Duration is written like "1m30s".
type Duration = metav1.Duration

// Config holds the settings that keelet acts on.
type Config struct {
	File       string            `json:"-" flag:"config" help:"A KubeletConfiguration file, in YAML or JSON"`
	DropIns    string            `json:"-" flag:"config-dir" help:"A directory of *.conf files, applied over the file in name order"`
	Kubeconfig string            `json:"-" flag:"kubeconfig" help:"How to reach the API server; without it only static pods run"`
	NodeName   string            `json:"-" flag:"hostname-override" help:"The node's name, if it is not the host's"`
	NodeIPs    NodeIPs           `json:"-" flag:"node-ip" repeat:"replaces" help:"The node's address, or one of each family; found if not given"`
	NodeLabels map[string]string `json:"-" flag:"node-labels" help:"Labels to register the node with, as key=value,…"`
	RootDir    string            `json:"-" flag:"root-dir" default:"/var/lib/kubelet" help:"Holds pods' volumes, the agent's records and its local socket"`
	CertDir    string            `json:"-" flag:"cert-dir" help:"Holds the node's certificates (default ROOT-DIR/pki)"`
	Cloud      string            `json:"-" flag:"cloud-provider" help:"With external, a cloud controller initialises the node"`

	BootstrapKubeconfig string `json:"-" flag:"bootstrap-kubeconfig" help:"Credentials to ask for a client certificate with, while there is none of use"`
	RotateCertificates  bool   `json:"rotateCertificates" flag:"rotate-certificates" help:"Renew the client certificate before it expires"`
	ServerTLSBootstrap  bool   `json:"serverTLSBootstrap" flag:"rotate-server-certificates" help:"Ask the cluster for the serving certificate, and renew it; tlsCertFile overrules this"`

	CredentialProviderConfig string `json:"-" flag:"image-credential-provider-config" help:"A CredentialProviderConfig file, or a directory of them"`
	CredentialProviderBinDir string `json:"-" flag:"image-credential-provider-bin-dir" help:"Holds the credential provider plugins"`

	StaticPodPath      string      `json:"staticPodPath" flag:"pod-manifest-path" path:"file" help:"A manifest, or a directory of them, to run as static pods"`
	FileCheckFrequency Duration    `json:"fileCheckFrequency" flag:"file-check-frequency" default:"20s" help:"How often static manifests are read again, besides on each change"`
	StaticPodURL       string      `json:"staticPodURL" flag:"manifest-url" help:"A URL that serves a Pod or a PodList, to run as static pods"`
	StaticPodURLHeader http.Header `json:"staticPodURLHeader" flag:"manifest-url-header" secret:"a list of values for each name" help:"Headers to send to it; as a flag, name:value,…"`
	HTTPCheckFrequency Duration    `json:"httpCheckFrequency" flag:"http-check-frequency" default:"20s" help:"How often it is read"`
	EarlyProbes        bool        `json:"earlyProbes" default:"true" own:"true" help:"Also try startup and readiness probes early, until they first pass (keelet only)"`
	CrashLoopBackOff   struct {
		Max Duration `json:"maxContainerRestartPeriod" default:"5m" help:"The longest wait between restarts, from 1s to 5m"`
	} `json:"crashLoopBackOff"`

	RegisterNode                 bool     `json:"registerNode" flag:"register-node" default:"true" help:"Create the Node if it does not exist"`
	RegisterWithTaints           Taints   `json:"registerWithTaints" flag:"register-with-taints" repeat:"replaces" help:"Taints to register the node with; as a flag, key=value:effect,…"`
	ProviderID                   string   `json:"providerID" flag:"provider-id" help:"The ID to register the node with"`
	NodeLeaseDurationSeconds     int32    `json:"nodeLeaseDurationSeconds" default:"40" help:"The lease's length; it is renewed four times in that"`
	NodeStatusUpdateFrequency    Duration `json:"nodeStatusUpdateFrequency" flag:"node-status-update-frequency" default:"10s" help:"How often the runtime's health is read"`
	NodeStatusReportFrequency    Duration `json:"nodeStatusReportFrequency" default:"5m" help:"How often an unchanged status is written; if the main file sets only nodeStatusUpdateFrequency, that"`
	NodeStatusMaxImages          int32    `json:"nodeStatusMaxImages" flag:"node-status-max-images" default:"50" zero:"kept" help:"The most images to list in the status; -1 for all"`
	EventRecordQPS               int32    `json:"eventRecordQPS" flag:"event-qps" default:"50" zero:"kept" help:"Events sent per second; 0 for no limit"`
	EventBurst                   int32    `json:"eventBurst" flag:"event-burst" default:"100" help:"Events sent in a burst"`
	KubeAPIQPS                   int32    `json:"kubeAPIQPS" flag:"kube-api-qps" default:"50" unset:"0" zero:"kept" help:"Requests per second, besides watches, events, the lease and the Node; 0 for no limit"`
	KubeAPIBurst                 int32    `json:"kubeAPIBurst" flag:"kube-api-burst" default:"100" help:"Requests in a burst, if kubeAPIQPS is set"`
	EnableControllerAttachDetach bool     `json:"enableControllerAttachDetach" flag:"enable-controller-attach-detach" default:"true" help:"Annotate the Node for the attach and detach controller"`

	MaxPods                int32           `json:"maxPods" flag:"max-pods" default:"110" help:"The most pods on the node"`
	PodsPerCore            int32           `json:"podsPerCore" flag:"pods-per-core" help:"Lowers maxPods to so many for each CPU"`
	SystemReserved         v1.ResourceList `json:"systemReserved" flag:"system-reserved" help:"Kept from pods for the system: cpu, memory, ephemeral-storage, pid"`
	KubeReserved           v1.ResourceList `json:"kubeReserved" flag:"kube-reserved" help:"Kept from pods for the agent and the runtime"`
	EnforceNodeAllocatable []string        `json:"enforceNodeAllocatable" flag:"enforce-node-allocatable" default:"pods" help:"Which cgroups get limits: pods, system-reserved, kube-reserved, those two with -compressible for the CPU alone, or none"`
	ReservedSystemCPUs     CPUList         `json:"reservedSystemCPUs" flag:"reserved-cpus" help:"CPUs such as 0-1,4 that no container gets as its own; their number replaces the reserved cpu"`

	CPUManagerPolicy             string              `json:"cpuManagerPolicy" flag:"cpu-manager-policy" default:"none" help:"static gives CPUs of their own to the containers of Guaranteed pods that ask for whole ones"`
	CPUManagerPolicyOptions      map[string]string   `json:"cpuManagerPolicyOptions" flag:"cpu-manager-policy-options" help:"full-pcpus-only, strict-cpu-reservation, prefer-align-cpus-by-uncorecache and distribute-cpus-across-numa, each true or false"`
	MemoryManagerPolicy          string              `json:"memoryManagerPolicy" flag:"memory-manager-policy" default:"None" help:"Static keeps the memory of Guaranteed pods on few NUMA nodes"`
	ReservedMemory               []memoryReservation `json:"reservedMemory" flag:"reserved-memory" help:"How the reserved memory and the hard eviction threshold are divided among NUMA nodes; as a flag, 0:memory=1Gi;…"`
	TopologyManagerPolicy        string              `json:"topologyManagerPolicy" flag:"topology-manager-policy" default:"none" help:"How well devices, CPUs and memory must agree on NUMA nodes: none, best-effort, restricted or single-numa-node"`
	TopologyManagerScope         string              `json:"topologyManagerScope" flag:"topology-manager-scope" default:"container" help:"What is aligned as one: container or pod"`
	TopologyManagerPolicyOptions map[string]string   `json:"topologyManagerPolicyOptions" flag:"topology-manager-policy-options" help:"prefer-closest-numa-nodes, and max-allowable-numa-nodes (8)"`

	SystemReservedCgroup string `json:"systemReservedCgroup" flag:"system-reserved-cgroup" help:"The existing cgroup that systemReserved is enforced on"`
	KubeReservedCgroup   string `json:"kubeReservedCgroup" flag:"kube-reserved-cgroup" help:"The existing cgroup that kubeReserved is enforced on"`
	KubeletCgroups       string `json:"kubeletCgroups" flag:"kubelet-cgroups" help:"A cgroup for the agent to move into"`
	SystemCgroups        string `json:"systemCgroups" flag:"system-cgroups" help:"A cgroup to move the programs of the root cgroup into"`
	RuntimeCgroups       string `json:"-" flag:"runtime-cgroups" help:"The runtime's cgroup, to measure"`
	FailCgroupV1         bool   `json:"failCgroupV1" flag:"fail-cgroupv1" default:"true" unset:"false" help:"Refuse to start on cgroup v1"`

	FailSwapOn bool `json:"failSwapOn" flag:"fail-swap-on" default:"true" unset:"false" help:"Refuse to start while swap is on"`
	MemorySwap struct {
		SwapBehavior string `json:"swapBehavior" help:"NoSwap, or on cgroup v2 LimitedSwap: Burstable containers get swap in proportion to their memory request"`
	} `json:"memorySwap"`
	QOSReserved             map[string]string `json:"qosReserved" flag:"qos-reserved" help:"memory=N% keeps that much of a QoS class's requests from lower classes; needs the gate QOSReserved"`
	MemoryThrottlingFactor  float64           `json:"memoryThrottlingFactor" zero:"kept" help:"On cgroup v2, throttle a container this far from its memory request to its limit"`
	MemoryReservationPolicy string            `json:"memoryReservationPolicy" default:"None" help:"On cgroup v2, TieredReservation protects memory requests from reclaim"`

	EvictionHard                     Amounts                      `json:"evictionHard" flag:"eviction-hard" help:"Pods are evicted at once when less is left of a signal; as a flag, signal<amount,…"`
	MergeDefaultEvictionSettings     bool                         `json:"mergeDefaultEvictionSettings" default:"false" help:"Keep the default thresholds that evictionHard leaves out"`
	EvictionSoft                     Amounts                      `json:"evictionSoft" flag:"eviction-soft" help:"The same, but only after a grace period"`
	EvictionSoftGracePeriod          map[eviction.Signal]Duration `json:"evictionSoftGracePeriod" flag:"eviction-soft-grace-period" help:"That period, for each signal"`
	EvictionMaxPodGracePeriod        int32                        `json:"evictionMaxPodGracePeriod" flag:"eviction-max-pod-grace-period" help:"The most seconds to stop in, for a pod that a soft threshold evicts; negative for its own period"`
	EvictionMinimumReclaim           Amounts                      `json:"evictionMinimumReclaim" flag:"eviction-minimum-reclaim" help:"How far beyond a threshold evictions go on"`
	EvictionPressureTransitionPeriod Duration                     `json:"evictionPressureTransitionPeriod" flag:"eviction-pressure-transition-period" default:"5m" help:"How long a pressure condition outlasts its cause"`
	KernelMemcgNotification          bool                         `json:"kernelMemcgNotification" flag:"kernel-memcg-notification" help:"Notice at once when a threshold of memory is crossed, and not only every 10 s"`
	AllocatableIgnoresEviction       bool                         `json:"-" flag:"experimental-allocatable-ignore-eviction" help:"Leave the hard thresholds in allocatable, and evict no pod for the memory of all pods together"`
	VolumeStatsAggPeriod             Duration                     `json:"volumeStatsAggPeriod" flag:"volume-stats-agg-period" default:"1m" help:"How long stats repeat the count of a volume's files; negative to leave volumes out"`
	VolumePluginDir                  string                       `json:"volumePluginDir" flag:"volume-plugin-dir" default:"/usr/libexec/kubernetes/kubelet-plugins/volume/exec/" path:"file" help:"Where Flex drivers are"`
	LocalStorageCapacityIsolation    bool                         `json:"localStorageCapacityIsolation" flag:"local-storage-capacity-isolation" default:"true" help:"Offer ephemeral-storage, and evict pods that pass their limits of it"`
	ImageGCHighThresholdPercent      int32                        `json:"imageGCHighThresholdPercent" flag:"image-gc-high-threshold" default:"85" zero:"kept" help:"Unused images are removed when their disk is this full; 100 for never"`
	ImageGCLowThresholdPercent       int32                        `json:"imageGCLowThresholdPercent" flag:"image-gc-low-threshold" default:"80" zero:"kept" help:"Removal stops when it is this full"`
	ImageMinimumGCAge                Duration                     `json:"imageMinimumGCAge" flag:"minimum-image-ttl-duration" default:"2m" help:"A newer image is spared"`
	ImageMaximumGCAge                Duration                     `json:"imageMaximumGCAge" help:"An image that is unused for this long is removed in any case"`
	ShutdownGracePeriod              Duration                     `json:"shutdownGracePeriod" help:"How long the host's shutdown waits for pods to stop"`
	ShutdownGracePeriodCriticalPods  Duration                     `json:"shutdownGracePeriodCriticalPods" help:"The last part of that, kept for critical pods"`
	ShutdownGracePeriodByPodPriority []ShutdownStage              `json:"shutdownGracePeriodByPodPriority" help:"In place of those two, a period for each range of priorities"`

	Backend string `json:"backend" default:"cri" own:"true" help:"What runs containers: cri, or oci with no daemon (keelet only)"`
	OCI     struct {
		Runtime            string            `json:"runtime" own:"true" help:"The OCI runtime, as a name or a path; crun, or else runc, if not given (keelet only)"`
		Handlers           map[string]string `json:"handlers" own:"true" help:"The OCI runtime for each handler of a RuntimeClass, besides crun and runc (keelet only)"`
		Dir                string            `json:"dir" own:"true" path:"file" help:"Holds images and writable layers; oci in the root directory if not given (keelet only)"`
		CNIConfDir         string            `json:"cniConfDir" own:"true" path:"file" default:"/etc/cni/net.d" help:"Holds the CNI configuration, of which the first file counts (keelet only)"`
		CNIBinDirs         []string          `json:"cniBinDirs" own:"true" default:"/opt/cni/bin,/usr/lib/cni,/usr/libexec/cni" help:"Hold the CNI plugins (keelet only)"`
		RegistryConfigDirs []string          `json:"registryConfigDirs" own:"true" default:"/etc/containerd/certs.d,/etc/docker/certs.d" help:"Hold registries' mirrors and CAs, as for containerd (keelet only)"`
	} `json:"oci"`

	ContainerRuntimeEndpoint string            `json:"containerRuntimeEndpoint" flag:"container-runtime-endpoint" default:"unix:///run/containerd/containerd.sock" unset:"" help:"The runtime's socket; the usual ones are tried if not given"`
	ImageServiceEndpoint     string            `json:"imageServiceEndpoint" flag:"image-service-endpoint" help:"The image service's socket, if it is not the runtime's"`
	RuntimeRequestTimeout    Duration          `json:"runtimeRequestTimeout" flag:"runtime-request-timeout" default:"2m" help:"Bounds each runtime call but pulls, stops, commands and streams; a sandbox's start gets twice as long"`
	PodLogsDir               string            `json:"podLogsDir" default:"/var/log/pods" path:"file" help:"Holds containers' logs"`
	ContainerLogMaxSize      resource.Quantity `json:"containerLogMaxSize" flag:"container-log-max-size" default:"10Mi" help:"The size at which a log is rotated"`
	ContainerLogMaxFiles     int32             `json:"containerLogMaxFiles" flag:"container-log-max-files" default:"5" help:"The most log files for each container"`
	CgroupDriver             string            `json:"cgroupDriver" flag:"cgroup-driver" default:"cgroupfs" help:"cgroupfs or systemd, unless the runtime names its own"`
	CgroupRoot               string            `json:"cgroupRoot" flag:"cgroup-root" help:"The cgroup under which the pods' tree is made"`
	CgroupsPerQOS            bool              `json:"cgroupsPerQOS" flag:"cgroups-per-qos" default:"true" help:"Make cgroups for pods and QoS classes"`
	CPUCFSQuota              bool              `json:"cpuCFSQuota" flag:"cpu-cfs-quota" default:"true" help:"Enforce CPU limits"`
	CPUCFSQuotaPeriod        Duration          `json:"cpuCFSQuotaPeriod" flag:"cpu-cfs-quota-period" default:"100ms" help:"The period of CPU limits, from 1ms to 1s"`
	PodPidsLimit             int64             `json:"podPidsLimit" flag:"pod-max-pids" default:"-1" zero:"kept" help:"The most processes in a pod; -1 for no limit"`
	SingleProcessOOMKill     bool              `json:"singleProcessOOMKill" zero:"kept" help:"On cgroup v2, let the kernel kill one process of a container and not all"`
	AllowedUnsafeSysctls     []string          `json:"allowedUnsafeSysctls" flag:"allowed-unsafe-sysctls" help:"Sysctls that pods may set besides the safe ones; a prefix ends in *"`
	SeccompDefault           bool              `json:"seccompDefault" flag:"seccomp-default" default:"false" help:"Confine containers that name no seccomp profile"`
	SandboxSeccomp           bool              `json:"sandboxSeccomp" default:"true" own:"true" help:"Give every pause process the runtime's seccomp filter; false spares pods that name no profile and share no process namespace (keelet only)"`
	DefaultPodSysctls        map[string]string `json:"defaultPodSysctls" help:"Sysctls for each pod that has their namespace to itself, unless it sets them; needs the gate DefaultPodSysctls"`
	UserNamespaces           struct {
		IDsPerPod int64 `json:"idsPerPod" zero:"kept" unset:"65536" help:"The IDs of a pod with hostUsers: false, a multiple of 65536"`
	} `json:"userNamespaces"`
	OOMScoreAdj int32 `json:"oomScoreAdj" flag:"oom-score-adj" default:"-999" zero:"kept" help:"The agent's own OOM score adjustment"`

	ProtectKernelDefaults  bool   `json:"protectKernelDefaults" flag:"protect-kernel-defaults" help:"Refuse to start if a machine-wide sysctl lacks the kubelet's value, in place of setting it"`
	MakeIPTablesUtilChains bool   `json:"makeIPTablesUtilChains" flag:"make-iptables-util-chains" default:"true" help:"Keep the chains KUBE-IPTABLES-HINT and KUBE-FIREWALL"`
	MaxOpenFiles           int64  `json:"maxOpenFiles" flag:"max-open-files" default:"1000000" help:"The agent's own limit of open files"`
	LockFile               string `json:"-" flag:"lock-file" help:"A file to lock while the agent runs; it waits for the lock before it does anything"`
	ExitOnLockContention   bool   `json:"-" flag:"exit-on-lock-contention" help:"Exit when another process opens that file"`

	PodCIDR       string `json:"podCIDR" flag:"pod-cidr" help:"Pod address ranges for the runtime, parted by commas, while the Node has none"`
	ClusterDNS    IPs    `json:"clusterDNS" flag:"cluster-dns" help:"The cluster's name servers"`
	ClusterDomain string `json:"clusterDomain" flag:"cluster-domain" help:"The cluster's DNS domain"`
	ResolvConf    string `json:"resolvConf" flag:"resolv-conf" default:"/etc/resolv.conf" zero:"kept" path:"file" help:"The host's resolver configuration; empty for none"`

	SerializeImagePulls   bool     `json:"serializeImagePulls" flag:"serialize-image-pulls" default:"true" unset:"false" help:"Pull one image at a time, unless maxParallelImagePulls is set"`
	MaxParallelImagePulls int32    `json:"maxParallelImagePulls" help:"The most pulls at a time (8)"`
	RegistryPullQPS       int32    `json:"registryPullQPS" flag:"registry-qps" default:"5" zero:"kept" help:"Pulls begun per second; further ones wait; 0 for no limit"`
	RegistryBurst         int32    `json:"registryBurst" flag:"registry-burst" default:"10" help:"Pulls begun in a burst"`
	PullVerification      string   `json:"imagePullCredentialsVerificationPolicy" default:"NeverVerifyPreloadedImages" help:"When a pod must show credentials for an image that is present"`
	PreloadedImages       []string `json:"preloadedImagesVerificationAllowlist" help:"Images that need none, under NeverVerifyAllowlistedImages"`

	EnableServer              bool     `json:"enableServer" flag:"enable-server" default:"true" help:"Serve the HTTPS API"`
	Address                   IP       `json:"address" flag:"address" default:"0.0.0.0" help:"The address of the HTTPS API"`
	Port                      int32    `json:"port" flag:"port" default:"10250" help:"The port of the HTTPS API"`
	TLSCertFile               string   `json:"tlsCertFile" flag:"tls-cert-file" path:"file" help:"The serving certificate; self-signed if not given"`
	TLSPrivateKeyFile         string   `json:"tlsPrivateKeyFile" flag:"tls-private-key-file" path:"file" help:"Its key"`
	TLSMinVersion             string   `json:"tlsMinVersion" flag:"tls-min-version" unset:"VersionTLS12" help:"From VersionTLS10 to VersionTLS13"`
	TLSCipherSuites           []string `json:"tlsCipherSuites" flag:"tls-cipher-suites" help:"The TLS 1.2 cipher suites to allow"`
	EnableDebuggingHandlers   bool     `json:"enableDebuggingHandlers" flag:"enable-debugging-handlers" default:"true" help:"Serve logs, exec, attach and port-forward"`
	TLSCurvePreferences       []int32  `json:"tlsCurvePreferences" help:"The key exchanges to allow, by number: 23 is P-256, 29 is X25519"`
	ReadOnlyPort              int32    `json:"readOnlyPort" flag:"read-only-port" help:"A plain HTTP port that shows pods, stats and metrics to anyone; 0 turns it off"`
	EnableSystemLogHandler    bool     `json:"enableSystemLogHandler" default:"true" help:"Serve the files under /var/log on /logs/"`
	EnableSystemLogQuery      bool     `json:"enableSystemLogQuery" default:"false" help:"Also answer queries of the journal there"`
	EnableProfilingHandler    bool     `json:"enableProfilingHandler" default:"true" help:"Serve the agent's profiles on /debug/pprof/"`
	EnableContentionProfiling bool     `json:"enableContentionProfiling" flag:"contention-profiling" help:"Also profile where it blocks"`
	EnableDebugFlagsHandler   bool     `json:"enableDebugFlagsHandler" default:"true" help:"Let a PUT to /debug/flags/v set the log's verbosity"`
	HealthzBindAddress        IP       `json:"healthzBindAddress" flag:"healthz-bind-address" default:"127.0.0.1" help:"The address of the plain /healthz"`
	HealthzPort               int32    `json:"healthzPort" flag:"healthz-port" default:"10248" zero:"kept" help:"Its port; 0 turns it off"`
	Authentication            struct {
		X509 struct {
			ClientCAFile string `json:"clientCAFile" flag:"client-ca-file" path:"file" help:"Client certificates that this CA signed are accepted"`
		} `json:"x509"`
		Webhook struct {
			Enabled  bool     `json:"enabled" flag:"authentication-token-webhook" default:"true" help:"Accept bearer tokens that the API server vouches for"`
			CacheTTL Duration `json:"cacheTTL" flag:"authentication-token-webhook-cache-ttl" default:"2m" help:"How long its answer is kept"`
		} `json:"webhook"`
		Anonymous struct {
			Enabled bool `json:"enabled" flag:"anonymous-auth" default:"false" help:"Treat a request without credentials as system:anonymous"`
		} `json:"anonymous"`
	} `json:"authentication"`
	Authorization struct {
		Mode    string `json:"mode" flag:"authorization-mode" default:"Webhook" help:"Webhook asks the API server; AlwaysAllow does not"`
		Webhook struct {
			AllowedTTL Duration `json:"cacheAuthorizedTTL" flag:"authorization-webhook-cache-authorized-ttl" default:"5m" help:"How long a yes is kept"`
			DeniedTTL  Duration `json:"cacheUnauthorizedTTL" flag:"authorization-webhook-cache-unauthorized-ttl" default:"30s" help:"How long a no is kept"`
		} `json:"webhook"`
	} `json:"authorization"`

	Logging struct {
		Format    string `json:"format" flag:"logging-format" default:"text" help:"text or json"`
		Verbosity int32  `json:"verbosity" flag:"v" default:"0" zero:"kept" help:"From 4 up, debug messages are logged too"`
	} `json:"logging"`

	FeatureGates FeatureGates `json:"featureGates" flag:"feature-gates" help:"Turns features off or on; as a flag, name=false,…, which adds to the files' gates"`

	// document is what /configz shows.
	document document
}
