package e2e

// Tests of how the agent reads its settings and sets its host up.

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keelet/keelet/test/lab"
)

func (n *node) configz() map[string]any {
	n.t.Helper()
	var shown map[string]map[string]any
	n.eventually(func() error {
		text, err := cluster.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", n.Name, "proxy/configz").DoRaw(n.ctx)
		return errors.Join(err, json.Unmarshal(text, &shown))
	})
	if len(shown) != 1 || len(shown["kubeletconfig"]) == 0 {
		n.t.Fatalf("/configz is %v", shown)
	}
	return shown["kubeletconfig"]
}

func TestDropInsGiveTheKubeletsSettings(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet", Config: map[string]any{
		"allowedUnsafeSysctls": []string{"net.core.somaxconn"}, "evictionHard": nil, "shutdownGracePeriod": "30s",
		"kubeReserved": map[string]string{"cpu": "10m", "memory": "1024Ki"}, "volumePluginDir": "drivers",
		"featureGates": map[string]bool{"EnvFiles": false, "PodsAPI": false},
	}})
	dropIns := filepath.Join(n.Dir, "conf.d")
	for name, text := range map[string]string{
		"10.conf": `{allowedUnsafeSysctls: [], staticPodPath: "", shutdownGracePeriod: 0s, nodeStatusUpdateFrequency: 4s, clusterDns: [10.96.0.11]`,
		"20/thresholds.conf": `{evictionHard: {memory.available: 0.2Gi, nodefs.available: 0%, imagefs.available: null}, kubeReserved: {cpu: null}, ` +
			`logging: {flushFrequency: 1000000000}, maxPods: 0`,
		"30.conf.bak": `{maxPods: 1`,
	} {
		n.writeFile(filepath.Join(dropIns, name), "---\n"+text+", apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration}", 0o644)
	}
	n.Agent.Argv = append(n.Agent.Argv, "--config-dir="+dropIns, "--feature-gates=PodsAPI=true", "--seccomp-default", "--event-qps=0",
		"--authorization-webhook-cache-unauthorized-ttl=0s", "--vmodule=none=1")
	ignored := n.writeStatic(n.static("ignored", polite("app")))
	n.must(n.StartAgent(n.ctx))
	want := n.configz()

	n.swapTo(*agentFlag)
	got := n.configz()
	for name := range sets.KeySet(want).Union(sets.KeySet(got)) {
		if !reflect.DeepEqual(got[name], want[name]) {
			t.Errorf("/configz has %s: %v, and the kubelet's has %v", name, got[name], want[name])
		}
	}
	unsafe := n.server("unsafe", polite("app"))
	unsafe.Spec.SecurityContext = &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: "net.core.somaxconn", Value: "99"}}}
	n.create(unsafe)
	if reason := n.await("unsafe", phase(v1.PodFailed)).Status.Reason; reason != "SysctlForbidden" {
		t.Errorf("the pod failed with %s", reason)
	}
	n.journalIs(ignored)
}

// The lab's nodes share their tables and sysctls, so this test runs alone.
func TestHostIsSetUpAsByTheKubelet(t *testing.T) {
	const panicFile = "/proc/sys/kernel/panic"
	n := newNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet"})
	if !strings.Contains(n.readFile("/proc/self/mountinfo"), " "+panicFile+" ") {
		t.Fatal("the lab does not shadow the machine's sysctls")
	}
	state := func() string {
		rules := n.output(exec.Command("sh", "-c", `for t in filter nat mangle; do iptables -w -t $t -S | grep -E 'KUBE-(FIREWALL|IPTABLES|KUBELET)' | sed "s/^/$t /" | sort -u; done`))
		return rules + "\n" + n.output(exec.Command("sh", "-c", "cd /proc/sys; grep . vm/overcommit_memory kernel/panic kernel/panic_on_oops | sort"))
	}
	reset := func() {
		n.output(exec.Command("sh", "-c", `for c in INPUT OUTPUT; do while iptables -w -D $c -j KUBE-FIREWALL; do :; done; done
			for t in filter nat mangle; do for c in FIREWALL IPTABLES-HINT KUBELET-CANARY; do iptables -w -t $t -F KUBE-$c; iptables -w -t $t -X KUBE-$c; done; done; true`))
		n.must(os.WriteFile(panicFile, []byte("0\n"), 0))
	}
	reset()
	n.must(n.StartAgent(n.ctx))
	var want string
	n.eventually(func() error {
		if want = state(); strings.Count(want, "CANARY") != 3 || !strings.Contains(want, "panic:10") {
			return fmt.Errorf("the kubelet has made only:\n%s", want)
		}
		return nil
	})
	n.contains("the kubelet's chains", want, "KUBE-IPTABLES-HINT", "-j DROP")
	n.must(n.Agent.Stop(syscall.SIGTERM))
	reset()
	bare := state()

	flags := n.Agent.Argv[1:]
	n.Agent.Argv = append([]string{lab.Agent(*agentFlag).Name, "--protect-kernel-defaults"}, flags...)
	n.startAgent()
	if code, err := n.Agent.Wait(patience); code != 1 || state() != bare {
		t.Fatalf("with protectKernelDefaults the exit code is %d (%v), and the host has:\n%s", code, err, state())
	}
	n.contains("keelet's last words", n.Agent.Tail(6), "kernel.panic is 0")

	lock := filepath.Join(n.Dir, "agent.lock")
	n.Agent.Argv = append([]string{n.Agent.Argv[0], "--max-open-files=4321", "--lock-file=" + lock, "--exit-on-lock-contention"}, flags...)
	n.startAgent()
	n.eventually(func() error {
		if got := state(); got != want {
			return fmt.Errorf("the host has:\n%s\nand under the kubelet:\n%s", got, want)
		}
		return nil
	})
	if limits := n.readFile(fmt.Sprintf("/proc/%d/limits", n.Agent.PID())); !regexp.MustCompile(`open files +4321 +4321`).MatchString(limits) {
		t.Errorf("the agent's limits are:\n%s", limits)
	}
	n.output(exec.Command("flock", "--timeout=30", lock, "true"))
	if code, err := n.Agent.Wait(patience); code != 0 {
		t.Errorf("after contention the exit code is %d (%v)", code, err)
	}
	n.Agent.Argv = append(n.Agent.Argv[:1], flags...)
	n.startAgent()
}
