package cluster

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/spf13/pflag"
	"go.uber.org/goleak"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/app/takeover"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/sys/machine"
)

func TestMain(api *testing.M) { goleak.VerifyTestMain(api) }

// openNode opens a node with 4 CPUs and 4 GiB that listens on no port.
func openNode(t *testing.T, root string, args ...string) (*Node, error) {
	t.Helper()
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := config.AddFlags(set)
	common := []string{"--root-dir", root, "--hostname-override=node", "--node-ip=192.0.2.1", "--enable-server=false", "--healthz-port=0", "--resolv-conf="}
	if err := set.Parse(append(common, args...)); err != nil {
		t.Fatal(err)
	}
	cfg, _, err := flags.Load()
	if err != nil {
		t.Fatal(err)
	}
	host := machine.Machine{DataDir: root, Root: fstest.MapFS{
		"proc/meminfo":                  {Data: []byte("MemTotal: 4194304 kB\n")},
		"sys/devices/system/cpu/online": {Data: []byte("0-3\n")},
	}}
	n, err := open(t.Context(), cfg, host, newNetwork("192.0.2.1"), t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil)))
	if err == nil {
		t.Cleanup(func() { n.Close() })
	}
	return n, err
}

func TestResources(t *testing.T) {
	n, err := openNode(t, t.TempDir(), "--kube-reserved=cpu=500m,memory=1Gi", "--system-reserved=cpu=1", "--pods-per-core=10")
	if err != nil {
		t.Fatal(err)
	}
	has, limits := n.self.Allocatable, n.PodLimits()
	if got := has.Cpu().String() + " " + has.Memory().String() + " " + has.Pods().String() + " " + limits.Memory().String(); got != "2500m 2972Mi 40 3Gi" {
		t.Errorf("allocatable cpu, memory and pods, and the cgroup's memory: %s", got)
	}
	if _, err := openNode(t, t.TempDir(), "--kube-reserved=cpu=3", "--system-reserved=cpu=2"); err == nil || !strings.Contains(err.Error(), "take 5 of cpu, but the node has only 4") {
		t.Errorf("reserving too much gives %v", err)
	}
}

func TestRootDirectoryIsNotShared(t *testing.T) {
	root := t.TempDir()
	if _, err := openNode(t, root); err != nil {
		t.Fatal(err)
	}
	if _, err := openNode(t, root); err == nil || !strings.Contains(err.Error(), "another keelet") {
		t.Errorf("a second node gives %v", err)
	}
}

// startSpy tells of each container that it has started.
type startSpy struct {
	backend.Wrapper
	// Assigner is never called, since no pod gets CPUs.
	backend.Assigner
	started chan backend.ContainerKey
}

func (s startSpy) StartContainer(ctx context.Context, key backend.ContainerKey) (backend.Container, error) {
	defer func() { s.started <- key }()
	return s.Backend.StartContainer(ctx, key)
}

func TestStaticPodRunsWithoutAKubeconfigAndOutlivesTheNode(t *testing.T) {
	manifest := filepath.Join(t.TempDir(), "web.yaml")
	text := "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: app}]}}"
	if err := os.WriteFile(manifest, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	n, err := openNode(t, t.TempDir(), "--pod-manifest-path", manifest)
	if err != nil {
		t.Fatal(err)
	}
	runtime := startSpy{backend.Wrapper{Backend: hollow.New(hollow.Options{})}, nil, make(chan backend.ContainerKey, 8)}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ended := make(chan error)
	go func() { ended <- n.Run(ctx, runtime, takeover.Legacy{}) }()
	var key backend.ContainerKey
	select {
	case key = <-runtime.started:
	case err := <-ended:
		t.Fatalf("ended with %v and started nothing", err)
	}
	cancel()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	pod, err := runtime.Inspect(t.Context(), key.Pod)
	if err != nil || key.Pod.Name != "web-node" || len(pod.Containers) != 1 || pod.Containers[0].State != backend.Running {
		t.Errorf("%v is %+v, %v", key, pod, err)
	}
}
