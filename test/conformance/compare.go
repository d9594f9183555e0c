package conformance

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
)

// compare runs this command for both agents at once, each in a lab of its own,
// so that they meet the same machine under the same load.
func (r *run) compare(args []string) int {
	agents := []string{"keelet", "kubelet"}
	results, errs := make([][]result, len(agents)), make([]error, len(agents))
	outputs := make([][]byte, len(agents))
	fmt.Println("Running the specs; follow them in", r.out)
	var running sync.WaitGroup
	for i, agent := range agents {
		running.Go(func() {
			dir := filepath.Join(r.out, agent)
			var ran error
			for _, b := range r.batches() {
				ran = errors.Join(ran, os.RemoveAll(b.report(dir)))
			}
			if ran == nil {
				outputs[i], ran = exec.Command(os.Args[0], slices.Concat([]string{"conformance"}, args, []string{"-agent", agent})...).CombinedOutput()
			}
			results[i], errs[i] = r.results(dir)
			// The kubelet's failures are only the measure.
			if agent == "keelet" {
				errs[i] = errors.Join(errs[i], ran)
			}
		})
	}
	running.Wait()
	for i, agent := range agents {
		fmt.Printf("=== %s\n%s", agent, outputs[i])
	}
	if err := errors.Join(errs[0], errs[1], sideBySide(os.Stdout, results[0], results[1], r.selection)); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 1
	}
	return 0
}

// sideBySide counts the specs by who passed them. It fails if only the kubelet passed one.
func sideBySide(w io.Writer, keelet, kubelet []result, selected selection) error {
	var both, onlyKeelet, neither int
	var onlyKubelet []string
	for _, ours := range keelet {
		theirs := slices.ContainsFunc(kubelet, func(r result) bool { return r.spec == ours.spec && r.passed() })
		switch {
		case !selected.has(ours.spec), ours.skippedItself() && !theirs:
		case ours.passed() && theirs:
			both++
		case ours.passed():
			onlyKeelet++
		case theirs:
			onlyKubelet = append(onlyKubelet, ours.spec)
		default:
			neither++
		}
	}
	fmt.Fprintf(w, "=== Passed by both: %d. Only by keelet: %d. Only by the kubelet: %d. By neither: %d.\n", both, onlyKeelet, len(onlyKubelet), neither)
	if len(onlyKubelet) > 0 {
		return fmt.Errorf("only the kubelet passed %q", onlyKubelet)
	}
	return nil
}
