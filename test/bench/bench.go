// Package bench compares keelet with the stock kubelet, and both with the floor:
// the bare CRI calls that any agent must make.
//
// The three run in one lab, each on a containerd of its own, and take turns in a
// random order. So whatever else the machine does falls on all alike, and only the
// ratios of one run mean anything.
//
// With keelet on the backend oci, bare calls of crun and podman take part too.
package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/lab"
)

// The contestants' names.
const (
	floorName   = "floor"
	kubeletName = "kubelet"
	keeletName  = "keelet"
	bareName    = "crun"
	podmanName  = "podman"
)

// contestant runs pods. A step returns once the pod has got there, and says when it did.
type contestant interface {
	name() string
	node() *lab.Node
	start(ctx context.Context, pod string) (ready time.Time, err error)
	remove(ctx context.Context, pod string) (gone time.Time, err error)
	// settle cleans up after a step, so that its remains slow no other contestant.
	settle(ctx context.Context) error
}

// run is one run of the benchmark.
type run struct {
	floor  *floor
	agents []*agent
	// bare is nil unless keelet is on the backend oci.
	bare *bare
	// podman is the path of that program, if it is measured.
	podman string
	// rounds is the number of samples of the quickest measure.
	rounds   int
	idlePods []int
	results  results
	// profile is nil unless one was asked for.
	profile *profile
}

func (r *run) onNodes() []contestant { return []contestant{r.floor, r.agents[0], r.agents[1]} }

func (r *run) everyone() []contestant {
	if r.bare == nil {
		return r.onNodes()
	}
	return append(r.onNodes(), r.bare)
}

// Main is the command "lab bench". It returns an exit code.
func Main(args []string) int {
	var r run
	flags := flag.NewFlagSet("lab bench", flag.ExitOnError)
	program := flags.String("agent", keeletName, "keelet, or the path of another build of it")
	runtime := flags.String("runtime", string(lab.Containerd24), lab.RuntimeNames+"; with oci, the others are on containerd-2.4")
	podman := flags.String("podman", podmanName, "the `program` that the measure run compares keelet with")
	chosen := flags.String("measures", "pod,exit,init,volume,device,pull,burst", "all, or a `list` from pod, exit, init, volume, device, pull, burst, run, application, probed, idle-volumes and idle")
	idlePods := flags.String("idle-pods", "110,400", "a rising `list` of the numbers of pods on an idle node")
	chart := flags.String("chart", "", "an SVG `file` to draw the medians in, relative to the checkout")
	logs := flags.String("logs", "", "a `directory` to keep the logs in")
	profiled := flags.Bool("profile", false, "also show where the time goes; keelet then logs each call")
	flags.IntVar(&r.rounds, "rounds", 30, "samples of one pod's start and end; slower measures take fewer")
	_ = flags.Parse(args) // It exits on an error.

	kind, runtimeErr := lab.ParseRuntime(*runtime)
	stages, stagesErr := r.stages(*chosen, kind)
	var podmanErr error
	packages := csidriver.Packages()
	if slices.ContainsFunc(stages, stage.needsPodman) {
		r.podman, podmanErr = findPodman(*podman)
		packages = slices.Concat(packages, lab.RootlessPackages(), podmanPackages())
	}
	if err := errors.Join(runtimeErr, stagesErr, podmanErr, r.setIdlePods(*idlePods)); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 2
	}

	keelet := lab.Agent(*program)
	keelet.Name = keeletName
	opts := lab.Options{Tools: []lab.Tool{keelet, lab.Agent(kubeletName), lab.DRATestDriver()}, Runtimes: []lab.Runtime{kind}, Packages: packages, Logs: *logs}
	return lab.Main(opts, func(ctx context.Context, l *lab.Lab) error {
		if *profiled {
			r.profile = &profile{controlPlane: l.ControlPlane}
		}
		if err := r.setUp(ctx, l, kind); err != nil {
			return err
		}
		for _, stage := range stages {
			fmt.Fprintln(os.Stderr, "measuring:", stage.name)
			if err := stage.measure(ctx); err != nil {
				return errors.Join(fmt.Errorf("%s: %w", stage.name, err), r.report(os.Stdout))
			}
		}
		if err := r.report(os.Stdout); err != nil || *chart == "" {
			return err
		}
		if !filepath.IsAbs(*chart) {
			*chart = filepath.Join(l.Checkout, *chart)
		}
		return os.WriteFile(*chart, r.results.chart(), 0o644)
	})
}

func (r *run) report(w io.Writer) error {
	if err := r.results.print(w); err != nil || r.profile == nil {
		return err
	}
	calls, err := r.agents[1].calls()
	if err != nil {
		return err
	}
	return r.profile.print(w, map[string][]call{floorName: r.floor.calls, keeletName: calls})
}

type stage struct {
	name    string
	measure func(context.Context) error
}

// needsPodman reports whether a stage compares keelet run, which it does on the backend oci.
func (s stage) needsPodman() bool { return s.name == "run" || s.name == "application" }

// stages returns the chosen measures. Idle is always last, because it uses up the nodes.
func (r *run) stages(list string, runtime lab.Runtime) ([]stage, error) {
	stages := []stage{
		{"pod", r.measurePod}, {"exit", r.measureExit}, {"init", r.measureInit}, {"volume", r.withDrivers(r.measureVolume)},
		{"device", r.measureDevices}, {"pull", r.measurePull}, {"burst", r.measureBurst}, {"run", r.measureCommands}, {"application", r.measureApplication},
		{"probed", r.measureProbed}, {"idle-volumes", r.withDrivers(r.measureIdleVolumes)}, {"idle", r.measureIdle},
	}
	if runtime != lab.OCI {
		stages = slices.DeleteFunc(stages, stage.needsPodman)
	}
	if list == "all" {
		return stages, nil
	}
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.ContainsFunc(stages, func(s stage) bool { return s.name == name }) {
			return nil, fmt.Errorf("-measures: there is no measure %q on %s", name, runtime)
		}
	}
	return slices.DeleteFunc(stages, func(s stage) bool { return !slices.Contains(names, s.name) }), nil
}

func (r *run) setIdlePods(list string) error {
	previous := 0
	for text := range strings.SplitSeq(list, ",") {
		count, err := strconv.Atoi(text)
		if err != nil || count <= previous || count > lab.MaxPods {
			return fmt.Errorf("-idle-pods: %q is not a number from %d to %d", text, previous+1, lab.MaxPods)
		}
		r.idlePods, previous = append(r.idlePods, count), count
	}
	return nil
}

func (r *run) setUp(ctx context.Context, l *lab.Lab, runtime lab.Runtime) (err error) {
	runtimes := map[string]lab.Runtime{keeletName: runtime, kubeletName: runtime}
	if runtime == lab.OCI {
		runtimes[kubeletName] = lab.Containerd24
		if r.bare, err = newBare(); err != nil {
			return err
		}
	}
	if r.floor, err = newFloor(ctx, l, runtimes[kubeletName]); err != nil {
		return err
	}
	for _, name := range []string{kubeletName, keeletName} {
		// The kubelet's cAdvisor looks for containerd at the usual socket only.
		opts := lab.NodeOptions{Agent: name, Runtime: runtimes[name], Standard: name == kubeletName, DevicePlugins: true}
		if r.profile != nil && name == keeletName {
			opts.Config = map[string]any{"logging": map[string]any{"format": "json", "verbosity": 4}}
		}
		a, err := newAgent(ctx, l, opts)
		if err != nil {
			return err
		}
		r.agents = append(r.agents, a)
	}
	// A first pod pays for the bridge, the firewall's chains and cold caches.
	return inTurn(r.everyone(), func(c contestant) error {
		if _, err := c.start(ctx, "warm-up"); err != nil {
			return err
		}
		_, err := c.remove(ctx, "warm-up")
		return err
	})
}

// inTurn gives each a turn, in a random order and after a random pause, so that
// none falls into step with a polling period.
func inTurn[C contestant](contestants []C, turn func(C) error) error {
	for _, i := range rand.Perm(len(contestants)) {
		time.Sleep(100*time.Millisecond + rand.N(400*time.Millisecond))
		if err := turn(contestants[i]); err != nil {
			return fmt.Errorf("%s: %w", contestants[i].name(), err)
		}
	}
	return nil
}
