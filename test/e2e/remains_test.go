package e2e

// Tests of what the agent keeps on the machine: cgroups, mounts, directories and links.

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// kubernetes#60987, with nothing left to go by but the remains themselves.
func TestRemainsOfACrashAreClearedAway(t *testing.T) {
	t.Parallel()
	// Only a daemon can remove the sandbox while the agent is dead.
	n := startNode(t, lab.NodeOptions{Runtime: containerd()})
	data := filepath.Join(n.Dir, "data")
	n.writeFile(filepath.Join(data, "sub", "precious"), "", 0o644)
	pod := mount(n.server("p", polite("app")), "data", v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: data}})
	pod.Spec.Containers[0].VolumeMounts[1].SubPath = "sub"
	n.run(mount(pod, "memory", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}))
	links := func() []string {
		found, _ := filepath.Glob("/var/log/containers/p_" + n.Name + "_app-*.log")
		return found
	}
	if len(links()) != 1 {
		t.Fatalf("the container's links are %q, want one", links())
	}

	n.killAgent()
	n.removeSandbox(n.sandbox("p").Id)
	n.must(os.RemoveAll(filepath.Join(n.RootDir, "records")))
	n.delete("p", 0)
	left, err := n.Leftovers(n.ctx)
	n.must(err)
	n.contains("what the crash left", strings.Join(left, "\n"), "mount ", "cgroup ", n.RootDir+"/pods/", n.LogDir)

	n.startAgent()
	n.awaitEmpty()
	if len(links()) > 0 {
		t.Errorf("links are left: %q", links())
	}
	_, err = os.Stat(filepath.Join(data, "sub", "precious"))
	n.must(err)
}

// cgroupValue reads a file of a cgroup below the node's root, under its name on
// cgroup v1 or else on v2.
func (n *node) cgroupValue(group string, names ...string) string {
	n.t.Helper()
	for _, dir := range lab.CgroupDirs(filepath.Join(n.Cgroup, group)) {
		for _, name := range names {
			if text, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				return strings.TrimSpace(string(text))
			}
		}
	}
	n.t.Fatalf("cgroup %s has none of %q", group, names)
	return ""
}

func TestCgroupsFollowTheClassOfServiceAndTheReservations(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"systemReserved": map[string]string{"memory": "256Mi"}, "podPidsLimit": 100}})
	sized := func(name string, resources v1.ResourceRequirements) string {
		c := polite("app")
		c.Resources = resources
		return "/pod" + string(n.run(n.server(name, c)).UID)
	}
	some := v1.ResourceList{v1.ResourceCPU: resource.MustParse("250m"), v1.ResourceMemory: resource.MustParse("64Mi")}
	guaranteed := "kubepods" + sized("guaranteed", v1.ResourceRequirements{Limits: some})
	burstable := "kubepods/burstable" + sized("burstable", v1.ResourceRequirements{Requests: some})
	bestEffort := "kubepods/besteffort" + sized("besteffort", v1.ResourceRequirements{})

	self, err := cluster.Client.CoreV1().Nodes().Get(n.ctx, n.Name, metav1.GetOptions{})
	n.must(err)
	page := int64(os.Getpagesize())
	memory := func(group string) string { return n.cgroupValue(group, "memory.limit_in_bytes", "memory.max") }
	weight := func(group string) string { return n.cgroupValue(group, "cpu.shares", "cpu.weight") }
	for what, values := range map[string][2]string{
		"all pods' memory":             {memory("kubepods"), fmt.Sprint((self.Status.Capacity.Memory().Value() - 256<<20) / page * page)},
		"the guaranteed pod's memory":  {memory(guaranteed), fmt.Sprint(64 << 20)},
		"the guaranteed pod's quota":   {strings.Fields(n.cgroupValue(guaranteed, "cpu.cfs_quota_us", "cpu.max"))[0], "25000"},
		"the burstable pod's weight":   {weight(burstable), weight(guaranteed)},
		"the burstable class's weight": {weight("kubepods/burstable"), weight(burstable)},
		"the best-effort class's":      {weight("kubepods/besteffort"), weight(bestEffort)},
		"a pod's processes":            {n.cgroupValue(bestEffort, "pids.max"), "100"},
	} {
		if values[0] != values[1] {
			t.Errorf("%s is %s, want %s", what, values[0], values[1])
		}
	}
}
