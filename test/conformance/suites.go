package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const (
	// nodeConformance is the specs of upstream's test/e2e/common that have that label.
	nodeConformance = `\[sig-(node|storage|network)\].*\[NodeConformance\]`
	resize          = `PLR Pod InPlace Resize`
	// longWatches observe a container for four minutes each.
	longWatches = `Probing .* should (\*not\* be restarted|have monotonically increasing)`
	// backOffCap waits for half an hour.
	backOffCap = "[sig-node] Pods should cap back-off at MaxContainerBackOff [NodeConformance] [Slow]"
)

func anyOf(patterns ...string) string { return strings.Join(patterns, "|") }

// notWide is what the wide suite leaves out of upstream's specs.
func notWide() string {
	return anyOf(
		nodeConformance,
		// These need SSH to the node, a GPU or a kind cluster.
		`Flexvolumes|GPUDevicePlugin|StaticPods \[Feature:Kind\]`,
		// These have their own suite, or need a driver or a server that the lab cannot build or run.
		`\[DRA\]|CSI Mock|CSI Volumes|Volume metrics|NFS`,
		`\[Driver: (azure-|cinder|iscsi|nfs|vsphere)|gce-localssd|Dynamic Provisioning|Default StorageClass|PVC Protection`,
		// This grows a mounted ext4, which takes a capability that the lab may lack.
		`PersistentVolumes-expansion`,
		// These need a gate that is off, a cloud, SSH to the node, or more of the machine than the lab has.
		`OffByDefault|\[Provider:|\[Flaky\]|kubelet restarts|kubelet is down|after restarting|network filesystem|NodeLogQuery`,
		`HugePages|AppArmor|KubeletInUserNamespace|KubeletCredentialProviders|ResourceUsageTracking|PodGarbageCollector|Logging soak`,
		`with a configured handler|with scheduling with(out)? taints|configured hostUID`,
		// These need a second node.
		`on different node|spread across nodes|due to wrong node|node different from|Multi-AZ|PodTopologySpread|SchedulerPriorities|NoSNAT`,
		`Daemon set should rollback without unnecessary restarts`,
		// These are about kube-proxy, a network plugin or cluster DNS. The lab has none.
		`\[sig-network\] (Services|Service |Conntrack|Connectivity|KubeProxy|LoadBalancers|LocalhostNodePorts|Netpol|Topology|Traffic|\[Feature:)`,
		`\[sig-network\] (Networking (Granular Checks: Services|IPerf2|.*sctp|should (check|provide))|EndpointSlice should support a Service)`,
		`DNS (configMap|should (provide DNS|resolve|work with|support configurable pod resolv))|HostNetwork should resolve`,
		`establish an mTLS connection|Guestbook|CockroachDB|OIDC discovery|in-cluster config|exec through an HTTP proxy`,
		// These never reach a node.
		`\[sig-network\] (DefaultIngressClass|Ingress|ServiceCIDR|EndpointSliceMirroring|Endpoints should|API Server)| API operations|CSI Conformance`,
		`Kubectl (api-versions|cluster-info|create quota|get componentstatuses|validation|version|taint|prune)|kuberc|Proxy server|kubectl subresource`,
		`\[sig-auth\] (Certificates|SelfSubjectReview|SubjectReview|CRUD)|\[sig-instrumentation\] (Events|NativeHistograms)|from (API server|a ControllerManager|a Scheduler)`,
		`\[sig-node\] (Lease|PodTemplates|Node Lifecycle)|\[sig-storage\] (CSI|Volume(Attachment|AttributesClass)|PV Protection|Retroactive)|PriorityClass endpoints|LimitRange `,
	)
}

// notCSI is what the csi suite leaves out of the mock driver's specs.
func notCSI() string {
	return anyOf(
		// These need a gate that is off, SELinux, or a snapshot controller.
		`OffByDefault|SELinux|[Ss]napshot`,
		// These never reach a node.
		`storage capacity|honor pv reclaim`,
	)
}

// notDRA is what the dra suite leaves out of the test driver's specs.
func notDRA() string {
	return anyOf(
		// These need a gate that is off, or an API version that the lab's API server does not serve.
		`OffByDefault|v1beta[12] API`,
	)
}

// wideSample is a few short specs of the wide suite, from each area that NodeConformance does not reach.
func wideSample() string {
	return anyOf(
		`Kubectl logs logs should|Simple pod should return command exit codes execing|listening on localhost should support forwarding over websockets`,
		`ServiceAccounts should mount|Metrics should grab all metrics from kubelet|FileKeyRef .* via FileKeyRef|ImageVolume should succeed with pod and pull`,
		`\[LocalVolumeType: dir\] .*subPath should support readOnly file|Job should run a job to completion when tasks sometimes fail and are not`,
	)
}

// suites gives the focus and skip patterns of each named part of the specs.
func suites() map[string][2]string {
	return map[string][2]string{
		"quick":    {anyOf(nodeConformance, wideSample()), `\[Slow\]|\[Serial\]|` + longWatches},
		"standard": {nodeConformance, resize + "|" + regexp.QuoteMeta(backOffCap)},
		"resize":   {resize, ""},
		"all":      {nodeConformance, ""},
		"csi":      {`CSI Mock|MutableCSINodeAllocatableCount`, notCSI()},
		"dra":      {`\[DRA\].*\[Feature:DynamicResourceAllocation\]`, notDRA()},
		"wide":     {`\[sig-`, notWide()},
	}
}

// selection picks specs by their full text, as Ginkgo does.
type selection struct {
	focus *regexp.Regexp
	skip  *regexp.Regexp
}

func newSelection(suite, focus, skip string) (selection, error) {
	patterns, ok := suites()[suite]
	if !ok {
		return selection{}, fmt.Errorf("there is no suite %q", suite)
	}
	if skip != "" && patterns[1] != "" {
		skip += "|"
	}
	focused, focusErr := regexp.Compile(cmp.Or(focus, patterns[0]))
	skipped, skipErr := regexp.Compile(cmp.Or(skip+patterns[1], "^$"))
	return selection{focused, skipped}, errors.Join(focusErr, skipErr)
}

func (s selection) has(spec string) bool {
	return s.focus.MatchString(spec) && !s.skip.MatchString(spec)
}
