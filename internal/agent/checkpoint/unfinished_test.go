package checkpoint

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyUnfinishedWritesAreRemoved(t *testing.T) {
	dir := t.TempDir()
	stays := map[string]bool{"cpu_manager_state": true, ".other": true, ".cpu_manager_state123": false, ".kubelet_internal_checkpoint4": false}
	for name := range stays {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	Files{RootDir: dir, DevicePluginDir: dir}.RemoveUnfinished()
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(dir, name)); (err == nil) != want {
			t.Errorf("%s: should stay: %v, but the error is %v", name, want, err)
		}
	}
}
