// Package conformance runs Kubernetes' own specs against an agent in the
// lab. The specs in required.txt must pass; the others are only reported.
package conformance

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/keelet/keelet/test/lab"
)

// run is one run of the specs.
type run struct {
	agent     string
	runtime   lab.Runtime
	runc      string
	selection selection
	procs     int
	timeout   time.Duration
	// stepTimeout bounds a spec's set-up, its body and its clean-up, each.
	stepTimeout time.Duration
	out         string
	// drivers are the programs of the images that a suite's drivers need. Some take minutes to build.
	drivers []lab.Tool
}

// Main is the command "lab conformance". It returns an exit code.
func Main(args []string) int {
	var r run
	flags := flag.NewFlagSet("lab conformance", flag.ExitOnError)
	agentName := flags.String("agent", "keelet", "the node's agent: keelet, kubelet, a program's path, or both to compare the first two")
	runtime := flags.String("runtime", string(lab.Containerd24), "the node's runtime: "+lab.RuntimeNames)
	flags.StringVar(&r.runc, "runc", lab.Runc15().Name, "the `program` that the runtime runs containers with, such as crun")
	suite := flags.String("suite", "standard", "quick (no slow or serial specs, and a sample of wide), standard (no pod-level resize or back-off cap), resize, all (of NodeConformance), csi (with the mock driver), dra (with the test driver) or wide (all others)")
	focus := flags.String("focus", "", "a `pattern` that replaces the suite's, and can reach specs outside NodeConformance")
	skip := flags.String("skip", "", "a `pattern` of further specs to leave out")
	flags.IntVar(&r.procs, "procs", 32, "how many specs run at once; most of them only wait")
	flags.DurationVar(&r.timeout, "timeout", 2*time.Hour, "when to give up on the specs that are left")
	flags.DurationVar(&r.stepTimeout, "step-timeout", time.Hour, "when to give up on one spec")
	flags.StringVar(&r.out, "out", "", "the `directory` for each agent's report and logs (default: keelet-conformance in the temporary directory)")
	_ = flags.Parse(args) // It exits on an error.

	agent := lab.Agent(*agentName)
	r.agent = agent.Name
	var runtimeErr, selectionErr, outErr error
	r.runtime, runtimeErr = lab.ParseRuntime(*runtime)
	r.selection, selectionErr = newSelection(*suite, *focus, *skip)
	r.out, outErr = filepath.Abs(cmp.Or(r.out, filepath.Join(os.TempDir(), "keelet-conformance")))
	if err := errors.Join(runtimeErr, selectionErr, outErr); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 2
	}
	if *agentName == "both" {
		return r.compare(args)
	}
	r.out = filepath.Join(r.out, r.agent)
	specs := lab.KubernetesTool("e2e.test", "./conformance")
	specs.Test = true
	tools := []lab.Tool{
		agent, specs, lab.Runc15(),
		lab.KubernetesTool("ginkgo", "github.com/onsi/ginkgo/v2/ginkgo"),
		lab.KubernetesTool("agnhost", "k8s.io/kubernetes/test/images/agnhost"),
		lab.KubernetesTool("nonewprivs", "k8s.io/kubernetes/test/images/nonewprivs"),
	}
	r.drivers = driverTools(*suite)
	return lab.Main(lab.Options{
		Tools:    append(tools, r.drivers...),
		Runtimes: []lab.Runtime{r.runtime},
		Packages: []string{"bash-static", "curl", "netcat-openbsd", "e2fsprogs"},
		Logs:     r.out,
	}, r.inside)
}

func (r *run) inside(ctx context.Context, l *lab.Lab) error {
	if err := lab.ShareCPUAsOne(); err != nil {
		return err
	}
	node, err := l.AddNode(ctx, lab.NodeOptions{Agent: r.agent, Runtime: r.runtime, Standard: true, Runc: r.runc})
	if err != nil {
		return err
	}
	registry := lab.NewRegistry()
	defer registry.Close()
	env, err := r.provideImages(ctx, l, node, registry)
	if err != nil {
		return fmt.Errorf("stand-in images: %w", err)
	}
	if err := nameAgentKubelet(node); err != nil {
		return err
	}
	if err := node.StartAgent(ctx); err != nil {
		return err
	}
	if err := errors.Join(routeToAPIServer(ctx), replaceTmp(l, r.out)); err != nil {
		return err
	}
	results, err := r.specs(ctx, l, env)
	if err := errors.Join(err, freeLoopDevices(ctx)); err != nil {
		return err
	}
	err = checkResults(os.Stdout, results, required(), r.selection)
	fmt.Println("The report and the logs are in", r.out)
	if !node.Agent.Running() {
		err = errors.Join(err, fmt.Errorf("the agent has exited:\n%s", node.Agent.Tail(20)))
	}
	return err
}
