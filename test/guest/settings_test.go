package guest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"
)

const settings = `memorySwap: {swapBehavior: LimitedSwap}
memoryThrottlingFactor: 0.9
memoryReservationPolicy: TieredReservation
featureGates: {QOSReserved: true}
qosReserved: {memory: 50%}
enforceNodeAllocatable: [pods, system-reserved-compressible, kube-reserved]
systemReserved: {cpu: 100m, memory: 200Mi}
systemReservedCgroup: /system.slice
kubeReserved: {cpu: 200m, memory: 300Mi, pid: "1000"}
kubeReservedCgroup: /kube.slice
kubeletCgroups: /kube.slice/agent
cgroupRoot: /
systemCgroups: /ungrouped`

// checkSettings turns on all that is off by default, at the cost of one restart.
func checkSettings(t *testing.T) {
	ungrouped := sh(t, "setsid sleep 100000 >/dev/null 2>&1 & echo $! >"+cgroupRoot+"/cgroup.procs; echo $!")
	t.Cleanup(func() {
		sh(t, "kill "+ungrouped)
		configure(t, "")
	})
	configure(t, settings)
	guaranteed := start(t, "protected", "containers: [{resources: {limits: {cpu: 400m, memory: 64Mi}}}]")
	// It holds more than its limit.
	swapping := start(t, "swapping", `
containers:
- resources: {requests: {memory: 100Mi}, limits: {memory: 150Mi}}
  args: ["`+holdMemory(160)+` & `+idle+`"]`)
	awaitReady(t, guaranteed, swapping)
	memory := meminfo(t, "MemTotal")
	unreserved := memory - 500<<20

	t.Run("ReservedCgroups", func(t *testing.T) {
		verify(t, cgroupsHave(files{
			topSlice + "cpu.weight": "28", topSlice + "memory.max": fmt.Sprint(unreserved),
			"system.slice/cpu.weight": "4", "system.slice/memory.max": "max",
			"kube.slice/cpu.weight": "8", "kube.slice/memory.max": mebibytes(300), "kube.slice/memory.min": mebibytes(300), "kube.slice/pids.max": "1000",
		}))
		verify(t, prints("cat /proc/"+unitProperty(t, *agent, "MainPID")+"/cgroup", "0::/kube.slice/agent"),
			prints("cat /proc/"+ungrouped+"/cgroup", "0::/ungrouped"))
	})
	t.Run("MemoryQoS", func(t *testing.T) {
		want := files{
			guaranteed.slice() + "memory.min": mebibytes(64), guaranteed.scope() + "memory.min": mebibytes(64), guaranteed.scope() + "memory.high": "max",
			swapping.slice() + "memory.low": mebibytes(100), swapping.scope() + "memory.low": mebibytes(100), swapping.scope() + "memory.high": mebibytes(145),
			topSlice + "memory.min": mebibytes(164), topSlice + "memory.low": mebibytes(100), burstableSlice + "memory.low": mebibytes(100),
			burstableSlice + "memory.max": fmt.Sprint(unreserved - 32<<20), bestEffortSlice + "memory.max": fmt.Sprint(unreserved - 82<<20),
		}
		must(t, cgroupsHave(want))
		sh(t, "systemctl daemon-reload; sleep 2")
		verify(t, want.in(t.Context(), cgroupRoot))
	})
	t.Run("Swap", func(t *testing.T) {
		const page = 4096
		swap := meminfo(t, "SwapTotal")
		node, err := getNode(t.Context())
		must(t, err)
		if shown := node.Status.NodeInfo.Swap; shown == nil || shown.Capacity == nil || *shown.Capacity != swap {
			t.Errorf("the Node's swap is %v, want %d", shown, swap)
		}
		share := 100 << 20 * swap / memory / page * page
		verify(t, cgroupsHave(files{guaranteed.scope() + "memory.swap.max": "0", swapping.scope() + "memory.swap.max": fmt.Sprint(share)}))
		verify(t, eventually(func(ctx context.Context) error {
			out, err := host.run(ctx, "cat "+cgroupRoot+"/"+swapping.scope()+"memory.swap.current")
			used, _ := strconv.ParseInt(out, 10, 64)
			parts, measureErr := measure(ctx)
			return errors.Join(err, measureErr, expect("whether "+out+" bytes of swap cover the excess", used >= 10<<20, true),
				expect("whether the summary shows swap in use", parts["swapping/app"].Swap.SwapUsageBytes > 0, true))
		}))
		swapping.stillRuns(t)
		sh(t, "grep 'pods/"+string(swapping.UID)+"/volumes/kubernetes.io~projected/.*noswap' /proc/mounts")
		refusal := sh(t, "timeout 60 "+*agent+" --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf --fail-swap-on=true 2>&1 | tail -1")
		if !regexp.MustCompile("swap (is )?on").MatchString(refusal) {
			t.Errorf("with failSwapOn the agent ends with %q", refusal)
		}

		swapping.resize(t, `{"requests": {"memory": "120Mi"}}`)
		swapping.await(t, "refused a new memory request", func() bool {
			return swapping.condition(v1.PodResizePending).Reason == v1.PodReasonInfeasible
		})
	})
}
