package server

import (
	"path"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
)

// pluginSeries counts the work with device plugins and DRA drivers, and the calls to the pod-resources API.
type pluginSeries struct {
	registrations, listings *prometheus.CounterVec
	listingsByMethod        map[string]*prometheus.CounterVec
	failedGets              *prometheus.CounterVec
	allocations, callsToDRA *prometheus.HistogramVec
}

func newPluginSeries(r registry) pluginSeries {
	listings := func(suffix, help string) *prometheus.CounterVec {
		return r.counters("kubelet_pod_resources_endpoint_"+suffix, help, "server_api_version")
	}
	return pluginSeries{
		registrations: r.counters("kubelet_device_plugin_registration_total", "Registrations of device plugins.", "resource_name"),
		allocations:   r.histograms("kubelet_device_plugin_alloc_duration_seconds", "Time taken by a device plugin to allocate.", nil, "resource_name"),
		callsToDRA: r.histograms("dra_grpc_operations_duration_seconds", "Time taken by calls to DRA drivers.", prometheus.ExponentialBucketsRange(0.1, 40, 15),
			"driver_name", "method_name", "grpc_status_code"),
		listings:   listings("requests_total", "Calls to the pod-resources API."),
		failedGets: listings("errors_get", "Calls to its Get that failed."),
		listingsByMethod: map[string]*prometheus.CounterVec{
			"List":                    listings("requests_list", "Calls to its List."),
			"Get":                     listings("requests_get", "Calls to its Get."),
			"GetAllocatableResources": listings("requests_get_allocatable", "Calls to its GetAllocatableResources."),
		},
	}
}

// DevicePluginRegistered counts a registration.
func (s pluginSeries) DevicePluginRegistered(resource string) {
	s.registrations.WithLabelValues(resource).Inc()
}

// DevicesAllocated counts a call to a plugin's Allocate.
func (s pluginSeries) DevicesAllocated(resource string, took time.Duration) {
	s.allocations.WithLabelValues(resource).Observe(took.Seconds())
}

// DRACalled counts a call to a DRA driver.
func (s pluginSeries) DRACalled(driver, method string, code codes.Code, took time.Duration) {
	s.callsToDRA.WithLabelValues(driver, method, code.String()).Observe(took.Seconds())
}

// PodResourcesServed counts a call such as "/v1.PodResourcesLister/List".
func (s pluginSeries) PodResourcesServed(fullMethod string, err error) {
	version, _, _ := strings.Cut(strings.TrimPrefix(fullMethod, "/"), ".")
	method := path.Base(fullMethod)
	s.listings.WithLabelValues(version).Inc()
	s.listingsByMethod[method].WithLabelValues(version).Inc()
	if method == "Get" && err != nil {
		s.failedGets.WithLabelValues(version).Inc()
	}
}
