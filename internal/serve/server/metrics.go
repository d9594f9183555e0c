package server

import (
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent"
)

// Metrics counts what the agent does, with the kubelet's names, labels and buckets.
type Metrics struct {
	process, general, probes registry

	podSeries
	*probeSeries
	*volumeSeries
	pluginSeries
	served requestSeries

	relists, relistIntervals     prometheus.Histogram
	lastRelist                   atomic.Pointer[time.Time]
	calls, failedCalls           *prometheus.CounterVec
	callDurations, cgroupChanges *prometheus.HistogramVec
}

var _ agent.Metrics = (*Metrics)(nil)

// NewMetrics returns metrics with registries of their own.
func NewMetrics() *Metrics {
	process, r, probes := newRegistry(), newRegistry(), newRegistry()
	liveHeap := collectors.WithGoCollectorRuntimeMetrics(collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile("^/gc/heap/live:bytes$")})
	process.MustRegister(collectors.NewGoCollector(liveHeap), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Metrics{
		process: process, general: r, probes: probes,
		podSeries: newPodSeries(r), probeSeries: newProbeSeries(probes), volumeSeries: newVolumeSeries(r), pluginSeries: newPluginSeries(r),
		served: newRequestSeries(r),

		relists:         r.histogram("kubelet_pleg_relist_duration_seconds", "Time taken to list the runtime's pods.", nil),
		relistIntervals: r.histogram("kubelet_pleg_relist_interval_seconds", "Time between two listings of the runtime's pods.", nil),
		calls:           r.counters("kubelet_runtime_operations_total", "Calls to the runtime.", "operation_type"),
		failedCalls:     r.counters("kubelet_runtime_operations_errors_total", "Calls to the runtime that failed.", "operation_type"),
		callDurations: r.histograms("kubelet_runtime_operations_duration_seconds", "Time taken by calls to the runtime.",
			prometheus.ExponentialBuckets(0.005, 2.5, 14), "operation_type"),
		cgroupChanges: r.histograms("kubelet_cgroup_manager_duration_seconds", "Time taken to change a cgroup.", nil, "operation_type"),
	}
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

// Relisted implements [agent.Metrics].
func (m *Metrics) Relisted(took time.Duration) {
	m.relists.Observe(took.Seconds())
	now := time.Now()
	if last := m.lastRelist.Swap(&now); last != nil {
		m.relistIntervals.Observe(now.Sub(*last).Seconds())
	}
}

// Forget implements [agent.Metrics].
func (m *Metrics) Forget(uid types.UID) {
	m.probeSeries.forget(uid)
	m.volumeSeries.forget(uid)
}

// RuntimeCalled counts one call to the container runtime.
func (m *Metrics) RuntimeCalled(operation string, took time.Duration, err error) {
	m.calls.WithLabelValues(operation).Inc()
	m.callDurations.WithLabelValues(operation).Observe(took.Seconds())
	if err != nil {
		m.failedCalls.WithLabelValues(operation).Inc()
	}
}

// CgroupChanged counts one "create", "update" or "destroy" of a cgroup.
func (m *Metrics) CgroupChanged(operation string, took time.Duration) {
	m.cgroupChanges.WithLabelValues(operation).Observe(took.Seconds())
}

// registry makes series and holds them. Nil buckets are Prometheus's default ones.
type registry struct{ *prometheus.Registry }

func newRegistry() registry { return registry{prometheus.NewRegistry()} }

func (r registry) counter(name, help string) prometheus.Counter {
	return promauto.With(r).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
}

func (r registry) counters(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(r).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

func (r registry) gauges(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(r).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
}

func (r registry) histogram(name, help string, buckets []float64) prometheus.Histogram {
	return promauto.With(r).NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
}

func (r registry) histograms(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return promauto.With(r).NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
}

// label makes a backend's text fit to be a label's value. Prometheus panics on any other.
func label(text string) string { return strings.ToValidUTF8(text, "?") }
