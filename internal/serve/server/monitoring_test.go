package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/volumes"
	"github.com/keelet/keelet/internal/kube"
)

type meterFunc func(context.Context, backend.StatsOptions) (backend.Stats, error)

func (f meterFunc) Stats(ctx context.Context, opts backend.StatsOptions) (backend.Stats, error) {
	return f(ctx, opts)
}

// unifiedHost adds what a host with cgroup v2 and swap tells.
func unifiedHost(c *Config) {
	c.System = v1.NodeSystemInfo{BootID: "b", MachineID: "m", SystemUUID: "s"}
	c.Meter = meterFunc(func(ctx context.Context, opts backend.StatsOptions) (backend.Stats, error) {
		stats, err := fixedStats{}.Stats(ctx, opts)
		stalls := &backend.Pressure{Some: backend.Stall{Total: 3 * time.Second, Avg10: 1.5}, Full: backend.Stall{Total: time.Second}}
		web := &stats.Pods[1]
		app := &web.Containers[0]
		app.CPU.Pressure, app.Memory.Pressure, app.IOPressure = stalls, stalls, stalls
		app.Memory.Swap, app.Memory.SwapLimit, app.Processes = 30, new(uint64(100)), new(uint64(9))
		if opts.Details {
			app.Details = &backend.GroupDetails{CPUShares: 102, CPUQuota: 20 * time.Millisecond, CPUPeriod: 100 * time.Millisecond, OOMKills: 2, Processes: 1}
		}
		web.OtherFiles, stats.Node.HugePagePool = &backend.FilesystemStats{Used: 8}, 60
		shared := stats.Node.Usage
		shared.Cgroup = "/system.slice"
		stats.Node.Services = []backend.ContainerStats{{Name: "kubelet", Usage: shared}, {Name: "runtime", Usage: shared}}
		return stats, err
	})
}

func TestSummaryOfStallsSwapAndServices(t *testing.T) {
	var summary statsapi.Summary
	must(t, json.Unmarshal([]byte(serve(t, newHollow(), unifiedHost).expect("GET", "/stats/summary", 200, `"name":"kubelet"`, `"name":"runtime"`)), &summary))
	app := summary.Pods[0].Containers[0]
	for what, c := range map[string]struct{ got, want uint64 }{
		"microseconds of waiting for CPU": {app.CPU.PSI.Some.Total, 3e6},
		"of a stall for memory":           {app.Memory.PSI.Full.Total, 1e6},
		"of a stall for disks":            {app.IO.PSI.Full.Total, 1e6},
		"free swap":                       {*app.Swap.SwapAvailableBytes, 70},
		"the node's free memory":          {*summary.Node.Memory.AvailableBytes, 100 - 60},
		"the pod's ephemeral bytes":       {*summary.Pods[0].EphemeralStorage.UsedBytes, 1 + 2 + 4 + 8},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %d, want %d", what, c.got, c.want)
		}
	}
}

func TestSeriesOfStallsLimitsAndOOMKills(t *testing.T) {
	n := serve(t, newHollow(), unifiedHost)
	const app = `{container="app",id="/poduid/app",image="odd\"image",name="a",namespace="ns",pod="web"} `
	n.expect("GET", "/metrics/cadvisor", 200, `machine_cpu_cores{boot_id="b",machine_id="m",system_uuid="s"} 4`,
		"container_pressure_cpu_waiting_seconds_total"+app+"3 ", "container_pressure_memory_stalled_seconds_total"+app+"1 ",
		"container_pressure_io_waiting_seconds_total"+app+"3 ", "container_oom_events_total"+app+"2 ",
		"container_spec_cpu_quota"+app+"20000 ", "container_spec_cpu_period"+app+"100000 ", "container_spec_cpu_shares"+app+"102 ",
		"container_processes"+app+"1 ", "container_threads"+app+"9 ", `container_memory_rss{container="",id="/system.slice"`,
		"# TYPE container_memory_failcnt counter", "# TYPE container_fs_inodes_total gauge")
	n.expect("GET", "/metrics/resource", 200, `container_swap_limit_bytes{container="app",namespace="ns",pod="web"} 100`)
}

func TestAHungRuntimeDoesNotHideTheAgentsSeries(t *testing.T) {
	t.Parallel()
	serve(t, newHollow(), func(c *Config) {
		c.Meter = meterFunc(func(ctx context.Context, _ backend.StatsOptions) (backend.Stats, error) {
			<-ctx.Done()
			return backend.Stats{}, ctx.Err()
		})
	}).expect("GET", "/metrics", 200, "kubelet_pleg_last_seen_seconds")
}

type fixedRenewer struct{ expiry time.Time }

func (fixedRenewer) Failures() uint64 { return 3 }

func (r fixedRenewer) Certificate() (*tls.Certificate, error) {
	if r.expiry.IsZero() {
		return nil, errors.New("not issued")
	}
	return &tls.Certificate{Leaf: &x509.Certificate{NotAfter: r.expiry}}, nil
}

func TestSeriesOfTheAgent(t *testing.T) {
	n := serve(t, newHollow())
	m := n.config.Metrics
	m.WatchClientCertificate(fixedRenewer{time.Now().Add(-time.Hour)})
	m.WatchServingCertificate(fixedRenewer{})
	remapped := &v1.Pod{Spec: v1.PodSpec{HostUsers: new(false)}}
	m.SandboxRan(remapped, time.Second, nil)
	m.ContainerStarted(remapped, "container", "RunContainerError")
	m.Rejected("OutOfexample.com/gpu")
	m.ContainerTerminated("container", 1, "bad\xff")
	for _, size := range []uint64{10 << 20, 10<<20 + 1, 1 << 30, 1 << 40} {
		m.ImagePulled(size, time.Second)
	}
	web, _ := n.config.Pods.Find("ns", "web")
	m.VolumeSet(backend.VolumeSpec{Pod: web.Pod, Volume: &web.Pod.Spec.Volumes[1]}, time.Second, nil)
	// The driver's calls count, and not the pod's waits for them.
	m.VolumeSet(backend.VolumeSpec{Pod: web.Pod, Volume: &web.Pod.Spec.Volumes[0], Plugin: string(volumes.Local)}, time.Second, io.EOF)
	m.VolumeCalled(volumes.Publish{Subject: volumes.Subject{Volume: volumes.Volume{ID: volumes.ID{Plugin: volumes.Local}}}}, volumes.Uncertain, time.Second)
	n.expect("GET", "/no/such/route", 404)

	m.CountAPIRequests()
	api := httptest.NewServer(http.NotFoundHandler())
	defer api.Close()
	client, err := kube.New(&rest.Config{Host: api.URL}, n.config.Log)
	must(t, err)
	defer client.Disconnect()
	if _, err := client.Nodes().Get(t.Context(), "node1"); err == nil {
		t.Fatal("the node was found")
	}

	const inPlace = `volume_manager_total_volumes{plugin_name="kubernetes.io/empty-dir",state="actual_state_of_world"} 1`
	n.expect("GET", "/metrics", 200, inPlace,
		"kubelet_certificate_manager_client_ttl_seconds -36", "kubelet_certificate_manager_client_expiration_renew_errors 3",
		"kubelet_certificate_manager_server_ttl_seconds +Inf", "kubelet_server_expiration_renew_errors 3",
		`kubelet_admission_rejections_total{reason="OutOfExtendedResources"} 1`, `reason="bad?"} 1`,
		"kubelet_started_user_namespaced_pods_total 1", "kubelet_started_user_namespaced_pods_errors_total 1",
		`"0-10MB"} 1`, `"10MB-100MB"} 1`, `"500MB-1GB"} 1`, `"GT100GB"} 1`,
		`storage_operation_duration_seconds_count{migrated="false",operation_name="volume_mount",status="fail-unknown",volume_plugin="kubernetes.io/local-volume"} 1`,
		`rest_client_requests_total{code="404",host="`+api.Listener.Addr().String()+`",method="GET"} 1`, "rest_client_request_duration_seconds_bucket",
		`kubelet_http_requests_total{long_running="false",method="GET",path="other",server_type="readwrite"} 1`,
		`kubelet_active_pods{static=""} 1`, `kubelet_container_log_filesystem_used_bytes{container="app",namespace="ns",pod="web",uid="uid"} 2`)
	m.VolumesReleased("uid", time.Second, nil)
	if strings.Contains(n.expect("GET", "/metrics", 200, `operation_name="volume_unmount"`), inPlace) {
		t.Error("a released volume is still counted")
	}
}

func TestHealthChecksAreListedAndCounted(t *testing.T) {
	n := serve(t, newHollow())
	n.expect("GET", "/healthz?verbose&exclude=log", 200, "[+]ping ok\n[+]log excluded: ok\n[+]syncloop ok\nhealthz check passed\n")
	n.expect("GET", "/metrics/slis", 200, `kubernetes_healthcheck{name="syncloop",type="healthz"} 1`,
		`kubernetes_healthchecks_total{name="ping",status="success",type="healthz"} 1`, "process_start_time_seconds")
}
