package sim

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	schedules = flag.Uint64("schedules", 10_000, "how many schedules to run")
	from      = flag.Uint64("from", 1, "the first seed")
	step      = flag.Uint64("step", 1, "the distance between seeds. From a multiple of 5, a step of 5 runs only those with devices")
	survey    = flag.Bool("survey", false, "go on after a failure, and count the seeds that break each check")
	only      = flag.String("check", "", "pass over the failures of every other check")
	seed      = flag.Uint64("seed", 0, "run only this seed, and print its transcript")
)

// tally is what came of many schedules.
type tally struct {
	mu     sync.Mutex
	seen   map[string]int
	broken map[Check][]uint64
}

func (t *tally) add(seed uint64, result Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, kind := range result.Seen {
		t.seen[kind]++
	}
	if result.Broken != "" {
		t.broken[result.Broken] = append(t.broken[result.Broken], seed)
	}
}

func TestSchedules(t *testing.T) {
	if *seed != 0 {
		replay(t, *seed)
		return
	}
	// A run keeps almost nothing, so the default would collect all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(2000))
	all := tally{seen: map[string]int{}, broken: map[Check][]uint64{}}
	var taken atomic.Uint64
	var wg sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for n := taken.Add(1); n <= *schedules; n = taken.Add(1) {
				seed := *from + (n-1)**step
				result := Generate(seed).Run()
				if *only != "" && result.Broken != Check(*only) {
					result.Broken = ""
				}
				all.add(seed, result)
				if result.Broken != "" && !*survey {
					taken.Store(*schedules)
				}
			}
		})
	}
	wg.Wait()

	for _, check := range slices.Sorted(maps.Keys(all.broken)) {
		seeds := slices.Sorted(slices.Values(all.broken[check]))
		if *survey {
			t.Errorf("%s is broken by %d seeds: %v", check, len(seeds), seeds[:min(len(seeds), 8)])
		} else {
			replay(t, seeds[0])
		}
	}
	if t.Failed() {
		return
	}
	kinds := Kinds()
	slices.SortStableFunc(kinds, func(a, b string) int { return cmp.Compare(all.seen[a], all.seen[b]) })
	for _, kind := range kinds {
		t.Logf("%8d  %s", all.seen[kind], kind)
		if all.seen[kind] == 0 {
			t.Errorf("none of %d schedules has this: %s", *schedules, kind)
		}
	}
}

func replay(t *testing.T, seed uint64) {
	t.Helper()
	s := Generate(seed)
	if check := s.Run().Broken; check != "" {
		t.Errorf("seed %d breaks %s. Shrunken:\n%s\nTo replay: go test ./internal/testing/sim -run TestSchedules -seed %d", seed, check, s.Shrink().Transcript(), seed)
		return
	}
	fmt.Println(s.Transcript())
}

func TestASeedAlwaysPlaysTheSame(t *testing.T) {
	for seed := range uint64(50) {
		first, second := Generate(seed).run(true), Generate(seed).run(true)
		if !slices.Equal(first.transcript, second.transcript) {
			t.Fatalf("seed %d has two transcripts", seed)
		}
		if untraced := Generate(seed).Run(); !slices.Equal(first.Seen, untraced.Seen) || !slices.Equal(first.faultIDs, untraced.faultIDs) {
			t.Fatalf("seed %d plays differently with a transcript", seed)
		}
	}
}
