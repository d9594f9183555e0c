package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"testing"
)

// measured is a part of /stats/summary.
type measured struct {
	Name            string
	CPU, Memory, IO struct {
		PSI *struct{ Some struct{ Total uint64 } }
	}
	Swap struct{ SwapUsageBytes uint64 }
}

type summary struct {
	Node struct {
		measured
		SystemContainers []measured
	}
	Pods []struct {
		measured
		PodRef     struct{ Name string }
		Containers []measured
	}
}

// measure returns the summary's parts by name: "node", the system containers, "POD" and "POD/CONTAINER".
func measure(ctx context.Context) (map[string]measured, error) {
	text, err := askAgent(ctx, "stats/summary")
	if err != nil {
		return nil, err
	}
	var s summary
	if err := json.Unmarshal(text, &s); err != nil {
		return nil, err
	}
	parts := map[string]measured{"node": s.Node.measured}
	for _, c := range s.Node.SystemContainers {
		parts[c.Name] = c
	}
	for _, p := range s.Pods {
		parts[p.PodRef.Name] = p.measured
		for _, c := range p.Containers {
			parts[p.PodRef.Name+"/"+c.Name] = c
		}
	}
	return parts, nil
}

func checkStats(t *testing.T) {
	// Two processes on one processor are sure to wait for it.
	awaitReady(t, start(t, "measured", `containers: [{args: ["timeout 2 yes >/dev/null & timeout 2 yes >/dev/null; `+idle+`"]}]`))
	verify(t, eventually(func(ctx context.Context) error {
		parts, err := measure(ctx)
		errs := []error{err}
		for _, name := range []string{"node", "kubelet", "runtime", "pods", "measured", "measured/app"} {
			if p := parts[name]; p.CPU.PSI == nil || p.CPU.PSI.Some.Total == 0 || p.Memory.PSI == nil || p.IO.PSI == nil {
				errs = append(errs, fmt.Errorf("the summary lacks the pressure stalls of %s: %+v", name, p))
			}
		}
		return errors.Join(errs...)
	}))
	verify(t, eventually(func(ctx context.Context) error {
		metrics, err := askAgent(ctx, "metrics/cadvisor")
		errs := []error{err}
		for _, resource := range []string{"cpu", "memory", "io"} {
			for _, kind := range []string{"waiting", "stalled"} {
				series := fmt.Sprintf(`container_pressure_%s_%s_seconds_total\{container="app",.*pod="measured"`, resource, kind)
				errs = append(errs, expect("whether there is "+series, regexp.MustCompile(series).Match(metrics), true))
			}
		}
		return errors.Join(errs...)
	}))
}
