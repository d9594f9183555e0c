package server

import (
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

// scrape holds series that are made for one request. A name that ends in
// "_total" is a counter, and any other a gauge, but for two of cAdvisor's.
type scrape map[string]*dto.MetricFamily

// series is a set of labels and, unless that is zero, the time of a measurement.
type series struct {
	scrape scrape
	labels []*dto.LabelPair
	at     time.Time
}

// with adds labels, given as name and value in turn.
func (s series) with(pairs ...string) series {
	s.labels = slices.Clone(s.labels)
	for pair := range slices.Chunk(pairs, 2) {
		s.labels = append(s.labels, &dto.LabelPair{Name: &pair[0], Value: &pair[1]})
	}
	slices.SortFunc(s.labels, func(a, b *dto.LabelPair) int { return strings.Compare(*a.Name, *b.Name) })
	return s
}

func (s series) add(name, help string, value float64) {
	metric, kind := &dto.Metric{Label: s.labels}, dto.MetricType_GAUGE
	if strings.HasSuffix(name, "_total") && name != "container_fs_inodes_total" || name == "container_memory_failcnt" {
		metric.Counter, kind = &dto.Counter{Value: &value}, dto.MetricType_COUNTER
	} else {
		metric.Gauge = &dto.Gauge{Value: &value}
	}
	if !s.at.IsZero() {
		metric.TimestampMs = new(s.at.UnixMilli())
	}
	if s.scrape[name] == nil {
		s.scrape[name] = &dto.MetricFamily{Name: &name, Help: &help, Type: &kind}
	}
	s.scrape[name].Metric = append(s.scrape[name].Metric, metric)
}

func (s series) count(name, help string, value uint64) { s.add(name, help, float64(value)) }

// Gather implements [prometheus.Gatherer].
func (s scrape) Gather() ([]*dto.MetricFamily, error) {
	return slices.Collect(maps.Values(s)), nil
}

// expose answers with the series of some gatherers, sorted and checked. A bad
// one is logged and left out.
func (s *Server) expose(w http.ResponseWriter, r *http.Request, from ...prometheus.Gatherer) {
	promhttp.HandlerFor(prometheus.Gatherers(from), promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
	}).ServeHTTP(w, r)
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
