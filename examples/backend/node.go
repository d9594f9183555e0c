package main

import (
	"context"
	"runtime"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/backend"
)

// ReportNode makes the backend a [backend.NodeReporter]. The Node gets the CPUs of this process, and a
// label for each function, by which a pod can select it. Neither changes, so one report is enough.
func (b *Backend) ReportNode(_ context.Context, report func(backend.NodeReport) error) error {
	labels := map[string]string{}
	for name := range b.functions {
		labels["functions.example.com/"+name] = "true"
	}
	cpus := resource.NewQuantity(int64(runtime.GOMAXPROCS(0)), resource.DecimalSI)
	return report(backend.NodeReport{Labels: labels, Capacity: v1.ResourceList{v1.ResourceCPU: *cpus}})
}
