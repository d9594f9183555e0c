package soak

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// footprint is what the agent holds.
type footprint struct {
	goroutines, descriptors, heap float64
}

func (f footprint) String() string {
	return fmt.Sprintf("%.0f goroutines, %.0f descriptors, %.2f MiB of live heap", f.goroutines, f.descriptors, f.heap/(1<<20))
}

// compare allows the heap a little, for caches and maps that do not shrink.
func (f footprint) compare(start footprint) error {
	if f.goroutines > start.goroutines || f.descriptors > start.descriptors || f.heap > start.heap+1<<20 {
		return fmt.Errorf("the agent has grown from %v to %v", start, f)
	}
	return nil
}

// footprint reads the agent's metrics until it has collected garbage a few times,
// which the reading itself brings about, and keeps the least of each figure.
func (r *run) footprint(ctx context.Context) (footprint, error) {
	least, first := footprint{math.Inf(1), math.Inf(1), math.Inf(1)}, math.Inf(1)
	for {
		// A compressor would be a megabyte of the heap.
		text, err := r.lab.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", r.node.Name, "proxy/metrics").
			SetHeader("Accept-Encoding", "identity").DoRaw(ctx)
		if err != nil {
			return least, fmt.Errorf("reading the agent's metrics: %w", err)
		}
		read := func(name string) float64 {
			_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
			number, _, _ := strings.Cut(rest, "\n")
			value, missing := strconv.ParseFloat(number, 64)
			if missing != nil {
				err = fmt.Errorf("the agent's metrics lack %s", name)
			}
			return value
		}
		// The first two collections empty the pools.
		collections := read("go_gc_duration_seconds_count")
		if first = min(first, collections); collections > first+2 {
			least = footprint{
				min(least.goroutines, read("go_goroutines")),
				min(least.descriptors, read("process_open_fds")),
				min(least.heap, read("go_gc_heap_live_bytes")),
			}
		}
		if err != nil || collections > first+5 {
			return least, err
		}
	}
}
