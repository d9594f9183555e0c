package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

// manifestTests is the manifest reader's own test binary, with the tests that need an API server.
func manifestTests() lab.Tool {
	return lab.Tool{Name: "manifest.test", Module: ".", Package: "./internal/manifest", Test: true, Flags: []string{"-tags=e2e"}}
}

// It runs alone, because it keeps the API server busy.
func TestManifestsAreReadAsByTheAPIServer(t *testing.T) {
	const namespace = "manifests"
	if err := cluster.AddNamespace(t.Context(), namespace); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), manifestTests().Name, "-test.run=^TestAPIServerAgrees$", "-test.v")
	cmd.Dir = filepath.Join(cluster.Checkout, manifestTests().Package)
	cmd.Env = append(os.Environ(), "KEELET_TEST_NAMESPACE="+namespace)
	n := &node{t: t}
	out := n.output(cmd)
	n.contains("the reader's tests", out, "--- PASS: TestAPIServerAgrees")
	t.Log(out)
}
