package hostsetup

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var quiet = slog.New(slog.DiscardHandler)

func kernelWith(t *testing.T, files map[string]string) Kernel {
	t.Helper()
	k := Kernel{Root: t.TempDir()}
	for name, text := range files {
		path := filepath.Join(k.Root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return k
}

func TestSysctlsAreCheckedOrSet(t *testing.T) {
	k := kernelWith(t, map[string]string{
		"proc/sys/vm/overcommit_memory": "0\n", "proc/sys/vm/panic_on_oom": "0\n", "proc/sys/kernel/panic": "-1\n",
		"proc/sys/kernel/panic_on_oops": "1\n", "proc/sys/kernel/keys/root_maxkeys": "200\n",
	})
	const want = `protectKernelDefaults: the sysctl vm.overcommit_memory is 0, and a node needs 1
protectKernelDefaults: the sysctl kernel.panic is -1, and a node needs 10
protectKernelDefaults: the sysctl kernel.keys.root_maxkeys is 200, and a node needs 1000000`
	for range 2 { // A check changes nothing.
		if err := k.CheckSysctls(); err == nil || err.Error() != want {
			t.Errorf("got %v\nwant %s", err, want)
		}
	}
	if err := k.SetSysctls(quiet); err != nil {
		t.Fatal(err)
	}
	if text, _ := os.ReadFile(filepath.Join(k.Root, "proc/sys/kernel/panic")); string(text) != "10\n" {
		t.Errorf("kernel.panic is %q", text)
	}
	if err := k.CheckSysctls(); err != nil {
		t.Error(err)
	}
}

func TestASysctlThatFailsDoesNotStopTheRest(t *testing.T) {
	k := kernelWith(t, map[string]string{"proc/sys/vm/overcommit_memory/unreadable": "", "proc/sys/kernel/panic": "0\n"})
	if err := k.SetSysctls(quiet); err == nil || !strings.HasPrefix(err.Error(), "setting the sysctl vm.overcommit_memory to 1: ") {
		t.Errorf("got %v", err)
	}
	if text, _ := os.ReadFile(filepath.Join(k.Root, "proc/sys/kernel/panic")); string(text) != "10\n" {
		t.Errorf("kernel.panic is %q", text)
	}
}

func TestAHybridHostIsOnCgroupV1(t *testing.T) {
	if kernelWith(t, map[string]string{"sys/fs/cgroup/unified/cgroup.controllers": ""}).CheckCgroupV2() == nil {
		t.Error("a hybrid host passes")
	}
	if err := kernelWith(t, map[string]string{"sys/fs/cgroup/cgroup.controllers": "cpu"}).CheckCgroupV2(); err != nil {
		t.Error(err)
	}
}
