package cri

import (
	"errors"
	"fmt"
	"sync"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// specChecker is a standalone backend with no connection, which is all that admission needs.
var specChecker = sync.OnceValue(func() *Backend {
	return &Backend{opts: Options{Standalone: true}, machine: inspectMachine("/")}
})

// Check returns what a standalone backend with default options would refuse
// of a pod on this machine, at admission or later. It looks for no runtime. The pod
// needs a UID.
func Check(pod *v1.Pod) error {
	errs := []error{specChecker().Admit(pod)}
	for i, v := range pod.Spec.Volumes {
		if v.EmptyDir == nil || v.EmptyDir.Medium == v1.StorageMediumDefault || v.EmptyDir.Medium == v1.StorageMediumMemory {
			continue
		}
		if _, err := poddir.HugePageSize(pod, v.EmptyDir.Medium); err != nil && podspec.Uses(pod, v.Name) {
			errs = append(errs, fmt.Errorf("spec.volumes[%d]: %w", i, err))
		}
	}
	for field, c := range podspec.Fields(pod) {
		if c.Lifecycle == nil || c.Lifecycle.StopSignal == nil {
			continue
		}
		if _, err := stopSignal(*c.Lifecycle.StopSignal); err != nil {
			errs = append(errs, fmt.Errorf("%s.%w", field, err))
		}
	}
	return errors.Join(errs...)
}
