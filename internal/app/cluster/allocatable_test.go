package cluster

import "testing"

func TestAllocatableAndItsEviction(t *testing.T) {
	for flag, want := range map[string]struct {
		memory  string
		ignored bool
	}{
		"--eviction-hard=memory.available<1Gi":       {"3Gi", false},
		"--eviction-hard=memory.available<20E":       {"0", false},
		"--experimental-allocatable-ignore-eviction": {"4Gi", true},
		"--enforce-node-allocatable=none":            {"3996Mi", true},
	} {
		n, err := openNode(t, t.TempDir(), flag)
		if err != nil {
			t.Fatal(err)
		}
		if memory, ignored := n.self.Allocatable.Memory().String(), n.cfg.Protection().IgnoreAllocatable; memory != want.memory || ignored != want.ignored {
			t.Errorf("%s: got %s and %v, want %v", flag, memory, ignored, want)
		}
	}
}
