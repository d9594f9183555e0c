package server

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// healthChecks are the kubelet's. Only syncloop can fail, and it does so by hanging.
func healthChecks() []string { return []string{"ping", "log", "syncloop"} }

func (s *Server) healthHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", handlerFunc(s.serveHealth))
	mux.Handle("GET /healthz/{check}", handlerFunc(s.serveHealth))
	return mux
}

// serveHealth does not check the runtime or the API server, since restarting the
// agent would fix neither.
func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) error {
	checks, query := healthChecks(), r.URL.Query()
	only := r.PathValue("check")
	if only != "" {
		if !slices.Contains(checks, only) {
			return failure(http.StatusNotFound, "there is no health check %q", only)
		}
		checks, query = []string{only}, nil
	}
	var report strings.Builder
	for _, check := range checks {
		if slices.Contains(query["exclude"], check) {
			fmt.Fprintf(&report, "[+]%s excluded: ok\n", check)
			continue
		}
		if check == "syncloop" {
			s.config.Pods.Find("", "") // This hangs if any pod's worker is stuck.
		}
		s.health.passing.WithLabelValues(check, "healthz").Set(1)
		s.health.results.WithLabelValues(check, "healthz", "success").Inc()
		fmt.Fprintf(&report, "[+]%s ok\n", check)
	}
	w.Header().Set("Content-Type", plainText)
	if query.Has("verbose") {
		_, _ = fmt.Fprint(w, report.String(), "healthz check passed\n")
	} else {
		_, _ = fmt.Fprint(w, "ok")
	}
	return nil
}

func (s *Server) serveHealthMetrics(w http.ResponseWriter, r *http.Request) error {
	s.expose(w, r, s.health, s.startTime())
	return nil
}

// healthSeries counts the health checks that have been asked for.
type healthSeries struct {
	registry
	passing *prometheus.GaugeVec
	results *prometheus.CounterVec
}

func newHealthSeries() healthSeries {
	r := newRegistry()
	return healthSeries{
		registry: r,
		passing:  r.gauges("kubernetes_healthcheck", "1 if a health check passed when it was last made.", "name", "type"),
		results:  r.counters("kubernetes_healthchecks_total", "Health checks, by result.", "name", "type", "status"),
	}
}
