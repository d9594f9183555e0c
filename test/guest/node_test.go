package guest

// What the checks do to the machine and its agent.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const baseConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /etc/kubernetes/manifests
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
clusterDomain: cluster.local
clusterDNS: [10.96.0.10]
cgroupDriver: systemd
failSwapOn: false
podPidsLimit: 500
evictionHard: {memory.available: 500Mi}
evictionPressureTransitionPeriod: 5s
shutdownGracePeriod: 90s
shutdownGracePeriodCriticalPods: 10s
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect returns an error if two values differ.
func expect[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}

// verify reports each error, and lets the check go on.
func verify(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Error(err)
	}
}

// bounded returns a context for one step. Unlike the test's, it also serves its clean-up.
func bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), *patience)
}

// eventually tries until there is no error, and otherwise returns the last. It pauses
// for long, because each try takes time from the guest's one processor.
func eventually(try func(context.Context) error) error {
	ctx, cancel := bounded()
	defer cancel()
	var last error
	for ctx.Err() == nil {
		err := try(ctx)
		if err == nil {
			return nil
		}
		// A try that the deadline cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		time.Sleep(time.Second)
	}
	return fmt.Errorf("after %v: %w", *patience, last)
}

// sh runs a script in the guest, which must succeed.
func sh(t *testing.T, script string) string {
	t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	out, err := host.run(ctx, script)
	must(t, err)
	return out
}

// prints waits until a script's output is as wanted.
func prints(script, want string) error {
	return eventually(func(ctx context.Context) error {
		out, err := host.run(ctx, script)
		return errors.Join(err, expect("the output of "+script, out, want))
	})
}

// files holds what files should contain, by path.
type files map[string]string

// in returns an error for each file below a directory that differs.
func (f files) in(ctx context.Context, dir string) error {
	names := slices.Sorted(maps.Keys(f))
	out, err := host.run(ctx, "cd "+dir+"; grep --with-filename --no-messages . ./"+strings.Join(names, " ./")+" || true")
	errs, lines := []error{err}, strings.Split(out, "\n")
	for _, name := range names {
		got := "missing"
		for _, line := range lines {
			if text, ok := strings.CutPrefix(line, "./"+name+":"); ok {
				got = text
			}
		}
		errs = append(errs, expect(name, got, f[name]))
	}
	return errors.Join(errs...)
}

const cgroupRoot = "/sys/fs/cgroup"

// cgroupsHave waits until the cgroups' files are as wanted.
func cgroupsHave(want files) error {
	return eventually(func(ctx context.Context) error { return want.in(ctx, cgroupRoot) })
}

// counter returns the number after a name, in a file such as memory.events.
func counter(t *testing.T, file, name string) int64 {
	t.Helper()
	for line := range strings.Lines(sh(t, "cat "+file)) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.TrimSuffix(fields[0], ":") == name {
			n, err := strconv.ParseInt(fields[1], 10, 64)
			must(t, err)
			return n
		}
	}
	t.Fatalf("%s has no %s", file, name)
	return 0
}

// meminfo returns one of the kernel's figures, in bytes.
func meminfo(t *testing.T, name string) int64 {
	t.Helper()
	return counter(t, "/proc/meminfo", name) << 10
}

func unitProperty(t *testing.T, unit, name string) string {
	t.Helper()
	return sh(t, "systemctl show --value --property="+name+" "+unit)
}

// install installs keelet's package, and starts the agent under test.
func install(t *testing.T) {
	sh(t, "dpkg --install /root/"+keeletPackage)
	verify(t, expect("keelet's state after the installation", unitProperty(t, "keelet", "ActiveState"), "inactive"),
		expect("whether keelet is enabled", unitProperty(t, "keelet", "UnitFileState"), "disabled"))
	sh(t, "systemctl enable "+*agent)
	configure(t, "")
}

// configure restarts the agent with the base configuration and some more.
func configure(t *testing.T, more string) {
	t.Helper()
	configureUnit(t, *agent, more)
}

func configureUnit(t *testing.T, unit, more string) {
	t.Helper()
	sh(t, "cat >/var/lib/kubelet/config.yaml <<'END'\n"+baseConfig+more+"\nEND\nsync; systemctl restart "+unit)
	awaitAgent(t)
}

// awaitAgent waits until an agent answers, and the Node of this boot is Ready.
func awaitAgent(t *testing.T) {
	t.Helper()
	must(t, eventually(func(ctx context.Context) error {
		_, err := askAgent(ctx, "healthz")
		return errors.Join(err, nodeIs(ctx, v1.NodeReady, v1.ConditionTrue))
	}))
}

// askAgent gets a page of the agent's HTTPS API, through the API server.
func askAgent(ctx context.Context, path string) ([]byte, error) {
	return cluster.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", nodeName, "proxy", path).Timeout(time.Minute).DoRaw(ctx)
}

func getNode(ctx context.Context) (*v1.Node, error) {
	return cluster.Client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{})
}

func nodeIs(ctx context.Context, kind v1.NodeConditionType, want v1.ConditionStatus) error {
	node, err := getNode(ctx)
	if err != nil {
		return err
	}
	for _, c := range node.Status.Conditions {
		if c.Type == kind {
			return errors.Join(expect("the boot ID", node.Status.NodeInfo.BootID, host.bootID), expect(string(kind)+" ("+c.Message+")", c.Status, want))
		}
	}
	return fmt.Errorf("the Node has no condition %s", kind)
}
