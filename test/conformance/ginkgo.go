package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/keelet/keelet/test/lab"
)

// batch is one run of Ginkgo.
type batch struct {
	name, focus, skip string
	procs             int
}

// batches gives the longest spec a run of its own, which Ginkgo might start last.
func (r *run) batches() []batch {
	longest := regexp.QuoteMeta(backOffCap)
	batches := []batch{{"specs", r.selection.focus.String(), r.selection.skip.String() + "|" + longest, r.procs}}
	if r.selection.has(backOffCap) {
		batches = append(batches, batch{"back-off", longest, "^$", 1})
	}
	return batches
}

func (b batch) report(dir string) string { return filepath.Join(dir, b.name+".json") }

// specs runs the batches side by side.
func (r *run) specs(ctx context.Context, l *lab.Lab, env []string) ([]result, error) {
	batches := r.batches()
	errs := make([]error, len(batches))
	var running sync.WaitGroup
	for i, b := range batches {
		running.Go(func() { errs[i] = r.ginkgo(ctx, l, env, b) })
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
	cmd := exec.CommandContext(ctx, "ginkgo", "--no-color", "--silence-skips", "--grace-period=5s",
		fmt.Sprint("--procs=", b.procs), fmt.Sprint("--timeout=", r.timeout), "--focus="+b.focus, "--skip="+b.skip,
		"--output-dir="+r.out, "--json-report="+filepath.Base(report), specs, "--",
		"--kubeconfig="+l.Kubeconfig, "--provider=skeleton", "--dump-logs-on-failure=false")
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = l.Dir, env, log, log
	// Ginkgo fails with any spec, required or not, so the report decides.
	ran := cmd.Run()
	if _, err := os.Stat(report); err != nil {
		return fmt.Errorf("see %s: %w", log.Name(), errors.Join(ran, err))
	}
	return nil
}
