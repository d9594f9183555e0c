package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

// ociTests is the backend's own test binary, with the tests that run containers.
func ociTests() lab.Tool {
	return lab.Tool{Name: "oci.test", Module: ".", Package: "./internal/backends/oci", Test: true, Flags: []string{"-tags=e2e"}}
}

func TestOCIBackendKeepsTheContract(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"crun", "runc"} {
		t.Run(runtime, func(t *testing.T) {
			asRootAndUser(t, func(l *laptop) {
				cgroup := "/" + filepath.Base(filepath.Dir(l.Home))
				for _, dir := range lab.CgroupDirs(cgroup) {
					l.must(os.MkdirAll(dir, 0o755))
				}
				l.env = []string{
					"TMPDIR=" + l.Home, "KEELET_TEST_RUNTIME=" + runtime, "KEELET_TEST_CGROUP_ROOT=" + cgroup, "KEELET_TEST_IMAGE=" + l.busybox,
					"KEELET_TEST_SPARE_IMAGE=" + l.push("spare:1", lab.ImageConfig{}, lab.Files{"spare": {}}),
				}
				l.do(ociTests().Name+" -test.run=^TestRuntime -test.v -test.parallel=4 -test.timeout=4m", "^--- PASS: TestRuntimeContract")
			}, ociTests().Name)
		})
	}
}
