// Package bench compares keelet with the stock kubelet, and both with the floor:
// the bare CRI calls that any agent must make.
//
// The three run in one lab, each on a containerd of its own, and take turns in a
// random order. So whatever else the machine does falls on all alike, and only the
// ratios of one run mean anything.
package bench

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keelet/keelet/test/lab"
)

// The contestants' names.
const (
	floorName   = "floor"
	kubeletName = "kubelet"
	keeletName  = "keelet"
)

// contestant runs pods. Each method returns once the pod has got there, and says when it did.
type contestant interface {
	name() string
	node() *lab.Node
	start(ctx context.Context, pod string) (ready time.Time, err error)
	remove(ctx context.Context, pod string) (gone time.Time, err error)
}

// run is one run of the benchmark.
type run struct {
	floor  *floor
	agents []*agent
	// rounds is the number of samples of the quickest measure.
	rounds   int
	idlePods int
	results  results
}

func (r *run) everyone() []contestant { return []contestant{r.floor, r.agents[0], r.agents[1]} }

// Main is the command "lab bench". It returns an exit code.
func Main(args []string) int {
	var r run
	measures := map[string]func(context.Context) error{
		"pod": r.measurePod, "exit": r.measureExit, "init": r.measureInit, "burst": r.measureBurst, "idle": r.measureIdle,
	}
	flags := flag.NewFlagSet("lab bench", flag.ExitOnError)
	program := flags.String("agent", keeletName, "keelet, or the path of another build of it")
	runtime := flags.String("runtime", string(lab.Containerd24), "containerd-2.4 or containerd-1.6")
	chosen := flags.String("measures", "pod,exit,init,burst", "a `list` from pod, exit, init, burst and idle")
	logs := flags.String("logs", "", "a `directory` to keep the logs in")
	flags.IntVar(&r.rounds, "rounds", 15, "samples of one pod's start and end; slower measures take fewer")
	flags.IntVar(&r.idlePods, "idle-pods", 110, "pods on an idle node")
	_ = flags.Parse(args) // It exits on an error.

	names := strings.Split(*chosen, ",")
	kind, err := lab.ParseRuntime(*runtime)
	if i := slices.IndexFunc(names, func(name string) bool { return measures[name] == nil }); i >= 0 {
		err = fmt.Errorf("unknown measure %q", names[i])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 2
	}

	keelet := lab.Agent(*program)
	keelet.Name = keeletName
	opts := lab.Options{Tools: []lab.Tool{keelet, lab.Agent(kubeletName)}, Runtimes: []lab.Runtime{kind}, Logs: *logs}
	return lab.Main(opts, func(ctx context.Context, l *lab.Lab) error {
		if err := r.setUp(ctx, l, kind); err != nil {
			return err
		}
		for _, name := range names {
			fmt.Fprintln(os.Stderr, "measuring:", name)
			if err := measures[name](ctx); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return r.results.print(os.Stdout)
	})
}

func (r *run) setUp(ctx context.Context, l *lab.Lab, runtime lab.Runtime) (err error) {
	if r.floor, err = newFloor(ctx, l, runtime); err != nil {
		return err
	}
	for _, name := range []string{kubeletName, keeletName} {
		a, err := newAgent(ctx, l, runtime, name)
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
