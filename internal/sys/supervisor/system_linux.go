package supervisor

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptsOrphans says whether a container's orphans become its supervisor's children.
const adoptsOrphans = true

func becomeSupervisor() error {
	// Without this, process lists would call it "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(programName), 0)
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

// binary finds the running program again, even after its file was removed or
// replaced, as by `go run` or an upgrade.
type binary struct{}

func openBinary(string) (*binary, error) { return &binary{}, nil }
func (*binary) path() (string, error)    { return "/proc/self/exe", nil }
func (*binary) close() error             { return nil }
