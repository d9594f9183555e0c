package podspec

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// MaxDuration bounds every duration of a spec, so that a sum of two cannot overflow.
const MaxDuration = 100 * 365 * 24 * time.Hour

// Seconds converts a field that counts seconds to a duration from 0 to [MaxDuration].
func Seconds[N int32 | int64](n N) time.Duration {
	return time.Duration(min(max(int64(n), 0), int64(MaxDuration/time.Second))) * time.Second
}

// PreStop returns a container's preStop hook in a form that can be run without the
// container's spec, or nil if it has none.
func PreStop(c *v1.Container) *v1.LifecycleHandler {
	if c.Lifecycle == nil || c.Lifecycle.PreStop == nil {
		return nil
	}
	hook := c.Lifecycle.PreStop
	if hook.HTTPGet == nil || hook.HTTPGet.Port.Type != intstr.String {
		return hook
	}
	for _, port := range c.Ports {
		if port.Name == hook.HTTPGet.Port.StrVal {
			hook = hook.DeepCopy()
			hook.HTTPGet.Port = intstr.FromInt32(port.ContainerPort)
			break
		}
	}
	return hook
}
