package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

// backendTests is the CRI backend's own test binary, with the tests that need a runtime.
func backendTests() lab.Tool {
	return lab.Tool{Name: "cri.test", Module: ".", Package: "./internal/backends/cri", Test: true, Flags: []string{"-tags=e2e"}}
}

// podSubnet returns the range that the node's CNI configuration hands out.
func (n *node) podSubnet() string {
	n.t.Helper()
	text, err := os.ReadFile(filepath.Join(n.Dir, "cni", "10-lab.conflist"))
	n.must(err)
	var network struct {
		Plugins []struct{ IPAM struct{ Subnet string } }
	}
	n.must(json.Unmarshal(text, &network))
	return network.Plugins[0].IPAM.Subnet
}

func TestCRIBackendKeepsTheContract(t *testing.T) {
	onBothContainerds(t, func(t *testing.T, opts lab.NodeOptions) {
		n := newNode(t, opts)
		cmd := exec.CommandContext(t.Context(), backendTests().Name, "-test.run=^TestRuntime", "-test.v", "-test.parallel=4", "-test.timeout=5m")
		cmd.Env = append(os.Environ(), "TMPDIR="+n.Dir,
			"KEELET_TEST_ENDPOINT="+n.Socket, "KEELET_TEST_IMAGE="+lab.BusyboxImage, "KEELET_TEST_CGROUP_ROOT="+n.Cgroup,
			"KEELET_TEST_SPARE_IMAGE="+n.push(n.registry(), "spare:1"), "KEELET_TEST_POD_CIDR="+n.podSubnet())
		n.contains("the backend's tests", n.output(cmd), "--- PASS: TestRuntime")
	})
}
