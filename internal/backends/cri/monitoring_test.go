//go:build linux

package cri

import (
	"os"
	"testing"
	"time"

	"github.com/keelet/keelet/backend"
)

func TestStatsOfTheHostsServicesAndStalls(t *testing.T) {
	inBubble(t, Options{RuntimeCgroups: "/system.slice/containerd.service", SystemCgroups: "/absent"}, func(t *testing.T, r *rig) {
		r.write("proc/stat", "cpu  1 1 1 1 1 1 1 0\n")
		r.write("sys/fs/cgroup/cpu.stat", "usage_usec 1\n")
		r.write("sys/fs/cgroup/cpu.pressure", "some avg10=1.50 avg60=0.00 avg300=0.00 total=2000\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0\n")
		r.write("sys/fs/cgroup/system.slice/containerd.service/cpu.stat", "usage_usec 1500\n")
		r.write("sys/fs/cgroup/system.slice/containerd.service/cpu.max", "20000 100000\n")
		stats, err := r.Stats(t.Context(), backend.StatsOptions{Details: true})
		check(t, err)
		equal(t, "the node's stalls", stats.Node.CPU.Pressure, &backend.Pressure{Some: backend.Stall{Total: 2 * time.Millisecond, Avg10: 1.5}})
		last := stats.Node.Services[len(stats.Node.Services)-1]
		equal(t, "the last service", last.Name, "runtime")
		equal(t, "its CPU", last.CPU.Total, 1500*time.Microsecond)
		equal(t, "its quota", last.Details.CPUQuota, 20*time.Millisecond)
	})
}

func TestStatsOfLogsAloneWalkNoVolume(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		pod := podOf(t, "volumes: [{name: v, configMap: {}}]")
		r.run(pod)
		key := backend.ContainerKey{Pod: backend.RefOf(pod), Name: pod.Spec.Containers[0].Name}
		check(t, os.WriteFile(r.logs.File(key), make([]byte, 1<<20), 0o600))
		stats, err := r.Stats(t.Context(), backend.StatsOptions{OnlyLogsAndClaims: true})
		check(t, err)
		equal(t, "volumes", len(stats.Pods[0].Volumes), 0)
		equal(t, "mebibytes of logs", stats.Pods[0].Containers[0].Logs.Used>>20, 1)
	})
}
