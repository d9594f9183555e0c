package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/keelet/keelet/test/lab"
)

// batch is one run of Ginkgo.
type batch struct {
	name, focus, skip string
	procs             int
}

// lanes run side by side, and the batches of each in turn. The longest spec has a lane,
// because Ginkgo might start it last. The resizes follow the rest, because their pods are
// busy and have CPU requests, which on a small machine starves the pods that have none.
func (r *run) lanes() [][]batch {
	longest, skip := regexp.QuoteMeta(backOffCap), r.selection.skip.String()
	rest := batch{"specs", r.selection.focus.String(), skip + "|" + longest, r.procs}
	main := []batch{rest}
	if r.selection.focus.String() == nodeConformance && r.selection.has(resize+" [NodeConformance] [Slow]") {
		rest.skip += "|" + resize
		main = []batch{rest, {"resize", resize, skip, r.procs}}
	}
	if r.selection.has(backOffCap) {
		return [][]batch{main, {{"back-off", longest, "^$", 1}}}
	}
	return [][]batch{main}
}

func (r *run) batches() []batch { return slices.Concat(r.lanes()...) }

func (b batch) report(dir string) string { return filepath.Join(dir, b.name+".json") }

func (r *run) specs(ctx context.Context, l *lab.Lab, env []string) ([]result, error) {
	lanes := r.lanes()
	errs := make([]error, len(lanes))
	var running sync.WaitGroup
	for i, lane := range lanes {
		running.Go(func() {
			for _, b := range lane {
				errs[i] = errors.Join(errs[i], r.ginkgo(ctx, l, env, b))
			}
		})
	}
	running.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return r.results(r.out)
}

// results reads the reports of all batches in a directory.
func (r *run) results(dir string) (all []result, _ error) {
	for _, b := range r.batches() {
		results, err := readReport(b.report(dir))
		if err != nil {
			return nil, err
		}
		all = merge(all, results)
	}
	return all, nil
}

func (r *run) ginkgo(ctx context.Context, l *lab.Lab, env []string, b batch) error {
	specs, err := exec.LookPath("e2e.test")
	if err != nil {
		return err
	}
	// An earlier run's report must not pass for this one's.
	report := b.report(r.out)
	if err := errors.Join(os.MkdirAll(r.out, 0o755), os.RemoveAll(report)); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(r.out, b.name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	fmt.Println("Running the specs; follow them in", log.Name())
	cmd := withSpecsTmp(ctx, "ginkgo", "--no-color", "--silence-skips", "--grace-period=5s",
		fmt.Sprint("--procs=", b.procs), fmt.Sprint("--timeout=", r.timeout), "--focus="+b.focus, "--skip="+b.skip,
		"--output-dir="+r.out, "--json-report="+filepath.Base(report), specs, "--",
		"--kubeconfig="+l.Kubeconfig, "--provider=skeleton", "--num-nodes=1", fmt.Sprint("--step-timeout=", r.stepTimeout),
		"--dump-logs-on-failure=false")
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = l.Dir, env, log, log
	// Ginkgo fails with any spec, required or not, so the report decides.
	ran := cmd.Run()
	if _, err := os.Stat(report); err != nil {
		return fmt.Errorf("see %s: %w", log.Name(), errors.Join(ran, err))
	}
	return nil
}
