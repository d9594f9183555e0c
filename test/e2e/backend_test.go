package e2e

import (
	"os"
	"os/exec"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

// backendTests is the CRI backend's own test binary, with the tests that need a runtime.
func backendTests() lab.Tool {
	return lab.Tool{Name: "cri.test", Module: ".", Package: "./backend/cri", Test: true, Flags: []string{"-tags=e2e"}}
}

func TestCRIBackendKeepsTheContract(t *testing.T) {
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		n := newNode(t, opts)
		cmd := exec.CommandContext(t.Context(), backendTests().Name, "-test.run=^TestRuntime", "-test.v", "-test.parallel=4", "-test.timeout=5m")
		cmd.Env = append(os.Environ(), "TMPDIR="+n.Dir,
			"KEELET_TEST_ENDPOINT="+n.Socket, "KEELET_TEST_IMAGE="+lab.BusyboxImage, "KEELET_TEST_CGROUP_ROOT="+n.Cgroup)
		n.contains("the backend's tests", n.output(cmd), "--- PASS: TestRuntime")
	})
}
