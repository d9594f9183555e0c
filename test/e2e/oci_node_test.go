package e2e

// Tests of a cluster node on the backend oci. They run on it whatever the flag -runtime says.

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/sys/namespaces"
	"github.com/keelet/keelet/test/lab"
)

func (n *node) killSupervisors() {
	n.t.Helper()
	pids := n.Shims()
	if len(pids) == 0 {
		n.t.Fatal("there is no supervisor")
	}
	for _, pid := range pids {
		n.must(syscall.Kill(pid, syscall.SIGKILL))
	}
	n.eventually(func() error {
		if slices.ContainsFunc(n.Shims(), func(pid int) bool { return slices.Contains(pids, pid) }) {
			return errors.New("a killed supervisor is still there")
		}
		return nil
	})
}

func (n *node) awaitLog(pod, want string) {
	n.t.Helper()
	n.eventually(func() error {
		if got, err := n.kubectl("logs", pod).Output(); string(got) != want {
			return errors.Join(fmt.Errorf("the log of %s is %q, want %q", pod, got, want), err)
		}
		return nil
	})
}

// addresses returns those that the node's CNI plugin has given out.
func (n *node) addresses() []string {
	files, _ := filepath.Glob("/var/lib/cni/networks/" + n.Name + "/10.*")
	return files
}

// codeOfAnOrphan returns the exit code that is reported of a container whose supervisor was
// killed. Linux tells it to others than the parent from 6.15 on.
func (n *node) codeOfAnOrphan(code int32) int32 {
	n.t.Helper()
	var major, minor int
	_, err := fmt.Sscanf(n.readFile("/proc/sys/kernel/osrelease"), "%d.%d", &major, &minor)
	n.must(err)
	if slices.Compare([]int{major, minor}, []int{6, 15}) < 0 {
		return 255
	}
	return code
}

func TestOCINodeOutlivesItsSupervisor(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.OCI})
	steady := n.run(n.server("steady", readyUnless("sick", httpd("app", "80", "up"))))
	n.run(n.pod("talks", v1.RestartPolicyNever, politely("app", "echo before; await alone; echo alone; note said; await end; echo after; exit 3")))
	n.run(n.pod("unseen", v1.RestartPolicyNever, politely("app", "await alone; echo last; exit 4")))
	n.awaitLog("talks", "before\n")

	// With the agent there, another supervisor takes over at once.
	n.killSupervisors()
	n.eventually(func() error { return n.kubectl("exec", "steady", "--", "true").Run() })

	n.killAgent()
	n.killSupervisors()
	n.raise("alone")
	n.awaitNote("talks", "app said", 1)
	n.awaitDead("unseen")
	n.awaitHTTP(steady.Status.PodIP, 80, "up")
	n.startAgent()
	// Nobody saw this exit, so its code is lost, and must not pass for a success.
	n.await("unseen", phase(v1.PodFailed), exited("app", 255))
	n.awaitLog("talks", "before\nalone\n")

	n.raise("end")
	n.await("talks", phase(v1.PodFailed), exited("app", n.codeOfAnOrphan(3)))
	n.awaitLog("talks", "before\nalone\nafter\n")
	n.untouched(steady)
	n.journalIs("steady", "app start")
}

func TestOCINodeKeepsAnExitWhileTheAgentIsDead(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.OCI})
	n.run(n.pod("p", v1.RestartPolicyNever, politely("app", "await end; echo last; exit 3")))
	n.killAgent()
	n.raise("end")
	n.eventually(func() error {
		if left := n.Shims(); len(left) > 0 {
			return fmt.Errorf("the supervisor %v outlives its agent and its containers", left)
		}
		return nil
	})
	n.startAgent()
	n.await("p", phase(v1.PodFailed), exited("app", 3))
	n.awaitLog("p", "last\n")
}

func TestOCINodeRunsEachPodOnceWhereverTheAgentIsKilled(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.OCI})
	var pods []string
	// Each kill follows the first sign of another step of a start.
	for round, sign := range []string{"sandboxes/*", "cni/networks/*", "cni/results/*", "containers/*", "containers/*/record.json", "containers/*/status.json"} {
		matches := func() []string {
			found, _ := filepath.Glob(filepath.Join(n.RuntimeDir, sign))
			return found
		}
		before, batch := matches(), numbered(fmt.Sprintf("p%d-", round), 2)
		n.killAgent()
		for _, name := range batch {
			n.create(n.pod(name, v1.RestartPolicyNever, polite("app")))
		}
		n.startAgent()
		for began := time.Now(); !slices.ContainsFunc(matches(), func(path string) bool { return !slices.Contains(before, path) }); time.Sleep(time.Millisecond) {
			if time.Since(began) > patience {
				t.Fatalf("there is no new %s", sign)
			}
		}
		n.killAgent()
		n.startAgent()
		for _, name := range batch {
			n.await(name, ready, restarted("app", 0))
		}
		pods = append(pods, batch...)
	}
	for _, name := range pods {
		n.journalIs(name, "app start")
	}
	n.eventually(func() error {
		if held := n.addresses(); len(held) != len(pods) {
			return fmt.Errorf("%d pods hold the addresses %v", len(pods), held)
		}
		return nil
	})
}

func TestOCINodeLeavesNothingAfterAReboot(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.OCI})
	web := n.server("web", httpd("app", "80", "up"))
	web.Spec.ShareProcessNamespace = new(true)
	n.run(web)
	n.run(n.server("forgotten", polite("app")))
	n.run(n.pod("cut-short", v1.RestartPolicyNever, polite("app")))
	n.create(n.pod("done", v1.RestartPolicyNever, exits("app", 3)))
	n.await("done", phase(v1.PodFailed))

	n.must(n.PowerOff(n.ctx))
	n.delete("forgotten", 0)
	n.startAgent()
	n.awaitHTTP(n.await("web", ready, restarted("app", 1)).Status.PodIP, 80, "up")
	n.await("cut-short", phase(v1.PodFailed), exited("app", 255))
	n.eventually(func() error {
		if held := n.addresses(); len(held) != 1 {
			return fmt.Errorf("one pod runs, and the addresses %v are held", held)
		}
		return nil
	})
	n.never("done", exited("app", 255))
	for _, pod := range []string{"forgotten", "cut-short", "done"} {
		n.journalIs(pod, "app start")
	}
}

// brokenPlugin follows the one that gives out addresses. Its ADD hangs while the flag "slow" is
// raised, and each call fails while "broken" is.
const brokenPlugin = `#!/bin/sh
cd %s
config=$(cat)
[ $CNI_COMMAND = DEL ] || echo $$ >adding
echo "0 cni $CNI_COMMAND" >>log
while [ $CNI_COMMAND = ADD ] && [ -e slow ]; do sleep 0.05 >/dev/null 2>&1; done
if [ -e broken ]; then echo '{"code": 11, "msg": "the plugin is broken"}'; exit 1; fi
[ $CNI_COMMAND = DEL ] || echo "$config" | sed 's/.*"prevResult"://; s/,"type":"broken"}$//'
`

// containerd#5768
func TestOCINodeKeepsASandboxUntilItsNetworkIsFree(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"failing": {"broken"}, "slow": {"broken", "slow"}, "orphaned": {"broken", "slow"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := startNode(t, lab.NodeOptions{Runtime: lab.OCI})
			n.writeFile(filepath.Join(n.PluginDir(), "broken"), fmt.Sprintf(brokenPlugin, n.journalDir()), 0o755)
			n.reconfigureRuntime("cni/10-lab.conflist", `\{"type": "portmap"`, `{"type": "broken"}, $0`)
			for _, flag := range flags {
				n.raise(flag)
			}
			n.create(n.server("p", polite("app")))
			n.awaitNote("cni", "ADD", 1)
			if name == "failing" {
				n.awaitEvent("p", "FailedCreatePodSandBox", "the plugin is broken")
			}
			if name == "orphaned" {
				n.killAgent()
			}
			n.delete("p", 30)
			// An ADD that went on could take an address after its DEL.
			n.eventually(func() error {
				if _, err := os.Stat("/proc/" + strings.TrimSpace(n.readFile(n.journalDir()+"/adding"))); err == nil {
					return errors.New("the ADD goes on")
				}
				return nil
			})
			if name == "orphaned" {
				n.startAgent()
			}
			n.awaitNote("cni", "DEL", 2)
			n.killAgent()
			n.startAgent()
			n.awaitNote("cni", "DEL", len(n.noted("cni", "DEL"))+1)
			if box, held := n.sandbox("p"), n.addresses(); box.State != cri.PodSandboxState_SANDBOX_NOTREADY || len(held) != 1 {
				t.Errorf("the sandbox is %v, and the addresses %v are held", box.State, held)
			}
			n.never("p", gone)

			for _, flag := range flags {
				n.lower(flag)
			}
			n.awaitEmpty()
			n.journalIs("p")
			n.runCanary()
		})
	}
}

// cri-o#9274
func TestOCINodeSeesAnExitOnAFullDisk(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.OCI, ImageDisk: "16m"})
	resident := n.run(n.server("resident", polite("app")))
	n.run(n.pod("filler", v1.RestartPolicyNever, politely("app", "cat /dev/zero >/data; note full; await end; exit 3")))
	n.awaitNote("filler", "app full", 1)
	if err := os.WriteFile(filepath.Join(n.RuntimeDir, "probe"), []byte("x"), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}
	n.killAgent()
	n.raise("end")
	n.awaitDead("filler")
	n.startAgent()
	n.await("filler", phase(v1.PodFailed), exited("app", 3))

	n.delete("filler", 30)
	n.await("filler", gone)
	n.runCanary()
	n.untouched(resident)
}

func TestOCINodeCollectsImagesBeforeItEvicts(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{Runtime: lab.OCI, ImageDisk: "100m", Config: map[string]any{
		"evictionHard": map[string]string{"imagefs.available": "50%"}, "evictionPressureTransitionPeriod": "1s", "imageMinimumGCAge": "1s",
	}})
	const unused = "lab.test/unused:1"
	n.must(n.Import(n.ctx, lab.Image{Names: []string{unused}, Files: lab.Files{"file": {Data: make([]byte, 30<<20)}}}))
	n.must(n.StartAgent(n.ctx))
	modest := n.run(n.server("modest", polite("app")))
	const fill = "head -c 30000000 /dev/zero >>/data; "
	heavy := n.run(n.server("heavy", politely("app", fill+"await more; "+fill)))
	n.eventually(func() error {
		if n.image(unused) != nil {
			return errors.New("the unused image is still there")
		}
		return nil
	})
	n.untouched(heavy)

	n.raise("more")
	n.isDisrupted("heavy", "Evicted", "low on resource: ephemeral-storage")
	n.untouched(modest)
	if n.image(lab.BusyboxImage) == nil {
		t.Error("an image that is in use has gone")
	}
	n.drain()
}

func TestOCINodeGivesDevicesAndClaims(t *testing.T) {
	t.Parallel()
	n, _ := startDeviceNode(t, lab.NodeOptions{Runtime: lab.OCI}, "a", "b", "c")
	n.run(n.deviceUser("p", "2"))
	n.expectIn("p", "echo $DEVICES; head -c 3 /dev/b | wc -c; test -c /dev/c && ! test -e /dev/a && echo only", "b,c\n3\nonly")
	// A container can make the file of a device that it was not given, but not open it.
	n.expectIn("p", "mknod /dev/other c 1 200 && cat /dev/other 2>&1 | grep -o 'not permitted'", "not permitted")
	n.run(n.claimant(n.addDRADriver(), "claimant"))
	n.awaitNote("claimant", "app has true", 1)
}

func TestOCINodeGivesAPodItsOwnUsers(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.OCI, Runc: lab.Runc15().Name, Config: map[string]any{"userNamespaces": map[string]int{"idsPerPod": 1 << 17}}})
	for _, name := range []string{"apart", "together"} {
		pod := n.server(name, politely("app", `touch /written; note $(stat -c %u /bin/busybox /written) $(cat /proc/sys/net/ipv4/tcp_keepalive_time /proc/sys/kernel/shm_rmid_forced)`))
		pod.Spec.HostUsers, pod.Spec.ShareProcessNamespace = new(false), new(name == "together")
		pod.Spec.SecurityContext = &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: "net.ipv4.tcp_keepalive_time", Value: "43"}, {Name: "kernel.shm_rmid_forced", Value: "1"}}}
		if name == "apart" {
			n.withSources(pod).Spec.Containers[0].VolumeMounts[2].SubPath = "key"
		}
		n.run(pod)
		n.awaitNote(name, "app 0 0 43 1", 1)
	}
	n.restartAgent()
	n.expectIn("apart", "echo $(cat /proc/self/uid_map) $(stat -c %u /secret)", "0 131072 131072 0")
	n.expectIn("together", "echo $(cat /proc/self/uid_map)", "0 262144 131072")
}

func TestOCINodeReplacesASandboxWhosePauseProcessDies(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.OCI})
	pod := n.server("p", httpd("app", "80", "up"))
	pod.Spec.ShareProcessNamespace = new(true)
	n.run(pod)
	n.contains("the first process", n.in("p", "cat /proc/1/status"), "Name:\tpause", "Seccomp:\t2")
	members := n.readFile(filepath.Join(lab.CgroupDirs(filepath.Join(n.Cgroup, "kubepods/besteffort/pod"+string(n.get("p").UID), n.sandbox("p").Id))[0], "cgroup.procs"))
	pid, err := strconv.Atoi(strings.TrimSpace(members))
	n.must(err)

	// The kernel ends the container first, and the pause process only once this child is reaped too.
	child := exec.Command("sleep", "600")
	n.must(namespaces.OnOwnThread(func() error {
		if err := namespaces.Enter(fmt.Sprintf("/proc/%d/ns/pid", pid), syscall.CLONE_NEWPID); err != nil {
			return err
		}
		return child.Start()
	}))
	before := n.get("p")
	n.must(syscall.Kill(pid, syscall.SIGKILL))
	n.await("p", newerThan(before.Pod), not(ready))
	if state := n.sandbox("p").State; state != cri.PodSandboxState_SANDBOX_NOTREADY {
		t.Errorf("the sandbox is %v while its pause process ends", state)
	}
	_ = child.Wait() // It was killed.

	n.awaitHTTP(n.await("p", ready, restarted("app", 1)).Status.PodIP, 80, "up")
	n.awaitEvent("p", "SandboxChanged", "")
}

func TestOCINodeRunsAPodWithItsHandler(t *testing.T) {
	t.Parallel()
	program := filepath.Join(cluster.Dir, "noting-runc")
	n := newNode(t, lab.NodeOptions{Runtime: lab.OCI, Handlers: map[string]string{"noting": program}})
	n.writeFile(program, fmt.Sprintf("#!/bin/sh\ncase \" $* \" in *' create '*) echo 0 handler create >>%s/log; esac\nexec runc \"$@\"\n", n.journalDir()), 0o755)
	n.must(n.StartAgent(n.ctx))
	for _, handler := range []string{"noting", "absent"} {
		class := &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: n.Name + "-" + handler}, Handler: handler}
		_, err := cluster.Client.NodeV1().RuntimeClasses().Create(n.ctx, class, metav1.CreateOptions{})
		n.must(err)
		pod := n.server(handler, polite("app"))
		pod.Spec.RuntimeClassName = &class.Name
		n.create(pod)
	}
	n.await("noting", ready)
	n.awaitEvent("absent", "FailedCreatePodSandBox", `no runtime for "absent"`)
	n.restartAgent()
	n.expectIn("noting", "echo reached", "reached")
	n.journalIs("handler", "create")
	n.journalIs("absent")
	n.drain()
}

func TestOCINodeAndCRINodeSwapOnlyWhenDrained(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd()})
	store := filepath.Join(filepath.Dir(n.RuntimeDir), "oci")
	common := n.readFile(n.ConfigFile) + fmt.Sprintf("oci: {dir: %s, cniConfDir: %s/cni}\n", store, n.Dir)
	choose := func(backend string) { n.writeFile(n.ConfigFile, common+"backend: "+backend+"\n", 0o644) }
	image := n.push(n.registry(), "app:1")
	for _, swap := range [][2]string{{"cri", "oci"}, {"oci", "cri"}} {
		from, to := swap[0], swap[1]
		pod := n.run(n.pulling("on-"+from, image))
		if id := statusOf(pod, "app").ContainerID; strings.HasPrefix(id, "oci://") != (from == "oci") {
			t.Fatalf("the backend %s runs %s", from, id)
		}
		n.killAgent()
		choose(to)
		report, err := n.checkNode()
		if err == nil {
			t.Errorf("the check lets %s follow %s", to, from)
		}
		n.contains("the check", report, "needs a drain")
		before := n.Agent.Output()
		n.startAgent()
		if code, err := n.Agent.Wait(patience); code <= 0 {
			t.Fatalf("on %s the agent gave the exit code %d: %v", to, code, err)
		}
		n.contains("the refusal", strings.TrimPrefix(n.Agent.Output(), before), "needs a drain")

		choose(from)
		n.startAgent()
		n.untouched(pod)
		n.drain()
		n.journalIs(pod.Name, "app start", "app TERM")
		n.must(n.Agent.Stop(syscall.SIGTERM))
		choose(to)
		if report, err := n.checkNode(); err != nil {
			t.Errorf("the check of the drained node: %v\n%s", err, report)
		}
		n.startAgent()
	}
	n.runCanary()
}
