package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

func TestRootlessCommandHasTheUsersIDs(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, false)
	// A second range, by number, and a repeated line, which the kernel would refuse.
	h.sudo(`printf 'other:200000:65536\n1500:300000:10\nuser:100000:65536\n' >>/etc/subuid`)
	cmd := h.driverCommand("reexec", `read word; echo "$word $(id -u) $HOST_IDS $PWD"; env | grep KEELET
		mkdir private; touch private/file; chown -R 999:5 private; chmod 700 private
		touch last; chown 65546 last; mkdir mount; mount -t tmpfs tmpfs mount && touch mount/file && exit 7`)
	cmd.Stdin = strings.NewReader("hello\n")
	out, _ := cmd.CombinedOutput() // Its code is checked.
	h.is("the output", string(out), "hello 0 1500:1500 "+h.Home+"\n")
	h.is("the exit code", strconv.Itoa(cmd.ProcessState.ExitCode()), "7")
	h.is("the owners outside", h.sudo("stat -c %u:%g private/file last; ls mount"), "100998:100004\n300009:1500")

	if h.Command(t.Context(), "rm", "-r", "private").Run() == nil {
		t.Error("the user removed a mapped user's files without the namespace")
	}
	h.must(h.driverCommand("reexec", "rm -r private").Run())
}

func TestRootlessCommandFollowsItsParent(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, false)
	for signal, code := range map[syscall.Signal]int{syscall.SIGTERM: 143, syscall.SIGHUP: 129, syscall.SIGKILL: -1} {
		cmd := h.driverCommand("reexec", "echo started; exec sleep 1001")
		out, err := cmd.StdoutPipe()
		h.must(err)
		h.must(cmd.Start())
		_, err = bufio.NewReader(out).ReadString('\n')
		h.must(err)
		h.must(cmd.Process.Signal(signal))
		_ = cmd.Wait() // Its code is checked.
		h.is("the exit code after "+signal.String(), strconv.Itoa(cmd.ProcessState.ExitCode()), strconv.Itoa(code))
		h.eventually(func() error {
			if pids := h.processes("1001"); len(pids) > 0 {
				return fmt.Errorf("%v outlived its parent", pids)
			}
			return nil
		})
	}
}

func TestRootlessCheckGivesCuresThatWork(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, false)
	check := func() string {
		t.Helper()
		out, err := h.driverCommand("check").Output()
		h.must(err)
		return string(out)
	}
	h.is("a good host's problems", check(), "")

	h.sudo("echo other:100000:65536 | tee /etc/subuid >/etc/subgid")
	problem := check()
	h.has("the check", problem, "fatal=true /etc/subuid has no range of IDs for user", "165536-231071")
	_, greeting := h.tryStart("run", "state")
	h.has("a run's error", greeting.Error, "no range of IDs for user", "usermod")
	_, cure, _ := strings.Cut(problem, "sudo ")
	h.sudo(cure)
	h.is("the problems after the cure", check(), "")
	h.must(h.driverCommand("reexec", "touch file; chown 65534:65534 file").Run())

	h.uninstall("newuidmap", "nsenter")
	h.has("the check", check(), "apt-get install uidmap", "apt-get install util-linux")
	h.path = ""

	out, _ := h.Command(t.Context(), "setpriv", "--no-new-privs", "netdriver", "reexec", ":").Output() // It fails.
	h.has("the error under no_new_privs", string(out), "NoNewPrivileges")
	// The limit is that of a namespace made for this.
	out, _ = h.RootCommand(t.Context(), "unshare", "--map-root-user", "sh", "-c",
		"echo 1 >/proc/sys/user/max_user_namespaces; exec unshare --map-user=1500 --map-group=1500 netdriver reexec :").Output()
	h.has("the error at the limit", string(out), "user.max_user_namespaces")
}

func TestRootlessAgentJoinsItsRunsNamespaces(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, false)
	agent := h.start("run", "state")
	h.is("the agent's user, PID and directory", agent.do("sh", nil, "echo $(id -u) $PPID $PWD"), fmt.Sprint("0 ", agent.cmd.Process.Pid, " ", h.Home))
	h.is("its network", agent.do("sh", nil, "readlink /proc/self/ns/net"), h.sudo("readlink /proc/self/ns/net"))
	h.is("what its children inherit of the entry", agent.do("sh", nil, "{ env; ls -l /proc/$$/fd; } | grep -E 'KEELET|user:|mnt:' || :"), "")
	h.is("its controllers without systemd", agent.do("controllers", nil)+agent.do("cgroup", nil), "")

	h.sudo("mkdir later; mount -t tmpfs tmpfs later; echo arrived >later/file")
	h.is("a later mount of the host", agent.do("sh", nil, "cat later/file"), "arrived")
	h.is("a mount from a container's namespace", agent.do("sh", nil,
		`mkdir own; unshare --mount --propagation unchanged sh -c 'mount -t tmpfs tmpfs own; echo shared >own/file'; cat own/file`), "shared")
	h.is("the host's view of it", h.sudo("ls own"), "")

	// A container outlives both the agent and the holder, while another run is going on.
	other := h.start("run", "other")
	agent.do("sh", nil, "setsid sleep 1002 >/dev/null 2>&1 &")
	h.eventually(func() error {
		if len(h.processes("sleep\x001002")) != 1 || len(h.processes("setsid")) != 0 {
			return errors.New("the container has not started")
		}
		return nil
	})
	agent.die()
	h.kill("keelet-network\x00" + filepath.Join(h.Home, "state"))
	agent = h.start("run", "state")
	h.is("the earlier mount", agent.do("sh", nil, "cat own/file"), "shared")
	h.is("the other run's view of it", other.do("sh", nil, "ls own"), "")
	agent.pod("p")
	h.kill("sleep\x001002")
}

// userSystemd starts the user's systemd in a new cgroup of version 2, which its cgroup namespace shows as the root.
const userSystemd = `
chmod 755 "$0"
echo $$ >"$0/cgroup.procs"
exec unshare --cgroup sh -ec '
mount -t tmpfs tmpfs /sys/fs; mkdir /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
manager=/sys/fs/cgroup/user.slice/user-1500.slice/user@1500.service
mkdir -p $manager/init.scope $manager/terminal /run/systemd/system /run/user/1500
chown -R user: $manager /run/user/1500
echo $$ >$manager/init.scope/cgroup.procs
XDG_RUNTIME_DIR=/run/user/1500 exec setpriv --reuid 1500 --regid 1500 --clear-groups /lib/systemd/systemd --user --unit=app.slice'`

func TestRootlessRunHasAScopeOfItsOwn(t *testing.T) {
	t.Parallel()
	h := newNetHost(t, false)
	outside := h.outside()
	tree := h.sudo("mkdir cgroups; mount -t cgroup2 cgroup2 cgroups; mktemp -d $PWD/cgroups/keelet-lab.XXXXXX")
	systemd := h.Process(filepath.Base(tree), h.RootCommand(t.Context(), "sh", "-ec", userSystemd, tree))
	h.must(systemd.Start())
	t.Cleanup(func() {
		h.must(lab.Poll(context.Background(), patience, func(ctx context.Context) error {
			return h.RootCommand(ctx, "sh", "-ec", `echo 1 >"$0/cgroup.kill"; find "$0" -depth -type d -exec rmdir {} +`, tree).Run()
		}))
	})
	h.must(systemd.Await(t.Context(), func(context.Context) error {
		_, err := os.Stat(h.Path("/run/user/1500/systemd/private"))
		return err
	}))
	const terminal = "/sys/fs/cgroup/user.slice/user-1500.slice/user@1500.service/terminal"
	start := func() *netAgent {
		t.Helper()
		agent, greeting := h.launch(h.RootCommand(t.Context(), "sh", "-ec",
			fmt.Sprintf("echo $$ >%s/cgroup.procs; exec nsenter -t %d -C -S 1500 -G 1500 netdriver run state", terminal, systemd.PID())))
		h.is("the error and the warnings", greeting.Error+agent.do("warnings", nil), "")
		return agent
	}

	agent := start()
	p, scope := agent.pod("p"), agent.do("cgroup", nil)
	h.has("the run's cgroup", scope, "user@1500.service/app.slice/keelet-run-")
	agent.do("sh", nil, fmt.Sprintf("cd /sys/fs/cgroup%s; mkdir pod; setsid sleep 1004 >/dev/null 2>&1 & echo $! >pod/cgroup.procs", scope))
	// systemd does this when a unit stops or a terminal closes.
	h.sudo("echo 1 >" + terminal + "/cgroup.kill")
	agent.die()
	h.reaches(p.network, outside, h.IP)

	// The container keeps the scope, and the next holder joins it.
	h.kill("keelet-network")
	agent = start()
	h.is("the next holder's cgroup", agent.do("cgroup", nil), scope)
	h.kill("sleep\x001004")
	agent.do("shutdown", nil)
	h.eventually(func() error { return h.RootCommand(t.Context(), "test", "!", "-e", "/sys/fs/cgroup"+scope).Run() })
}
