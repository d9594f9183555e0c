package server

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/keelet/keelet/backend"
)

// fixedStats measures ns/web, with no figures for the pod as a whole, and an older pod of that name.
type fixedStats struct{ err error }

func (f fixedStats) Stats(_ context.Context, opts backend.StatsOptions) (backend.Stats, error) {
	started := time.Unix(1000, 0)
	usage := func(cpu time.Duration, memory uint64) backend.Usage {
		return backend.Usage{
			Time:   started.Add(10 * time.Second),
			CPU:    &backend.CPUStats{Total: cpu, Periods: 100, ThrottledPeriods: 7},
			Memory: &backend.MemoryStats{WorkingSet: memory, Limit: 1000},
			Disks:  []backend.DiskStats{{Device: "/dev/sda", Writes: 3}},
		}
	}
	stats := backend.Stats{Node: backend.NodeStats{Usage: usage(20*time.Second, 900), BootedAt: started, Cores: 4}}
	web := backend.PodStats{Ref: webKey().Pod, StartedAt: started, Containers: []backend.ContainerStats{
		{Name: "app", ID: "hollow://a", Image: `odd"image`, StartedAt: started, Usage: usage(5*time.Second, 300)},
		{Name: "other", ID: "hollow://b", StartedAt: started, Usage: usage(time.Second, 100)},
	}}
	if !opts.OnlyCPUAndMemory {
		stats.Node.Filesystem = &backend.FilesystemStats{Used: 500, Capacity: 9000}
		web.Interfaces = []backend.InterfaceStats{{Name: "eth0", Received: backend.Traffic{Bytes: 42}}}
		web.Containers[0].Rootfs, web.Containers[0].Logs = &backend.FilesystemStats{Used: 1}, &backend.FilesystemStats{Used: 2}
		web.Volumes = []backend.VolumeStats{
			{Name: "data", FilesystemStats: backend.FilesystemStats{Used: 80}},
			{Name: "scratch", FilesystemStats: backend.FilesystemStats{Used: 4}},
		}
	}
	older := backend.PodStats{Ref: backend.PodRef{UID: "old", Namespace: "ns", Name: "web"}, Usage: usage(time.Hour, 1)}
	stats.Pods = []backend.PodStats{older, web}
	if f.err != nil {
		return backend.Stats{}, f.err
	}
	return stats, nil
}

func TestSummary(t *testing.T) {
	n := serve(t, newHollow())
	var summary statsapi.Summary
	must(t, json.Unmarshal([]byte(n.expect("GET", "/stats/summary", 200, `"nodeName":"node1"`, `"pvcRef":{"name":"claim"`)), &summary))
	pod := summary.Pods[0]
	for what, c := range map[string]struct{ got, want uint64 }{
		"pods":                      {uint64(len(summary.Pods)), 1},
		"the node's CPU rate":       {*summary.Node.CPU.UsageNanoCores, 2e9},
		"the node's free memory":    {*summary.Node.Memory.AvailableBytes, 100},
		"a container's CPU rate":    {*pod.Containers[0].CPU.UsageNanoCores, 5e8},
		"the pod's CPU":             {*pod.CPU.UsageCoreNanoSeconds, 6e9},
		"the pod's memory":          {*pod.Memory.WorkingSetBytes, 400},
		"the pod's traffic":         {*pod.Network.RxBytes, 42},
		"the pod's ephemeral bytes": {*pod.EphemeralStorage.UsedBytes, 1 + 2 + 4},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %d, want %d", what, c.got, c.want)
		}
	}
	if brief := n.expect("GET", "/stats/summary?only_cpu_and_memory=true", 200, "workingSetBytes"); strings.Contains(brief, "usedBytes") {
		t.Errorf("disks were measured: %s", brief)
	}
}

func TestCPURates(t *testing.T) {
	var rates cpuRates
	started := time.Unix(0, 0)
	for _, step := range []struct {
		at, total time.Duration
		want      uint64
	}{
		{10 * time.Second, time.Second, 1e8},
		{10*time.Second + time.Millisecond, 2 * time.Second, 1e8}, // Too soon to tell.
		{12 * time.Second, 4 * time.Second, 15e8},
		{20 * time.Second, time.Second, 5e7}, // The counter began again.
	} {
		end := rates.round()
		if got := rates.nanoCores("id", started, backend.Usage{Time: started.Add(step.at), CPU: &backend.CPUStats{Total: step.total}}); *got != step.want {
			t.Errorf("at %v: got %d, want %d", step.at, *got, step.want)
		}
		end()
	}
}

func TestMetrics(t *testing.T) {
	n := serve(t, newHollow())
	n.expect("GET", "/metrics/resource", 200,
		"# TYPE node_cpu_usage_seconds_total counter\nnode_cpu_usage_seconds_total 20 1010000\n",
		"node_memory_working_set_bytes 900 1010000\n",
		`container_cpu_usage_seconds_total{container="app",namespace="ns",pod="web"} 5 1010000`,
		`container_memory_working_set_bytes{container="app",namespace="ns",pod="web"} 300 1010000`,
		`container_start_time_seconds{container="app",namespace="ns",pod="web"} 1000`,
		`pod_cpu_usage_seconds_total{namespace="ns",pod="web"} 6 1010000`,
		"resource_scrape_error 0")

	const app = `id="/poduid/app",image="odd\"image",name="a",namespace="ns",pod="web"}`
	n.expect("GET", "/metrics/cadvisor", 200, `machine_cpu_cores{boot_id="",machine_id="",system_uuid=""} 4`,
		`container_cpu_usage_seconds_total{container="app",cpu="total",`+app+" 5 ",
		`container_cpu_cfs_throttled_periods_total{container="app",`+app+" 7 ",
		`container_fs_writes_total{container="app",device="/dev/sda",`+app+" 3 ",
		`container_memory_working_set_bytes{container="",id="/",image="",name="",namespace="",pod=""} 900 `,
		`container_network_receive_bytes_total{container="",id="/poduid",image="pause",interface="eth0",name="sandbox-uid",namespace="ns",pod="web"} 42 `)

	n.config.Metrics.RuntimeCalled("create_container", time.Second, errors.New("refused"))
	n.expect("GET", "/metrics", 200, "kubelet_running_pods 1", `kubelet_running_containers{container_state="running"} 1`,
		`kubelet_node_name{node="node1"} 1`, "kubelet_pleg_relist_duration_seconds_count", "go_gc_heap_live_bytes",
		`kubelet_runtime_operations_errors_total{operation_type="create_container"} 1`,
		`kubelet_volume_stats_used_bytes{namespace="ns",persistentvolumeclaim="claim"} 80`)

	eventually(t, "the probe is counted", func() bool {
		return strings.Contains(n.expect("GET", "/metrics/probes", 200),
			`prober_probe_total{container="app",namespace="ns",pod="web",pod_uid="uid",probe_type="Readiness",result="successful"}`)
	})
}

func TestAPodThatHasGoneLeavesNoSeries(t *testing.T) {
	m := NewMetrics()
	m.Probed(webKey(), backend.Liveness, backend.ProbeResult{}, nil, time.Second)
	m.Forget(webKey().Pod.UID)
	if left, err := m.probes.Gather(); err != nil || len(left) > 0 {
		t.Errorf("got %v, %v", left, err)
	}
}

func TestAFailedMeasurement(t *testing.T) {
	n := serve(t, newHollow(), func(c *Config) { c.Meter = fixedStats{errors.New("the runtime is down")} })
	n.expect("GET", "/stats/summary", 500, "the runtime is down")
	n.expect("GET", "/metrics/resource", 200, "resource_scrape_error 1")
	n.expect("GET", "/metrics", 200, "kubelet_running_pods 1")
}
