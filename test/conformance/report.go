package conformance

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

//go:embed required.txt
var requiredText string

func required() []string { return strings.Split(strings.TrimSpace(requiredText), "\n") }

// result is how one spec ended: "passed", "failed", "skipped", "timedout" and so on.
type result struct {
	spec, state, message string
}

func (r result) passed() bool { return r.state == "passed" }

// skippedItself tells a spec that gave a reason from one that was never reached.
func (r result) skippedItself() bool { return r.state == "skipped" && r.message != "" }

// merge combines two reports of the same specs, each of which skipped what the other ran.
func merge(first, second []result) []result {
	for i, r := range second {
		if r.state == "skipped" && i < len(first) {
			second[i] = first[i]
		}
	}
	return second
}

// readReport reads Ginkgo's JSON report, which names every spec, run or not.
func readReport(file string) ([]result, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeType, LeafNodeText, State string
			Failure                           struct{ Message string }
		}
	}
	if err := json.Unmarshal(text, &suites); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	var results []result
	for _, suite := range suites {
		for _, s := range suite.SpecReports {
			if s.LeafNodeType == "It" {
				results = append(results, result{strings.Join(append(s.ContainerHierarchyTexts, s.LeafNodeText), " "), s.State, s.Failure.Message})
			}
		}
	}
	slices.SortStableFunc(results, func(a, b result) int { return strings.Compare(a.spec, b.spec) })
	return results, nil
}

// checkResults prints what did not pass. It fails if a required spec was selected and
// did not pass, for whatever reason, or if one does not exist.
func checkResults(w io.Writer, results []result, required []string, selected selection) error {
	var total, passed, broken, skipped int
	unseen := slices.Clone(required)
	for _, r := range results {
		unseen = slices.DeleteFunc(unseen, func(spec string) bool { return spec == r.spec })
		if !selected.has(r.spec) {
			continue
		}
		isRequired := slices.Contains(required, r.spec)
		if r.skippedItself() && !isRequired {
			skipped++
			continue
		}
		total++
		if r.passed() {
			passed++
			continue
		}
		kind := "optional"
		if isRequired {
			kind = "REQUIRED"
			broken++
		}
		fmt.Fprintf(w, "%s, %s: %s\n    %.300s\n", kind, r.state, r.spec, strings.Join(strings.Fields(r.message), " "))
	}
	fmt.Fprintf(w, "%d of %d specs passed. %d more do not apply, and skipped themselves.\n", passed, total, skipped)
	switch {
	case len(unseen) > 0:
		return fmt.Errorf("%d required specs are not in the report, among them %q", len(unseen), unseen[0])
	case total == 0:
		return errors.New("no spec was selected")
	case broken > 0:
		return fmt.Errorf("%d required specs did not pass", broken)
	}
	return nil
}
