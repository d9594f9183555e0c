package server

import (
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

// probeSeries counts the tries of probes.
type probeSeries struct {
	results   *prometheus.CounterVec
	durations *prometheus.HistogramVec

	mu sync.Mutex
	// probed holds the pods that have series, since durations are labelled by name alone.
	probed map[types.UID]backend.PodRef
}

func newProbeSeries(r registry) *probeSeries {
	return &probeSeries{
		results:   r.counters("prober_probe_total", "Tries of a probe, by result.", "probe_type", "container", "pod", "namespace", "pod_uid", "result"),
		durations: r.histograms("prober_probe_duration_seconds", "Time taken by tries of a probe.", nil, "probe_type", "container", "pod", "namespace"),
		probed:    map[types.UID]backend.PodRef{},
	}
}

// Probed implements [agent.Metrics].
func (p *probeSeries) Probed(key backend.ContainerKey, kind backend.ProbeKind, result backend.ProbeResult, err error, took time.Duration) {
	outcome := "failed"
	if err != nil {
		outcome = "unknown"
	} else if result.Passed {
		outcome = "successful"
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.probed[key.Pod.UID] = key.Pod
	p.results.WithLabelValues(string(kind), key.Name, key.Pod.Name, key.Pod.Namespace, string(key.Pod.UID), outcome).Inc()
	p.durations.WithLabelValues(string(kind), key.Name, key.Pod.Name, key.Pod.Namespace).Observe(took.Seconds())
}

func (p *probeSeries) forget(uid types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pod, ok := p.probed[uid]
	if !ok {
		return
	}
	delete(p.probed, uid)
	p.results.DeletePartialMatch(prometheus.Labels{"pod_uid": string(uid)})
	for _, other := range p.probed {
		if other.Name == pod.Name && other.Namespace == pod.Namespace {
			return
		}
	}
	p.durations.DeletePartialMatch(prometheus.Labels{"pod": pod.Name, "namespace": pod.Namespace})
}

func (s *Server) serveProbeMetrics(w http.ResponseWriter, r *http.Request) error {
	s.expose(w, r, s.config.Metrics.probes, s.startTime())
	return nil
}
