package machine

import (
	"testing"
	"testing/fstest"
)

func TestSwap(t *testing.T) {
	const heading = "Filename\tType\tSize\tUsed\tPriority\n"
	with := func(areas, total string) Machine {
		return Machine{Root: fstest.MapFS{
			"proc/swaps":   {Data: []byte(heading + areas)},
			"proc/meminfo": {Data: []byte("MemTotal:  4096 kB\nSwapCached:  1 kB\nSwapTotal:     " + total + " kB\n")},
		}}
	}
	if m := with("", "0"); m.SwapIsOn() || m.System().Swap != nil {
		t.Errorf("with no swap: on is %t, and the Node shows %v", m.SwapIsOn(), m.System().Swap)
	}
	m := with("/dev/vdb\tpartition\t1024\t0\t-2\n", "1024")
	if shown := m.System().Swap; !m.SwapIsOn() || shown == nil || *shown.Capacity != 1<<20 {
		t.Errorf("with swap: on is %t, and the Node shows %v", m.SwapIsOn(), shown)
	}
}
