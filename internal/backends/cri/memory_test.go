//go:build linux

package cri

import (
	"context"
	"maps"
	"strings"
	"testing"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// The rig's machine has 1000Mi of memory.
const (
	burstableSpec  = "containers: [{resources: {requests: {memory: 100Mi}, limits: {memory: 200Mi}}}]"
	guaranteedSpec = "containers: [{resources: {requests: {cpu: 1, memory: 100Mi}, limits: {cpu: 1, memory: 100Mi}}}]"
)

func TestSwapFollowsTheRequest(t *testing.T) {
	for name, c := range map[string]struct{ spec, source, want string }{
		"burstable":             {spec: burstableSpec, want: "52428800"},
		"without a limit":       {spec: "containers: [{resources: {requests: {memory: 500Mi}}}]", source: "api", want: "262144000"},
		"guaranteed":            {spec: guaranteedSpec, want: "0"},
		"best effort":           {spec: "{}", want: "0"},
		"at its limit":          {spec: "containers: [{resources: {requests: {memory: 1Mi}, limits: {memory: 1Mi}}}]", want: "0"},
		"only CPU":              {spec: "containers: [{resources: {requests: {cpu: 1}}}]", want: "0"},
		"more than the machine": {spec: "containers: [{resources: {requests: {memory: 20E}}}]", want: "0"},
		"critical":              {spec: "priority: 2000000000\n" + burstableSpec, want: "0"},
		"static":                {spec: burstableSpec, source: "file", want: "0"},
	} {
		inBubble(t, Options{}, func(t *testing.T, r *rig) {
			r.write("proc/meminfo", "MemTotal: 1024000 kB\nSwapTotal: 512000 kB\n")
			pod := podOf(t, c.spec)
			if c.source != "" {
				pod.Annotations = map[string]string{annotationSource: c.source}
			}
			for limited, want := range map[bool]string{true: c.want, false: "0"} {
				b := r.open(Options{Memory: MemoryOptions{LimitedSwap: limited}})
				equal(t, name, b.containerResources(pod, &pod.Spec.Containers[0], nil).Unified["memory.swap.max"], want)
			}
		})
	}
}

func TestMemoryProtectionAndThrottling(t *testing.T) {
	both := MemoryOptions{ProtectRequests: true, ThrottlingFactor: 0.5, Unreserved: 800 << 20}
	type files = map[string]string
	for name, c := range map[string]struct {
		opts           MemoryOptions
		spec           string
		container, pod files
	}{
		"by default": {spec: burstableSpec, container: files{"min": "0", "low": "0"}, pod: files{}},
		"turned off": {MemoryOptions{NoQoS: true, ThrottlingFactor: 0.9}, burstableSpec, files{"high": "max"}, files{}},
		"burstable":  {both, burstableSpec, files{"low": "104857600", "high": "157286400"}, files{"low": "104857600"}},
		"guaranteed": {both, guaranteedSpec, files{"min": "104857600"}, files{"min": "104857600"}},
		"no limit":   {both, "{}", files{"min": "0", "low": "0", "high": "419430400"}, files{}},
		"pod level": {
			both, "resources: {requests: {memory: 100Mi}, limits: {memory: 300Mi}}",
			files{"min": "0", "low": "0"}, files{"low": "104857600", "high": "209715200"},
		},
	} {
		inBubble(t, Options{Memory: c.opts}, func(t *testing.T, r *rig) {
			pod := podOf(t, c.spec)
			sent := r.run(pod).config.Linux.Resources.Unified
			group, _ := r.discovered.Load().cgroups.Find(pod.UID)
			container, ofPod := files{}, files{}
			for _, file := range []string{"min", "low", "high"} {
				container[file], ofPod[file] = sent["memory."+file], r.machine.read("sys/fs/cgroup"+group+"/memory."+file)
			}
			for _, got := range []files{container, ofPod} {
				maps.DeleteFunc(got, func(_, value string) bool { return value == "" })
			}
			equal(t, name+": the container", container, c.container)
			equal(t, name+": the pod", ofPod, c.pod)
		})
	}
}

func TestAResizeLeavesNoOldThrottle(t *testing.T) {
	inBubble(t, Options{Memory: MemoryOptions{ThrottlingFactor: 0.5}}, func(t *testing.T, r *rig) {
		pod := podOf(t, burstableSpec)
		r.run(pod)
		var high string
		r.fake.on("UpdateContainerResources", func(_ context.Context, request any, _ grpc.UnaryHandler) (any, error) {
			high = request.(*runtimeapi.UpdateContainerResourcesRequest).Linux.Unified["memory.high"]
			return &runtimeapi.UpdateContainerResourcesResponse{}, nil
		})
		pod.Spec.Containers[0].Resources.Requests[v1.ResourceMemory] = resource.MustParse("200Mi")
		check(t, r.Resize(t.Context(), pod, []backend.ContainerKey{firstKey(pod)}))
		equal(t, "memory.high", high, "max")
	})
}

func TestARestartedNodeCountsItsPodsInTheirClass(t *testing.T) {
	opts := Options{Memory: MemoryOptions{ReservePercent: new(int64(100))}}
	inBubble(t, opts, func(t *testing.T, r *rig) {
		pod := podOf(t, burstableSpec)
		r.run(pod)
		opts.Pods = func() []*v1.Pod { return []*v1.Pod{pod} }
		_, err := r.open(opts).Info(t.Context())
		check(t, err)
		equal(t, "the limit of the BestEffort class", r.read("sys/fs/cgroup/kubepods/besteffort/memory.max"), "943718400")
	})
}

func TestANodeIsNotReadyWithoutItsReservedCgroup(t *testing.T) {
	reserved := v1.ResourceList{"cpu": resource.MustParse("1"), "memory": resource.MustParse("1Mi"), "pid": resource.MustParse("99")}
	inBubble(t, Options{ReservedCgroups: map[string]v1.ResourceList{"/daemons": reserved}}, func(t *testing.T, r *rig) {
		info, err := r.Info(t.Context())
		check(t, err)
		if !strings.Contains(info.NotReady, "/daemons does not exist") {
			t.Errorf("not ready because %q", info.NotReady)
		}
		r.write("sys/fs/cgroup/daemons/cgroup.procs", "")
		info, err = r.Info(t.Context())
		check(t, err)
		equal(t, "not ready", info.NotReady, "")
		for file, want := range map[string]string{"cpu.weight": "39", "memory.max": "1048576", "memory.min": "1048576", "pids.max": "99"} {
			equal(t, file, r.read("sys/fs/cgroup/daemons/"+file), want)
		}
	})
}
