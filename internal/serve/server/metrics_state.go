package server

import (
	"context"
	"net/http"
	"runtime"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/version"
)

// diskFiguresTimeout keeps a hung runtime from blocking the scrape, whose other series would show the hang.
const diskFiguresTimeout = 2 * time.Second

// serveAgentMetrics adds the node's present state to what has been counted.
func (s *Server) serveAgentMetrics(w http.ResponseWriter, r *http.Request) error {
	all, metrics, pods := series{scrape: scrape{}}, s.config.Metrics, s.config.Pods.Pods()
	all.with("node", s.config.NodeName).add("kubelet_node_name", "The node's name, as a label.", 1)
	all.addBuild()
	if last := metrics.lastRelist.Load(); last != nil {
		all.add("kubelet_pleg_last_seen_seconds", "When the runtime last listed its pods, in Unix time.", float64(last.Unix()))
	}
	all.addPods(pods)
	all.addContainers(pods)
	metrics.addTotals(all, pods)
	s.addDiskFigures(r.Context(), all)
	s.expose(w, r, metrics.process, metrics.general, all.scrape)
	return nil
}

func (s series) addBuild() {
	major, minor, _ := strings.Cut(version.KubernetesMinor, ".")
	s.with("major", major, "minor", minor, "git_version", version.Kubernetes, "git_commit", "", "git_tree_state", "", "build_date", "",
		"go_version", runtime.Version(), "compiler", runtime.Compiler, "platform", runtime.GOOS+"/"+runtime.GOARCH,
	).add("kubernetes_build_info", "This build, as labels.", 1)
}

func hasEnded(pod agent.Pod) bool {
	return podspec.Terminal(pod.Pod.Status.Phase)
}

func (s series) addPods(pods []agent.Pod) {
	type worker struct{ static, config, lifecycle string }
	var running uint64
	workers := map[worker]uint64{}
	for _, pod := range pods {
		if _, err := pod.Sandbox(); err == nil {
			running++
		}
		w := worker{"", "desired", "sync"}
		if pod.Origin.IsStatic() {
			w.static = "true"
		}
		if pod.Gone {
			w.config = "orphan"
		}
		if hasEnded(pod) {
			w.lifecycle = "terminated"
		} else if pod.Gone || pod.Pod.DeletionTimestamp != nil {
			w.lifecycle = "terminating"
		}
		workers[w]++
	}
	s.count("kubelet_running_pods", "Pods that have a ready sandbox.", running)
	for _, static := range []string{"", "true"} {
		ofKind := s.with("static", static)
		active := workers[worker{static, "desired", "sync"}] + workers[worker{static, "desired", "terminating"}]
		ofKind.count("kubelet_active_pods", "Pods that a source wants and that have not ended.", active)
		ofKind.count("kubelet_desired_pods", "Pods that a source wants.", active+workers[worker{static, "desired", "terminated"}])
		for _, config := range []string{"desired", "orphan"} {
			for _, lifecycle := range []string{"sync", "terminating", "terminated"} {
				ofKind.with("config", config, "lifecycle", lifecycle).count("kubelet_working_pods", "Pods that have a worker.", workers[worker{static, config, lifecycle}])
			}
		}
	}
}

func (s series) addContainers(pods []agent.Pod) {
	var running, exited, ephemeral uint64
	for _, pod := range pods {
		ephemeral += uint64(len(pod.Pod.Spec.EphemeralContainers))
		for _, c := range containerStatuses(pod) {
			if c.State.Running != nil {
				running++
			} else if c.State.Terminated != nil || c.LastTerminationState.Terminated != nil {
				exited++
			}
		}
	}
	for state, n := range map[string]uint64{"running": running, "exited": exited} {
		s.with("container_state", state).count("kubelet_running_containers", "Containers, by the state of their newest run.", n)
	}
	s.count("kubelet_managed_ephemeral_containers", "Ephemeral containers in the node's pods.", ephemeral)
}

// addDiskFigures adds the sizes of claims and logs.
func (s *Server) addDiskFigures(ctx context.Context, all series) {
	ctx, cancel := context.WithTimeout(ctx, diskFiguresTimeout)
	defer cancel()
	stats, err := s.measure(ctx, backend.StatsOptions{OnlyLogsAndClaims: true})
	if err != nil {
		s.config.Log.Debug("cannot measure volumes and logs", "error", err)
		return
	}
	if v := stats.Node.CgroupVersion; v != 0 {
		all.add("kubelet_cgroup_version", "The version of the host's cgroups.", float64(v))
	}
	claims, seen := s.claims(), map[types.NamespacedName]bool{}
	for _, pod := range stats.Pods {
		for _, c := range pod.Containers {
			if c.Logs != nil {
				all.with("uid", string(pod.Ref.UID), "namespace", pod.Ref.Namespace, "pod", pod.Ref.Name, "container", c.Name).
					count("kubelet_container_log_filesystem_used_bytes", "The size of a container's logs.", c.Logs.Used)
			}
		}
		for _, v := range pod.Volumes {
			claim := types.NamespacedName{Namespace: pod.Ref.Namespace, Name: claims[claimOf{pod.Ref.UID, v.Name}]}
			if claim.Name == "" || seen[claim] {
				continue
			}
			seen[claim] = true
			ofClaim := all.with("namespace", claim.Namespace, "persistentvolumeclaim", claim.Name)
			ofClaim.count("kubelet_volume_stats_capacity_bytes", "The size of a claim's volume.", v.Capacity)
			ofClaim.count("kubelet_volume_stats_available_bytes", "Free bytes of a claim's volume.", v.Available)
			ofClaim.count("kubelet_volume_stats_used_bytes", "Used bytes of a claim's volume.", v.Used)
			ofClaim.count("kubelet_volume_stats_inodes", "All inodes of a claim's volume.", v.Inodes)
			ofClaim.count("kubelet_volume_stats_inodes_free", "Free inodes of a claim's volume.", v.InodesFree)
			ofClaim.count("kubelet_volume_stats_inodes_used", "Used inodes of a claim's volume.", v.InodesUsed)
		}
	}
}

// startTime is for the routes that lack the process's own series. Collectors read from
// it when the counters began.
func (s *Server) startTime() scrape {
	all := series{scrape: scrape{}}
	all.add("process_start_time_seconds", "When the agent started, in Unix time.", unixSeconds(s.started))
	return all.scrape
}
