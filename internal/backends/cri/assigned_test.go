//go:build linux

package cri

import (
	"context"
	"strings"
	"testing"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

const twoCPUs = "containers: [{resources: {requests: {cpu: 2, memory: 64Mi}, limits: {cpu: 2, memory: 64Mi}}}]"

// createAssigned runs a pod's sandbox, and creates an attempt of its container.
func (r *rig) createAssigned(pod *v1.Pod, attempt uint32, assigned backend.Assigned, pinned ...string) (created *fakeContainer) {
	r.t.Helper()
	spec := containerSpec(pod)
	spec.Key.Attempt, spec.Assigned, spec.Sandbox.Pinned = attempt, assigned, pinned
	_, err := r.RunSandbox(r.t.Context(), spec.Sandbox)
	check(r.t, err)
	c, err := r.CreateContainer(r.t.Context(), spec)
	check(r.t, err)
	r.fake.change(func() {
		created = r.fake.containers[strings.TrimPrefix(c.ID, "containerd://")]
		created.status.Resources = &runtimeapi.ContainerResources{Linux: created.config.Linux.Resources}
	})
	return created
}

// recordUpdates returns the resources of each UpdateContainerResources from now on.
func (r *rig) recordUpdates() <-chan *runtimeapi.LinuxContainerResources {
	updates := make(chan *runtimeapi.LinuxContainerResources, 10)
	r.fake.on("UpdateContainerResources", func(_ context.Context, request any, _ grpc.UnaryHandler) (any, error) {
		if update, ok := request.(*runtimeapi.UpdateContainerResourcesRequest); ok {
			updates <- update.GetLinux()
		}
		return &runtimeapi.UpdateContainerResourcesResponse{}, nil
	})
	return updates
}

func TestAssignedReachesTheRuntime(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, twoCPUs)
		config := r.createAssigned(pod, 0, backend.Assigned{
			CPUs: "2-3", MemoryNodes: "1", CDIDevices: []string{"example.com/gpu=0"},
			Devices:     []backend.Device{{HostPath: "/dev/a", ContainerPath: "/dev/b", Permissions: "rw"}},
			Mounts:      []backend.Mount{{HostPath: "/lib/a", ContainerPath: "/lib/b", ReadOnly: true}},
			Annotations: map[string]string{"plugin": "its own", "io.kubernetes.container.hash": "another"},
		}, "app").config
		equal(t, "sets", []string{config.Linux.Resources.CpusetCpus, config.Linux.Resources.CpusetMems}, []string{"2-3", "1"})
		equal(t, "devices", config.Devices, []*runtimeapi.Device{{HostPath: "/dev/a", ContainerPath: "/dev/b", Permissions: "rw"}})
		equal(t, "CDI devices", config.CDIDevices, []*runtimeapi.CDIDevice{{Name: "example.com/gpu=0"}})
		equal(t, "first mount", config.Mounts[0], &runtimeapi.Mount{HostPath: "/lib/a", ContainerPath: "/lib/b", Readonly: true})
		equal(t, "the plugin's annotation", config.Annotations["plugin"], "its own")
		equal(t, "hash", config.Annotations["io.kubernetes.container.hash"], backend.Hash(&pod.Spec.Containers[0]))
	})
}

func TestOnlyAPinnedContainerHasNoQuota(t *testing.T) {
	for pinned, want := range map[string]int64{"app": -1, "other": 200000} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			pod := podOf(t, twoCPUs)
			c := r.createAssigned(pod, 0, backend.Assigned{}, pinned)
			equal(t, "the container's quota", c.config.Linux.Resources.CpuQuota, want)
			r.fake.change(func() {
				equal(t, "the sandbox's quota", r.fake.sandboxes[c.sandbox].config.Linux.Resources.CpuQuota, -1)
			})

			updates := r.recordUpdates()
			check(t, r.ResizePinned(t.Context(), pod, []backend.ContainerKey{firstKey(pod)}, []string{pinned}))
			equal(t, "the quota after a resize", (<-updates).CpuQuota, want)
			limits := r.pinnedPodLimits(pod, []string{pinned})
			equal(t, "the pod's quota", limits.Quota, 0)
		})
	}
}

func TestSetCPUsChangesNothingElse(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod, updates := podOf(t, twoCPUs), r.recordUpdates()
		fails(t, r.SetCPUs(t.Context(), firstKey(pod), "0"), backend.ErrAbsent)
		r.run(pod)
		check(t, r.SetCPUs(t.Context(), firstKey(pod), "0,4-5"))
		equal(t, "the update", <-updates, &runtimeapi.LinuxContainerResources{CpusetCpus: "0,4-5"})
	})
}

func TestPinsAreThoseOfTheLastAttemptThatMatchItsWeight(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		own, shared := podOf(t, twoCPUs), podOf(t, twoCPUs)
		shared.UID, shared.Name = "5678-abcd", "shared"
		r.createAssigned(own, 0, backend.Assigned{CPUs: "0-1"})
		r.createAssigned(own, 1, backend.Assigned{CPUs: "2,3", MemoryNodes: "1"})
		r.createAssigned(shared, 0, backend.Assigned{CPUs: "0-1,4-7"})
		pins, err := r.Pins(t.Context())
		check(t, err)
		equal(t, "pins", pins, map[types.UID]map[string]backend.Assigned{own.UID: {"app": {CPUs: "2-3", MemoryNodes: "1"}}, shared.UID: {"app": {}}})
	})
}

func TestNoContainerStartsWithoutItsCDIDevices(t *testing.T) {
	onlyCDI := backend.Assigned{CDIDevices: []string{"example.com/gpu=0"}}
	withFiles := backend.Assigned{CDIDevices: onlyCDI.CDIDevices, Devices: []backend.Device{{HostPath: "/dev/gpu0"}}}
	for _, c := range []struct{ version, config, cure string }{
		{"1.6.20", `{}`, "containerd 1.7 or later"},
		{"v1.7.27", `{"enableCDI":false}`, "enable_cdi = true"},
		{"v1.7.27", `{"enableCDI":true}`, ""},
		{"v2.4.2", `{}`, ""},
	} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			r.fake.change(func() { r.fake.version, r.fake.health.Info = c.version, map[string]string{"config": c.config} })
			check(t, r.requireCDI(t.Context(), withFiles))
			if err := r.requireCDI(t.Context(), onlyCDI); c.cure == "" {
				check(t, err)
			} else {
				fails(t, err, backend.ErrUnsupported, "example.com/gpu=0", c.cure)
			}
		})
	}
}
