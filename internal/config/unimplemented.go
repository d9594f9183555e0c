package config

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/resource"
)

// unimplemented holds the kubelet's other settings. Each is read, so that a
// malformed one is still an error, and gets one warning unless it is zero or the
// default, or has its quiet value.
type unimplemented struct {
	MinimumContainerTTL    Duration `json:"-" flag:"minimum-container-ttl-duration" why:"keelet keeps the last run of each container until its pod goes, or the disk runs low"`
	MaxDeadContainers      int32    `json:"-" flag:"maximum-dead-containers" default:"-1" why:"keelet keeps the last run of each container until its pod goes, or the disk runs low"`
	MaxDeadPerContainer    int32    `json:"-" flag:"maximum-dead-containers-per-container" default:"1" why:"keelet keeps the last run of each container until its pod goes, or the disk runs low"`
	MounterPath            string   `json:"-" flag:"experimental-mounter-path" why:"keelet mounts with system calls, and runs no program for it"`
	PodInfraContainerImage string   `json:"-" flag:"pod-infra-container-image" why:"the runtime chooses the pause image, and the kubelet has dropped this flag"`
	CloudConfig            string   `json:"-" flag:"cloud-config" why:"cloud providers run outside the node agent, and the kubelet has dropped this flag"`

	// Kubelets before 1.37 take all of these flags of cAdvisor's.
	HousekeepingInterval         Duration `json:"-" flag:"housekeeping-interval" why:"keelet has no cAdvisor"`
	Containerd                   string   `json:"-" flag:"containerd" why:"keelet has no cAdvisor"`
	ContainerdNamespace          string   `json:"-" flag:"containerd-namespace" why:"keelet has no cAdvisor"`
	ApplicationMetricsCountLimit int32    `json:"-" flag:"application-metrics-count-limit" why:"keelet has no cAdvisor"`
	BootIDFile                   string   `json:"-" flag:"boot-id-file" why:"keelet has no cAdvisor"`
	ContainerHints               string   `json:"-" flag:"container-hints" why:"keelet has no cAdvisor"`
	EnableLoadReader             bool     `json:"-" flag:"enable-load-reader" why:"keelet has no cAdvisor"`
	EventStorageAgeLimit         string   `json:"-" flag:"event-storage-age-limit" why:"keelet has no cAdvisor"`
	EventStorageEventLimit       string   `json:"-" flag:"event-storage-event-limit" why:"keelet has no cAdvisor"`
	GlobalHousekeepingInterval   Duration `json:"-" flag:"global-housekeeping-interval" why:"keelet has no cAdvisor"`
	LogCadvisorUsage             bool     `json:"-" flag:"log-cadvisor-usage" why:"keelet has no cAdvisor"`
	MachineIDFile                string   `json:"-" flag:"machine-id-file" why:"keelet has no cAdvisor"`
	StorageDriverUser            string   `json:"-" flag:"storage-driver-user" why:"keelet has no cAdvisor"`
	StorageDriverPassword        string   `json:"-" flag:"storage-driver-password" why:"keelet has no cAdvisor"`
	StorageDriverHost            string   `json:"-" flag:"storage-driver-host" why:"keelet has no cAdvisor"`
	StorageDriverDB              string   `json:"-" flag:"storage-driver-db" why:"keelet has no cAdvisor"`
	StorageDriverTable           string   `json:"-" flag:"storage-driver-table" why:"keelet has no cAdvisor"`
	StorageDriverSecure          bool     `json:"-" flag:"storage-driver-secure" why:"keelet has no cAdvisor"`
	StorageDriverBufferDuration  Duration `json:"-" flag:"storage-driver-buffer-duration" why:"keelet has no cAdvisor"`

	SyncFrequency                             Duration                   `json:"syncFrequency" flag:"sync-frequency" default:"1m" why:"keelet acts on each change as it comes, and has no periodic sync"`
	StreamingConnectionIdleTimeout            Duration                   `json:"streamingConnectionIdleTimeout" flag:"streaming-connection-idle-timeout" default:"4h" why:"the runtime ends idle streams; the kubelet ignores it too"`
	CPUManagerReconcilePeriod                 Duration                   `json:"cpuManagerReconcilePeriod" flag:"cpu-manager-reconcile-period" default:"10s" why:"keelet moves containers as soon as the shared CPUs change"`
	HairpinMode                               string                     `json:"hairpinMode" flag:"hairpin-mode" default:"promiscuous-bridge" why:"the network plugin decides; the kubelet ignores it too"`
	RunOnce                                   bool                       `json:"runOnce" flag:"runonce" why:"the kubelet has dropped this mode; use keelet run"`
	ContentType                               string                     `json:"contentType" flag:"kube-api-content-type" default:"application/vnd.kubernetes.protobuf" why:"keelet chooses the encoding of each request"`
	IPTablesMasqueradeBit                     int32                      `json:"iptablesMasqueradeBit" default:"14" zero:"kept" why:"the kubelet ignores it too"`
	IPTablesDropBit                           int32                      `json:"iptablesDropBit" default:"15" zero:"kept" why:"the kubelet ignores it too"`
	ContainerLogMaxWorkers                    int32                      `json:"containerLogMaxWorkers" default:"1" why:"keelet checks a growing log more often than the least interval that the kubelet takes"`
	ContainerLogMonitorInterval               Duration                   `json:"containerLogMonitorInterval" default:"10s" why:"keelet checks a growing log more often than the least interval that the kubelet takes"`
	ConfigMapAndSecretChangeDetectionStrategy string                     `json:"configMapAndSecretChangeDetectionStrategy" default:"Watch" why:"ConfigMaps and Secrets are watched unless they are immutable, so a pod gets the same data, no later"`
	ShowHiddenMetricsForVersion               string                     `json:"showHiddenMetricsForVersion" why:"keelet hides no metric"`
	Tracing                                   map[string]json.RawMessage `json:"tracing" zero:"kept" why:"keelet exports no traces, since their library would be resident memory on every node"`

	Logging struct {
		FlushFrequency flushPeriod       `json:"flushFrequency" flag:"log-flush-frequency" default:"5s" why:"keelet writes each line to standard error at once"`
		VModule        []moduleVerbosity `json:"vmodule" flag:"vmodule" why:"keelet has one verbosity for all its parts"`
		Options        struct {
			Text struct {
				SplitStream    bool                   `json:"splitStream" flag:"log-text-split-stream" why:"keelet writes each line to standard error at once"`
				InfoBufferSize resource.QuantityValue `json:"infoBufferSize" flag:"log-text-info-buffer-size" default:"0" why:"keelet writes each line to standard error at once"`
			} `json:"text"`
			JSON struct {
				SplitStream    bool                   `json:"splitStream" flag:"log-json-split-stream" why:"keelet writes each line to standard error at once"`
				InfoBufferSize resource.QuantityValue `json:"infoBufferSize" flag:"log-json-info-buffer-size" default:"0" why:"keelet writes each line to standard error at once"`
			} `json:"json"`
		} `json:"options"`
	} `json:"logging"`
}
