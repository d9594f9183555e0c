//go:build linux

package cri

import (
	"math"
	"testing"
)

func TestVastQuantitiesDoNotWrapAround(t *testing.T) {
	for _, vast := range []string{"20E", "10E", "1e64", "18446744073709551617"} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			amounts := "{cpu: '" + vast + "', memory: '" + vast + "', hugepages-2Mi: '" + vast + "'}"
			pod := podOf(t, "containers: [{resources: {limits: "+amounts+", requests: {cpu: '"+vast+"', memory: 1}}}]")
			c := r.containerResources(pod, &pod.Spec.Containers[0], nil)
			equal(t, vast+": shares, quota, memory", []int64{c.CpuShares, c.CpuQuota, c.MemoryLimitInBytes}, []int64{262144, 1e11, math.MaxInt64})
			equal(t, vast+": huge pages", c.HugepageLimits[0].Limit, math.MaxInt64)
			limits := r.podLimits(pod)
			equal(t, vast+": the pod's quota and memory", []int64{limits.Quota, limits.Memory}, []int64{1e11, math.MaxInt64})

			pod = podOf(t, "containers: [{resources: {requests: {memory: '"+vast+"'}}}]")
			equal(t, vast+": the OOM score", r.run(pod).config.Linux.Resources.OomScoreAdj, 3)
		})
	}
}
