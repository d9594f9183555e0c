package providersync

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	schedules = flag.Uint64("schedules", 1000, "how many schedules to simulate")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first schedule")
	onlySteps = flag.String("steps", "", "replay only these steps of -seed, as a failure prints them")
)

// schedule is some of a seed's steps. Each has a random stream of its own, so leaving one
// out does not change what the others do.
type schedule struct {
	seed  uint64
	steps []uint64
	// check, if set, is a further rule for the end of each step.
	check func(*world)
}

func wholeSchedule(seed uint64) schedule {
	s := schedule{seed: seed}
	for step := range 20 + rand.New(rand.NewPCG(seed, 0)).Uint64N(200) {
		s.steps = append(s.steps, step+1)
	}
	return s
}

func (s schedule) stepsText() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(s.steps), "[]"), " ", ",")
}

func parseSteps(t *testing.T, text string) (steps []uint64) {
	t.Helper()
	for word := range strings.SplitSeq(text, ",") {
		step, err := strconv.ParseUint(word, 10, 64)
		if err != nil {
			t.Fatalf("-steps: %v", err)
		}
		steps = append(steps, step)
	}
	return steps
}

// run returns the rule that the schedule breaks, if any, and what led there.
func (s schedule) run() (broken violation, story []string) {
	w := newWorld(s.seed)
	defer func() {
		switch v := recover().(type) {
		case nil:
		case violation:
			broken = v
		default:
			broken = violation(fmt.Sprint("nothing panics: ", v))
			w.say(string(debug.Stack()))
		}
		story = w.story
	}()
	w.restartAgent()
	for _, step := range s.steps {
		w.act(rand.New(rand.NewPCG(s.seed, step)))
		if s.check != nil {
			s.check(w)
		}
	}
	w.finish()
	return "", nil
}

// shrink drops ever smaller runs of steps, until the rule needs each that is left.
func (s schedule) shrink(rule violation) schedule {
	for size := max(len(s.steps)/2, 1); size > 0; {
		before := len(s.steps)
		for i := 0; i+size <= len(s.steps); {
			shorter := s
			shorter.steps = slices.Concat(s.steps[:i], s.steps[i+size:])
			if broken, _ := shorter.run(); broken == rule {
				s = shorter
			} else {
				i++
			}
		}
		if len(s.steps) == before {
			size /= 2
		}
	}
	return s
}

func (s schedule) report() string {
	rule, story := s.run()
	story = slices.Compact(story)
	return fmt.Sprintf("-seed %d -steps %s breaks %q:\n%s", s.seed, s.stepsText(), rule, strings.Join(story[max(0, len(story)-150):], "\n"))
}

func TestSchedules(t *testing.T) {
	if *onlySteps != "" {
		s := schedule{seed: *firstSeed, steps: parseSteps(t, *onlySteps)}
		if broken, _ := s.run(); broken != "" {
			t.Fatal(s.report())
		}
		return
	}
	for i := range *schedules {
		s := wholeSchedule(*firstSeed + i)
		if broken, _ := s.run(); broken != "" {
			t.Fatal(s.shrink(broken).report())
		}
	}
}

func TestAFailureShrinksToWhatItNeeds(t *testing.T) {
	const rule = "a name is used once"
	failures := 0
	for seed := range uint64(10) {
		s := wholeSchedule(seed)
		s.check = func(w *world) { w.require(w.created < 2, rule) }
		if broken, _ := s.run(); broken != rule {
			continue
		}
		failures++
		s.steps = parseSteps(t, s.shrink(rule).stepsText())
		if broken, _ := s.run(); broken != rule {
			t.Errorf("the printed steps do not fail as the whole did: %s", s.report())
		}
		for i := range s.steps {
			shorter := s
			shorter.steps = slices.Concat(s.steps[:i], s.steps[i+1:])
			if broken, _ := shorter.run(); broken == rule {
				t.Errorf("step %d is not needed: %s", s.steps[i], s.report())
			}
		}
	}
	if failures == 0 {
		t.Error("no schedule reused a name")
	}
}
