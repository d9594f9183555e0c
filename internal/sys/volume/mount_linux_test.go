package volume

import (
	"fmt"
	"os"
	"testing"
)

func TestSecretsNeverFallBackOnMemoryThatSwaps(t *testing.T) {
	for _, c := range []struct {
		knowsNoSwap, mustAvoidSwap bool
		want                       string
	}{
		{false, true, "[{tmpfs size=9,noswap} {ramfs }]"},
		{true, true, "[{tmpfs size=9,noswap} {ramfs }]"},
		{true, false, "[{tmpfs size=9,noswap} {tmpfs size=9}]"},
		{false, false, "[{tmpfs size=9}]"},
	} {
		equal(t, fmt.Sprintf("%+v", c), fmt.Sprint(memoryMounts(9, c.knowsNoSwap, c.mustAvoidSwap)), c.want)
	}
}

func TestIsMountPoint(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink("/proc", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]bool{"/proc": true, "/proc/1": false, dir: false, dir + "/link": false, dir + "/absent": false, dir + "/absent/too": false} {
		if got, err := IsMountPoint(path); got != want || err != nil {
			t.Errorf("%s: got %t, %v", path, got, err)
		}
	}
}
