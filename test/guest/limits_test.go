package guest

// Checks of the kernel's limits under the base configuration. They run together, so
// only checkLimits may give a Burstable pod a CPU request.

import (
	"context"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func checkLimits(t *testing.T) {
	guaranteed := start(t, "guaranteed", "containers: [{resources: {limits: {cpu: 250m, memory: 64Mi}}}]")
	burstable := start(t, "burstable", "containers: [{resources: {requests: {cpu: 300m, memory: 32Mi}, limits: {cpu: 1, memory: 96Mi}}}]")
	bestEffort := start(t, "best-effort", "containers: [{}]")
	awaitReady(t, guaranteed, burstable, bestEffort)

	memory := meminfo(t, "MemTotal")
	want := files{
		topSlice + "cpu.weight": "39", topSlice + "memory.max": fmt.Sprint(memory),
		burstableSlice + "cpu.weight": "12", burstableSlice + "memory.max": "max",
		bestEffortSlice + "cpu.weight": "1", bestEffortSlice + "memory.max": "max",
	}
	for p, has := range map[*pod]struct {
		weight, quota, memory string
		oomScore              int64
	}{
		guaranteed: {"10", "25000 100000", mebibytes(64), -997},
		burstable:  {"12", "100000 100000", mebibytes(96), 1000 - 1000*(32<<20)/memory},
		bestEffort: {"1", "max 100000", "max", 1000},
	} {
		want[p.slice()+"cpu.weight"], want[p.slice()+"pids.max"] = has.weight, "500"
		for _, group := range []string{p.slice(), p.scope()} {
			want[group+"cpu.max"], want[group+"memory.max"] = has.quota, has.memory
			want[group+"memory.min"], want[group+"memory.low"], want[group+"memory.high"] = "0", "0", "max"
		}
		want[p.scope()+"memory.swap.max"], want[p.scope()+"memory.oom.group"] = "0", "1"
		score := sh(t, "cat /proc/$(head -1 "+cgroupRoot+"/"+p.scope()+"cgroup.procs)/oom_score_adj")
		verify(t, expect("the OOM score of "+p.Name, score, fmt.Sprint(has.oomScore)))
	}
	must(t, cgroupsHave(want))

	// systemd writes a slice's files anew, from what it was told, just after the command returns.
	sh(t, "systemctl daemon-reload; sleep 2")
	if err := want.in(t.Context(), cgroupRoot); err != nil {
		t.Errorf("after a reload of systemd: %v", err)
	}
}

func checkOOMKill(t *testing.T) {
	// Only a child takes too much, and only in the first run.
	p := start(t, "oom", `
volumes: [{name: state, emptyDir: {}}]
containers:
- resources: {limits: {memory: 32Mi}}
  volumeMounts: [{name: state, mountPath: /state}]
  args: ["if mkdir /state/ran; then sleep 5; `+holdMemory(64)+`; fi; `+idle+`"]`)
	p.await(t, "restarted", func() bool { return p.first().RestartCount == 1 && p.isReady() })
	last := p.first().LastTerminationState.Terminated
	if last == nil {
		t.Fatal("the status does not show the first run")
	}
	verify(t, expect("the exit code", last.ExitCode, 137),
		expect("the kernel's count of group kills", counter(t, cgroupRoot+"/"+p.slice()+"memory.events", "oom_group_kill"), 1))
	// containerd misses the kill if systemd removes the emptied scope first, as it often
	// does at this speed. So the agent is held to what the runtime knows.
	want, id := "Error", strings.TrimPrefix(last.ContainerID, "containerd://")
	if _, onOCI := p.ociID(); onOCI || strings.Contains(sh(t, "cat /var/lib/containerd/io.containerd.grpc.v1.cri/containers/"+id+"/status"), "OOMKilled") {
		want = "OOMKilled"
	}
	t.Logf("the runtime's reason is %s", want)
	verify(t, expect("the reason", last.Reason, want))
}

func checkResize(t *testing.T) {
	p := start(t, "resized", "containers: [{resources: {limits: {cpu: 250m, memory: 64Mi}}}]")
	awaitReady(t, p)
	for _, size := range []struct {
		milliCPU, mebibytes int64
		weight              string
	}{{400, 128, "16"}, {200, 48, "8"}} {
		resources := fmt.Sprintf(`{"cpu": "%dm", "memory": "%dMi"}`, size.milliCPU, size.mebibytes)
		p.resize(t, `{"requests": `+resources+`, "limits": `+resources+`}`)
		p.await(t, "resized", func() bool {
			shown := p.first().Resources
			return shown != nil && shown.Limits.Cpu().MilliValue() == size.milliCPU && shown.Limits.Memory().Value() == size.mebibytes<<20
		})
		want := files{p.slice() + "cpu.weight": size.weight}
		for _, group := range []string{p.slice(), p.scope()} {
			want[group+"cpu.max"], want[group+"memory.max"] = fmt.Sprint(size.milliCPU*100, " 100000"), mebibytes(size.mebibytes)
		}
		verify(t, cgroupsHave(want), expect("restarts", p.first().RestartCount, 0))
	}
}

// said returns a container's termination message, once it has one.
func (p *pod) said(t *testing.T, container string) string {
	t.Helper()
	p.await(t, "done with "+container, func() bool { return p.container(container).State.Terminated != nil })
	return strings.TrimSpace(p.container(container).State.Terminated.Message)
}

func checkHugePages(t *testing.T) {
	// The second container keeps the pod, and so its cgroup, alive.
	const spec = `
restartPolicy: Never
volumes: [{name: pages, %s}]
containers:
- resources: {limits: {%s}}
  volumeMounts: [{name: pages, mountPath: /pages}]
  args: ["n=0; while [ $n -lt 5 ] && fallocate -l 2097152 /pages/$n; do n=$((n+1)); done; rm -f /pages/*; echo $n >/dev/termination-log"]
- name: idle`
	none := start(t, "no-pages", fmt.Sprintf(spec, "hostPath: {path: /dev/hugepages}", ""))
	two := start(t, "two-pages", fmt.Sprintf(spec, "emptyDir: {medium: HugePages}", "memory: 64Mi, hugepages-2Mi: 4Mi"))
	verify(t, expect("the pages taken without asking", none.said(t, "app"), "0"), expect("the pages taken of two", two.said(t, "app"), "2"))

	want := files{none.slice() + "hugetlb.2MB.max": "0", two.slice() + "hugetlb.2MB.max": mebibytes(4)}
	for _, class := range []string{burstableSlice, bestEffortSlice} {
		want[class+"hugetlb.2MB.max"] = fmt.Sprint(1 << 62)
	}
	node, err := getNode(t.Context())
	must(t, err)
	verify(t, cgroupsHave(want), expect("the Node's huge pages", node.Status.Capacity.Name("hugepages-2Mi", "").Value(), hugePagePool))
}

func checkAppArmor(t *testing.T) {
	sh(t, "apparmor_parser --replace /root/confined.apparmor")
	const script = `["(cat /proc/self/attr/current; touch /tmp/forbidden && echo wrote) >/dev/termination-log; true"]`
	p := start(t, "apparmor", `
restartPolicy: Never
containers:
- {name: default, args: `+script+`}
- {name: confined, args: `+script+`, securityContext: {appArmorProfile: {type: Localhost, localhostProfile: lab-confined}}}
- {name: unconfined, args: `+script+`, securityContext: {appArmorProfile: {type: Unconfined}}}
- {name: missing, args: `+script+`, securityContext: {appArmorProfile: {type: Localhost, localhostProfile: not-loaded}}}`)
	standard := "cri-containerd.apparmor.d"
	p.said(t, "default")
	if strings.HasPrefix(p.container("default").ContainerID, "oci://") {
		standard = "keelet-default"
	}
	for name, want := range map[string]string{
		"default": standard + " (enforce)\nwrote", "confined": "lab-confined (enforce)", "unconfined": "unconfined\nwrote",
	} {
		verify(t, expect("the report of "+name, p.said(t, name), want))
	}
	p.await(t, "refused a profile that is not loaded", func() bool {
		waiting := p.container("missing").State.Waiting
		return waiting != nil && strings.Contains(waiting.Message, "not-loaded")
	})
}

func checkSysctls(t *testing.T) {
	verify(t, files{
		"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
		"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
	}.in(t.Context(), "/proc/sys"))
}

// checkEviction leaves less memory than the threshold, but more if the pool of huge
// pages were counted as free.
func checkEviction(t *testing.T) {
	modest := start(t, "modest", "containers: [{resources: {requests: {memory: 32Mi}}}]")
	awaitReady(t, modest)
	sh(t, "sync; echo 1 >/proc/sys/vm/drop_caches")
	const spare = 200 << 20
	// dd holds its buffer for as long as nobody reads the pipe.
	script := fmt.Sprintf("dd if=/dev/zero bs=%d count=1 | sleep 100000 & %s", meminfo(t, "MemFree")-spare, idle)
	hog := start(t, "hog", fmt.Sprintf("{restartPolicy: Never, containers: [{args: [%q]}]}", script))
	hog.await(t, "ended", hog.hasEnded)
	verify(t, expect("the reason", hog.Status.Reason, "Evicted"),
		expect("whether "+hog.Status.Message+" names memory", strings.Contains(hog.Status.Message, "memory"), true))
	modest.stillRuns(t)
	must(t, eventually(func(ctx context.Context) error { return nodeIs(ctx, v1.NodeMemoryPressure, v1.ConditionFalse) }))
}
