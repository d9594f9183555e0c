package server

import (
	"errors"
	"net/http"

	"github.com/keelet/keelet/backend"
)

// serveResourceMetrics serves what metrics-server reads.
func (s *Server) serveResourceMetrics(w http.ResponseWriter, r *http.Request) error {
	stats, err := s.measure(r.Context(), backend.StatsOptions{OnlyCPUAndMemory: true})
	if errors.Is(err, backend.ErrUnsupported) {
		return err
	}
	all, failed := series{scrape: scrape{}}, 0.0
	if err != nil {
		s.config.Log.Warn("cannot serve resource metrics", "error", err)
		failed = 1
	}
	all.add("resource_scrape_error", "1 if the measurement failed, and else 0.", failed)

	all.resources("node", stats.Node.Usage)
	for _, pod := range stats.Pods {
		ofPod := all.with("namespace", pod.Ref.Namespace, "pod", pod.Ref.Name)
		ofPod.resources("pod", pod.Usage)
		for _, c := range pod.Containers {
			ofContainer := ofPod.with("container", c.Name)
			ofContainer.resources("container", c.Usage)
			if c.Memory != nil && c.Memory.SwapLimit != nil {
				ofContainer.at = c.Time
				ofContainer.count("container_swap_limit_bytes", "The swap that a container may use.", *c.Memory.SwapLimit)
			}
			ofPod.with("container", c.Name).add("container_start_time_seconds", "When the container started, in Unix time.", unixSeconds(c.StartedAt))
		}
	}
	s.expose(w, r, all.scrape)
	return nil
}

func (s series) resources(owner string, usage backend.Usage) {
	s.at = usage.Time
	if usage.CPU != nil {
		s.add(owner+"_cpu_usage_seconds_total", "CPU time used, in core-seconds.", usage.CPU.Total.Seconds())
	}
	if usage.Memory != nil {
		s.count(owner+"_memory_working_set_bytes", "Memory in use that cannot readily be reclaimed.", usage.Memory.WorkingSet)
		s.count(owner+"_swap_usage_bytes", "Swap in use.", usage.Memory.Swap)
	}
}
