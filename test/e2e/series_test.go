package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/test/lab"
)

// awaitSeries waits until a route has a line that begins with each pattern.
func (n *node) awaitSeries(path string, patterns ...string) {
	n.t.Helper()
	n.eventually(func() error {
		var errs []error
		text := n.route(path)
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)^" + pattern).MatchString(text) {
				errs = append(errs, fmt.Errorf("%s lacks %s", path, pattern))
			}
		}
		return errors.Join(errs...)
	})
}

func TestSeriesThatAlertsRead(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"rotateCertificates": true, "singleProcessOOMKill": true, "volumeStatsAggPeriod": "5s"}})
	app := politely("app", "await oom; dd if=/dev/zero of=/dev/null bs=200M")
	app.Resources.Limits = v1.ResourceList{v1.ResourceCPU: resource.MustParse("250m"), v1.ResourceMemory: resource.MustParse("32Mi")}
	n.run(n.server("p", readyUnless("never", app)))
	n.raise("oom")
	bounded := v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}}
	n.create(
		n.pod("crash", v1.RestartPolicyNever, exits("app", 139)),
		mount(n.server("full", politely("app", "head -c 3000000 /dev/zero >/scratch/data")), "scratch", bounded),
	)
	n.route("/healthz")

	n.awaitSeries("/metrics",
		`kubelet_evictions{eviction_signal="emptydirfs.limit"} 1$`,
		`kubelet_terminated_containers_total{container_type="container",exit_code="139",reason="Error"} 1$`,
		`kubelet_certificate_manager_client_ttl_seconds [1-9]`,
		`kubelet_certificate_manager_client_expiration_renew_errors 0$`,
		`kubelet_pod_worker_duration_seconds_bucket{operation_type="create",le="10"} [1-9]`,
		`kubelet_pod_start_duration_seconds_bucket{le="3600"} [1-9]`,
		`kubelet_cgroup_manager_duration_seconds_count{operation_type="create"} [1-9]`,
		`kubelet_pleg_relist_duration_seconds_bucket{le="10"} [1-9]`,
		`kubelet_started_pods_total 3$`,
		`kubelet_container_log_filesystem_used_bytes{container="app",namespace="`+n.Name+`",pod="p",uid=`,
		`rest_client_requests_total{code="200",host="[^"]+",method="GET"} [1-9]`,
		`rest_client_request_duration_seconds_bucket{host="[^"]+",verb="PATCH",le="60"} [1-9]`,
		`storage_operation_duration_seconds_count{migrated="false",operation_name="volume_mount",status="success",volume_plugin="kubernetes.io/empty-dir"} [1-9]`,
		`storage_operation_duration_seconds_count{migrated="false",operation_name="volume_unmount",status="success",volume_plugin="kubernetes.io/empty-dir"} 1$`,
		`volume_manager_total_volumes{plugin_name="kubernetes.io/host-path",state="actual_state_of_world"} 1$`,
		`volume_manager_total_volumes{plugin_name="kubernetes.io/host-path",state="desired_state_of_world"} 1$`,
	)
	ofApp := `{container="app",id="[^"]+",image="[^"]+",name="[^"]+",namespace="` + n.Name + `",pod="p"} `
	n.awaitSeries("/metrics/cadvisor",
		"container_spec_cpu_quota"+ofApp+"25000\\b", "container_spec_cpu_period"+ofApp+"100000\\b", "container_spec_cpu_shares"+ofApp+"2\\d\\d\\b",
		"container_spec_memory_limit_bytes"+ofApp+"3.3554432e", "container_oom_events_total"+ofApp+"1\\b", "container_threads"+ofApp+"[1-9]",
	)
	n.awaitSeries("/metrics/probes", `prober_probe_duration_seconds_count{container="app",namespace="`+n.Name+`",pod="p",probe_type="Readiness"} [1-9]`)
	n.awaitSeries("/metrics/slis", `kubernetes_healthcheck{name="syncloop",type="healthz"} 1$`)
	n.awaitSeries("/stats/summary", `.*"name": ?"kubelet"`, `.*"name": ?"pods"`)
}
