package transcript

import (
	"cmp"
	"flag"
	"slices"
	"testing"
)

var (
	schedules = flag.Uint64("schedules", 0, "how many schedules to run (default the test's own number)")
	from      = flag.Uint64("from", 1, "the first seed")
	only      = flag.String("check", "", "pass over the failures of every other check")
)

// Schedules describes random scripts for one model.
type Schedules struct {
	// Count is how many are played unless a flag says otherwise.
	Count uint64
	// Fixed is how many commands at the start of each are never shrunk away.
	Fixed    int
	Generate func(seed uint64) []string
	Play     func(commands []string) *Log
}

// Run plays the schedules. A failure is shrunk, and printed as a transcript.
func (s Schedules) Run(t *testing.T) {
	t.Helper()
	for seed := *from; seed < *from+cmp.Or(*schedules, s.Count); seed++ {
		commands := s.Generate(seed)
		check := s.Play(commands).Broken
		if check == "" || *only != "" && check != *only {
			continue
		}
		for i := len(commands) - 1; i >= s.Fixed; i-- {
			if fewer := slices.Delete(slices.Clone(commands), i, i+1); s.Play(fewer).Broken == check {
				commands = fewer
			}
		}
		log := s.Play(commands)
		t.Fatalf("seed %d breaks %s: %s\n%s", seed, check, log.Why, &log.Out)
	}
}
