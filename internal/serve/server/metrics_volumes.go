package server

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/volumes"
)

// volumeSeries counts the work on volumes.
type volumeSeries struct {
	operations, csiCalls *prometheus.HistogramVec

	mu sync.Mutex
	// inPlace holds the plugin of each volume that is set up, by pod and name.
	inPlace map[types.UID]map[string]string
}

func newVolumeSeries(r registry) *volumeSeries {
	buckets := []float64{0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300, 600}
	return &volumeSeries{
		operations: r.histograms("storage_operation_duration_seconds", "Time taken to set up, update or release a volume.", buckets,
			"volume_plugin", "operation_name", "status", "migrated"),
		csiCalls: r.histograms("csi_operations_seconds", "Time taken by calls to CSI drivers.", buckets,
			"driver_name", "method_name", "grpc_status_code", "migrated"),
		inPlace: map[types.UID]map[string]string{},
	}
}

// CSICalled counts a call to a CSI driver.
func (v *volumeSeries) CSICalled(driver, method string, code codes.Code, took time.Duration) {
	v.csiCalls.WithLabelValues(label(driver), method, code.String(), "false").Observe(took.Seconds())
}

// VolumeCalled counts the work on a volume that has a driver.
func (v *volumeSeries) VolumeCalled(action volumes.Action, outcome volumes.Outcome, took time.Duration) {
	observe := func(of volumes.Subject, operation string) {
		plugin := string(of.Plugin)
		if of.Plugin == volumes.CSI {
			plugin += ":" + label(of.Driver)
		}
		v.observe(plugin, operation, took, outcome == volumes.Succeeded)
	}
	switch a := action.(type) { //nolint:gochecksumtype // The kubelet has no operation for the others.
	case volumes.Publish:
		observe(a.Subject, "volume_mount")
	case volumes.Unpublish:
		observe(a.Subject, "volume_unmount")
	case volumes.Unstage:
		observe(a.Subject, "unmount_device")
	case volumes.Expand:
		observe(a.Subject, "volume_fs_resize")
	}
}

// VolumeSet counts one try to set up or update a volume.
func (v *volumeSeries) VolumeSet(spec backend.VolumeSpec, took time.Duration, err error) {
	plugin := cmp.Or(spec.Plugin, pluginOf(spec.Volume))
	if plugin == "" {
		return
	}
	if !hasDriver(plugin) {
		v.observe(plugin, "volume_mount", took, err == nil)
	}
	if err != nil {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.inPlace[spec.Pod.UID] == nil {
		v.inPlace[spec.Pod.UID] = map[string]string{}
	}
	v.inPlace[spec.Pod.UID][spec.Volume.Name] = plugin
}

// VolumesReleased counts one try to release all of a pod's volumes.
func (v *volumeSeries) VolumesReleased(pod types.UID, took time.Duration, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for plugin := range maps.Values(v.inPlace[pod]) {
		if !hasDriver(plugin) {
			v.observe(plugin, "volume_unmount", took, err == nil)
		}
	}
	if err == nil {
		delete(v.inPlace, pod)
	}
}

func (v *volumeSeries) observe(plugin, operation string, took time.Duration, succeeded bool) {
	status := "success"
	if !succeeded {
		status = "fail-unknown"
	}
	v.operations.WithLabelValues(plugin, operation, status, "false").Observe(took.Seconds())
}

func (v *volumeSeries) forget(pod types.UID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.inPlace, pod)
}

// addTotals counts the volumes that pods want, and those that are in place.
func (v *volumeSeries) addTotals(all series, pods []agent.Pod) {
	v.mu.Lock()
	defer v.mu.Unlock()
	counts := map[[2]string]uint64{}
	for _, volumes := range v.inPlace {
		for _, plugin := range volumes {
			counts[[2]string{plugin, "actual_state_of_world"}]++
		}
	}
	for _, pod := range pods {
		if hasEnded(pod) {
			continue
		}
		for _, volume := range pod.Pod.Spec.Volumes {
			if plugin := cmp.Or(v.inPlace[pod.Pod.UID][volume.Name], pluginOf(&volume)); plugin != "" && podspec.Uses(pod.Pod, volume.Name) {
				counts[[2]string{plugin, "desired_state_of_world"}]++
			}
		}
	}
	for key, count := range counts {
		all.with("plugin_name", key[0], "state", key[1]).count("volume_manager_total_volumes", "Volumes that are wanted, or in place.", count)
	}
}

// hasDriver reports whether [volumeSeries.VolumeCalled] counts a plugin's operations.
func hasDriver(plugin string) bool { return slices.Contains(volumes.Plugins(), volumes.Plugin(plugin)) }

// pluginOf names the kubelet's plugin for a volume. An image has none, and a claim's is
// not known until it has been looked up.
func pluginOf(v *v1.Volume) string {
	switch {
	case v.EmptyDir != nil:
		return "kubernetes.io/empty-dir"
	case v.ConfigMap != nil:
		return "kubernetes.io/configmap"
	case v.Secret != nil:
		return "kubernetes.io/secret"
	case v.Projected != nil:
		return "kubernetes.io/projected"
	case v.DownwardAPI != nil:
		return "kubernetes.io/downward-api"
	case v.HostPath != nil:
		return "kubernetes.io/host-path"
	}
	return ""
}
