// Package e2e tests a node agent against a real API server and a real runtime.
//
// Each test has a node of its own, and checks only what an outsider can see: every
// version of its pods in the API server, the runtime's lists, and the journal that
// its containers write. Tests that keep the processors busy run alone, and the
// rest in parallel.
package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/lab"
)

var (
	agentFlag   = flag.String("agent", "keelet", "the agent under test: keelet, kubelet or a program's path")
	runtimeFlag = flag.String("runtime", string(lab.Containerd24), "the runtime of the tests that choose none: "+lab.RuntimeNames)
	logsFlag    = flag.String("logs", "", "a directory to keep the logs in")
	slack       = flag.Duration("slack", 2*time.Second, "what a time bound allows for a busy machine")
)

// cluster is the lab that all tests share.
var cluster *lab.Lab

func containerds() []lab.Runtime { return []lab.Runtime{lab.Containerd24, lab.Containerd16} }

func onOCI() bool { return lab.Runtime(*runtimeFlag) == lab.OCI }

// runtimes are those of the tests that runtimes may well differ in.
func runtimes() []lab.Runtime {
	if onOCI() {
		return []lab.Runtime{lab.OCI}
	}
	return containerds()
}

// containerd is the runtime of a test that needs a daemon: to harm it, to stand between it and
// the agent, or to share it with a kubelet.
func containerd() lab.Runtime {
	if onOCI() {
		return lab.Containerd24
	}
	return lab.Runtime(*runtimeFlag)
}

func TestMain(m *testing.M) {
	flag.Parse()
	if _, err := lab.ParseRuntime(*runtimeFlag); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	tools := []lab.Tool{lab.Agent(*agentFlag), lab.Agent("kubelet"), metricsServer(), lab.Runc15(), backendTests(), lab.SampleDevicePlugin(), lab.DRATestDriver(), netDriver()}
	if willRun("TestManifestsAreReadAsByTheAPIServer") {
		tools = append(tools, manifestTests())
	}
	if willRun("TestOCIBackendKeepsTheContract") {
		tools = append(tools, ociTests())
	}
	tools = append(tools, kubeadmTools()...)
	tools = append(tools, libraryTools()...)
	tools = append(tools, secretsStoreTools()...)
	opts := lab.Options{
		Tools:    slices.CompactFunc(tools, func(a, b lab.Tool) bool { return a.Name == b.Name }),
		Runtimes: append(containerds(), lab.OCI),
		Packages: slices.Concat(csidriver.Packages(), lab.RootlessPackages()),
		Prepare: func(ctx context.Context, checkout, dir string) error {
			return errors.Join(provideRelease(ctx, checkout, dir), provideRealImages(ctx, dir))
		},
		Logs: *logsFlag,
	}
	os.Exit(lab.Main(opts, func(_ context.Context, l *lab.Lab) error {
		cluster = l
		return lab.ExitCode(m.Run())
	}))
}

// onBothRuntimes runs a test on each of [runtimes], one after the other unless the test
// calls Parallel.
func onBothRuntimes(t *testing.T, test func(*testing.T, lab.NodeOptions)) {
	onEach(t, runtimes(), test)
}

// onBothContainerds is onBothRuntimes for a test that needs [containerd].
func onBothContainerds(t *testing.T, test func(*testing.T, lab.NodeOptions)) {
	onEach(t, containerds(), test)
}

func onEach(t *testing.T, runtimes []lab.Runtime, test func(*testing.T, lab.NodeOptions)) {
	for _, runtime := range runtimes {
		t.Run(string(runtime), func(t *testing.T) { test(t, lab.NodeOptions{Runtime: runtime}) })
	}
}
