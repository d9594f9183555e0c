package keelet_test

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// CI is root, so the tests that use a directory and a port run again as nobody.
func TestNeedsNoRoot(t *testing.T) {
	tests := []string{"TestRunsPodsAndAdoptsThemAtTheNextRun", "TestRunLeavesNoGoroutineAndRefusesUnknownCallers"}
	// Another user may not be able to reach the binary by its path, or TMPDIR.
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^("+strings.Join(tests, "|")+")$")
	cmd.Dir, cmd.Env = "/", []string{"TMPDIR=/tmp"}
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	output, err := cmd.CombinedOutput()
	for _, name := range tests {
		if err != nil || !strings.Contains(string(output), "--- PASS: "+name) {
			t.Fatalf("%s did not pass: %v\n%s", name, err, output)
		}
	}
}
