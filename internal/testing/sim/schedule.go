package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Schedule is all that decides a run.
type Schedule struct {
	Seed uint64

	node   nodePlan
	pods   []podPlan
	script []cue
	// rates gives the chance of each kind of mishap, in per cent.
	rates [mishapKinds]uint64
	// only names the mishaps that may happen. If it is nil, all may.
	only []uint64
}

type nodePlan struct {
	milliCPU      int64
	polled        bool
	noEarlyProbes bool
	maxBackOff    time.Duration
	// realRecords passes records through their stored form.
	realRecords bool
	// encore adds a restart of the agent once all is quiet.
	encore bool
}

// cue is one line of the script.
type cue struct {
	at time.Duration
	// effects delays it until the agent has begun that many more effects, which is
	// how it falls between two that no time separates.
	effects int
	deed    *deed
	pod     int
	// luck picks the container, the grace period, the length of an outage and so on.
	luck dice
	// line is its place in the script.
	line int
}

// mishap is a fault that strikes one call, event or request.
type mishap int

const (
	eventLost mishap = iota
	eventLate
	eventRepeated
	callRefused
	callSlow
	callTimedOut
	startFailed
	hookFailed
	recordFailed
	recordHung
	requestFailed
	answerLost
	watchLate
	mishapKinds
)

func (m mishap) String() string {
	return [...]string{
		"event lost", "event late", "event repeated", "call refused", "call slow", "call timed out", "start failed", "hook failed",
		"record write failed", "record write hung", "request failed", "answer lost", "watch late",
	}[m]
}

// Generate returns the schedule of a seed. Each schedule leaves most kinds of fault
// out, so that the others strike often, and so that promises of time can be checked.
func Generate(seed uint64) Schedule {
	d := newDice(seed)
	s := Schedule{Seed: seed, node: nodePlan{
		milliCPU: pick[int64](&d, 1000, 8000), polled: d.oneIn(10), noEarlyProbes: d.oneIn(4),
		maxBackOff: pick(&d, 3*time.Second, 15*time.Second, 5*time.Minute), encore: d.oneIn(3), realRecords: seed%8 == 0,
	}}
	if !d.oneIn(4) {
		for kind := range s.rates {
			s.rates[kind] = pick[uint64](&d, 0, 0, 0, 0, 5, 25)
		}
	}
	for range pick(&d, 1, 1, 1, 1, 2, 2, 3) {
		s.pods = append(s.pods, generatePod(&d))
	}

	for i := range s.pods {
		volumeDice := newDice(seed, uint64(i), uint64(volumeStream))
		s.pods[i].volumes = generateVolumes(&volumeDice)
	}

	// Each pod is added early or in the thick of things.
	deeds := allDeeds()
	add, deeds := deeds[0], deeds[1:]
	var lines []cue
	for range 2 + d.below(11) {
		deed := pick(&d, deeds...)
		if len(lines) > 0 && d.oneIn(3) {
			deed = pick(&d, lines...).deed
		} else if d.oneIn(4) {
			deed = pick(&d, deeds[:commonDeeds]...)
		}
		lines = append(lines, cue{deed: deed, pod: d.below(len(s.pods))})
	}
	for i := range slices.Backward(s.pods) {
		at := 0
		if i > 0 && d.oneIn(2) {
			at = d.below(len(lines) + 1)
		}
		lines = slices.Insert(lines, at, cue{deed: add, pod: i})
	}
	var at time.Duration
	longest := pick(&d, 300*time.Millisecond, 2*time.Second, 10*time.Second)
	for _, c := range lines {
		at += d.span(10*time.Millisecond, longest)
		c.at, c.luck = at, dice(d.next())
		if c.deed != add && d.oneIn(3) {
			c.at, c.effects = s.lastCue(), 1+d.below(10)
		}
		s.script = append(s.script, c)
	}
	return s
}

func (s *Schedule) lastCue() (at time.Duration) {
	for _, c := range s.script {
		at = max(at, c.at)
	}
	return at
}

// describe gives the node and the pods. The transcript shows the rest.
func (s *Schedule) describe() string {
	var b strings.Builder
	fmt.Fprintf(&b, "node: %dm CPU, back-off up to %v%s%s\n", s.node.milliCPU, s.node.maxBackOff,
		word(s.node.polled, "no event stream"), word(s.node.noEarlyProbes, "no early probes"))
	for i := range s.pods {
		if slices.ContainsFunc(s.script, func(c cue) bool { return c.pod == i && c.deed.name == addPod }) {
			fmt.Fprintf(&b, "%s: %v\n", uidOf(i), &s.pods[i])
		}
	}
	return b.String()
}

// word returns an item for a list with commas, if it applies.
func word(applies bool, format string, args ...any) string {
	if !applies {
		return ""
	}
	return ", " + fmt.Sprintf(format, args...)
}
