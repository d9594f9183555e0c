package agent_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/serve/server"
)

// measure restarts the agent with new metrics, and returns a check of them. A series is
// its name and the values of its labels, and stands for a histogram's sum or a count.
func (r *rig) measure() (expect func(series string, want float64)) {
	metrics, registry := server.NewMetrics(), prometheus.NewRegistry()
	registry.MustRegister(metrics)
	r.stop()
	r.config.Metrics = metrics
	r.start()
	return func(series string, want float64) {
		r.t.Helper()
		families, err := registry.Gather()
		if err != nil {
			r.t.Fatal(err)
		}
		all := map[string]float64{}
		for _, family := range families {
			for _, metric := range family.Metric {
				name := family.GetName()
				for _, label := range metric.Label {
					name += " " + label.GetValue()
				}
				all[name] = metric.GetCounter().GetValue() + metric.GetHistogram().GetSampleSum()
			}
		}
		if all[series] != want {
			r.t.Errorf("%s is %v, want %v; all: %v", series, all[series], want, all)
		}
	}
}

func TestEachExitIsCountedOnce(t *testing.T) {
	test(t, func(_ *testing.T, r *rig) {
		expect := r.measure()
		r.add("job", "{restartPolicy: Never, initContainers: [{name: init, image: busybox}]}", hollow.RunFor+".app", "1s", hollow.ExitCode+".app", "139")
		r.add("loop", "", hollow.RunFor, "1s", hollow.ExitCode, "3")
		r.sleep(20 * time.Second)
		exits := r.last("loop").ContainerStatuses[0].RestartCount + 1
		r.expect("loop", fmt.Sprint("Running ready=false restarts=", exits-1))
		expect("kubelet_terminated_containers_total container 139 Error", 1)
		expect("kubelet_terminated_containers_total init_container 0 Completed", 1)
		expect("kubelet_terminated_containers_total container 3 Error", float64(exits))
		expect("kubelet_started_containers_total container", float64(exits+1))

		expect = r.measure()
		expect("kubelet_terminated_containers_total container 139 Error", 0)
		expect("kubelet_terminated_containers_total container 3 Error", 0)
	})
}

func TestAPodsStartAndStopAreTimed(t *testing.T) {
	test(t, func(_ *testing.T, r *rig) {
		expect := r.measure()
		r.add("web", `{terminationGracePeriodSeconds: 7, initContainers: [{name: init, image: busybox}],
  containers: [{name: app, image: busybox, lifecycle: {postStart: {exec: {command: [x]}}}}]}`,
			hollow.Pull, "5s", hollow.RunFor+".init", "3s", hollow.PostStart, "2s", hollow.StopAfter+".app", "never")
		r.sleep(time.Minute)
		expect("kubelet_pod_start_duration_seconds", 10)
		expect("kubelet_pod_start_total_duration_seconds", 10)
		expect("kubelet_pod_start_sli_duration_seconds", 2)
		expect("kubelet_pod_worker_duration_seconds create", 7)
		expect("kubelet_started_pods_total", 1)
		r.add("stateful", "volumes: [{name: v, hostPath: {path: /data}}]\ncontainers: [{name: app, image: busybox, lifecycle: {postStart: {exec: {command: [x]}}}}]", hollow.PostStart, "1s")
		r.sleep(time.Minute)
		expect("kubelet_pod_start_total_duration_seconds", 11)
		expect("kubelet_pod_start_sli_duration_seconds", 2)
		r.sink.Gone("web")
		r.sleep(time.Minute)
		expect("kubelet_pod_worker_duration_seconds kill", 7)
	})
}

func TestFailuresToStartAreCounted(t *testing.T) {
	test(t, func(_ *testing.T, r *rig) {
		expect := r.measure()
		r.add("broken", "restartPolicy: Never", hollow.StartError, "no such file")
		r.add("unpulled", "containers: [{name: app, image: other}]", hollow.Pull, "fail")
		r.add("misplaced", "nodeSelector: {zone: b}")
		expect("kubelet_started_containers_errors_total RunContainerError container", 1)
		expect("kubelet_started_containers_errors_total ErrImagePull container", 1)
		expect("kubelet_admission_rejections_total NodeAffinity", 1)
	})
}
