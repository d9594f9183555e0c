package guest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
)

const staticPolicies = `cpuManagerPolicy: static
cpuManagerReconcilePeriod: 3s
kubeReserved: {cpu: 500m, memory: 100Mi}
memoryManagerPolicy: Static
reservedMemory: [{numaNode: 0, limits: {memory: 600Mi}}]
`

// guaranteed returns the spec of a pod that has a container for each count of CPUs.
func guaranteed(cpus ...int) string {
	spec := "terminationGracePeriodSeconds: 1\ncontainers:\n"
	for i, count := range cpus {
		spec += fmt.Sprintf("- {name: c%d, resources: {limits: {cpu: %d, memory: 300Mi}}}\n", i, count)
	}
	return spec
}

// placed returns the CPUs and NUMA nodes that the kernel allows each container, or why the pod was rejected.
func (p *pod) placed(ctx context.Context) (string, error) {
	if p.Status.Phase == v1.PodFailed {
		return p.Status.Reason, nil
	}
	var script string
	for _, c := range p.Status.ContainerStatuses {
		procs := cgroupRoot + "/" + p.slice() + "*" + strings.TrimPrefix(c.ContainerID, "containerd://") + ".scope/cgroup.procs"
		script += "awk '/_allowed_list/ { printf \"%s \", $2 }' /proc/$(sort -n " + procs + " | head -1)/status; echo ';'\n"
	}
	return host.run(ctx, script)
}

// placeAll starts pods one by one, and returns where they are. The last is one that shares its CPUs, and started first.
func placeAll(t *testing.T, keepsUp bool) (places []string) {
	shared := start(t, "shared", "{terminationGracePeriodSeconds: 1, containers: [{}]}")
	awaitReady(t, shared)
	for i, cpus := range [][]int{{2}, {3}, {1, 1}} {
		p := start(t, fmt.Sprint("pinned-", i), guaranteed(cpus...))
		p.await(t, "ready or rejected", func() bool { return p.isReady() || p.hasEnded() })
		place, err := p.placed(t.Context())
		must(t, err)
		places = append(places, place)
	}
	if !keepsUp {
		sh(t, "sleep 10") // The kubelet moves shared containers at its next periodic look.
	}
	place, err := shared.placed(t.Context())
	must(t, err)
	return append(places, place)
}

// checkTopology compares both agents, whichever is under test, on a machine of two NUMA nodes.
func checkTopology(t *testing.T) {
	const forget = "rm -f /var/lib/kubelet/cpu_manager_state /var/lib/kubelet/memory_manager_state"
	t.Cleanup(func() {
		sh(t, "systemctl stop kubelet keelet; "+forget)
		configure(t, "")
	})
	must(t, host.reshape(t.Context(), twoSockets()))
	policies := [][2]string{
		{"none", ""},
		{"best-effort", `cpuManagerPolicyOptions: {distribute-cpus-across-numa: "true"}`},
		{"restricted", `cpuManagerPolicyOptions: {strict-cpu-reservation: "true"}` + "\ntopologyManagerScope: pod"},
		{"single-numa-node", `cpuManagerPolicyOptions: {full-pcpus-only: "true"}`},
	}
	want := map[string][]string{}
	for _, unit := range []string{"kubelet", "keelet"} {
		for _, policy := range policies {
			t.Run(unit+"/"+policy[0], func(t *testing.T) {
				// Only the kubelet needs its files deleted when a policy changes.
				if unit == "kubelet" {
					sh(t, "systemctl stop kubelet keelet; "+forget)
				}
				configureUnit(t, unit, staticPolicies+"topologyManagerPolicy: "+policy[0]+"\n"+policy[1])
				got := placeAll(t, unit == "keelet")
				t.Logf("%q", got)
				if unit == "kubelet" {
					want[policy[0]] = got
				} else if diff := cmp.Diff(want[policy[0]], got); diff != "" {
					t.Errorf("the kubelet's places (-) and keelet's (+):\n%s", diff)
				}
			})
		}
	}
	t.Run("AfterAReset", func(t *testing.T) {
		configure(t, staticPolicies)
		p := start(t, "pinned", guaranteed(2))
		awaitReady(t, p)
		before, err := p.placed(t.Context())
		must(t, err)
		must(t, host.reset(t.Context()))
		awaitAgent(t)
		p.await(t, "restarted", func() bool { return p.first().RestartCount == 1 && p.isReady() })
		after, err := p.placed(t.Context())
		verify(t, err, expect("the pod's place after a reset", after, before))
	})
}
