package server

import (
	"context"
	"crypto/tls"
	"math"
	"net/url"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	clientmetrics "k8s.io/client-go/tools/metrics"
)

// CountAPIRequests adds the series rest_client_*. client-go reports to one receiver for
// the whole process, so only a program that is the node may call it.
func (m *Metrics) CountAPIRequests() { m.process.MustRegister(clientSeries()) }

var clientSeries = sync.OnceValue(func() registry {
	r := newRegistry()
	latencies := []float64{0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60}
	sizes := []float64{64, 256, 512, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}
	clientmetrics.Register(clientmetrics.RegisterOpts{
		RequestResult:  requestCounter{r.counters("rest_client_requests_total", "Requests to the API server.", "code", "method", "host")},
		RequestRetry:   requestCounter{r.counters("rest_client_request_retries_total", "Requests that the client repeated.", "code", "verb", "host")},
		RequestLatency: requestLatency{r.histograms("rest_client_request_duration_seconds", "Time taken by requests.", latencies, "verb", "host")},
		RequestSize:    bodySize{r.histograms("rest_client_request_size_bytes", "Sizes of requests.", sizes, "verb", "host")},
		ResponseSize:   bodySize{r.histograms("rest_client_response_size_bytes", "Sizes of responses.", sizes, "verb", "host")},
	})
	return r
})

type requestCounter struct{ *prometheus.CounterVec }

func (c requestCounter) Increment(_ context.Context, code, method, host string) {
	c.WithLabelValues(code, method, label(host)).Inc()
}

func (c requestCounter) IncrementRetry(ctx context.Context, code, method, host string) {
	c.Increment(ctx, code, method, host)
}

type requestLatency struct{ *prometheus.HistogramVec }

func (l requestLatency) Observe(_ context.Context, verb string, u url.URL, took time.Duration) {
	l.WithLabelValues(verb, label(u.Host)).Observe(took.Seconds())
}

type bodySize struct{ *prometheus.HistogramVec }

func (s bodySize) Observe(_ context.Context, verb, host string, size float64) {
	s.WithLabelValues(verb, label(host)).Observe(size)
}

// Renewer holds a certificate that it renews.
type Renewer interface {
	Certificate() (*tls.Certificate, error)
	// Failures counts the tries to get a certificate that have failed.
	Failures() uint64
}

// WatchClientCertificate adds the series of the node's identity.
func (m *Metrics) WatchClientCertificate(r Renewer) {
	m.watchCertificate(r, "kubelet_certificate_manager_client_ttl_seconds", "kubelet_certificate_manager_client_expiration_renew_errors")
}

// WatchServingCertificate adds the series of a serving certificate that the cluster signs.
func (m *Metrics) WatchServingCertificate(r Renewer) {
	m.watchCertificate(r, "kubelet_certificate_manager_server_ttl_seconds", "kubelet_server_expiration_renew_errors")
}

func (m *Metrics) watchCertificate(r Renewer, ttl, failures string) {
	m.general.MustRegister(
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: ttl, Help: "Time until the certificate expires: negative after that, and infinite without one."}, func() float64 {
			pair, err := r.Certificate()
			if err != nil {
				return math.Inf(1)
			}
			return math.Trunc(time.Until(pair.Leaf.NotAfter).Seconds())
		}),
		prometheus.NewCounterFunc(prometheus.CounterOpts{Name: failures, Help: "Tries to get the certificate that failed."}, func() float64 {
			return float64(r.Failures())
		}),
	)
}
