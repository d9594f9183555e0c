package server

import (
	"context"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/version"
)

// Metrics counts what the agent does, under the kubelet's names.
type Metrics struct {
	process, general, probes *prometheus.Registry

	podStarts, relists, relistIntervals prometheus.Histogram
	lastRelist                          atomic.Pointer[time.Time]
	calls, failedCalls, probeResults    *prometheus.CounterVec
	callDurations, probeDurations       *prometheus.HistogramVec
}

var _ agent.Metrics = (*Metrics)(nil)

// NewMetrics returns metrics with registries of their own.
func NewMetrics() *Metrics {
	m := &Metrics{process: prometheus.NewRegistry(), general: prometheus.NewRegistry(), probes: prometheus.NewRegistry()}
	liveHeap := collectors.WithGoCollectorRuntimeMetrics(collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile("^/gc/heap/live:bytes$")})
	m.process.MustRegister(collectors.NewGoCollector(liveHeap), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	general, probes := promauto.With(m.general), promauto.With(m.probes)

	m.podStarts = general.NewHistogram(prometheus.HistogramOpts{
		Name: "kubelet_pod_start_duration_seconds", Help: "Time from the first sight of a pod until it runs.",
		Buckets: []float64{0.1, 0.25, 0.5, 1, 2, 3, 4, 5, 6, 8, 10, 20, 30, 45, 60, 120, 180, 240, 300, 360, 480, 600, 900, 1200, 1800, 2700, 3600},
	})
	m.relists = general.NewHistogram(prometheus.HistogramOpts{
		Name: "kubelet_pleg_relist_duration_seconds", Help: "Time taken to list the runtime's pods.",
	})
	m.relistIntervals = general.NewHistogram(prometheus.HistogramOpts{
		Name: "kubelet_pleg_relist_interval_seconds", Help: "Time between two listings of the runtime's pods.",
		Buckets: append(slices.Clone(prometheus.DefBuckets), 20, 60),
	})

	operation := []string{"operation_type"}
	m.calls = general.NewCounterVec(prometheus.CounterOpts{Name: "kubelet_runtime_operations_total", Help: "Calls to the runtime."}, operation)
	m.failedCalls = general.NewCounterVec(prometheus.CounterOpts{Name: "kubelet_runtime_operations_errors_total", Help: "Calls to the runtime that failed."}, operation)
	m.callDurations = general.NewHistogramVec(prometheus.HistogramOpts{
		Name: "kubelet_runtime_operations_duration_seconds", Help: "Time taken by calls to the runtime.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2.5, 14),
	}, operation)

	probe := []string{"probe_type", "container", "pod", "namespace", "pod_uid"}
	m.probeDurations = probes.NewHistogramVec(prometheus.HistogramOpts{Name: "prober_probe_duration_seconds", Help: "Time taken by tries of a probe."}, probe)
	m.probeResults = probes.NewCounterVec(prometheus.CounterOpts{Name: "prober_probe_total", Help: "Tries of a probe, by result."}, append(probe, "result"))
	return m
}

// Describe implements [prometheus.Collector]. It and Collect leave out the
// process's own series, which a program that embeds a node has already.
func (m *Metrics) Describe(to chan<- *prometheus.Desc) {
	m.general.Describe(to)
	m.probes.Describe(to)
}

// Collect implements [prometheus.Collector].
func (m *Metrics) Collect(to chan<- prometheus.Metric) {
	m.general.Collect(to)
	m.probes.Collect(to)
}

// PodStarted implements [agent.Metrics].
func (m *Metrics) PodStarted(took time.Duration) { m.podStarts.Observe(took.Seconds()) }

// Relisted implements [agent.Metrics].
func (m *Metrics) Relisted(took time.Duration) {
	m.relists.Observe(took.Seconds())
	now := time.Now()
	if last := m.lastRelist.Swap(&now); last != nil {
		m.relistIntervals.Observe(now.Sub(*last).Seconds())
	}
}

// Probed implements [agent.Metrics].
func (m *Metrics) Probed(key backend.ContainerKey, kind backend.ProbeKind, result backend.ProbeResult, err error, took time.Duration) {
	outcome := "failed"
	if err != nil {
		outcome = "unknown"
	} else if result.Passed {
		outcome = "successful"
	}
	labels := []string{string(kind), key.Name, key.Pod.Name, key.Pod.Namespace, string(key.Pod.UID), outcome}
	m.probeResults.WithLabelValues(labels...).Inc()
	m.probeDurations.WithLabelValues(labels[:len(labels)-1]...).Observe(took.Seconds())
}

// Forget implements [agent.Metrics].
func (m *Metrics) Forget(uid types.UID) {
	ofPod := prometheus.Labels{"pod_uid": string(uid)}
	m.probeResults.DeletePartialMatch(ofPod)
	m.probeDurations.DeletePartialMatch(ofPod)
}

// RuntimeCalled counts one call to the container runtime.
func (m *Metrics) RuntimeCalled(operation string, took time.Duration, err error) {
	m.calls.WithLabelValues(operation).Inc()
	m.callDurations.WithLabelValues(operation).Observe(took.Seconds())
	if err != nil {
		m.failedCalls.WithLabelValues(operation).Inc()
	}
}

func (s *Server) serveProbeMetrics(w http.ResponseWriter, r *http.Request) error {
	s.expose(w, r, s.config.Metrics.probes)
	return nil
}

func (s *Server) serveAgentMetrics(w http.ResponseWriter, r *http.Request) error {
	all := series{scrape: scrape{}}
	all.with("node", s.config.NodeName).add("kubelet_node_name", "The node's name, as a label.", 1)
	all.with("git_version", version.Kubernetes, "go_version", runtime.Version(), "platform", runtime.GOOS+"/"+runtime.GOARCH).
		add("kubernetes_build_info", "This build, as labels.", 1)

	var pods, running, exited uint64
	for _, pod := range s.config.Pods.Pods() {
		if _, err := pod.Sandbox(); err == nil {
			pods++
		}
		for _, c := range containerStatuses(pod) {
			if c.State.Running != nil {
				running++
			} else if c.State.Terminated != nil || c.LastTerminationState.Terminated != nil {
				exited++
			}
		}
	}
	all.count("kubelet_running_pods", "Pods that have a ready sandbox.", pods)
	for state, n := range map[string]uint64{"running": running, "exited": exited} {
		all.with("container_state", state).count("kubelet_running_containers", "Containers, by the state of their newest run.", n)
	}
	s.addClaims(r.Context(), all)
	s.expose(w, r, s.config.Metrics.process, s.config.Metrics.general, all.scrape)
	return nil
}

// addClaims measures only if some pod has a claim.
func (s *Server) addClaims(ctx context.Context, all series) {
	claims := s.claims()
	if len(claims) == 0 {
		return
	}
	stats, err := s.measure(ctx, backend.StatsOptions{})
	if err != nil {
		s.config.Log.Debug("cannot measure volumes", "error", err)
	}
	seen := map[types.NamespacedName]bool{}
	for _, pod := range stats.Pods {
		for _, v := range pod.Volumes {
			claim := types.NamespacedName{Namespace: pod.Ref.Namespace, Name: claims[claimOf{pod.Ref.UID, v.Name}]}
			if claim.Name == "" || seen[claim] {
				continue
			}
			seen[claim] = true
			ofClaim := all.with("namespace", claim.Namespace, "persistentvolumeclaim", claim.Name)
			ofClaim.count("kubelet_volume_stats_capacity_bytes", "The size of a claim's volume.", v.Capacity)
			ofClaim.count("kubelet_volume_stats_available_bytes", "Free bytes of a claim's volume.", v.Available)
			ofClaim.count("kubelet_volume_stats_used_bytes", "Used bytes of a claim's volume.", v.Used)
			ofClaim.count("kubelet_volume_stats_inodes", "All inodes of a claim's volume.", v.Inodes)
			ofClaim.count("kubelet_volume_stats_inodes_free", "Free inodes of a claim's volume.", v.InodesFree)
			ofClaim.count("kubelet_volume_stats_inodes_used", "Used inodes of a claim's volume.", v.InodesUsed)
		}
	}
}
