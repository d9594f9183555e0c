package guest

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

// checkOCI repeats the checks that depend on the runtime, on a node with crun and no containerd.
func checkOCI(t *testing.T) {
	if *agent != "keelet" {
		t.Skip("only keelet has this backend")
	}
	sh(t, "systemctl stop containerd; keelet images load --image-dir /var/lib/kubelet/oci/images /root/images.tar")
	t.Cleanup(func() {
		sh(t, "systemctl start containerd")
		configure(t, "")
	})
	configure(t, "backend: oci")
	var running sync.WaitGroup
	for name, check := range map[string]func(*testing.T){"OOMKill": checkOOMKill, "AppArmor": checkAppArmor, "HugePages": checkHugePages} {
		running.Go(func() { t.Run(name, check) })
	}
	running.Wait()
	t.Run("Resize", checkResize)
	t.Run("Limits", checkLimits)
	t.Run("ServiceRestart", checkSupervisorOutlivesTheService)
	sh(t, "rm -rf /var/journal")
	t.Run("HardReset", checkHardReset)
}

// checkSupervisorOutlivesTheService stops the unit, at which systemd kills all that is in its cgroup.
func checkSupervisorOutlivesTheService(t *testing.T) {
	p := journalled(t, "supervised", "Never", "echo started >>$JOURNAL; until [ -e /journal/end ]; do sleep 1; done; echo last words; exit 7")
	awaitReady(t, p)
	supervisors := sh(t, "pgrep -f '^keelet-containers'")
	sh(t, "systemctl stop keelet")
	verify(t, expect("the supervisors", sh(t, "pgrep -f '^keelet-containers'"), supervisors))
	sh(t, "touch /var/journal/end; while pgrep -f '^keelet-containers'; do sleep 1; done; systemctl start keelet")
	p.await(t, "ended", p.hasEnded)
	verify(t, expect("the exit code", p.first().State.Terminated.ExitCode, 7), p.wrote("started"),
		prints("cut -d ' ' -f 4- /var/log/pods/*_supervised_*/app/0.log", "last words"))
}

const rootlessPods = `
apiVersion: v1
kind: Pod
metadata: {name: limited}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: %[1]s
    command: [sh, -c, "cd /sys/fs/cgroup; echo limits $(cat memory.max cpu.max); exec sleep 3600"]
    resources: {limits: {cpu: 250m, memory: 64Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: greedy}
spec:
  restartPolicy: Never
  containers:
  - name: app
    image: %[1]s
    command: [sh, -c, %[2]q]
    resources: {limits: {memory: 32Mi}}
`

// checkRootless runs pods as a service of an ordinary user's systemd, and kills that service.
func checkRootless(t *testing.T) {
	if *agent != "keelet" {
		t.Skip("only keelet has this backend")
	}
	sh(t, `useradd --create-home --uid 1500 dev; install -m 644 /root/images.tar /home/dev
cat >/home/dev/pods.yaml <<'END'`+fmt.Sprintf(rootlessPods, lab.BusyboxImage, holdMemory(64))+`END
loginctl enable-linger dev; systemctl start user@1500`)
	t.Cleanup(func() { sh(t, "loginctl disable-linger dev; systemctl stop user@1500") })
	as := func(script string) string {
		return "cd /home/dev; setpriv --reuid dev --regid dev --clear-groups env -i HOME=$PWD PATH=/usr/bin XDG_RUNTIME_DIR=/run/user/1500 sh -ec '" + script + "'"
	}
	const run = "systemd-run --user --collect --unit=pods --same-dir --property=StandardOutput=append:$HOME/output keelet run pods.yaml"
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sh(t, "cat /home/dev/output; systemd-cgls --no-pager --unit user@1500.service"))
		}
	})
	report := sh(t, as("keelet check --host"))
	verify(t, expect("whether limits are said to be unenforced", strings.Contains(report, "not enforced"), false))
	sh(t, as("keelet images load images.tar; "+run))
	must(t, prints(as("keelet logs limited"), "limits "+mebibytes(64)+" 25000 100000"))
	must(t, prints(as("keelet get --no-headers greedy | grep -o OOMKilled"), "OOMKilled"))

	before := sh(t, "pgrep -u dev -f '^sleep 3600'")
	sh(t, as("systemctl --user kill --signal=KILL pods; while systemctl --user --quiet is-active pods; do sleep 1; done; sleep 2; "+run))
	must(t, prints(as("keelet exec limited -- echo answered"), "answered"))
	verify(t, expect("the container's process", sh(t, "pgrep -u dev -f '^sleep 3600'"), before))

	sh(t, as("systemctl --user stop pods"))
	must(t, prints("pgrep -c -u dev -f '^(keelet|pasta|sleep)' || true", "0"))
	must(t, prints("find /sys/fs/cgroup/user.slice -name 'keelet*' | wc -l", "0"))
}
