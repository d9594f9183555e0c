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

	node   nodeScenario
	pods   []podScenario
	script []scriptStep
	// rates gives the chance of each kind of random fault, in per cent.
	rates [randomFaultKinds]uint64
	// only names the random faults that may happen. If it is nil, all may.
	only []uint64
}

type nodeScenario struct {
	milliCPU      int64
	polled        bool
	noEarlyProbes bool
	maxBackOff    time.Duration
	// realRecords passes records through their stored form.
	realRecords bool
	// finalRestart adds a restart of the agent once all is quiet.
	finalRestart bool
	managers     managerScenario
}

// scriptStep is one line of the script.
type scriptStep struct {
	at time.Duration
	// effects delays it until the agent has begun that many more effects. That lets it
	// fall between two effects that happen at the same instant.
	effects int
	op      *operation
	pod     int
	// rng picks the container, the grace period, the length of an outage and so on.
	rng dice
	// line is its place in the script.
	line int
}

// randomFault is a fault that strikes one call, event or request.
type randomFault int

const (
	eventLost randomFault = iota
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
	randomFaultKinds
)

func (m randomFault) String() string {
	return [...]string{
		"event lost", "event late", "event repeated", "call refused", "call slow", "call timed out", "start failed", "hook failed",
		"record write failed", "record write hung", "request failed", "answer lost", "watch late",
	}[m]
}

// Generate returns the schedule of a seed. Each schedule leaves most kinds of fault
// out, so that the others strike often, and so that promises of time can be checked.
func Generate(seed uint64) Schedule {
	d := newDice(seed)
	s := Schedule{Seed: seed, node: nodeScenario{
		milliCPU: pick[int64](&d, 1000, 8000), polled: d.oneIn(10), noEarlyProbes: d.oneIn(4),
		maxBackOff: pick(&d, 3*time.Second, 15*time.Second, 5*time.Minute), finalRestart: d.oneIn(3), realRecords: seed%8 == 0,
	}}
	if !d.oneIn(4) {
		for kind := range s.rates {
			s.rates[kind] = pick[uint64](&d, 0, 0, 0, 0, 5, 25)
		}
	}
	for range pick(&d, 1, 1, 1, 1, 2, 2, 3) {
		s.pods = append(s.pods, generatePod(&d))
	}
	if seed%5 == 0 {
		s.addDemands(&d)
	}

	for i := range s.pods {
		volumeDice := newDice(seed, uint64(i), uint64(volumeStream))
		s.pods[i].volumes = generateVolumes(&volumeDice)
	}

	// Each pod is added either first or among the other operations.
	ops := allOperations()
	add, ops := ops[0], ops[1:]
	var lines []scriptStep
	for range 2 + d.below(11) {
		operation := pick(&d, ops...)
		switch {
		case s.node.managers.on && d.oneIn(2):
			operation = pick(&d, deviceOperations()...)
		case len(lines) > 0 && d.oneIn(3):
			operation = pick(&d, lines...).op
		case d.oneIn(4):
			operation = pick(&d, ops[:commonOperations]...)
		}
		lines = append(lines, scriptStep{op: operation, pod: d.below(len(s.pods))})
	}
	for i := range slices.Backward(s.pods) {
		at := 0
		if i > 0 && d.oneIn(2) {
			at = d.below(len(lines) + 1)
		}
		lines = slices.Insert(lines, at, scriptStep{op: add, pod: i})
	}
	var at time.Duration
	longest := pick(&d, 300*time.Millisecond, 2*time.Second, 10*time.Second)
	for _, c := range lines {
		at += d.span(10*time.Millisecond, longest)
		c.at, c.rng = at, dice(d.next())
		if c.op != add && d.oneIn(3) {
			c.at, c.effects = s.lastStepAt(), 1+d.below(10)
		}
		s.script = append(s.script, c)
	}
	return s
}

func (s *Schedule) lastStepAt() (at time.Duration) {
	for _, c := range s.script {
		at = max(at, c.at)
	}
	return at
}

// describe gives the node and the pods. The transcript shows the rest.
func (s *Schedule) describe() string {
	var b strings.Builder
	fmt.Fprintf(&b, "node: %dm CPU, back-off up to %v%s%s%s\n", s.node.milliCPU, s.node.maxBackOff,
		word(s.node.polled, "no event stream"), word(s.node.noEarlyProbes, "no early probes"), word(s.node.managers.on, "managers %+v", s.node.managers))
	for i := range s.pods {
		if slices.ContainsFunc(s.script, func(c scriptStep) bool { return c.pod == i && c.op.name == addPod }) {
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
