// Package soak injects faults into one node for a long time, and checks it from outside.
//
// Jobs, Deployments, StatefulSets and static pods come and go while the agent, the runtime, the drivers, a
// device plugin and the API server are killed or hang, their state is damaged and the disks fill.
// The checks see only the pods' versions in the API server, and a journal that the containers write.
//
// A seed fixes the order and timing of the changes and the faults. What each one
// hits depends on the machine's timing too.
package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/keelet/keelet/test/csidriver"
	"github.com/keelet/keelet/test/deviceplugin"
	"github.com/keelet/keelet/test/lab"
)

const (
	namespace = "soak"
	// patience bounds each wait for the node to settle.
	patience = 3 * time.Minute
)

// run is one soak.
type run struct {
	lab    *lab.Lab
	node   *lab.Node
	driver *csidriver.Driver
	dra    lab.DRADriver
	plugin *deviceplugin.Plugin
	// pluginOutages stops the plugin for so long.
	pluginOutages chan time.Duration
	recorder      *recorder
	work          *workloads
	// spareAgent is when the agent is no longer killed.
	spareAgent time.Time
	diskFull   bool
}

// Main is the command "lab soak". It returns an exit code.
func Main(args []string) int {
	flags := flag.NewFlagSet("lab soak", flag.ExitOnError)
	duration := flags.Duration("duration", 20*time.Minute, "how long the faults go on")
	seed := flags.Uint64("seed", 0, "the seed of changes and faults (default a random one)")
	program := flags.String("agent", "keelet", "keelet, or the path of another build of it")
	runtime := flags.String("runtime", string(lab.Containerd24), lab.RuntimeNames)
	logs := flags.String("logs", "", "a `directory` to keep the logs, the journal and the pods' versions in")
	verbose := flags.Bool("verbose", false, "have the agent log every call and event")
	_ = flags.Parse(args) // It exits on an error.
	kind, err := lab.ParseRuntime(*runtime)
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 2
	}

	agent := lab.Agent(*program)
	opts := lab.NodeOptions{Agent: agent.Name, Runtime: kind, Standard: true, ImageDisk: diskSize, Config: map[string]any{
		// Without this, waiting out the last back-off could take five minutes.
		"crashLoopBackOff": map[string]string{"maxContainerRestartPeriod": "10s"},
	}}
	if *verbose {
		opts.Flags = []string{"-v=4"}
	}
	return lab.Main(lab.Options{Tools: []lab.Tool{agent, lab.DRATestDriver()}, Runtimes: []lab.Runtime{kind}, Packages: csidriver.Packages(), Logs: *logs}, func(ctx context.Context, l *lab.Lab) error {
		if *seed == 0 {
			*seed = uint64(rand.Uint32())
		}
		r := &run{lab: l}
		r.say("seed %d, for %v, on %s", *seed, *duration, kind)
		if err := r.setUp(ctx, opts); err != nil {
			return err
		}
		if err := errors.Join(r.soak(ctx, *seed, *duration), r.checkEvidence()); err != nil {
			return fmt.Errorf("seed %d failed:\n%w", *seed, err)
		}
		r.say("passed")
		return nil
	})
}

func (r *run) say(format string, args ...any) {
	fmt.Printf("%s %s\n", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (r *run) setUp(ctx context.Context, opts lab.NodeOptions) (err error) {
	if r.node, err = r.lab.AddNode(ctx, opts); err != nil {
		return err
	}
	journalDir := filepath.Join(r.node.Dir, "journal")
	if err := errors.Join(os.Mkdir(journalDir, 0o755), r.mountDisks(), r.lab.AddNamespace(ctx, namespace), r.node.StartAgent(ctx)); err != nil {
		return err
	}
	r.work = &workloads{client: r.lab.Client, manifests: r.node.Manifests, journalDir: journalDir}
	r.recorder = watch(ctx, r.lab.Client, filepath.Join(journalDir, journalName))
	return errors.Join(r.addVolumes(ctx), r.addDevices(ctx))
}

func (r *run) soak(ctx context.Context, seed uint64, duration time.Duration) error {
	// The agent's size at rest is taken once it has used each of its parts.
	if err := r.work.create(ctx); err != nil {
		return err
	}
	if err := errors.Join(r.settle(ctx), r.drain(ctx)); err != nil {
		return fmt.Errorf("before any fault: %w", err)
	}
	before, err := r.footprint(ctx)
	if err != nil {
		return err
	}
	r.say("at rest: %v", before)

	if err := r.work.create(ctx); err != nil {
		return err
	}
	if err := r.settle(ctx); err != nil {
		return fmt.Errorf("before any fault: %w", err)
	}
	end := time.Now().Add(duration)
	churning, stopChurn := context.WithCancel(ctx)
	var churn sync.WaitGroup
	churn.Go(func() { r.work.churn(churning, rand.New(rand.NewPCG(seed, 1))) })
	// A leak dies with its process, so the last agent lives for a third of the time.
	r.spareAgent = end.Add(-duration / 3)
	err = r.abuse(ctx, rand.New(rand.NewPCG(seed, 2)), end)
	stopChurn()
	churn.Wait()
	if err != nil {
		return err
	}

	r.say("the faults have ended")
	if err := r.settle(ctx); err != nil {
		return err
	}
	r.say("every pod has converged")
	if err := errors.Join(r.writesStop(), r.drain(ctx)); err != nil {
		return err
	}
	r.say("nothing is left")
	return lab.Poll(ctx, time.Minute, func(ctx context.Context) error {
		after, err := r.footprint(ctx)
		if err == nil {
			if err = after.compare(before); err == nil {
				r.say("at rest: %v", after)
			}
		}
		return err
	})
}

// checkEvidence checks all that was seen, and keeps the evidence with the logs.
func (r *run) checkEvidence() error {
	observations, journal := r.recorder.all(), r.recorder.journal()
	pods, starts, reads, devices := map[string]bool{}, 0, 0, 0
	var versions []byte
	for _, s := range observations {
		pods[string(s.UID)] = true
		versions = fmt.Appendln(versions, s.At.Format("15:04:05.000"), s)
	}
	notes := parseJournal(journal)
	for _, n := range notes {
		switch kind, _, _ := strings.Cut(n.event, ":"); kind {
		case "start":
			starts++
		case "read":
			reads++
		case "has":
			devices++
		}
	}
	r.say("checked %d versions of %d pods, %d runs of containers, %d readings of a volume and %d uses of a device", len(observations), len(pods), starts, reads, devices)
	if faults := r.driver.Faults(); len(faults) > 0 {
		return fmt.Errorf("calls to the driver came out of order: %q", faults)
	}
	logs := filepath.Dir(r.node.Agent.Log)
	return errors.Join(append(checkAll(observations, notes),
		os.WriteFile(filepath.Join(logs, "versions.log"), versions, 0o644),
		os.WriteFile(filepath.Join(logs, "journal.log"), []byte(journal), 0o644))...)
}

// choice is one of the things that can happen next.
type choice[F any] struct {
	name   string
	weight int
	do     F
}

func choose[F any](rng *rand.Rand, choices []choice[F]) choice[F] {
	var lots []choice[F]
	for _, c := range choices {
		for range c.weight {
			lots = append(lots, c)
		}
	}
	return lots[rng.IntN(len(lots))]
}

// pick returns one of the items, if there are any. It draws the same from rng either way.
func pick[T any](rng *rand.Rand, items []T) (item T, ok bool) {
	if at := rng.Float64(); len(items) > 0 {
		return items[int(at*float64(len(items)))], true
	}
	return item, false
}

// pause sleeps for a random time below most.
func pause(ctx context.Context, rng *rand.Rand, most time.Duration) {
	select {
	case <-time.After(time.Duration(rng.Float64() * float64(most))):
	case <-ctx.Done():
	}
}
