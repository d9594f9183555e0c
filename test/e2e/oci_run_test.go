package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

// scriptPod returns a pod that runs a shell script once. More are further lines of its container.
func scriptPod(name, text string, more ...string) string {
	return fmt.Sprintf(`
---
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: BUSYBOX
    env: [{name: LAPTOP, value: HOMEDIR}]
    command: [sh, -c, %q]
`, name, text) + strings.Join(more, "\n") + "\n"
}

const hostPod = `
---
apiVersion: v1
kind: Pod
metadata: {name: process}
spec:
  runtimeClassName: host
  containers:
  - {name: app, image: none, command: [sh, -c, 'echo "process $$$$ is user $(id -u)"; exec sleep 600']}
`

func TestOCIContainerIsIsolatedAndHasAWayOut(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		outside := serveOutside(l)
		l.write("pod.yaml", scriptPod("probe", `
			echo "pid $$$$ on $(hostname) as $(id -u)"; ls "$LAPTOP" 2>&1
			grep CapEff /proc/self/status; ulimit -n; ip -4 -o address show eth0
			touch /tmp/f && chown 65534:65534 /tmp/f && stat -c 'owner %u' /tmp/f
			echo 1 >/proc/sys/kernel/hostname; echo 'to stdout' >/dev/stdout
			wget -q -O - `+outside))
		l.do("keelet run pod.yaml", `\| pid 1 on probe as 0$`, "No such file", "CapEff:.*a80425fb", `eth0 +inet `, "owner 65534", "Read-only file system",
			`\| to stdout$`, `\| from outside$`)
		l.checkNothingLeft()
	})
}

func TestOCISecurityContextsHold(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		volume := l.push("volume:1", lab.ImageConfig{User: "app", Volumes: map[string]struct{}{"/data": {}}}, lab.Files{
			"data/": {Mode: 0o777}, "data/seed": {Data: []byte("seeded\n")},
			// The link must lead to the image's file, and not to the host's.
			"etc/passwd": {Link: "/accounts"}, "accounts": {Data: []byte("app:x:1234:2345::/:/bin/sh\n")},
			"etc/group": {Data: []byte("staff:x:50:app\n")},
		})
		l.write("pods.yaml", strings.Replace(scriptPod("confined", `id; grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status; touch /f; cat /data/seed; touch /data/new && echo wrote >/dev/stderr`,
			"    securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}"), "BUSYBOX", volume, 1)+
			scriptPod("shared", `cat /proc/1/cmdline; echo; (sleep 0.1 &); sleep 1; echo "zombies $(grep -l '^State:.Z' /proc/*/status | wc -l)"; ls /proc/1/root/`+"; true",
				"  shareProcessNamespace: true")+
			scriptPod("hostnet", `ip -o address show eth0; touch /sys/fs/cgroup/f; true`, "  hostNetwork: true")+
			scriptPod("privileged", `mount -t tmpfs none /tmp && echo mounted`, "    securityContext: {privileged: true}")+
			scriptPod("sysctl", `cat /proc/sys/net/ipv4/ip_local_port_range`,
				`  securityContext: {runAsUser: 1000, sysctls: [{name: net.ipv4.ip_local_port_range, value: "2000 3000"}]}`))
		l.do("keelet run pods.yaml", `uid=1234\(app\) gid=2345 groups=50\(staff\),2345`, `CapBnd:\s+0+$`, `NoNewPrivs:\s+1`, `Seccomp:\s+2`, "/f: Read-only file system",
			`\| seeded`, `\| wrote`, `\| /pause`, "zombies 0", l.IP+"/30", `\| mounted`, `2000\s+3000`)
		l.checkNothingLeft()
	})
}

func TestOCIImagesVolumeIsNotResolvedThroughAPodsVolume(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		l.write("pod.yaml", fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: nested}
spec:
  restartPolicy: Never
  volumes: [{name: linked, emptyDir: {}}, {name: empty, emptyDir: {}}]
  initContainers:
  - {name: link, image: BUSYBOX, command: [ln, -s, /tmp, /outer/inner], volumeMounts: [{name: linked, mountPath: /outer}]}
  containers:
  - {name: linked, image: %[1]s, command: [ls, /outer/inner/], volumeMounts: [{name: linked, mountPath: /outer}]}
  - {name: empty, image: %[1]s, command: [ls, /outer/inner/], volumeMounts: [{name: empty, mountPath: /outer}]}
`, l.push("nested:1", lab.ImageConfig{Volumes: map[string]struct{}{"/outer/inner": {}}}, lab.Files{"outer/inner/seed": {}})))
		for _, runtime := range []string{"crun", "runc"} {
			l.do("keelet run pod.yaml --oci-runtime="+runtime, `^nested/linked +\| seed$`, `^nested/empty +\| seed$`)
		}
	})
}

// counting prints rising numbers until SIGUSR1, and then exits with 7.
const counting = `i=0; trap 'exit 7' USR1; while :; do i=$((i+1)); echo "line $i"; sleep 0.05; done`

// checkCounted fails unless a pod's log is that of one run of counting, with no line missing.
func (l *laptop) checkCounted(pod string) (lines int) {
	l.t.Helper()
	for line := range strings.Lines(l.do("keelet logs " + pod)) {
		if lines++; line != fmt.Sprintln("line", lines) {
			l.t.Fatalf("line %d of the log is %q", lines, line)
		}
	}
	return lines
}

func TestOCIContainersOutliveTheAgentAndTheSupervisor(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		l.write("pods.yaml", scriptPod("counter", counting)+scriptPod("idle", "exec sleep 600"))
		run := l.background("keelet run pods.yaml")
		l.shows(run, `\| line 2$`, `^idle +\* Ready`)
		for _, killed := range []struct{ agent, supervisor bool }{{true, false}, {false, true}, {true, true}} {
			before := l.checkCounted("counter")
			if killed.agent {
				l.must(run.Stop(syscall.SIGKILL))
			}
			if killed.supervisor {
				l.signal("keelet-containers", syscall.SIGKILL)
			}
			if killed.agent {
				run = l.background("keelet run pods.yaml")
			}
			l.until("keelet logs counter", fmt.Sprintf("^line %d$", before+20))
			l.do("keelet exec idle -- echo answered", "^answered")
		}
		l.signal("sh -c i=0", syscall.SIGUSR1)
		l.shows(run, `^counter/app +\* exited with code 7`)
		l.checkCounted("counter")
		l.do("keelet get", `^idle +1/1 +Running +0 `)
		l.must(run.Stop(syscall.SIGTERM))
		l.checkNothingLeft()
	})
}

func TestOCIExitIsKeptWhileNoAgentRuns(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		l.write("pod.yaml", scriptPod("once", `trap 'echo last words; exit 3' USR1; echo began; sleep 600 & wait`))
		run := l.background("keelet run pod.yaml")
		l.shows(run, `\| began`)
		l.must(run.Stop(syscall.SIGKILL))
		l.signal("sh -c trap", syscall.SIGUSR1)
		l.eventually(func() error { return l.noneIs("keelet-containers") })
		l.ends(1, "keelet run pod.yaml", "exited with code 3")
		l.checkNothingLeft()
	})
}

func TestOCIPodRunsOnceThoughItsRunWasDeleted(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		l.write("pod.yaml", scriptPod("once", `trap exit TERM; echo began; sleep 600 & wait`, "    securityContext: {runAsUser: 1000}"))
		run := l.background("keelet run pod.yaml")
		l.shows(run, `\| began`)
		var first []int
		l.eventually(func() error {
			if first = l.processes("sleep 600"); len(first) != 1 {
				return fmt.Errorf("the pod's processes are %v", first)
			}
			return nil
		})
		l.must(run.Stop(syscall.SIGKILL))
		// What is mounted, or another user's, stays.
		l.do("rm -rf .local/state/keelet/roots/*/run 2>/dev/null; ! ls .local/state/keelet/roots/*/run/records")
		run = l.background("keelet run pod.yaml")
		l.shows(run, `\| began`)
		l.eventually(func() error {
			if now := l.processes("sleep 600"); len(now) != 1 || now[0] == first[0] {
				return fmt.Errorf("the pod's processes were %v, and are %v", first, now)
			}
			return nil
		})
		l.must(run.Stop(syscall.SIGTERM))
		l.checkNothingLeft()
	})
}

func TestOCIPodsComeBackAfterTheirNetworkOrTheMachineDied(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		outside := serveOutside(l)
		l.write("pod.yaml", strings.Replace(scriptPod("server", "wget -q -O - "+outside+"; exec sleep 600"), "Never", "Always", 1))
		run := l.background("keelet run pod.yaml")
		l.shows(run, "from outside")
		l.signal("keelet-net", syscall.SIGKILL)
		l.shows(run, `(?s)from outside.*from outside`)

		// Without root, the mounts go with the last process, as they would with the power.
		l.must(run.Stop(syscall.SIGKILL))
		l.eventually(func() error {
			for _, pid := range l.processes("") {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have died with another.
			}
			return l.noneIs("")
		})
		if l.root {
			l.do(`for m in $(awk '$2 ~ "^/run/keelet/[^/]*$" {print $2}' /proc/mounts) $(awk -v h="$HOME/.local" 'index($2, h) == 1 {print $2}' /proc/mounts); do umount -l $m; done`)
		}
		run = l.background("keelet run pod.yaml")
		l.until("keelet get", `^server +1/1 +Running +2 `)
		l.do("keelet get -o json server", `"exitCode": 255`)
		l.must(run.Stop(syscall.SIGTERM))
		l.checkNothingLeft()
	})
}

// inTerminal runs a script in the pod idle, from a terminal of 91 columns and 17 rows.
func inTerminal(script string) string {
	return `script -qec 'stty cols 91 rows 17; keelet exec -it idle -- sh -c "` + script + `"' /dev/null`
}

func TestOCITerminalHasItsSizeFromTheStartUnderRunc(t *testing.T) {
	t.Parallel()
	l := newLaptop(t, false)
	l.write("pod.yaml", scriptPod("idle", "exec sleep 600"))
	l.shows(l.background("keelet run --oci-runtime=runc pod.yaml"), `^idle +\* Ready`)
	for range 10 {
		l.do(inTerminal("stty size"), "17 91")
	}
}

func TestOCISessions(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		l.write("pod.yaml", scriptPod("idle", "exec sleep 600",
			// Its child keeps the output open for longer than the timeout.
			`    readinessProbe: {exec: {command: [sh, -c, "sleep 30 &"]}, timeoutSeconds: 10}`))
		run := l.background("keelet run pod.yaml")
		l.shows(run, `^idle +\* Ready`)
		l.do("echo piped | keelet exec -i idle -- cat", "^piped$")
		// crun 1.8 may start the command before it has set the size.
		l.do(inTerminal(`tty; for i in \$(seq 100); do stty size 2>/dev/null && break; sleep 0.1; done`), "/dev/pts/", "17 91")
		l.ends(1, "keelet exec idle -- missing", "missing.* not found")
		// A runtime that detaches has lost the codes of quick exits.
		l.do(`for i in $(seq 40); do keelet exec idle -- sh -c "exit $i"; [ $? = $i ] || exit; done`)
		l.must(run.Stop(syscall.SIGTERM))
		l.checkNothingLeft()
	})
}

func TestOCIReportsAStartErrorAndAnOOMKill(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		l.write("pods.yaml", strings.Replace(scriptPod("missing", "x"), "[sh, ", "[missing, ", 1)+
			scriptPod("greedy", "exec dd if=/dev/zero of=/dev/null bs=100M count=1", "    resources: {limits: {memory: 20Mi}}"))
		limit := `^greedy/app +\* .*(OOM|memory)`
		if !l.root {
			limit = `warning: greedy: limits on CPU and memory are not enforced`
		}
		l.ends(1, "keelet run pods.yaml", `^missing/app +\* .*missing.* not found`, limit)
		l.checkNothingLeft()
	})
}

func TestOCIRunsALocalImageAndPipedManifests(t *testing.T) {
	t.Parallel()
	l := newLaptop(t, false)
	archive, err := lab.BaseImageArchive()
	l.must(err)
	l.must(os.WriteFile(l.Home+"/images.tar", archive, 0o644))
	l.do("keelet images load - <images.tar")
	l.write("pod.yaml", strings.Replace(scriptPod("local", "echo ran", "    imagePullPolicy: Always"), "BUSYBOX", lab.BusyboxImage, 1))
	l.do("keelet run --pull=never - <pod.yaml", `\| ran$`)
	l.do("bash -c 'keelet run --pull=missing <(cat pod.yaml)'", `\| ran$`)
	l.checkNothingLeft()
}

func TestOCIProjectsRunSideBySideInTheBackground(t *testing.T) {
	t.Parallel()
	l := newLaptop(t, false)
	l.write("pod.yaml", scriptPod("app", "trap 'exit 0' TERM; echo up; sleep 600 & wait"))
	l.do("keelet run --wait --project one - <pod.yaml", "the project one is ready")
	l.do("keelet run --wait --project two pod.yaml", "the project two is ready")
	l.ends(1, "keelet get", "2 projects are running")
	l.do("keelet down --project one", "the project one is down")
	l.until("keelet logs app", "^up$")

	// The pods of a killed run can be stopped only from its namespaces.
	l.do("kill -9 $(cat .local/state/keelet/roots/two-*/local/lock)")
	l.do("keelet down", "the project two is down")
	l.checkNothingLeft()
}

func TestOCIBeginsWithTheFirstContainerOfARun(t *testing.T) {
	t.Parallel()
	l := newLaptop(t, false)
	l.write("pods.yaml", hostPod)
	run := l.background("keelet run pods.yaml")
	l.shows(run, fmt.Sprint("is user ", lab.UserID))
	l.must(l.noneIs("keelet-net"))

	l.write("pods.yaml", hostPod+strings.Replace(hostPod, "name: process", "name: later", 1)+scriptPod("added", "echo contained"))
	l.shows(run, `\| contained$`, fmt.Sprint(`^later/app .* is user `, lab.UserID))
	l.do("keelet get", `^process +1/1 +Running +0 `)
	l.must(run.Stop(syscall.SIGTERM))
	l.checkNothingLeft()
}

func TestOCISaysWhatTheHostLacks(t *testing.T) {
	t.Parallel()
	l := newLaptop(t, false)
	l.write("pod.yaml", scriptPod("app", "echo ran"))
	l.do("keelet check --host", "^warning: limits on CPU and memory are not enforced", "^containers can run here")
	l.ends(1, "keelet run --oci-runtime=youki pod.yaml", `"youki" is not installed`)
	l.write("far.yaml", scriptPod("far", "id", "  securityContext: {runAsUser: 1000000}"))
	run := l.background("keelet run far.yaml")
	l.shows(run, "user 1000000 is beyond your range in /etc/subuid")
	l.must(run.Stop(syscall.SIGTERM))

	hide := l.RootCommand(t.Context(), "sh", "-ec", `for p in /usr/bin/crun /usr/sbin/runc; do mount --bind /etc/passwd $p; done`)
	l.must(hide.Run())
	const lack = `(?s)neither crun nor runc is installed.*apt.* install .*crun`
	l.ends(1, "keelet check --host", lack)
	if output := l.ends(1, "keelet run pod.yaml", lack); strings.Count(output, "neither crun") != 1 {
		t.Errorf("it is not said once:\n%s", output)
	}
	l.write("mixed.yaml", hostPod+scriptPod("app", "echo ran"))
	run = l.background("keelet run mixed.yaml")
	l.shows(run, lack, "is user")
	l.must(run.Stop(syscall.SIGTERM))
	l.checkNothingLeft()
}
