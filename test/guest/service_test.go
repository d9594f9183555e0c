package guest

// Checks of the agent as a service, and of the machine's restarts.

import (
	"context"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

// weighted is a Burstable pod whose request the weight of its cgroup does not show exactly.
const weighted = "containers: [{resources: {requests: {cpu: 100m}, limits: {memory: 64Mi}}}]"

func checkWatchdog(t *testing.T) {
	p := start(t, "watched", weighted)
	awaitReady(t, p)
	const lastPing, timeouts = "WatchdogTimestampMonotonic", "journalctl --boot _PID=1 | grep --count 'Watchdog timeout' || true"
	before := unitProperty(t, *agent, lastPing)
	must(t, eventually(func(context.Context) error {
		return expect("whether the agent has answered the watchdog", unitProperty(t, *agent, lastPing) != before, true)
	}))
	must(t, expect("the timeouts of a healthy agent", sh(t, timeouts), "0"))

	sh(t, "kill -STOP "+unitProperty(t, *agent, "MainPID"))
	must(t, prints("systemctl show --value --property=NRestarts "+*agent, "1"))
	verify(t, expect("the timeouts of a frozen agent", sh(t, timeouts), "1"))
	awaitAgent(t)
	runCanary(t, "after-watchdog")
	p.stillRuns(t)
}

// checkAgentSwap follows docs/node/switching.md, there and back.
func checkAgentSwap(t *testing.T) {
	steps := map[string]string{
		"keelet": `keelet check --node --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf
systemctl disable kubelet && systemctl enable --now keelet`,
		"kubelet": `systemctl disable --now keelet
keelet hand-back --config=/var/lib/kubelet/config.yaml
systemctl enable --now kubelet`,
	}
	other := map[string]string{"keelet": "kubelet", "kubelet": "keelet"}[*agent]
	t.Cleanup(func() { sh(t, "systemctl disable "+other+"; systemctl enable --now "+*agent+"; sync") })
	running := []*pod{start(t, "of-"+*agent, weighted)}
	awaitReady(t, running...)
	for i, swap := range []struct{ from, to string }{{*agent, other}, {other, *agent}} {
		sh(t, steps[swap.to])
		must(t, expect("the process of "+swap.from, unitProperty(t, swap.from, "MainPID"), "0"))
		awaitAgent(t)
		added := start(t, fmt.Sprint("after-swap-", i), weighted)
		awaitReady(t, added)
		running = append(running, added)

		want := files{burstableSlice + "cpu.weight": []string{"8", "12"}[i]}
		for _, p := range running {
			p.stillRuns(t)
			want[p.slice()+"cpu.weight"], want[p.slice()+"memory.max"] = "4", mebibytes(64)
		}
		verify(t, cgroupsHave(want))
	}
}

// journalled starts a pod whose script can append lines to $JOURNAL, a file on the host.
func journalled(t *testing.T, name string, policy v1.RestartPolicy, script string) *pod {
	t.Helper()
	return start(t, name, fmt.Sprintf(`
restartPolicy: %s
terminationGracePeriodSeconds: 60
volumes: [{name: journal, hostPath: {path: /var/journal, type: DirectoryOrCreate}}]
containers:
- resources: {limits: {memory: 64Mi}}
  env: [{name: JOURNAL, value: /journal/%s}]
  volumeMounts: [{name: journal, mountPath: /journal}]
  args: [%q]`, policy, name, script))
}

func (p *pod) wrote(lines ...string) error {
	return prints("cat /var/journal/"+p.Name, strings.Join(lines, "\n"))
}

func checkHardReset(t *testing.T) {
	// Only the journal is synced. What else survives is up to the agent and the runtime.
	const script = "test -s /var/run/secrets/kubernetes.io/serviceaccount/token && echo started >>$JOURNAL; sync $JOURNAL /journal; " + idle
	server, job := journalled(t, "server", v1.RestartPolicyAlways, script), journalled(t, "job", v1.RestartPolicyNever, script)
	awaitReady(t, server, job)
	verify(t, server.wrote("started"), job.wrote("started"))

	must(t, host.reset(t.Context()))
	awaitAgent(t)
	server.await(t, "restarted", func() bool { return server.first().RestartCount == 1 && server.isReady() })
	job.await(t, "failed", func() bool { return job.Status.Phase == v1.PodFailed })
	verify(t, server.wrote("started", "started"), job.wrote("started"), cgroupsHave(files{server.slice() + "memory.max": mebibytes(64)}))
}

func checkGracefulReboot(t *testing.T) {
	// It takes longer to stop than logind waits by default.
	p := journalled(t, "slow-to-stop", v1.RestartPolicyAlways,
		"trap 'sleep 10; echo stopped >>$JOURNAL; exit 0' TERM; echo started >>$JOURNAL; sleep 100000 & wait")
	awaitReady(t, p)
	must(t, p.wrote("started"))
	must(t, eventually(func(ctx context.Context) error {
		_, err := host.run(ctx, "systemd-inhibit --list --mode=delay | grep "+*agent)
		return err
	}))

	sh(t, "systemctl reboot")
	verify(t, eventually(func(ctx context.Context) error { return nodeIs(ctx, v1.NodeReady, v1.ConditionFalse) }))
	must(t, host.awaitNewBoot(t.Context()))
	awaitAgent(t)
	runCanary(t, "after-reboot")
	p.await(t, "ended", p.hasEnded)
	verify(t, p.wrote("started", "stopped"), expect("the reason", p.Status.Reason, "Terminated"),
		expect("the disruption's reason", p.condition(v1.DisruptionTarget).Reason, v1.PodReasonTerminationByKubelet))
}

// checkPackage follows docs/node/ through an upgrade, the kubelet's path and a removal.
func checkPackage(t *testing.T) {
	if *agent != "keelet" {
		t.Skip("the kubelet does not come from a package here")
	}
	p := start(t, "packaged", weighted)
	awaitReady(t, p)
	program := func(unit string) string { return sh(t, "readlink /proc/"+unitProperty(t, unit, "MainPID")+"/exe") }

	// A program that has been replaced on disk shows as deleted.
	sh(t, "dpkg --install /root/"+keeletPackage)
	verify(t, expect("the program after an upgrade", program("keelet"), "/usr/bin/keelet"))
	awaitAgent(t)

	sh(t, `systemctl disable keelet
dpkg-divert --rename --divert /usr/bin/kubelet.stock /usr/bin/kubelet
ln -s keelet /usr/bin/kubelet
systemctl restart kubelet`)
	awaitAgent(t)
	verify(t, expect("the program of kubelet.service", program("kubelet"), "/usr/bin/keelet"))
	runCanary(t, "under-the-kubelets-name")
	sh(t, "rm /usr/bin/kubelet; dpkg-divert --rename --remove /usr/bin/kubelet; systemctl enable --now keelet")
	awaitAgent(t)

	sh(t, "dpkg --remove keelet")
	verify(t, expect("keelet's process after a removal", unitProperty(t, "keelet", "MainPID"), "0"))
	sh(t, "systemctl start kubelet")
	awaitAgent(t)
	p.stillRuns(t)
}
