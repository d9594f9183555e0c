package e2e

// Tests of the cgroups that are reserved for the host. test/guest has them under systemd.

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

func TestReservationsAreEnforcedAndOutlastARestart(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{})
	reserved := n.Cgroup + "/reserved"
	for _, dir := range lab.CgroupDirs(reserved) {
		n.must(os.Mkdir(dir, 0o755))
	}
	n.Agent.Argv = append(n.Agent.Argv,
		"--enforce-node-allocatable=kube-reserved", "--kube-reserved=memory=512Mi,pid=500", "--kube-reserved-cgroup="+reserved,
		"--kubelet-cgroups="+reserved+"/agent", "--qos-reserved=memory=50%", "--feature-gates=QOSReserved=true")
	n.must(n.StartAgent(n.ctx))
	c := polite("app")
	c.Resources.Requests = v1.ResourceList{v1.ResourceMemory: resource.MustParse("64Mi")}
	n.run(n.server("burstable", c))

	self, err := cluster.Client.CoreV1().Nodes().Get(n.ctx, n.Name, metav1.GetOptions{})
	n.must(err)
	capacity := self.Status.Capacity.Memory().Value()
	limitsHold := func() error {
		for group, want := range map[string]int64{
			"reserved": 512 << 20, "kubepods": capacity, "kubepods/burstable": capacity - 512<<20, "kubepods/besteffort": capacity - 544<<20,
		} {
			if got := n.cgroupValue(group, "memory.limit_in_bytes", "memory.max"); got != fmt.Sprint(want) {
				return fmt.Errorf("the memory limit of %s is %s, want %d", group, got, want)
			}
		}
		if !strings.Contains(n.cgroupValue("reserved/agent", "cgroup.procs"), fmt.Sprint(n.Agent.PID())) {
			return fmt.Errorf("the agent is not in %s/agent", reserved)
		}
		return nil
	}
	n.eventually(limitsHold)
	n.contains("the reserved processes", n.cgroupValue("reserved", "pids.max"), "500")

	// No cgroup shows the Burstable pod's request, so a new agent has to take it from the spec.
	n.restartAgent()
	n.runCanary()
	n.eventually(limitsHold)
	n.drain()
}
