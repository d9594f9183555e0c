package server

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// requestSeries counts the requests that the node serves.
type requestSeries struct {
	requests, podCalls *prometheus.CounterVec
	podCallsByMethod   map[string]*prometheus.CounterVec
	inFlight           *prometheus.GaugeVec
	durations          *prometheus.HistogramVec
}

func newRequestSeries(r registry) requestSeries {
	request, call := []string{"method", "path", "server_type", "long_running"}, []string{"server_api_version", "status_code"}
	return requestSeries{
		requests:  r.counters("kubelet_http_requests_total", "HTTP requests.", request...),
		inFlight:  r.gauges("kubelet_http_inflight_requests", "HTTP requests in progress.", request...),
		durations: r.histograms("kubelet_http_requests_duration_seconds", "Time taken by HTTP requests.", nil, request...),
		podCalls:  r.counters("kubelet_pod_requests_total", "Calls to the Pods API.", call...),
		podCallsByMethod: map[string]*prometheus.CounterVec{
			"ListPods":  r.counters("kubelet_pod_requests_list_total", "Lists through the Pods API.", call...),
			"GetPod":    r.counters("kubelet_pod_requests_get_total", "Gets through the Pods API.", call...),
			"WatchPods": r.counters("kubelet_pod_requests_watch_total", "Watches through the Pods API.", call...),
		},
	}
}

// PodsAPIServed counts one call to the Pods API.
func (m *Metrics) PodsAPIServed(method, code string) {
	m.served.podCalls.WithLabelValues("v1alpha1", code).Inc()
	if calls, ok := m.served.podCallsByMethod[method]; ok {
		calls.WithLabelValues("v1alpha1", code).Inc()
	}
}

// counted counts a server's requests. A caller cannot choose the values of labels.
func (s *Server) counted(serverType string, next http.Handler) http.Handler {
	if s.config.Metrics == nil {
		return next
	}
	roots := map[string]bool{}
	for _, route := range s.routes() {
		_, path, _ := strings.Cut(route.pattern, "/")
		roots[rootOf(path)] = true
	}
	served := &s.config.Metrics.served
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		method, root := "other", rootOf(r.URL.Path)
		if slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "TRACE", "CONNECT"}, r.Method) {
			method = r.Method
		}
		if !roots[root] || root == "" {
			root = "other"
		}
		labels := []string{method, root, serverType, strconv.FormatBool(root == "exec" || root == "attach" || root == "portForward" || root == "debug")}
		served.requests.WithLabelValues(labels...).Inc()
		inFlight, began := served.inFlight.WithLabelValues(labels...), time.Now()
		inFlight.Inc()
		defer func() {
			inFlight.Dec()
			served.durations.WithLabelValues(labels...).Observe(time.Since(began).Seconds())
		}()
		next.ServeHTTP(w, r)
	})
}

// rootOf returns the first part of a path, or for metrics the first two.
func rootOf(path string) string {
	first, rest, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if second, _, _ := strings.Cut(rest, "/"); first == "metrics" && second != "" {
		return first + "/" + second
	}
	return first
}
